"""Durable consumers. A consumer's data is the messages that are kept for it, and that they are kept without a term."""

from collections import defaultdict
from dataclasses import dataclass

from tests.loss.kinds.kind import Kind, edit, toggle
from tests.loss.kinds.stream_config import consumer_name, wanted_streams
from tests.loss.kinds.streams import is_endangered, live_streams
from tests.loss.manifests import module
from tests.loss.oracle import Thing

_NAMES = ("mail", "audit")
_ON_A_MODULE = ("books", "stats")


@dataclass(frozen=True)
class _Facts:
    stream: Thing
    info: dict
    unread: frozenset
    may_hold: bool
    """Also where the server's counts cannot tell what it acknowledged from what it gave up on."""


def _passes(filters, subject):
    return not filters or subject in filters


def _filters(config):
    return config.get("filter_subjects") or [*filter(None, [config.get("filter_subject")])]


class Consumers(Kind):
    noun = "consumer"

    def __init__(self, world):
        super().__init__(world)
        self._rejected = defaultdict(dict)
        """For each consumer, the messages that it did not acknowledge, each as `retried` or `given up`."""

    def _new_consumer(self):
        return {"maxDeliver": 1} if self.world.rng.random() < 0.5 else {"ackWait": "1m"}

    def _new_module(self):
        return module(consumes={"from": ["orders"], "pull": True, **self._new_consumer()})

    def furnish_stack(self, name, stack):
        if stack["modules"]["orders"].get("publishes"):
            stack["modules"]["mail"] = self._new_module()
        stack["modules"]["orders"]["consumers"] = {"books": self._new_named(f"{name}-own")}

    def _new_named(self, stream):
        return {"stream": stream, **self._new_consumer()}

    def furnish_broker(self, name, broker):
        for stream in broker["streams"].values():
            stream["consumers"]["mail"] = self._new_consumer()

    def declared(self, config):
        return {
            consumer_name(stream, consumer): settings
            for stream, wanted in wanted_streams(config).items()
            for consumer, settings in wanted.consumers.items()
        }

    def observe(self):
        for stream in live_streams(self.world):
            for info in self.world.servers[stream.place].consumers(stream.name.short):
                if info["name"] in (*_NAMES, *_ON_A_MODULE):
                    yield self._thing(stream, info)

    def _thing(self, stream, info):
        config, messages, name = info["config"], stream.facts.messages, consumer_name(stream.name, info["name"])
        rejected = self._rejected[info["created"]]
        if config["max_deliver"] == 1:
            rejected |= dict.fromkeys(rejected, "given up")
        matching = {sequence for sequence, subject in messages.items() if _passes(_filters(config), subject)}
        unread = frozenset(sequence for sequence in matching if sequence > info["delivered"]["stream_seq"])
        fates = dict.fromkeys(unread, "owed") | {
            sequence: "given up" if fate == "given up" else "owed"
            for sequence, fate in rejected.items()
            if sequence in messages
        }
        terms = ("for now",) if config.get("inactive_threshold") else ("for now", "for good")
        items = {(name, stream.birth, sequence, term, fate) for sequence, fate in fates.items() for term in terms}
        is_interest = stream.facts.config["retention"] == "interest"
        holds = frozenset(item for item in items if item[2] in matching and (is_interest or item[-1] == "owed"))
        is_unclear = matching and is_interest and (rejected or config["max_deliver"] > 0)
        facts = _Facts(stream, info, unread, bool(holds or info["num_ack_pending"] or is_unclear))
        return Thing(name, stream.place, holds, frozenset(items), part_of=stream.name, facts=facts)

    def endangered(self, config):
        return [each for each in self.world.live("consumer") if each.facts.may_hold and self._is_harmed(each, config)]

    def _is_harmed(self, consumer, config):
        stream, info = consumer.facts.stream, consumer.facts.info
        wanted, live = wanted_streams(config).get(stream.name), info["config"]
        if is_endangered(stream, config) or not wanted or (settings := wanted.consumers.get(info["name"])) is None:
            return True
        is_pull = settings.get("pull", "from" not in settings)
        is_replaced = (
            is_pull == ("deliver_subject" in live) or settings.get("deliverPolicy", "all") != live["deliver_policy"]
        )
        inherits = "extra" in wanted.settings or stream.facts.config["consumer_limits"]
        gets_a_term = ("inactiveThreshold" in settings or inherits) and not live.get("inactive_threshold")
        subjects = [subject for subject in stream.facts.messages.values() if _passes(_filters(live), subject)]
        filters = settings.get("subjects" if "stream" in settings else "filterSubjects")
        is_narrowed = not all(_passes(filters, subject) for subject in subjects)
        is_retrying = info["num_ack_pending"] or "retried" in self._rejected[info["created"]].values()
        gives_up = settings.get("maxDeliver") == 1 != live["max_deliver"] and is_retrying
        return is_replaced or gets_a_term or is_narrowed or gives_up

    def leftovers(self, config):
        return [thing for thing in self.world.live("consumer") if thing.name not in self.declared(config)]

    def remove(self, thing):
        self.world.servers[thing.place].delete(thing.name.short)

    def _change(self, key, value, applies=lambda settings: True):
        consumers = {name: each for name, each in self.declared(self.world.config).items() if applies(each)}
        name = self.world.pick(consumers)
        return (
            name and f"consumer {name.short}: {toggle(consumers[name], key, value(name) if callable(value) else value)}"
        )

    @edit(7)
    def add_or_remove_a_consumer(self):
        config = self.world.config
        wanted, name = wanted_streams(config), self.world.pick([*_NAMES, "mail"])
        if not (stream := self.world.pick(wanted)):
            return None
        if stream.short.endswith("-own"):
            consumers = config.stacks[stream.owner]["modules"]["orders"].setdefault("consumers", {})
            name = self.world.pick([*_ON_A_MODULE, "books"])
            return f"{stream.owner}, consumers of orders: {toggle(consumers, name, self._new_named(stream.short))}"
        if stream.owner in config.stacks:
            return (
                f"{stream.owner}, modules: {toggle(config.stacks[stream.owner]['modules'], name, self._new_module())}"
            )
        return f"{stream.short}, consumers: {toggle(wanted[stream].consumers, name, self._new_consumer())}"

    @edit(4)
    def change_the_wait(self):
        return self._change("ackWait", "2m")

    @edit(2)
    def limit_the_deliveries(self):
        return self._change("maxDeliver", 1)

    @edit(1)
    def let_it_expire(self):
        return self._change("inactiveThreshold", "1h")

    @edit(2)
    def start_at_the_end(self):
        return self._change("deliverPolicy", "new")

    @edit(1)
    def switch_push_and_pull(self):
        return self._change("pull", True, lambda settings: "from" in settings)

    @edit(2)
    def narrow_the_filter(self):
        def subjects(name):
            return [f"{name.short.partition('/')[0]}.{self.world.pick('ab')}"]

        if self.world.rng.random() < 0.5:
            return self._change("subjects", subjects, lambda settings: "stream" in settings)
        return self._change("filterSubjects", subjects, lambda settings: not settings.keys() & {"from", "stream"})

    def use(self):
        done = []
        for consumer in self.world.live("consumer"):
            is_pull = "deliver_subject" not in consumer.facts.info["config"]
            if is_pull and consumer.facts.unread and self.world.rng.random() < 0.7:
                done.append(self._read(consumer))
        return "; ".join(done)

    def _read(self, consumer):
        count, answer = self.world.pick([1, 30, 30, 30]), self.world.pick(["+ACK", "-NAK", "-NAK"])
        sequences = self.world.servers[consumer.place].read(consumer.name.short, count, answer)
        rejected = self._rejected[consumer.facts.info["created"]]
        for sequence in sequences:
            rejected.pop(sequence, None)
        if answer == "-NAK":
            rejected |= dict.fromkeys(sequences, "retried")
        return f"{consumer.name.short} answers {answer} to the messages {sorted(set(sequences))}"
