"""Kafka's topics. A topic's data is the records that its settings keep. A stack's are busy: pods fill them in a run."""

import itertools
import time
from contextlib import suppress
from dataclasses import dataclass

from eventstack.clients.kafka.connection import RefusedError
from eventstack.clients.kafka.topics import NewTopic
from tests.loss.kinds.kind import Kind, edit, event, toggle
from tests.loss.kinds.streams import is_busy
from tests.loss.manifests import worker
from tests.loss.oracle import Event, Name, Thing
from tests.loss.world import owner_of
from tests.support.kafka import delete_records

_HOUR = 3600 * 1000
_RETENTIONS = {None: 168 * _HOUR, "1h": _HOUR, "30d": 720 * _HOUR, "forever": float("inf")}
_AGES = (240 * _HOUR, 48 * _HOUR, 0)


def topic_name(topic):
    return Name(owner_of(topic), "topic", topic)


def wanted_topics(config):
    """Each topic's settings are a part of the config itself, except for that of `publishes: true`."""
    wanted = {
        f"{name}.orders": {} for name, each in config.stacks.items() if each["modules"]["orders"].get("publishes")
    }
    return wanted | {name: each for owner in config.owners.values() for name, each in owner["topics"].items()}


@dataclass(frozen=True)
class TopicFacts:
    topic: object
    records: dict
    """By partition."""
    max_age: float
    is_compacted: bool

    @property
    def all_records(self):
        return [record for records in self.records.values() for record in records]


class Topics(Kind):
    nouns = ("topic",)

    def __init__(self, world):
        super().__init__(world)
        self._kafka, self._numbers, self._theirs = world.kafka, itertools.count(1), set()
        self._removed = set()

    def furnish_stack(self, name, stack):
        topics = {f"{name}-one": self._new_topic(), f"{name}-two": self._new_topic()} if name.endswith("a") else {}
        stack |= {"broker": {"url": self.world.kafka_url}, "topics": topics}
        # An old publisher goes on for a while, as it does in its grace period.
        lingering = {"podAnnotations": {"sandbox/lingers": "1s"}}
        stack["modules"]["orders"] = worker(publishes=True, **lingering)
        if topics:
            stack["modules"]["baskets"] = worker(publishes=[*topics], **lingering)

    def furnish_broker(self, name, broker):
        broker |= {"url": self.world.kafka_url, "topics": {f"{name}-one": self._new_topic()}}

    def _new_topic(self):
        retention = self.world.pick(_RETENTIONS)
        return {"partitions": self.world.pick([1, 2])} | ({"retention": retention} if retention else {})

    def is_valid(self, config):
        published = (each["modules"].get("baskets", {}).get("publishes", ()) for each in config.stacks.values())
        return all(topic in wanted_topics(config) for topics in published for topic in topics)

    def declared(self, config):
        return map(topic_name, wanted_topics(config))

    def observe(self):
        topics = {
            name: each for name, each in self._kafka.topics.describe().items() if name.startswith(self.world.prefix)
        }
        for name, settings in self._kafka.topics.settings(topics).items():
            policy, retention = settings["cleanup.policy"].value, int(settings["retention.ms"].value)
            max_age = retention if retention >= 0 and "delete" in policy else float("inf")
            records = {each: self._retained(each, max_age) for each in topics[name].partitions}
            facts = TopicFacts(topics[name], records, max_age, "compact" in policy)
            # Compaction may take a record at any time once a later one has its key.
            kept = {
                (partition, record.key if facts.is_compacted else record.offset): record.value
                for partition in records
                for record in records[partition]
            }
            holds, birth = frozenset((name, value) for value in kept.values()), topics[name].id
            yield Thing(topic_name(name), "Kafka", holds, is_ours=birth not in self._theirs, birth=birth, facts=facts)

    def _retained(self, partition, max_age):
        """Kafka waits until a whole segment has expired. This drops at once all that it may ever drop by now."""
        records = self._kafka.records.read(partition)
        expired = list(itertools.takewhile(lambda each: _age(each) > max_age, records))
        if expired:
            delete_records(self.world.kafka_server, partition, expired[-1].offset + 1)
        return records[len(expired) :]

    def is_endangered(self, thing, config):
        wanted, live = wanted_topics(config).get(thing.name.short), thing.facts
        records = live.all_records
        if wanted is None:
            return bool(records) or is_busy(thing.name)
        growth = wanted.get("partitions", len(live.records)) - len(live.records)
        if growth < 0 or (growth and any(each.key for each in records)):
            return True
        if wanted.get("compact") and not live.is_compacted:
            return bool(records)
        max_age = _RETENTIONS[wanted.get("retention", "forever" if wanted.get("compact") else None)]
        return any(_age(each) > max_age for each in records)

    def endangered(self, config):
        return [each for each in self.world.live("topic") if self.is_endangered(each, config)]

    def obstacles(self, config):
        return [each for each in self.world.things if not each.is_ours and each.name.short in wanted_topics(config)]

    def leftovers(self, config):
        things = (each for each in self.world.things if each.name.noun == "topic")
        return [each for each in things if each.name.short not in wanted_topics(config)]

    def faults(self, deploy):
        live = {each.name.short: each for each in self.world.things if each.name.noun == "topic"}
        for name, wanted in wanted_topics(deploy.config).items() if deploy.succeeded else ():
            if name not in live or not live[name].is_ours:
                yield f"untrue success: the topic {name} is missing, or a publisher made it"
            elif wanted.get("partitions", len(live[name].facts.records)) != len(live[name].facts.records):
                yield f"untrue success: the topic {name} has {len(live[name].facts.records)} partitions"
        for thing in (each for each in deploy.before if each.name.noun == "topic" and each.name.short in live):
            is_back = thing.is_ours and not live[thing.name.short].is_ours
            if is_back and deploy.succeeded and thing.name.short not in wanted_topics(deploy.config):
                yield f"early deletion: a pod brought the topic {thing.name.short} back"

    def remove(self, thing):
        """Publishers leave it to the next run. Or they would make it again each time, and every run would fail."""
        self._kafka.topics.delete(thing.facts.topic)
        self._removed.add(thing.name.short)

    def publish(self, name, age=0, may_create=lambda: False):
        """Goes round the partitions, new ones included. Only a broker's records have keys, as Formance's have none."""
        topics, number = self._kafka.topics, next(self._numbers)
        with suppress(RefusedError):  # A run has deleted or made it at this moment.
            if not (topic := topics.describe([name]).get(name)):
                if name in self._removed or not may_create():
                    return None
                self._theirs.add((topic := topics.create(NewTopic(name))).id)
                self.world.log("event", f"a publisher has Kafka create {name}")
            self._removed.discard(name)
            key = None if is_busy(topic_name(name)) else b"%d" % (number % 3)
            partition, time_ms = topic.partitions[number % len(topic.partitions)], int(time.time() * 1000) - age
            self._kafka.records.append(partition, [(key, b"%d" % number)], time_ms)
            self.world.ledger.counts["acknowledged"] += 1
            return Event(number, name)
        return None

    def use(self):
        """Someone restores old records, as far as the topic keeps them, and adds new ones."""
        done = []
        for thing in self.world.live("topic"):
            ages = [age for age in _AGES if age < thing.facts.max_age and self.world.chance(0.7)]
            for age in (age for age in ages for _ in range(2)):
                self.publish(thing.name.short, age)
            done += [f"{thing.name.short}: {[age // _HOUR for age in ages]}"] if ages else []
        return done and f"records are published, of these hours ago: {', '.join(done)}"

    @event(2)
    def someone_changes_a_setting(self):
        if not (thing := self.world.pick(self.world.live("topic"))):
            return None
        if "retention" not in wanted_topics(self.world.deployed[0]).get(thing.name.short, {}):
            return None
        self._kafka.topics.alter(thing.name.short, {"retention.ms": "-1"})
        return f"someone sets retention.ms=-1 on {thing.name.short}"

    def _pick(self, applies=lambda name: True):
        topics = {name: each for owner in self.world.config.owners.values() for name, each in owner["topics"].items()}
        name = self.world.pick(filter(applies, topics))
        return name, topics.get(name)

    @edit(8)
    def change_the_partitions(self):
        name, topic = self._pick()
        if not name:
            return None
        topic["partitions"] = self.world.pick([topic["partitions"] + 1] * 3 + [max(topic["partitions"] - 1, 1)])
        return f"topic {name}: partitions: {topic['partitions']}"

    @edit(7)
    def change_the_retention(self):
        name, topic = self._pick()
        if not name:
            return None
        if retention := self.world.other(topic.pop("retention", None), *_RETENTIONS):
            topic["retention"] = retention
        return f"topic {name}: retention: {retention}"

    @edit(3)
    def switch_compaction(self):
        name, topic = self._pick(lambda name: not is_busy(topic_name(name)))
        return name and f"topic {name}: {toggle(topic, 'compact', True)}"

    @edit(5)
    def add_or_remove_a_topic(self):
        """Its publisher and its readers follow."""
        config = self.world.config
        if not (owner := self.world.pick(name for name in config.owners if not name.endswith("b"))):
            return None
        name, settings = f"{owner}-{self.world.pick(['one', 'two', 'two'])}", config.owners[owner]
        text = toggle(settings["topics"], name, self._new_topic())
        if "baskets" in settings.get("modules", ()):
            settings["modules"]["baskets"]["publishes"] = [*settings["topics"]]
            for group in settings["modules"]["books"]["consumers"].values():
                group["topics"] = [each for each in group["topics"] if each in settings["topics"]]
        return f"{owner}, topics: {text}"

    @edit(2)
    def declare_the_topic_of_a_module(self):
        if not (stack := self.world.pick(self.world.config.stacks)):
            return None
        topics = self.world.config.stacks[stack]["topics"]
        return f"{stack}, topics: {toggle(topics, f'{stack}.orders', {'partitions': 2})}"


def _age(record):
    return time.time() * 1000 - record.time_ms
