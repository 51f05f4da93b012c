"""Counts the messages that a stream dropped before a consumer had read them.

A consumer's deliveries and its backlog add up to the messages that have arrived for it, until one is dropped. So a
small stream of ours remembers that sum at one moment. If the consumer has filters, the stream also copies its
messages from then on and keeps only the last, whose number tells how many have arrived.

A redelivery counts as a delivery, so the result is never too high.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from eventstack.broker.nats.fields import Config
from eventstack.broker.nats.subjects import matches_filters
from eventstack.clients.access import DeniedError
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import AssetMark, LiveAsset
from eventstack.model.waiting import attempts

_SETTLE_SECONDS = 0.3


def tally_name(stream: str, consumer: str) -> str:
    return f"{stream}_tally_{consumer}"


def find_optional(jetstream: JetStream, name: str) -> LiveAsset | None:
    """Finds a stream that the config does not name, and that the user may therefore not be allowed to see."""
    try:
        return jetstream.stream(name)
    except DeniedError:
        return None


@dataclass(frozen=True)
class DropCount:
    jetstream: JetStream
    tally: LiveAsset
    created: str
    """The count is about the consumer that was created at this time."""
    filters: list[str]
    since: int
    """The last sequence number of the consumer's stream when the count began."""
    accounted: int
    """The consumer's deliveries and backlog at that moment."""
    earlier: int
    """What an earlier count had found."""

    @classmethod
    def find(cls, jetstream: JetStream, consumer: LiveAsset) -> Self | None:
        """Returns None if there is no count, or the consumer has been made again or narrowed since it began."""
        tally = find_optional(jetstream, tally_name(consumer.stream, str(consumer.consumer)))
        try:
            count = cls(jetstream, tally, **json.loads(tally.config.get("description", ""))) if tally else None
        except (ValueError, TypeError):
            return None  # It is someone else's stream.
        if count is None or not count._is_about(consumer):
            return None
        return count if all(matches_filters(consumer.filters, each) for each in count.filters or [">"]) else None

    def _is_about(self, consumer: LiveAsset) -> bool:
        """After a restart, an older server tells the time at which it wrote the consumer's file, a moment later."""
        later = (datetime.fromisoformat(consumer.created) - datetime.fromisoformat(self.created)).total_seconds()
        return later == 0 or (not self.jetstream.keeps_creation_times and 0 < later < 1)

    def dropped(self, consumer: LiveAsset) -> int:
        """The consumer is read last, so a message that arrives meanwhile never counts as dropped."""
        stream = self.jetstream.stream(consumer.stream)
        if stream is None:
            return self.earlier
        arrived = self.tally.last_sequence if self.filters else stream.last_sequence - self.since
        # In a cluster, the consumer's server may be a moment behind the stream's.
        for _ in attempts(_SETTLE_SECONDS):
            live = self.jetstream.find(consumer.stream, consumer.consumer)
            if live is None or not self._is_about(live):
                return self.earlier
            missing = max(arrived - (_accounted(live) - self.accounted), self._overtaken(live, stream))
            if missing <= 0:
                break
        return self.earlier + max(missing, 0)

    def _overtaken(self, consumer: LiveAsset, stream: LiveAsset) -> int:
        """Counts what has gone from in front of a consumer that has not read on yet. No redelivery can hide that."""
        position = max(consumer.last_delivered, self.since)
        if not self.filters:
            return stream.first_sequence - 1 - position
        if position + 1 >= stream.first_sequence or not self.tally.messages:
            return 0
        last = self.jetstream.message_at(self.tally.stream, self.tally.last_sequence)
        origin = last.headers.partition(b"\nNats-Stream-Source: ")[2].split()[1:2] if last else []
        return int(any(each.isdigit() and position < int(each) < stream.first_sequence for each in origin))

    def start_again(self, consumer: LiveAsset, earlier: int) -> None:
        start_count(self.jetstream, consumer, self.filters, self.tally.mark, earlier)


def start_count(
    jetstream: JetStream, consumer: LiveAsset, filters: Sequence[str], mark: AssetMark | None, earlier: int
) -> None:
    """The stream is read last, so a message that arrives meanwhile never counts as dropped."""
    name = tally_name(consumer.stream, str(consumer.consumer))
    if former := jetstream.stream(name):
        jetstream.delete(former)
    live, stream = jetstream.find(consumer.stream, consumer.consumer), jetstream.stream(consumer.stream)
    if live is None or stream is None:
        return
    since = max(stream.last_sequence, live.last_delivered)  # A consumer may start at a number that is yet to come.
    start = {"created": live.created, "filters": list(filters), "since": since}
    config: Config = {
        "description": json.dumps(start | {"accounted": _accounted(live), "earlier": earlier}),
        "num_replicas": stream.config["num_replicas"],
        "max_msgs": 1,
        # It has to take whatever its source took.
        "allow_rollup_hdrs": True,
    }
    source: Config = {"name": stream.stream, "opt_start_seq": since + 1}
    if len(filters) == 1:
        config["sources"] = [source | {"filter_subject": filters[0]}]
    elif filters:
        config["sources"] = [source | {"subject_transforms": [{"src": each, "dest": ""} for each in filters]}]
    jetstream.write(name, None, config, mark, is_new=True)


@contextmanager
def count_carried_over(jetstream: JetStream, consumer: LiveAsset) -> Iterator[None]:
    """Moving a consumer sets its deliveries to zero. If the move is cut short, the next `up` starts a new count."""
    count = DropCount.find(jetstream, consumer)
    dropped = count.dropped(consumer) if count else 0
    if count:
        jetstream.delete(count.tally)
    try:
        yield
    finally:
        if count:
            count.start_again(consumer, dropped)


@contextmanager
def count_kept_if_made_again(jetstream: JetStream, stream: str, consumer: str) -> Iterator[None]:
    """A new consumer has no deliveries, so what the count has found must be read while the former one is there."""
    former = jetstream.consumer(stream, consumer)
    count = DropCount.find(jetstream, former) if former else None
    dropped = count.dropped(former) if former and count else 0
    yield
    if former and count and (live := jetstream.consumer(stream, consumer)) and live.created != former.created:
        count.start_again(live, dropped)


def _accounted(consumer: LiveAsset) -> int:
    return int(consumer.info["delivered"]["consumer_seq"] + consumer.undelivered)
