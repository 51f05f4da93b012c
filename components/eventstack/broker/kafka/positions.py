"""Finds where a group is, and whose it is, for `eventstack status` and `replay`. Nothing here writes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from eventstack.broker.kafka.kind import GROUP_KIND, KafkaProperties
from eventstack.broker.kafka.marks import Mark, Marks
from eventstack.clients.access import DeniedError
from eventstack.clients.kafka.access import Kafka
from eventstack.clients.kafka.connection import Partition
from eventstack.clients.kafka.topics import Topic
from eventstack.model.owner import Owner, is_same_owner
from eventstack.model.plan import Plan


@dataclass(frozen=True)
class Positions:
    """Tells where a group is on each partition of its topics."""

    starts: Mapping[Partition, int]
    committed: Mapping[Partition, int]
    ends: Mapping[Partition, int]
    recorded: Mapping[Partition, int]
    """An `up` last saw the group here."""

    @classmethod
    def read(cls, kafka: Kafka, marks: Marks, group: str, topics: Sequence[Topic]) -> Self:
        """In this order, a group that keeps up is never found before the start or past the end."""
        partitions = [each for topic in topics for each in topic.partitions]
        starts, committed = kafka.records.starts(partitions), kafka.groups.offsets([group], partitions)[group]
        recorded = {
            Partition(topic.name, number): offset
            for topic in topics
            for mark in marks_on(marks, f"{topic.name}/{group}", topic)
            for number, offset in mark.offsets.items()
        }
        return cls(starts, committed, kafka.records.ends(partitions), recorded)

    def is_valid(self, partition: Partition) -> bool:
        """Otherwise the reader's own setting decides where it starts, which by default is the end."""
        return self.starts[partition] <= self.committed.get(partition, -1) <= self.ends[partition]

    @property
    def unread_from(self) -> dict[Partition, int]:
        """Where no position is known within a partition, all that it holds counts as unread."""
        known = {**self.recorded, **self.committed}
        return {
            each: known[each] if start <= known.get(each, -1) <= self.ends[each] else start
            for each, start in self.starts.items()
        }


def marks_on(marks: Marks, key: str, topic: Topic) -> list[Mark]:
    """A login that may only describe topics and groups sees no marks."""
    with suppress(DeniedError):
        return [each for each in marks.of(key) if each.is_for(topic) and not each.is_released]
    return []


def other_owner(marks: Iterable[Mark], environment: Owner) -> str | None:
    owners = [each.owner for each in marks]
    return None if any(is_same_owner(each, environment) for each in owners) else next(iter(owners), None)


def groups_by_name(plan: Plan) -> dict[str, list[KafkaProperties]]:
    """A group has an entry for each topic that it reads."""
    groups = defaultdict(list)
    for props in (KafkaProperties(entry.inputs) for entry in plan.of(GROUP_KIND.name)):
        groups[str(props.group)].append(props)
    return dict(groups)


def named(partition: Partition) -> str:
    return f"{partition.topic}/{partition.number}"
