"""A stack's own subjects: the module `baskets` publishes them, and `books` has the consumers that read them."""

from tests.loss.kinds.consumers import new_consumer
from tests.loss.kinds.kind import Kind, edit, toggle
from tests.loss.kinds.stream_config import matches, named_consumers, published, wanted_streams
from tests.loss.kinds.streams import THEIRS, new_stream
from tests.loss.manifests import worker
from tests.loss.oracle import Thing


class Subjects(Kind):
    def furnish_stack(self, name, stack):
        stack["streams"] = {}
        if not name.endswith("a"):
            return
        checkout, refund, audit = (f"{name}-ev.{topic}.v1" for topic in ("checkout", "refund", "audit"))
        stored = [self.world.pick([each, each.replace("v1", "*")]) for each in (checkout, refund)]
        stack["streams"][f"{name}-own"] = new_stream(self.world.pick(["limits", "interest"]), *stored)
        stack["streams"][f"{name}-more"] = new_stream("interest", audit)
        # An old publisher goes on for a while, as it does in its grace period.
        lingering = {"sandbox/lingers": "1s"}
        stack["modules"]["baskets"] = worker(publishes=[checkout, refund, audit], podAnnotations=lingering)
        stack["modules"]["books"] = worker(consumers={"books": self._consumer(checkout, refund)})

    def _consumer(self, *subjects):
        return {"subjects": [*subjects], **new_consumer(self.world)}

    def _stack(self):
        return self.world.pick(each for each in self.world.config.stacks.values() if published(each))

    def obstacles(self, config):
        live = {(each.name, each.place): each.facts.config for each in self.world.things if each.name.noun == "stream"}
        for name, wanted in wanted_streams(config).items():
            stored = live.get((name, wanted.url), {}).get("subjects", ())
            if wanted.settings.get("external") and not all(matches(stored, each) for each in wanted.subjects):
                yield Thing(name, "no server")

    def use(self):
        for stream in self.obstacles(self.world.config):
            wanted = wanted_streams(self.world.config)[stream.name]
            server = self.world.servers[wanted.url]
            if not any(server.api("STREAM.NAMES", {"subject": each})["streams"] for each in wanted.subjects):
                server.delete(stream.name.short)
                server.add_stream(stream.name.short, subjects=wanted.subjects, description=THEIRS)
                return f"someone makes the external stream {stream.name.short}"
        return None

    @edit(6)
    def change_a_subject(self):
        if not (stack := self._stack()):
            return None
        old = self.world.pick(published(stack)[:2])
        new = f"{old[:-1]}{self.world.other(old[-1], *'123')}"
        users = [*stack["streams"].values(), *named_consumers(stack).values()]
        for subjects in (published(stack), *(each["subjects"] for each in users)):
            subjects[:] = [new if each == old else each for each in subjects]
        return f"{old} becomes {new}"

    @edit(3)
    def move_a_subject_to_another_consumer(self):
        consumers = named_consumers(stack) if (stack := self._stack()) else {}
        if not (source := self.world.pick(consumers)):
            return None
        target, subject = self.world.other(source, "books", "stats"), self.world.pick(consumers[source]["subjects"])
        if subject not in (subjects := consumers.setdefault(target, self._consumer())["subjects"]):
            subjects.append(subject)
        consumers[source]["subjects"].remove(subject)
        if not consumers[source]["subjects"]:
            del consumers[source]
        return f"{subject} goes from the consumer {source} to {target}: {consumers[target]}"

    @edit(3)
    def move_a_subject_to_another_stream(self):
        """A consumer reads one stream, so one that has other subjects too hands this one over."""
        if not (stack := self._stack()):
            return None
        subject, consumers = self.world.pick(published(stack)), named_consumers(stack)
        target, source = sorted(
            (each["subjects"] for each in stack["streams"].values()), key=lambda each: matches(each, subject)
        )
        target.append(source.pop([matches([each], subject) for each in source].index(True)))
        for key in [key for key, each in consumers.items() if subject in each["subjects"] and each["subjects"][1:]]:
            consumers[key]["subjects"].remove(subject)
            consumers.setdefault(self.world.other(key, "books", "stats"), self._consumer())["subjects"].append(subject)
        return f"{subject} goes to the other stream, and the consumers are {consumers}"

    @edit(2)
    def add_or_remove_a_reader(self):
        if not (stack := self._stack()):
            return None
        return f"books: {toggle(named_consumers(stack), 'stats', self._consumer(self.world.pick(published(stack))))}"

    @edit(1)
    def give_a_stream_away(self):
        if not (stack := self._stack()):
            return None
        name = self.world.pick(stack["streams"])
        stack["streams"][name] = {"external": True, "subjects": stack["streams"][name]["subjects"]}
        return f"stream {name}: external: true"
