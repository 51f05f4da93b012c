"""Looks topics and groups up on one cluster. A run shares one survey, so its requests do not grow with its topics."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from eventstack.broker.kafka.marks import Mark, Marks
from eventstack.clients.access import DeniedError, Server
from eventstack.clients.kafka.access import Kafka, kafka_for
from eventstack.clients.kafka.connection import Partition, RefusedError
from eventstack.clients.kafka.groups import Group
from eventstack.clients.kafka.topics import Setting, Topic
from eventstack.model.handler import RunMemory
from eventstack.model.owner import Owner, is_same_owner

UNCOUNTED = "any records that it holds"
_COUNTING_SECONDS = 3


class LiveGroup(NamedTuple):
    name: str
    described: Group | None
    """It is None if Kafka knows no such group."""
    offsets: Mapping[Partition, int]
    """These are on any topic."""

    @property
    def is_running(self) -> bool:
        return bool(self.described and self.described.is_running)

    @property
    def assigned_topics(self) -> set[str]:
        members = (self.described and self.described.members) or ()
        return {partition.topic for member in members for partition in member.partitions}

    @property
    def hides_assignment(self) -> bool:
        """A group that is rebalancing, or on a newer protocol, does not show what its members read."""
        return self.is_running and not (self.described and self.described.members and self.described.state == "Stable")

    def offsets_on(self, topic: str) -> dict[int, int]:
        return {partition.number: offset for partition, offset in self.offsets.items() if partition.topic == topic}

    def reads(self, topic: str) -> bool:
        return bool(self.offsets_on(topic)) or topic in self.assigned_topics


class LiveKafka:
    """With `fresh`, a method asks Kafka. Without, it may answer from the survey, which is good only to see no work."""

    def __init__(self, kafka: Kafka, owner: Owner) -> None:
        self.kafka, self.marks, self._owner = kafka, Marks(kafka), owner
        self.declared_by: dict[str, str] = {}
        """The component that has declared each key in this run."""
        self.first_ends: dict[str, dict[int, int]] = {}
        """Where each topic ended when this run first judged the removal of one of its readers."""
        self._lock = threading.RLock()
        self._topics: dict[str, Topic] | None = None
        self._settings: dict[str, dict[str, Setting]] = {}
        self._groups: dict[str, LiveGroup] = {}
        self._all_groups: list[LiveGroup] | None = None

    def topics(self) -> dict[str, Topic]:
        """Returns the survey's topics. It lacks those that this user may not describe."""
        with self._lock:
            if self._topics is None:
                topics = self.kafka.topics.describe()
                ours = [mark for mark in self.marks.all() if is_same_owner(mark.owner, self._owner)]
                present = [mark for mark in ours if not mark.is_released and mark.key.partition("/")[0] in topics]
                with suppress(DeniedError):  # The look-up of each then names the one that is denied.
                    self._settings |= self.kafka.topics.settings(mark.key for mark in present if not mark.group)
                    self._groups |= self._look_up_groups([mark.group for mark in present if mark.group])
                self._topics = topics
            return self._topics

    def topic(self, name: str, *, fresh: bool = True) -> Topic | None:
        surveyed = self.topics()
        if fresh:
            found = self.kafka.topics.describe([name])
            self.marks.refresh()
            with self._lock:
                surveyed.pop(name, None)
                surveyed.update(found)
                self._settings.pop(name, None)
        return (found if fresh else surveyed).get(name)

    def settings(self, name: str) -> dict[str, Setting]:
        """They are as fresh as the last look at the topic."""
        if (found := self._settings.get(name)) is None:
            found = self._settings[name] = self.kafka.topics.settings([name]).get(name, {})
        return found

    def group(self, name: str, *, fresh: bool = True) -> LiveGroup:
        if fresh or name not in self._groups:
            self._groups |= (found := self._look_up_groups([name]))
            return found[name]
        return self._groups[name]

    def readers(self, topic: str, *, fresh: bool = True) -> list[LiveGroup]:
        """Returns the groups that have offsets or members on the topic, of those that this user may see."""
        with self._lock:
            if fresh or self._all_groups is None:
                described = self.kafka.groups.describe()
                offsets = self.kafka.groups.offsets(described)
                self._all_groups = [LiveGroup(name, described[name], offsets[name]) for name in sorted(described)]
            return [group for group in self._all_groups if group.reads(topic)]

    def marks_on(self, key: str, topic: Topic | None) -> list[Mark]:
        return [mark for mark in self.marks.of(key) if mark.is_for(topic)]

    def ends(self, topic: Topic) -> dict[int, int]:
        return {each.number: end for each, end in self.kafka.records.ends(topic.partitions).items()}

    def count(self, topic: Topic, starts: Mapping[int, int] = {}, ends: Mapping[int, int] | None = None) -> str:
        """Words how many records lie between those offsets, by default all. It is empty if there are none."""
        try:
            ends = self.ends(topic) if ends is None else ends
            ranges = {Partition(topic.name, number): (starts.get(number, 0), end) for number, end in ends.items()}
            found = self.kafka.records.count(ranges, _COUNTING_SECONDS)
        except RefusedError:  # A partition has no leader.
            return UNCOUNTED
        return str(found) if found.records else ""

    def _look_up_groups(self, names: list[str]) -> dict[str, LiveGroup]:
        if not names:
            return {}
        described, offsets = self.kafka.groups.describe(names), self.kafka.groups.offsets(names)
        return {name: LiveGroup(name, described.get(name), offsets[name]) for name in names}


@dataclass
class KafkaMemory:
    clusters: dict[tuple[Kafka, str], LiveKafka] = field(default_factory=dict)
    stopping: threading.RLock = field(default_factory=threading.RLock)
    """One step at a time stops pods, so that none starts what another still needs stopped."""
    has_awaited_pods: bool = False


def live_kafka(run: RunMemory, server: Server, owner: Owner) -> LiveKafka:
    kafka = kafka_for(server)
    return run.part(KafkaMemory).clusters.setdefault((kafka, owner), LiveKafka(kafka, owner))
