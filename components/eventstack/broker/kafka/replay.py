"""Works out where `eventstack replay` moves a group, and moves it. No other group notices."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from eventstack.broker.kafka.marks import Marks
from eventstack.broker.kafka.positions import Positions, named
from eventstack.clients.kafka.access import Kafka
from eventstack.clients.kafka.connection import Partition
from eventstack.clients.kafka.topics import Topic
from eventstack.guard.checks import names_from_environment
from eventstack.guard.decision import ALLOW_LOSS_VARIABLE
from eventstack.model.problems import EventstackError, counted, listed

_OFFSET = re.compile(r"(?:(?:(?P<topic>[^/]+)/)?(?P<number>[0-9]{1,9}):)?(?P<offset>[0-9]{1,19})")


def parse_offsets(texts: Iterable[str], topics: Sequence[Topic]) -> dict[Partition, int]:
    """A part of `TOPIC/PARTITION:OFFSET` may be left out where that leaves one partition. A bare 0 means them all."""
    partitions, offsets = [each for topic in topics for each in topic.partitions], dict[Partition, int]()
    for text in texts:
        example = f"Write it like `{named(partitions[0])}:1204`"
        if (match := _OFFSET.fullmatch(text)) is None:
            raise EventstackError(f"--from-offset: {text!r} is not an offset. {example}.")
        topic, number, offset = match["topic"], match["number"], int(match["offset"])
        meant = [
            each for each in partitions if topic in (None, each.topic) and int(number or each.number) == each.number
        ]
        if not meant:
            known = listed([f"{each.name} has {counted(len(each.partitions), 'partition')}" for each in topics])
            raise EventstackError(f"--from-offset: the group reads no partition `{text.partition(':')[0]}`: {known}.")
        if len(meant) > 1 and (offset or number):
            raise EventstackError(f"--from-offset: each partition has offsets of its own. {example}, or 0 for all.")
        offsets |= dict.fromkeys(meant, offset)
    return offsets


@dataclass(frozen=True)
class GroupReplay:
    kafka: Kafka
    group: str
    topics: Sequence[Topic]
    targets: Mapping[Partition, int]
    may_skip: bool
    """An offset can move a group forward. A time leaves a partition alone on which it is known to be further back."""

    @classmethod
    def from_time(cls, kafka: Kafka, group: str, topics: Sequence[Topic], instant: datetime) -> Self:
        partitions = [each for topic in topics for each in topic.partitions]
        targets = kafka.records.offsets_at(partitions, int(instant.timestamp() * 1000))
        return cls(kafka, group, topics, targets, may_skip=False)

    def positions(self) -> Positions:
        return Positions.read(self.kafka, Marks(self.kafka), self.group, self.topics)

    def moves(self, positions: Positions) -> dict[Partition, int]:
        """Returns the offsets to commit. Kafka would accept one that is out of range, and the reader would jump."""
        moves, unread_from = {}, positions.unread_from
        for partition, target in sorted(self.targets.items()):
            if target > (end := positions.ends[partition]):
                raise EventstackError(f"{named(partition)} ends at offset {end}. Choose an earlier one than {target}.")
            is_exact = self.may_skip or partition not in positions.committed
            offset = max(target if is_exact else min(target, unread_from[partition]), positions.starts[partition])
            if offset != positions.committed.get(partition):
                moves[partition] = offset
        return moves

    def describe(self, positions: Positions) -> Iterator[str]:
        """Raises if the group would skip records without consent."""
        moves, unread_from = self.moves(positions), positions.unread_from
        if again := {each: (offset, unread_from[each]) for each, offset in moves.items() if offset < unread_from[each]}:
            amount = self.kafka.records.count(again)
            yield f"The group will read {amount} again, including each one that it has handled since."
        if invalid := [named(each) for each in moves if not positions.is_valid(each)]:
            yield f"The group has no valid offset on {listed(invalid)}, so it may have read some of the records there."
        yield from self._skips(positions)
        if moves:
            yield f"It goes to {listed([f'{named(each)}:{offset}' for each, offset in moves.items()])}."
        starts = positions.starts
        if cut := [each for each in moves if starts[each] and self.targets[each] <= starts[each]]:
            yield f"Kafka no longer holds anything before {listed([f'{named(each)}:{starts[each]}' for each in cut])}."

    def _skips(self, positions: Positions) -> list[str]:
        moves, unread_from, sentences = self.moves(positions), positions.unread_from, []
        skipped = {each: (unread_from[each], offset) for each, offset in moves.items() if offset > unread_from[each]}
        for topic in sorted({each.topic for each in skipped}):
            amount = self.kafka.records.count({each: span for each, span in skipped.items() if each.topic == topic})
            if (name := f"{topic}/{self.group}") not in names_from_environment():
                raise EventstackError(
                    f"loss refused: {name}: the group would skip {amount} that it has not read. "
                    f"To allow it, set {ALLOW_LOSS_VARIABLE}={name}."
                )
            sentences.append(f"loss allowed: {name}: it will skip {amount} that it has not read.")
        return sentences

    def commit(self) -> None:
        """Looks again, because the group has read on while the user was asked. It must have no members now."""
        positions = self.positions()
        self._skips(positions)
        moves = self.moves(positions)
        self.kafka.groups.commit(self.group, moves)
        found = self.kafka.groups.offsets([self.group], moves)[self.group]
        if wrong := [named(each) for each, offset in moves.items() if found.get(each) != offset]:
            raise EventstackError(
                f"something has written another offset of the group {self.group} on {listed(wrong)}. "
                "Stop the reader that commits without joining the group, and run this again."
            )
