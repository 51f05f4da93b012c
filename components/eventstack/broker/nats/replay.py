"""A consumer's dead letters, from the server's advisories. One is removed when it is replayed or dismissed."""

import json
import secrets
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile

from eventstack.broker.nats import position
from eventstack.clients.nats.connection import DeniedError
from eventstack.clients.nats.jetstream import JetStream, Message, RefusedError, all_messages, message_at, next_message
from eventstack.clients.nats.live import Live, Mark
from eventstack.guard import consent
from eventstack.guard.decision import ALLOW_LOSS_VARIABLE
from eventstack.model.problems import EventstackError
from eventstack.model.units import SECOND
from eventstack.model.wording import counted

_ALREADY_DELETED = (10043, 10057)


@dataclass(frozen=True)
class DeadLetter:
    record: int
    """The number of its advisory."""
    sequence: int
    """The number of its message."""
    time: str
    deliveries: int
    is_terminated: bool
    reason: str
    """What its reader said, if anything."""

    @property
    def fate(self) -> str:
        if self.is_terminated:
            return "was terminated by its reader" + (f" ({self.reason})" if self.reason else "")
        return f"reached `maxDeliver` ({self.deliveries})"

    def message_in(self, jetstream: JetStream, stream: str) -> Message | None:
        """A newer one under its number is another: the stream was made again since."""
        message = message_at(jetstream, stream, self.sequence)
        return message if message and message.instant <= datetime.fromisoformat(self.time) else None


def dead_letters(jetstream: JetStream, records: Live) -> Iterator[DeadLetter]:
    """In the order in which the consumer gave up."""
    for record in all_messages(jetstream, records):
        advisory = json.loads(record.body)
        is_terminated, reason = ".MSG_TERMINATED." in record.subject, advisory.get("reason", "")
        yield DeadLetter(
            record.sequence, advisory["stream_seq"], record.time, advisory["deliveries"], is_terminated, reason
        )


def remove(jetstream: JetStream, records: str, letters: Sequence[DeadLetter], going: Collection[DeadLetter]) -> None:
    """`letters` are all that were there. Any that has come since stays."""
    first_ones = list(takewhile(going.__contains__, letters))
    if first_ones:
        jetstream.look_up(f"STREAM.PURGE.{records}", {"seq": first_ones[-1].record + 1})
    for letter in filter(going.__contains__, letters[len(first_ones) :]):
        try:
            jetstream.look_up(f"STREAM.MSG.DELETE.{records}", {"seq": letter.record, "no_erase": True})
        except RefusedError as error:
            if error.code not in _ALREADY_DELETED or message_at(jetstream, records, letter.record):
                raise


_RESET_SINCE = (2, 14)


@dataclass(frozen=True)
class Replay:
    jetstream: JetStream
    live: Live
    stream: Live
    start: int

    @classmethod
    def starting_at(cls, jetstream: JetStream, live: Live, stream: Live, sequence: int) -> "Replay":
        """From the first message of the consumer's that the stream holds from there on."""
        delivered = live.info["delivered"]["stream_seq"]
        if sequence > delivered:
            raise EventstackError(
                f"the consumer {live.key} has read only as far as number {delivered}, so from there it has nothing "
                "to read again. Choose an earlier start."
            )
        first = next_message(jetstream, live.stream, sequence, live.config["filter_subjects"])
        if first is None or first.sequence > delivered:
            raise EventstackError(
                f"the stream {live.stream} no longer holds any message that {live.consumer} has read from there on"
                f"{why_gone(stream)}. Nothing was changed."
            )
        replay = cls(jetstream, live, stream, first.sequence)
        replay._refuse_to_skip(live)
        return replay

    def _refuse_to_skip(self, live: Live) -> None:
        if (waiting := position.first_waiting(self.jetstream, live)) and waiting.sequence < self.start:
            raise EventstackError(
                f"starting at number {self.start} would skip number {waiting.sequence}, which {live.consumer} may "
                f"not have acknowledged. Wait until it has, or pass `--from-sequence {waiting.sequence}`."
            )

    def refuse_losses(self) -> None:
        """Unless limits alone decide, a stream keeps what a consumer gave up on only while that remembers it."""
        live = self.live
        if self.stream.config["retention"] == "limits" or live.config.get("max_deliver", -1) <= 0:
            return
        first = next_message(self.jetstream, live.stream, 1, live.config["filter_subjects"])
        if first and first.sequence < self.start and live.key not in consent.current.names:
            raise EventstackError(
                f"a replay from number {self.start} lets {live.stream} drop any earlier message that {live.consumer} "
                f"gave up on. To replay those too, pass `--from-sequence {first.sequence}`. To let them go, set "
                f"{ALLOW_LOSS_VARIABLE}={live.key}."
            )

    def amount(self) -> str:
        """Of the messages that it gets again, without those that it is yet to get."""
        filters, exact = self.live.config["filter_subjects"], self._count_by_probe()
        if exact is not None:
            return counted(exact)
        held = sum(sum(self.jetstream.subject_counts(self.live.stream, each).values()) for each in filters or [">"])
        span = self.live.info["delivered"]["stream_seq"] - self.start + 1
        most = max(min(held - self.live.info["num_pending"], span), 1)
        return counted(most) if most == 1 else f"up to {counted(most)}"

    def _count_by_probe(self) -> int | None:
        """Only a consumer tells how many follow a sequence. Under another retention, one would affect what is kept."""
        if self.stream.config["retention"] != "limits":
            return None
        config = {
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": self.start,
            "ack_policy": "explicit",
            "filter_subjects": self.live.config["filter_subjects"],
            "inactive_threshold": min(30 * SECOND, position.longest_inactivity(self.stream.config) or 30 * SECOND),
        }
        name = f"eventstack-count-{secrets.token_hex(6)}"
        try:
            probe = self.jetstream.write(self.live.stream, name, config, None, is_new=True)
            self.jetstream.delete(probe)
        except (RefusedError, DeniedError):
            return None
        return max(int(probe.info["num_pending"] - self._current().info["num_pending"]), 1)

    def why_not_in_place(self) -> str | None:
        """Why the server cannot move the consumer back, which then has to be made again."""
        real, version = self.live.info["config"], self.jetstream.version
        if version < _RESET_SINCE:
            return f"NATS {'.'.join(map(str, version))} cannot move a consumer back, as 2.14 and later can"
        if real["deliver_policy"] == "by_start_time":
            first = next_message(self.jetstream, self.live.stream, self.start)
            is_allowed = first is not None and first.instant >= datetime.fromisoformat(real["opt_start_time"])
        elif real["deliver_policy"] == "by_start_sequence":
            is_allowed = self.start >= real["opt_start_seq"]
        elif not (is_allowed := real["deliver_policy"] == "all"):
            return f"NATS cannot move a consumer with `deliverPolicy: {real['deliver_policy']}` back"
        return None if is_allowed else "NATS cannot move a consumer back beyond the point at which it started"

    def reset(self) -> None:
        self._refuse_to_skip(live := self._current())
        if self.jetstream.look_up(f"CONSUMER.RESET.{live.stream}.{live.consumer}", {"seq": self.start}) is None:
            raise self._gone()

    def recreate(self) -> None:
        """The placeholder keeps the position, so the next `up` finishes this if it is cut short."""
        jetstream, live = self.jetstream, self._current()
        self._refuse_to_skip(live)
        if self.stream.config["retention"] == "workqueue" or not position.hold(
            jetstream, live, self.stream, self.start
        ):
            raise EventstackError(
                f"the stream {live.stream} takes no second consumer to keep the position while {live.consumer} is "
                "made again: it is a work queue, or at its `maxConsumers`. Nothing was changed."
            )
        jetstream.delete(live)
        mark = Mark(live.owner, live.claim) if live.owner and live.claim else None
        jetstream.write(
            live.stream, live.consumer, position.taken_up(jetstream, live.key, live.config), mark, is_new=True
        )
        if placeholder := position.placeholder(jetstream, live.key):
            jetstream.delete(placeholder)

    def _current(self) -> Live:
        if (live := self.jetstream.consumer(self.live.stream, str(self.live.consumer))) is None:
            raise self._gone()
        return live

    def _gone(self) -> EventstackError:
        return EventstackError(f"the consumer {self.live.key} was deleted meanwhile. Run `pulumi up`.")


def why_gone(stream: Live) -> str:
    if (retention := stream.config["retention"]) != "limits":
        return f": with `retention: {retention}`, it drops a message once that is acknowledged or terminated"
    return f": it now starts at number {stream.info['state']['first_seq']}" if stream.messages else ": it is empty"
