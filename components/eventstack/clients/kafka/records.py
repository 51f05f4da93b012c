"""Finds offsets, counts and reads records, and appends them. Reading joins no group and commits nothing."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from eventstack.clients.access import DeniedError
from eventstack.clients.kafka.connection import Connection, Partition, RefusedError, TemporaryError, by_topic, retried
from eventstack.model.problems import EventstackError, counted

_EARLIEST, _LATEST = -2, -1
_READ_UNCOMMITTED, _READ_COMMITTED = 0, 1
_PAGE_BYTES, _SAMPLE_BYTES, _ANSWER_BYTES = 2**20, 2**14, 2**23
_NEWEST_SAMPLED = 20
_THROTTLED_SECONDS = 10


@dataclass(frozen=True)
class Record:
    offset: int
    time_ms: int
    key: bytes | None
    value: bytes | None


@dataclass(frozen=True)
class Count:
    records: int
    is_exact: bool
    """Otherwise there are up to so many."""

    def __str__(self) -> str:
        return ("" if self.is_exact else "up to ") + counted(self.records, "record")


@dataclass(frozen=True)
class _Page:
    batches: list[Any]
    """These hold what a consumer would get: no transaction markers, and nothing of an aborted transaction."""
    next_offset: int


class UnreadableError(EventstackError):
    pass


class Records:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def starts(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(dict.fromkeys(partitions, _EARLIEST))

    def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """These lie after the records of open transactions too."""
        return self._offsets(dict.fromkeys(partitions, _LATEST))

    def offsets_at(self, partitions: Iterable[Partition], time_ms: int) -> dict[Partition, int]:
        """Returns the offset of the first record at or after that time, or the end if there is none."""
        ends = self.ends(partitions)
        found = self._offsets(dict.fromkeys(ends, max(time_ms, 0)))
        return {partition: end if found[partition] < 0 else found[partition] for partition, end in ends.items()}

    @retried
    def _offsets(self, times: Mapping[Partition, int]) -> dict[Partition, int]:
        offsets = {}
        for node, led in self._connection.by_leader(times).items():
            topics = [
                {"name": topic, "partitions": [{"partition_index": n, "timestamp": at} for n, at in own.items()]}
                for topic, own in by_topic(led).items()
            ]
            for topic in self._connection.ask(node, "ListOffsets", topics=topics).topics:
                for each in topic.partitions:
                    self._connection.check(each, f"read the offsets of the topic {topic.name}", "Describe on it")
                    offsets[Partition(topic.name, each.partition_index)] = each.offset
        return offsets

    def count(self, ranges: Mapping[Partition, tuple[int, int]], seconds: float = 5) -> Count:
        """Counts the records from each first offset up to each second one, by reading them.

        An offset may hold no record, so whatever cannot be read in time makes the count an upper bound.
        """
        deadline = time.monotonic() + seconds
        unread, total = self._within_log(ranges), 0
        with suppress(DeniedError, RefusedError, UnreadableError):
            for partition, page, (first, end) in self._pages(unread, _PAGE_BYTES, deadline):
                total += sum(_count(batch, first, end, partition) for batch in page.batches)
        rest = sum(end - first for first, end in unread.values())
        return Count(total + rest, is_exact=not rest)

    def first_times(self, positions: Mapping[Partition, int]) -> dict[Partition, int]:
        """Returns the time of the first record at or after each position, where there is one, or -1 if it is unknown.

        An open transaction hides what follows it, so there its own records count too.
        """
        unread = self._within_log({each: (positions[each], end) for each, end in self.ends(positions).items()})
        times = {}
        for isolation in (_READ_COMMITTED, _READ_UNCOMMITTED):
            for partition, page, (first, _) in self._pages(unread, _SAMPLE_BYTES, isolation=isolation):
                found = (each for batch in page.batches for each in _times(batch, first, partition))
                if (time_ms := next(found, None)) is not None:
                    times[partition] = time_ms
                    del unread[partition]
        return times | dict.fromkeys(unread, -1)

    def has_keys(self, partitions: Iterable[Partition]) -> bool | None:
        """Looks at the oldest and the newest records of each partition. It returns None if they cannot be read."""
        ends = self.ends(partitions)
        oldest = {each: (0, end) for each, end in ends.items()}
        newest = {each: (end - _NEWEST_SAMPLED, end) for each, end in ends.items()}
        try:
            for unread in map(self._within_log, (newest, oldest)):
                for partition, page, _ in self._pages(unread, _SAMPLE_BYTES):
                    if any(each.key is not None for batch in page.batches for each in _records(batch, partition)):
                        return True
                    if page.batches:
                        del unread[partition]
                if unread:
                    return None
        except (DeniedError, UnreadableError):
            return None
        return False

    def read(self, partition: Partition, start: int = 0) -> list[Record]:
        """Returns every record from that offset up to the present end."""
        unread = self._within_log({partition: (start, self.ends([partition])[partition])})
        records = [
            record
            for _, page, (first, _) in self._pages(unread, _PAGE_BYTES)
            for batch in page.batches
            for record in _records(batch, partition)
            if record.offset >= first
        ]
        if unread:
            cause = f"the topic {partition.topic} cannot be read past offset {unread[partition][0]}"
            raise UnreadableError(f"{cause}. Check for an open transaction.")
        return records

    def append(
        self, partition: Partition, records: Iterable[tuple[bytes | None, bytes | None]], time_ms: int | None = None
    ) -> int:
        """Writes (key, value) pairs to all replicas, and returns the first offset. A retry may write them twice."""
        from kafka.record.memory_records import MemoryRecordsBuilder

        builder = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=2**30)
        for key, value in records:
            builder.append(time_ms, key, value)
        builder.close()
        return self._produce(partition, bytes(builder.buffer()))

    @retried
    def _produce(self, partition: Partition, batch: bytes) -> int:
        [node] = self._connection.by_leader({partition: None})
        topics = [{"name": partition.topic, "partition_data": [{"index": partition.number, "records": batch}]}]
        answer = self._connection.ask(
            node, "Produce", transactional_id=None, acks=-1, timeout_ms=25_000, topic_data=topics
        )
        [written] = answer.responses[0].partition_responses
        self._connection.check(written, f"write to the topic {partition.topic}", "Write on it")
        return int(written.base_offset)

    def _within_log(self, ranges: Mapping[Partition, tuple[int, int]]) -> dict[Partition, tuple[int, int]]:
        starts = self.starts(each for each, (first, end) in ranges.items() if first < end)
        clamped = {each: (max(ranges[each][0], start), ranges[each][1]) for each, start in starts.items()}
        return {each: (first, end) for each, (first, end) in clamped.items() if first < end}

    def _pages(
        self,
        unread: dict[Partition, tuple[int, int]],
        size: int,
        deadline: float = float("inf"),
        isolation: int = _READ_COMMITTED,
    ) -> Iterator[tuple[Partition, _Page, tuple[int, int]]]:
        """Yields each page with the range that was unread before it, and then shortens that range in `unread`.

        The caller may delete a partition from `unread`. What stays there at the end could not be read.
        """
        has_moved = True
        while unread and has_moved and time.monotonic() < deadline:
            has_moved = False
            positions = {each: first for each, (first, _) in unread.items()}
            for partition, page in self._fetch(positions, size, isolation).items():
                first, end = unread[partition]
                if page.next_offset > first:
                    has_moved = True
                    yield partition, page, (first, end)
                    if unread.pop(partition, None) and page.next_offset < end:
                        unread[partition] = page.next_offset, end

    @retried
    def _fetch(self, positions: Mapping[Partition, int], size: int, isolation: int) -> dict[Partition, _Page]:
        pages = {}
        for node, led in self._connection.by_leader(positions).items():
            topics = [
                {
                    "topic": topic,
                    "partitions": [
                        {"partition": n, "fetch_offset": at, "partition_max_bytes": size} for n, at in own.items()
                    ],
                }
                for topic, own in by_topic(led).items()
            ]
            answer = self._connection.ask(
                node, "Fetch", replica_id=-1, topics=topics, max_bytes=_ANSWER_BYTES, isolation_level=isolation
            )
            self._connection.check(answer, "read records", "Read on their topics")
            if not answer.responses:
                cause = f"{self._connection.name} sends no records. Check this user's quota."
                raise TemporaryError(UnreadableError(cause), _THROTTLED_SECONDS)
            for topic in answer.responses:
                for each in topic.partitions:
                    partition = Partition(topic.topic, each.partition_index)
                    self._connection.check(each, f"read the topic {topic.topic}", "Read on it", ["OFFSET_OUT_OF_RANGE"])
                    # Retention may have passed the position a moment ago.
                    pages[partition] = (
                        _Page([], self.starts([partition])[partition]) if each.error_code else _page(each)
                    )
        return pages


def _page(answer: Any) -> _Page:
    from kafka.record.memory_records import MemoryRecords

    batches, next_offset = [], -1
    aborted = sorted(
        ((each.first_offset, each.producer_id) for each in answer.aborted_transactions or ()), reverse=True
    )
    aborting: set[int] = set()
    for batch in MemoryRecords(answer.records or b""):
        if batch.magic < 2:
            break  # Kafka wrote this format before 0.11
        next_offset = batch.next_offset
        while aborted and aborted[-1][0] < next_offset:
            aborting.add(aborted.pop()[1])
        if batch.is_control_batch:
            aborting.discard(batch.producer_id)
        elif batch.records_count and not (batch.is_transactional and batch.producer_id in aborting):
            batches.append(batch)
    return _Page(batches, next_offset)


def _count(batch: Any, first: int, end: int, partition: Partition) -> int:
    """A batch's header is never compressed, and mostly tells enough."""
    overlap = max(min(end, batch.next_offset) - max(first, batch.base_offset), 0)
    span = batch.next_offset - batch.base_offset
    if overlap in (0, span) or batch.records_count == span:
        return int(min(overlap, batch.records_count))
    return sum(first <= record.offset < end for record in _records(batch, partition))


def _times(batch: Any, first: int, partition: Partition) -> list[int]:
    try:
        return [record.time_ms for record in _records(batch, partition) if record.offset >= first]
    except UnreadableError:
        return [batch.max_timestamp]  # a batch's records are written within moments of each other


def _records(batch: Any, partition: Partition) -> list[Record]:
    from kafka.errors import UnsupportedCodecError

    try:
        return [Record(each.offset, each.timestamp, each.key, each.value) for each in batch]
    except UnsupportedCodecError:
        codec = {2: "snappy", 3: "lz4"}.get(batch.compression_type, "zstd")
        cause = f"the records of the topic {partition.topic} are compressed with {codec}"
        raise UnreadableError(f"{cause}. Run `pip install 'kafka-python[{codec}]'`.") from None
