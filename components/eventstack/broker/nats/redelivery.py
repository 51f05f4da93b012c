"""Hands a dead letter that its stream no longer holds from the mirror straight to the consumer's reader.

Publishing it again would give it to every consumer of its subject. So a temporary consumer on the mirror delivers it,
with its own subject and headers, to where the reader listens: the deliver subject, or the inbox of a pull request.
"""

import queue
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from eventstack.broker.nats.fields import CONSUMER
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import LiveAsset
from eventstack.model.problems import EventstackError
from eventstack.model.units import SECOND
from eventstack.model.waiting import attempts

if TYPE_CHECKING:
    from nats.aio.msg import Msg

# NATS' clients renew an idle pull request after 30 seconds.
READER_SECONDS = 60
_DELIVERY_SECONDS = 0.5
_FAILURES = {b"-NAK": "refused it again", b"+TERM": "terminated it again"}


@dataclass
class Reader:
    jetstream: JetStream
    consumer: LiveAsset
    mirror: str
    heard: "queue.SimpleQueue[Msg]"
    """The reader's pull requests, and its answers to the mirror's messages."""
    address: str | None

    def deliver(self, sequence: int) -> str | None:
        """Returns None once the reader has acknowledged the message, and otherwise what it did instead."""
        deadline = time.monotonic() + READER_SECONDS
        while time.monotonic() < deadline:
            with self._temporary_consumer(sequence) as sender:
                self._answer_to(sender, 0)  # This takes note of the newest pull request.
                while self.address is None and time.monotonic() < deadline:
                    self._listen(deadline - time.monotonic())
                if self.address is None:
                    break
                # With nothing at that number, the server would send the next message.
                if self.jetstream.message_at(self.mirror, sequence) is None:
                    return f"did not get it, since {self.mirror} has just dropped it"
                pull = self.jetstream.api_subject(f"CONSUMER.MSG.NEXT.{self.mirror}.{sender.consumer}")
                self.jetstream.connection.publish(pull, b"1", self.address)
                answer = self._answer_to(sender, _DELIVERY_SECONDS)
                # The server sends nothing to an address at which nobody listens any more.
                if answer is not None or self._current(sender).info["delivered"]["consumer_seq"]:
                    return self._outcome(sender, answer)
        raise EventstackError(
            f"no reader of {self.consumer.key} asked for a message within {READER_SECONDS} s, and number {sequence} "
            "can only be handed to a running one. It stays listed. Start the reader, and run this again."
        )

    @contextmanager
    def _temporary_consumer(self, sequence: int) -> Iterator[LiveAsset]:
        """Each is asked for just one message, so it can never send one that the reader has handled."""
        config = {
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": sequence,
            "ack_policy": "explicit",
            "ack_wait": self._ack_wait,
            "headers_only": bool(self.consumer.config.get("headers_only")),
            "inactive_threshold": self._ack_wait + 2 * READER_SECONDS * SECOND,
            "num_replicas": 1,
        }
        sender = self.jetstream.write(
            self.mirror, f"eventstack-replay-{secrets.token_hex(6)}", config, None, is_new=True
        )
        try:
            yield sender
        finally:
            with suppress(EventstackError):  # It expires by itself.
                self.jetstream.delete(sender)

    @property
    def _ack_wait(self) -> int:
        """The reader gets the longest time that the consumer ever gives it."""
        return int(max(CONSUMER.effective(self.consumer.config, "ack_wait"), *self.consumer.config.get("backoff", [0])))

    def _outcome(self, sender: LiveAsset, answer: bytes | None) -> str | None:
        while answer in (None, b"+WPI"):
            if (answer := self._answer_to(sender, self._ack_wait / SECOND)) is None:
                return "did not acknowledge it within `ackWait`"
        if answer in _FAILURES:
            return _FAILURES[answer]
        # The reader may wait for the server to confirm its acknowledgement.
        for _ in attempts(_DELIVERY_SECONDS):
            if not self._current(sender).unacknowledged:
                break
        return None

    def _current(self, sender: LiveAsset) -> LiveAsset:
        return self.jetstream.find(sender.stream, sender.consumer) or sender

    def _answer_to(self, sender: LiveAsset, seconds: float) -> bytes | None:
        """Returns the first word of the reader's answer, which is empty for a plain acknowledgement."""
        deadline = time.monotonic() + seconds
        while message := self._listen(deadline - time.monotonic()):
            if sender.consumer in message.subject.split("."):
                return message.data.partition(b" ")[0]
        return None

    def _listen(self, seconds: float) -> "Msg | None":
        try:
            message = self.heard.get(timeout=max(seconds, 0))
        except queue.Empty:
            return None
        if message.reply and not message.subject.startswith("$JS.ACK."):
            self.address = message.reply
        return message


@contextmanager
def reader_of(jetstream: JetStream, consumer: LiveAsset, mirror: str) -> Iterator[Reader]:
    # Newer servers may put a domain and an account before the stream's name.
    subjects = [f"$JS.ACK.{mirror}.>", f"$JS.ACK.*.*.{mirror}.>"]
    deliver_subject = consumer.config.get("deliver_subject")
    if not deliver_subject:
        pull = f"CONSUMER.MSG.NEXT.{consumer.stream}.{consumer.consumer}"
        subjects += dict.fromkeys((f"$JS.API.{pull}", jetstream.api_subject(pull)))
    with jetstream.connection.listening(subjects) as heard:
        yield Reader(jetstream, consumer, mirror, heard, deliver_subject or None)
