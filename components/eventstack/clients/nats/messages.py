"""Reads single stored messages, which moves no consumer."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import Live


@dataclass(frozen=True)
class Message:
    sequence: int
    subject: str
    time: str
    headers: bytes
    body: bytes

    @property
    def instant(self) -> datetime:
        return datetime.fromisoformat(self.time)


def message_at(jetstream: JetStream, stream: str, sequence: int) -> Message | None:
    return _get(jetstream, stream, {"seq": sequence})


def next_message(jetstream: JetStream, stream: str, start: int, filters: Sequence[str] = ()) -> Message | None:
    """The first from this sequence on that passes one of the filters."""
    found = (_get(jetstream, stream, {"seq": start, "next_by_subj": each}) for each in filters or [">"])
    return min(filter(None, found), key=lambda message: message.sequence, default=None)


def all_messages(jetstream: JetStream, stream: Live) -> Iterator[Message]:
    """As far as the stream went when it was looked up."""
    start, last = 1, stream.info["state"]["last_seq"]
    while start <= last and (message := next_message(jetstream, stream.stream, start)) and message.sequence <= last:
        yield message
        start = message.sequence + 1


def sequence_at(jetstream: JetStream, stream: Live, instant: datetime) -> int:
    """No message from this sequence on is older. By halving, since only NATS 2.11 and later can be asked."""
    low, high = max(stream.info["state"]["first_seq"], 1), stream.info["state"]["last_seq"] + 1
    while low < high:
        message = next_message(jetstream, stream.stream, middle := (low + high) // 2)
        low, high = (message.sequence + 1, high) if message and message.instant < instant else (low, middle)
    return int(low)


def _get(jetstream: JetStream, stream: str, request: dict[str, object]) -> Message | None:
    if (answer := jetstream.look_up(f"STREAM.MSG.GET.{stream}", request)) is None:
        return None
    stored = answer["message"]
    headers, body = (base64.b64decode(stored.get(part) or "") for part in ("hdrs", "data"))
    return Message(stored["seq"], stored["subject"], stored["time"], headers, body)
