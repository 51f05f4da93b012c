"""A consumer's dead letters, from the server's advisories. One is removed when it is replayed or dismissed."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile

from eventstack.clients.nats.jetstream import JetStream, RefusedError
from eventstack.clients.nats.live import Live
from eventstack.clients.nats.messages import Message, all_messages, message_at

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
