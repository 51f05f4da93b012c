"""Lists a consumer's dead letters, and has a consumer read again from an earlier message.

A dead letter is known from the server's advisory, which is deleted when the letter is replayed or dismissed. A replay
stores nothing in the stream, so no other consumer notices it.
"""

import json
import secrets
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile

from eventstack.broker.nats import position
from eventstack.broker.nats.drop_count import count_carried_over
from eventstack.clients.access import DeniedError
from eventstack.clients.nats.jetstream import JetStream, Message, RefusedError
from eventstack.clients.nats.live import LiveAsset
from eventstack.guard.checks import names_from_environment
from eventstack.guard.decision import ALLOW_LOSS_VARIABLE
from eventstack.model.problems import EventstackError, counted
from eventstack.model.units import SECOND


@dataclass(frozen=True)
class DeadLetter:
    advisory_sequence: int
    sequence: int
    """The message has this number in the consumer's stream."""
    time: str
    deliveries: int
    is_terminated: bool
    reason: str
    """The reader may give a reason when it terminates a message."""

    @property
    def fate(self) -> str:
        if self.is_terminated:
            return "was terminated by its reader" + (f" ({self.reason})" if self.reason else "")
        return f"reached `maxDeliver` ({self.deliveries})"

    def message_in(self, jetstream: JetStream, stream: str) -> Message | None:
        """Ignores a message that is newer than the advisory, because then the stream was recreated in between."""
        message = jetstream.message_at(stream, self.sequence)
        return message if message and message.instant <= datetime.fromisoformat(self.time) else None


def dead_letters(jetstream: JetStream, advisories: LiveAsset) -> Iterator[DeadLetter]:
    """Yields them in the order in which the consumer gave up, as far as the stream went when it was looked up."""
    start, last = 1, advisories.last_sequence
    while start <= last:
        record = jetstream.next_message(advisories.stream, start)
        if record is None or record.sequence > last:
            return
        advisory = json.loads(record.body)
        is_terminated, reason = ".MSG_TERMINATED." in record.subject, advisory.get("reason", "")
        yield DeadLetter(
            record.sequence, advisory["stream_seq"], record.time, advisory["deliveries"], is_terminated, reason
        )
        start = record.sequence + 1


def remove_dead_letters(
    jetstream: JetStream, advisories: str, listed: Sequence[DeadLetter], removed: Collection[DeadLetter]
) -> None:
    """`listed` are all that the stream had when it was read. Any that has arrived since then stays."""
    leading = list(takewhile(lambda letter: letter in removed, listed))
    if leading:
        jetstream.purge_before(advisories, leading[-1].advisory_sequence + 1)
    for letter in listed[len(leading) :]:
        if letter in removed:
            jetstream.delete_message(advisories, letter.advisory_sequence)


def sequence_at(jetstream: JetStream, stream: LiveAsset, instant: datetime) -> int:
    """Finds the first sequence number from which no message is older. Only NATS 2.11 and later could tell directly."""
    low, high = max(stream.first_sequence, 1), stream.last_sequence + 1
    while low < high:
        middle = (low + high) // 2
        message = jetstream.next_message(stream.stream, middle)
        if message and message.instant < instant:
            low = message.sequence + 1
        else:
            high = middle
    return low


def first_read_message(jetstream: JetStream, live: LiveAsset, sequence: int) -> Message | None:
    """Returns the first stored message from `sequence` on that the consumer has read, and would read again."""
    first = jetstream.next_message(live.stream, sequence, live.filters)
    return first if first and first.sequence <= live.last_delivered else None


@dataclass(frozen=True)
class Replay:
    jetstream: JetStream
    live: LiveAsset
    stream: LiveAsset
    start: int

    @classmethod
    def starting_at(cls, jetstream: JetStream, live: LiveAsset, stream: LiveAsset, sequence: int) -> "Replay":
        """Starts at the first stored message from `sequence` on that passes the consumer's filters."""
        delivered = live.last_delivered
        if sequence > delivered:
            raise EventstackError(
                f"the consumer {live.key} has read only as far as number {delivered}, so from there it has nothing "
                "to read again. Choose an earlier start."
            )
        if (first := first_read_message(jetstream, live, sequence)) is None:
            raise EventstackError(
                f"the stream {live.stream} no longer holds any message that {live.consumer} has read from there on"
                f"{why_gone(stream)}. Nothing was changed."
            )
        replay = cls(jetstream, live, stream, first.sequence)
        replay._refuse_to_skip(live)
        return replay

    def _refuse_to_skip(self, live: LiveAsset) -> None:
        if (waiting := position.oldest_waiting_message(self.jetstream, live)) and waiting.sequence < self.start:
            raise EventstackError(
                f"starting at number {self.start} would skip number {waiting.sequence}, which {live.consumer} may "
                f"not have acknowledged. Wait until it has, or pass `--from-sequence {waiting.sequence}`."
            )

    def refuse_losses(self) -> None:
        """Unless its retention is `limits`, a stream drops what the consumer gave up on before the new start."""
        live = self.live
        if self.stream.retention == "limits" or live.config.get("max_deliver", -1) <= 0:
            return
        first = self.jetstream.next_message(live.stream, 1, live.filters)
        if first and first.sequence < self.start and live.key not in names_from_environment():
            raise EventstackError(
                f"a replay from number {self.start} lets {live.stream} drop any earlier message that {live.consumer} "
                f"gave up on. To replay those too, pass `--from-sequence {first.sequence}`. To let them go, set "
                f"{ALLOW_LOSS_VARIABLE}={live.key}."
            )

    def amount(self) -> str:
        """Says how many messages the consumer gets again. Those that it has yet to get do not count."""
        filters, exact = self.live.filters, self._count_exactly()
        if exact is not None:
            return counted(exact)
        held = sum(sum(self.jetstream.subject_counts(self.live.stream, each).values()) for each in filters or [">"])
        span = self.live.last_delivered - self.start + 1
        most = max(min(held - self.live.undelivered, span), 1)
        return counted(most) if most == 1 else f"up to {counted(most)}"

    def _count_exactly(self) -> int | None:
        """Counts with a temporary consumer, which only a stream with `limits` retention takes without side effects."""
        if self.stream.retention != "limits":
            return None
        config = {
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": self.start,
            "ack_policy": "explicit",
            "filter_subjects": self.live.filters,
            "inactive_threshold": min(30 * SECOND, position.inactivity_limit(self.stream.config) or 30 * SECOND),
        }
        name = f"eventstack-count-{secrets.token_hex(6)}"
        try:
            probe = self.jetstream.write(self.live.stream, name, config, None, is_new=True)
            self.jetstream.delete(probe)
        except (RefusedError, DeniedError):
            return None
        return max(probe.undelivered - self._current().undelivered, 1)

    def why_not_in_place(self) -> str | None:
        """Says why the server cannot reset the consumer, which then has to be recreated."""
        real, version = self.live.info["config"], self.jetstream.version
        if version < position.RESET_SINCE:
            return f"NATS {'.'.join(map(str, version))} cannot move a consumer back, as 2.14 and later can"
        if real["deliver_policy"] == "all":
            return None
        if real["deliver_policy"] == "by_start_time":
            first = self.jetstream.next_message(self.live.stream, self.start)
            is_allowed = first is not None and first.instant >= datetime.fromisoformat(real["opt_start_time"])
        elif real["deliver_policy"] == "by_start_sequence":
            is_allowed = self.start >= real["opt_start_seq"]
        else:
            return f"NATS cannot move a consumer with `deliverPolicy: {real['deliver_policy']}` back"
        return None if is_allowed else "NATS cannot move a consumer back beyond the point at which it started"

    def reset(self) -> None:
        live = self._current()
        self._refuse_to_skip(live)
        with count_carried_over(self.jetstream, live):
            if not self.jetstream.reset(live, self.start):
                raise self._deleted_error()

    def recreate(self) -> None:
        """The placeholder keeps the position, so the next `up` finishes this if it is cut short."""
        jetstream, live = self.jetstream, self._current()
        self._refuse_to_skip(live)
        is_queue = self.stream.retention == "workqueue"
        if is_queue or not position.has_room(jetstream, live.stream, self.stream.config):
            raise EventstackError(
                f"the stream {live.stream} takes no second consumer to keep the position while {live.consumer} is "
                "made again: it is a work queue, or at its `maxConsumers`. Nothing was changed."
            )
        mark = live.mark and live.mark._replace(adopted_from=live.adopted_from)
        with count_carried_over(jetstream, live):
            position.recreate(jetstream, live, mark, self.start)

    def _current(self) -> LiveAsset:
        if (live := self.jetstream.consumer(self.live.stream, str(self.live.consumer))) is None:
            raise self._deleted_error()
        return live

    def _deleted_error(self) -> EventstackError:
        return EventstackError(f"the consumer {self.live.key} was deleted meanwhile. Run `pulumi up`.")


def why_gone(stream: LiveAsset) -> str:
    """Returns the end of a sentence that says why a stream lacks a message."""
    if stream.retention != "limits":
        return f": with `retention: {stream.retention}`, it drops a message once that is acknowledged or terminated"
    return f": it now starts at number {stream.first_sequence}" if stream.messages else ": it is empty"
