"""Looks up what a broker plan needs: the URL behind a reference, and the mode that a stack's streams are in."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pulumi

from eventstack.broker.connection_spec import ConnectionSpec
from eventstack.broker.planned import ObservedBroker
from eventstack.broker.register import server_settings, stream_owner
from eventstack.broker.stack_spec import BY_SERVICE, BY_STACK, Mode
from eventstack.broker.url import parse_url
from eventstack.core.problems import EventstackError, InvalidError
from eventstack.engine.component import Component

if TYPE_CHECKING:
    from eventstack.broker.client.jetstream import JetStream
    from eventstack.broker.client.live import Live


def observe_url(component: Component, spec: ConnectionSpec) -> ObservedBroker:
    if (text := component.observe_value(spec.url)) is pulumi.UNKNOWN:
        return ObservedBroker()
    try:
        return ObservedBroker(parse_url(text).without_credentials())
    except InvalidError as error:
        raise EventstackError(f"the broker's `url`: {error}") from None


def observe_stack_broker(
    component: Component, stack: str, spec: ConnectionSpec, modules: Sequence[str]
) -> ObservedBroker:
    """Raises if NATS cannot be asked, so an unreachable server decides nothing."""
    observed = observe_url(component, spec)
    if observed.url is None or observed.url.scheme == "kafka" or not component.prerequisites_exist:
        return observed
    if (server := component.observe_value(server_settings(component, spec))) is pulumi.UNKNOWN:
        return observed
    from eventstack.broker.client.access import jetstream_for

    return ObservedBroker(observed.url, existing_mode(jetstream_for(server), stack, modules, stream_owner()), True)


def existing_mode(jetstream: "JetStream", stack: str, modules: Sequence[str], owner: str) -> Mode | None:
    """Goes by exact names and subjects: the stream `acme-prod` of another stack stores `acme-prod.*`."""

    def ours(name: str, subject: str) -> "Live | None":
        stream = jetstream.stream(name)
        return (
            stream if stream and stream.owner in (None, owner) and stream.config.get("subjects") == [subject] else None
        )

    stack_stream = ours(stack, f"{stack}.*")
    if stack_stream and stack_stream.owner:
        return BY_STACK  # we have decided, and a stream that turns up later changes nothing
    if any(ours(f"{stack}-{module}", f"{stack}-{module}") for module in modules):
        return BY_SERVICE
    return BY_STACK if stack_stream else None
