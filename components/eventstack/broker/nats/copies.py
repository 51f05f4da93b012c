"""Compares a stream and its consumers with what another address has under their names.

That may be the same stream, a copy from a snapshot, or a stream of its own. Nothing but the messages tells which. The
old address is always read first, so that one server under traffic never seems to lag behind itself.
"""

from bisect import bisect_left
from datetime import datetime

from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import LiveAsset
from eventstack.model.problems import counted


def describe_missing(old: JetStream, new: JetStream, stream: LiveAsset, live: LiveAsset, after: int) -> str:
    """Counts what `live`, which is the stream or one of its consumers, has beyond `after` and `new` lacks."""
    if live.consumer and not live.given_up:
        after = max(after, live.acknowledged_up_to)
    first = _first_missing(old, new, stream, after + 1) if live.messages else None
    if first is None or (live.consumer and old.next_message(live.stream, first, live.filters) is None):
        return ""
    count = min(live.messages, stream.last_sequence - first + 1)
    is_exact = not live.consumer and (first == stream.first_sequence or not stream.info["state"].get("num_deleted"))
    is_exact = is_exact and not _is_copied(old, new, stream.stream, stream.last_sequence)
    return ("" if is_exact else "up to ") + counted(count, "pending message" if live.consumer else "message")


def describe_repeats(
    old: JetStream, new: JetStream, stream: LiveAsset, consumer: LiveAsset, successor: LiveAsset | None
) -> str:
    """Counts what the consumer has handled, and would get again from a copy of its stream."""
    start = successor.acknowledged_up_to + 1 if successor else 1
    copy = new.stream(stream.stream) if start <= consumer.acknowledged_up_to else None
    again = new.next_message(stream.stream, start, consumer.filters) if copy else None
    if copy is None or again is None or again.sequence > consumer.acknowledged_up_to:
        return ""
    if original := old.message_at(stream.stream, again.sequence):
        is_copied = original == again
    else:  # A restored stream has its original's time of creation, or else messages that are older than itself.
        is_copied = copy.created == stream.created or again.instant < datetime.fromisoformat(copy.created)
    handled = counted(consumer.acknowledged_up_to - again.sequence + 1)
    return f"its position, so that it gets again up to {handled} that it has handled" if is_copied else ""


def _is_copied(old: JetStream, new: JetStream, stream: str, number: int) -> bool:
    message = old.message_at(stream, number)
    return message is not None and message == new.message_at(stream, number)


def _first_missing(old: JetStream, new: JetStream, stream: LiveAsset, start: int) -> int | None:
    """A copy agrees with its original up to some message, which bisection finds. Returns the next one's number."""
    name, numbers = stream.stream, range(max(start, stream.first_sequence), stream.last_sequence + 1)

    def is_missing_from(number: int) -> bool | None:
        """Tells it of the first message from this number on. Returns None if there is none."""
        message = old.next_message(name, number)
        if message is None or message.sequence not in numbers:
            return None
        # On one server, a message may have been acknowledged between the two requests.
        return message != new.message_at(name, message.sequence) and old.message_at(name, message.sequence) is not None

    if not numbers:
        return None
    if is_missing_from(numbers[0]):
        return numbers[0]
    if is_missing_from(numbers[-1]) is False:
        copy = new.stream(name)
        # A copy with narrower limits, or one that was read from, may lack messages in between.
        gaps = new.gaps(name) - old.gaps(name) if copy and copy.info["state"].get("num_deleted") else set()
        return next((gap for gap in sorted(gaps) if gap in numbers and old.message_at(name, gap)), None)
    boundary = numbers[0] + bisect_left(numbers, True, key=lambda number: is_missing_from(number) is not False)
    return boundary if is_missing_from(boundary) else None
