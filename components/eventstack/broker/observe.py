"""Looks up what a broker plan needs: the URL behind a reference, and the mode that a stack's streams are in."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pulumi

from eventstack.broker.connection_spec import ConnectionSpec
from eventstack.broker.site import ObservedBroker, server_settings
from eventstack.broker.stack_spec import BY_SERVICE, BY_STACK, Mode
from eventstack.broker.url import parse_url
from eventstack.core.problems import EventstackError, Findings, InvalidError
from eventstack.core.spec import to_data
from eventstack.engine.component import Component

if TYPE_CHECKING:
    from eventstack.broker.client.jetstream import JetStream
    from eventstack.broker.client.live import Live


def observe_broker(
    component: Component, spec: ConnectionSpec, findings: Findings, topics: tuple[str, Sequence[str]] | None
) -> ObservedBroker:
    """`topics` are a stack and its modules. Raises if NATS cannot be asked, so a dead server decides nothing."""
    component.sources.check_references(to_data(spec), findings)
    findings.raise_errors()
    text, server = (component.sources.reveal(each) for each in (spec.url, server_settings(spec)))
    try:
        url = None if text is pulumi.UNKNOWN else parse_url(text).without_credentials()
    except InvalidError as error:
        raise EventstackError(f"the broker's `url`: {error}") from None
    if server is pulumi.UNKNOWN or not component.prerequisites_exist:
        findings.assume("the checks against NATS wait until `pulumi up` has made what the connection depends on")
        return ObservedBroker(url, is_coming=True)
    if topics is None or (url and url.scheme == "kafka"):
        return ObservedBroker(url, reached=True)
    from eventstack.broker.client.access import jetstream_for

    return ObservedBroker(url, existing_mode(jetstream_for(server), *topics, component.environment), reached=True)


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
