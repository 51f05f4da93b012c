"""Tells from a stack's streams which mode it is in."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from eventstack.broker.spec import BY_SERVICE, BY_STACK, Mode

if TYPE_CHECKING:
    from eventstack.clients.nats.jetstream import JetStream
    from eventstack.clients.nats.live import Live


def existing_mode(jetstream: "JetStream", stack: str, modules: Sequence[str], owner: str) -> Mode | None:
    """Goes by exact names and subjects: the stream `acme-prod` of another stack stores `acme-prod.*`."""

    def ours(name: str, subject: str) -> "Live | None":
        stream = jetstream.stream(name)
        return stream if stream and not stream.rival(owner) and stream.config.get("subjects") == [subject] else None

    stack_stream = ours(stack, f"{stack}.*")
    if stack_stream and stack_stream.owner:
        return BY_STACK  # we have decided, and a stream that turns up later changes nothing
    if any(ours(f"{stack}-{module}", f"{stack}-{module}") for module in modules):
        return BY_SERVICE
    return BY_STACK if stack_stream else None
