"""Looks up what a broker plan needs: the URL behind a reference, and the mode that a stack's streams are in."""

from collections.abc import Sequence

import pulumi

from eventstack.broker.connection import ConnectionSpec
from eventstack.broker.site import ObservedBroker, server_settings
from eventstack.clients.nats.mode import existing_mode
from eventstack.engine.component import Component
from eventstack.model.broker_url import parse_url
from eventstack.model.problems import EventstackError, Findings, InvalidError
from eventstack.model.spec import to_data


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
    from eventstack.clients.nats.access import jetstream_for

    return ObservedBroker(url, existing_mode(jetstream_for(server), *topics, component.environment), reached=True)
