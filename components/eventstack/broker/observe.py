"""Looks up what a broker plan needs: the URL behind a reference, and the mode that a stack's streams are in."""

from collections.abc import Sequence

from eventstack.broker.connection import ConnectionSpec, server_settings
from eventstack.broker.kafka.observe import existing_groups
from eventstack.broker.nats import position
from eventstack.broker.nats.publishing_handlers import detect_mode
from eventstack.broker.plan import BROKERS, ObservedBroker, plan_broker
from eventstack.broker.spec import BrokerSpec
from eventstack.clients.nats.access import jetstream_for
from eventstack.engine.observer import Observer
from eventstack.model.broker_url import parse_url
from eventstack.model.kind import Planned
from eventstack.model.plan import Plan
from eventstack.model.problems import EventstackError, Findings, InvalidError


def observe_and_plan_broker(observer: Observer, name: str, spec: BrokerSpec, offline_plan: Plan | None = None) -> Plan:
    """Returns `offline_plan` itself if the broker is as that assumed, which saves planning twice."""
    topics = (spec.stack.name, spec.stack.publishers) if spec.stack else None
    observed = ask_broker(observer, spec, observer.findings, topics)
    if offline_plan and not spec.topics and observed.confirms(spec.url, offline_plan.outputs["mode"]):
        return offline_plan
    return plan_broker(name, spec, observed, observer.findings)


def ask_broker(
    observer: Observer, spec: ConnectionSpec, findings: Findings, topics: tuple[str, Sequence[str]] | None
) -> ObservedBroker:
    """`topics` names a stack and its modules. This raises if NATS cannot be asked, so a dead server decides nothing."""
    server = observer.reveal(server_settings(spec), findings)
    text = observer.reveal(spec.url, findings.at("url"))
    try:
        url = None if text is None else parse_url(text).without_credentials()
    except InvalidError as error:
        raise EventstackError(f"the broker's `url`: {error}") from None
    if server is None or not observer.prerequisites_exist:
        findings.assume("the checks against the broker wait until `pulumi up` has made what the connection depends on")
        return ObservedBroker(url, awaits_prerequisites=True)
    if topics is None or (url and not BROKERS[url.scheme].has_streams):
        return ObservedBroker(url, reached=True)
    return ObservedBroker(url, detect_mode(jetstream_for(server), *topics, observer.environment), reached=True)


def existing_consumers(
    observer: Observer, spec: ConnectionSpec, findings: Findings, consumers: Sequence[Planned]
) -> frozenset[str]:
    """Names those of the planned consumers that are on the server, unless another environment owns them."""
    server = observer.reveal(server_settings(spec), findings)
    if "group" in consumers[0].inputs:
        return existing_groups(server, consumers)
    jetstream, names = jetstream_for(server), set()
    for entry in consumers:
        live = jetstream.consumer(entry.inputs["stream"], entry.inputs["consumer"])
        if not live.other_owner(observer.environment) if live else position.is_saved(jetstream, entry.name):
            names.add(entry.inputs["consumer"])
    return frozenset(names)
