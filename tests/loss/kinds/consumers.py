"""Durable consumers. The ledger answers for their events; here is what else they hold, and how they are edited."""

from collections import defaultdict
from dataclasses import dataclass

from tests.loss.kinds.kind import Kind, edit, toggle
from tests.loss.kinds.stream_config import (
    consumer_name,
    is_pulled,
    matches,
    readers,
    stream_of,
    wanted_consumers,
    wanted_streams,
)
from tests.loss.kinds.streams import is_busy, is_derived, is_endangered
from tests.loss.manifests import worker
from tests.loss.oracle import Thing

_NAMES = ("mail", "audit", "books", "stats")


@dataclass(frozen=True)
class _Facts:
    stream: Thing
    info: dict
    coming: frozenset
    """The events that it is still going to deliver."""
    may_have_given_up: bool
    """The server's counts cannot tell what it acknowledged from what it gave up on."""


def filters_of(config):
    return config.get("filter_subjects") or [config.get("filter_subject") or ">"]


def successors(formers, config, consumer, subject):
    """The consumers that take a subject over from this one."""
    now = readers(config, subject)
    return set() if consumer in now else now - set.intersection(*(readers(each, subject) for each in formers))


def new_consumer(world):
    return {"ackWait": "1m"} | world.pick([{}, {}, {"maxDeliver": 1}, {"deadLetters": True}])


class Consumers(Kind):
    nouns = ("consumer",)

    def __init__(self, world):
        super().__init__(world)
        self._given_up = defaultdict(set)

    def _new_module(self):
        return worker(consumes={"from": ["orders"], "pull": self.world.chance(0.8), **new_consumer(self.world)})

    def furnish_stack(self, name, stack):
        if stack["modules"]["orders"].get("publishes"):
            stack["modules"]["mail"] = self._new_module()

    def furnish_broker(self, name, broker):
        for stream in broker["streams"].values():
            stream["consumers"]["mail"] = new_consumer(self.world)

    def declared(self, config):
        return wanted_consumers(config)

    def observe(self):
        for stream in [each for each in self.world.things if each.name.noun == "stream"]:
            yield from (self._thing(stream, info) for info in stream.facts.consumers if info["name"] in _NAMES)

    def _thing(self, stream, info):
        config, name = info["config"], consumer_name(stream.name, info["name"])
        events = {sequence: int(body) for sequence, (_, body) in stream.facts.messages.items()}
        matching = {seq for seq, (subject, _) in stream.facts.messages.items() if matches(filters_of(config), subject)}
        coming = {sequence for sequence in matching if sequence > info["delivered"]["stream_seq"]}
        if info["num_ack_pending"] and config["max_deliver"] != 1:
            coming |= {
                seq for seq in events if info["ack_floor"]["stream_seq"] < seq <= info["delivered"]["stream_seq"]
            }
        is_interest = stream.facts.config["retention"] == "interest"
        kept = {(name, number) for number in self._given_up[name].intersection(events.values())}
        lasting = set() if config.get("inactive_threshold") else {(name, "no expiry")}
        holds = (kept if is_interest else set()) | (
            lasting if self.world.ledger.owed(name) and not is_busy(name) else set()
        )
        is_unclear = is_interest and bool(kept or (config["max_deliver"] > 0 and (matching or is_busy(name))))
        facts = _Facts(stream, info, frozenset(events[sequence] for sequence in coming), is_unclear)
        return Thing(name, stream.place, frozenset(holds), frozenset(kept | lasting), part_of=stream.name, facts=facts)

    def endangered(self, config):
        live = self.world.live("consumer")
        yield from (each for each in live if self._is_harmed(each, config))
        # Nobody knows any more where one was that has been deleted by hand.
        streams, places = wanted_streams(config), {(each.name, each.place) for each in live}
        recorded = {name for each in self.world.recorded for name in wanted_consumers(each)}
        for name in (name for name in wanted_consumers(config) if name in recorded):
            if (name, streams[stream_of(name)].url) not in places:
                yield Thing(name, "the state", part_of=stream_of(name))

    def _may_hold(self, consumer):
        facts = consumer.facts
        return is_busy(consumer.name) or facts.coming or facts.info["num_ack_pending"] or facts.may_have_given_up

    def _is_harmed(self, consumer, config):
        stream, info = consumer.facts.stream, consumer.facts.info
        wanted, live = wanted_streams(config).get(stream.name), info["config"]
        if is_endangered(stream, config):
            return True
        if wanted and info["name"] not in wanted.consumers and stream.holds and info["delivered"]["consumer_seq"]:
            return True  # one that came back would repeat what it has handled
        if not (wanted and self._may_hold(consumer)):
            return False
        is_unsure = consumer.facts.may_have_given_up or info["num_ack_pending"]
        if (settings := wanted.consumers.get(info["name"])) is None:
            heirs = (successors(self.world.deployed, config, consumer.name, each) for each in filters_of(live))
            return is_unsure or not self.world.state_is_current or len(self.world.deployed) > 1 or not all(heirs)
        inherits = "extra" in wanted.settings or stream.facts.config["consumer_limits"]
        gets_a_term = ("inactiveThreshold" in settings or inherits) and not live.get("inactive_threshold")
        formers = [wanted_consumers(each).get(consumer.name) for each in (*self.world.deployed, *self.world.recorded)]
        is_edited = any(each != settings for each in formers) or filters_of(live) != [*wanted.filters(info["name"])]
        return gets_a_term or (is_unsure and is_edited)

    def leftovers(self, config):
        live = self.world.live("consumer")
        return [each for each in live if each.name not in wanted_consumers(config) and not each.facts.coming]

    def finish(self):
        for consumer in self.world.live("consumer"):
            self.answer(consumer, None, "+ACK")

    def remove(self, thing):
        self.world.servers[thing.place].delete(thing.name.short)

    def _change(self, key, value, applies=lambda name, settings: True):
        consumers = wanted_consumers(self.world.config)
        if not (name := self.world.pick(name for name, each in consumers.items() if applies(name, each))):
            return None
        return f"consumer {name.short}: {toggle(consumers[name], key, value(name) if callable(value) else value)}"

    @edit(4)
    def add_or_remove_a_consumer(self):
        config = self.world.config
        wanted, name = wanted_streams(config), self.world.pick(["mail", "mail", "audit"])
        if not (stream := self.world.pick(each for each in wanted if not is_derived(each))):
            return None
        if stream.owner in config.brokers:
            return f"{stream.short}, consumers: {toggle(wanted[stream].consumers, name, new_consumer(self.world))}"
        return f"{stream.owner}, modules: {toggle(config.stacks[stream.owner]['modules'], name, self._new_module())}"

    @edit(2)
    def change_the_wait(self):
        return self._change("ackWait", "2m")

    @edit(4)
    def change_a_fixed_field(self):
        return self._change("maxWaiting", 64, lambda _, settings: is_pulled(settings))

    @edit(2)
    def limit_the_deliveries(self):
        return self._change("maxDeliver", 1)

    @edit(2)
    def keep_dead_letters(self):
        return self._change("deadLetters", True)

    @edit(1)
    def let_it_expire(self):
        return self._change("inactiveThreshold", "1h", lambda name, _: not is_busy(name))

    @edit(2)
    def start_at_the_end(self):
        return self._change("deliverPolicy", "new")

    @edit(1)
    def switch_push_and_pull(self):
        return self._change("pull", True, lambda _, settings: "from" in settings)

    @edit(3)
    def narrow_the_filter(self):
        def subjects(name):
            return [f"{stream_of(name).short}.{self.world.pick('ab')}"]

        return self._change("filterSubjects", subjects, lambda name, _: not is_busy(name))

    def use(self):
        world, done = self.world, []
        for consumer in world.live("consumer"):
            if is_busy(consumer.name):
                if world.chance(0.6 if consumer.name in world.stalled else 0.15):
                    world.stalled ^= {consumer.name}
                    done.append(f"{consumer.name.short} {'stalls' if consumer.name in world.stalled else 'goes on'}")
            elif world.chance(0.7):
                self.answer(consumer, world.pick([1, 30, 30]), world.pick(["+ACK", "+ACK", "-NAK"]))
        return "; ".join(done)

    def answer(self, consumer, count, answer, *, waits=False):
        """Gives the events that it read."""
        numbers = set(self.world.read(consumer.place, consumer.name, count, answer, waits=waits))
        if answer == "-NAK" and consumer.facts.info["config"]["max_deliver"] == 1:
            for number in numbers:
                self.world.ledger.deliver(consumer.name, consumer.place, number, is_handled=False)
            self._given_up[consumer.name] |= numbers
        elif answer != "-NAK":
            self._given_up[consumer.name] -= numbers
        if numbers:
            self.world.log("event", f"{consumer.name.short} answers {answer} to {len(numbers)}")
        return numbers
