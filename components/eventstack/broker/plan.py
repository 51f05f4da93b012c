"""Chooses a component's broker by the URL's scheme, and plans a BrokerComponent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from eventstack.broker.connection import ConnectionSpec, Destination, account_of, server_settings
from eventstack.broker.interface import Broker, BrokerPlan
from eventstack.broker.kafka import plan as kafka_plan
from eventstack.broker.kafka.broker import KafkaBroker
from eventstack.broker.layout import BrokerUsage, Layout
from eventstack.broker.nats import conflicts
from eventstack.broker.nats.broker import NatsBroker
from eventstack.broker.spec import BY_SERVICE, BY_STACK, BrokerSpec, Mode, StackBrokerSpec, StackTopicsSpec
from eventstack.broker.wiring import MessagingConfig, Subscription
from eventstack.model.broker_url import BrokerUrl, parse_url
from eventstack.model.opaque import Value, derive
from eventstack.model.plan import KNOWN_IN_UP, Plan
from eventstack.model.problems import Findings
from eventstack.model.sensitive import with_plain_references
from eventstack.model.versions import at_least

BROKERS: dict[str, type[Broker]] = {"nats": NatsBroker, "tls": NatsBroker, "kafka": KafkaBroker}

_FIRST_VERSION_BY_STACK = "v2.0.0-rc.27"
_ASSUMED_URL = BrokerUrl("nats", ())


@dataclass(frozen=True)
class ObservedBroker:
    url: BrokerUrl | None = None
    """It has no credentials. It is None while a preview cannot know it."""
    mode: Mode | None = None
    """The stack's existing streams are in this mode."""
    reached: bool = False
    """It is true if the server was asked, or did not have to be."""
    awaits_prerequisites: bool = False
    """It is true if the connection depends on something that `up` has yet to make."""
    kept_consumers: frozenset[str] | None = None
    """Of the disabled modules' consumers, those with these names exist. It is None if the server was not asked."""
    older_stacks: frozenset[str] = frozenset()
    """These stacks used Kafka before Eventstack managed it."""

    def confirms(self, url: Value, mode: Mode | None) -> bool:
        """Tells whether a plan that was made offline, for this URL and with this mode, is still right."""
        is_as_assumed = self.url is not None and replace(self.url, addresses=()) == _ASSUMED_URL
        return (
            (isinstance(url, str) or is_as_assumed)
            and self.reached
            and self.mode in (None, mode)
            and not self.older_stacks
        )


def choose_broker(
    stack: str,
    spec: StackBrokerSpec,
    observed: ObservedBroker | None,
    formance_versions: Sequence[str],
    findings: Findings,
    *,
    names_topics: bool = False,
) -> Broker:
    """Chooses a stack's broker and its mode. A version that is not semver, such as `latest`, counts as new."""
    url = _known_url(spec, observed) or _assumed_url(spec.scheme or ("kafka" if names_topics else "nats"), findings)
    if spec.scheme not in (None, url.scheme):
        findings.at("scheme").error(f"the URL's scheme is `{url.scheme}`", "Correct one of them.")
    are_new = all(at_least(version, _FIRST_VERSION_BY_STACK) for version in formance_versions)
    existing = observed.mode if observed else None
    mode = spec.mode or existing or (BY_STACK if are_new else BY_SERVICE)
    is_mode_assumed = spec.mode is None and not (observed and observed.reached)
    broker = BROKERS[url.scheme](stack, spec, url, mode, is_mode_assumed, existing)
    if observed:
        broker = replace(broker, kept_consumers=observed.kept_consumers, older_stacks=observed.older_stacks)
    broker.check_stack_settings(findings)
    if formance_versions and (spec.creds or (spec.tls and (spec.tls.ca or spec.tls.cert))):
        findings.warn(
            "Formance's modules have no setting for a creds file, a client certificate or a private authority",
            "They get the files, but log in by password or token (some by nkey), and trust their image's authorities.",
        )
    return broker


def destination_of(
    name: str, spec: ConnectionSpec, observed: ObservedBroker | None, namespace: str | None, expendable: bool
) -> Destination:
    server = with_plain_references(server_settings(spec), namespace)
    account = account_of(server)
    if observed and observed.awaits_prerequisites:
        server |= {"url": derive(lambda url, _: url, server["url"], KNOWN_IN_UP)}
    replicas = None
    if url := _known_url(spec, observed):
        replicas = url.replicas
    elif observed:
        replicas = derive(lambda text: parse_url(text).replicas, spec.url, conceals=True)
    return Destination(name, server, account, replicas, expendable, namespace)


def _assumed_url(scheme: str, findings: Findings) -> BrokerUrl:
    name = "Kafka" if scheme == "kafka" else "NATS"
    findings.at("url").assume(f"the URL is not known yet, so it is taken for {name} with no parameters")
    return BrokerUrl(scheme, ())


def _known_url(spec: ConnectionSpec, observed: ObservedBroker | None) -> BrokerUrl | None:
    if isinstance(spec.url, str):
        return parse_url(spec.url)
    return observed.url if observed else None


def plan_broker(name: str, spec: BrokerSpec, observed: ObservedBroker | None, findings: Findings) -> BrokerPlan:
    says_so = observed is None and (spec.streams or spec.buckets or spec.topics)
    scheme = "kafka" if spec.topics else "nats"
    url = _known_url(spec, observed) or _assumed_url(scheme, findings if says_so else Findings())
    connection = StackBrokerSpec.model_construct(**{key: getattr(spec, key) for key in ConnectionSpec.model_fields})
    if stack := spec.stack:
        config = MessagingConfig(spec, findings, stack.publishers, _subscriptions(stack, findings.at("stack")))
        settings = connection.model_copy(update={"mode": stack.mode, "stream": stack.stream})
        broker = choose_broker(
            stack.name, settings, observed, stack.versions, findings.at("stack"), names_topics=bool(spec.topics)
        )
        # Its pods are deployed elsewhere, so they name their own groups, and may have made the topics.
        broker = replace(broker, older_stacks=frozenset({stack.name}))
    else:
        config, broker = MessagingConfig(spec, findings), BROKERS[url.scheme](name, connection, url)
        if spec.topics:
            broker.check_stack_settings(findings)
    wiring = broker.resolve(destination_of(name, spec, observed, None, spec.ephemeral), config)
    plan = broker.plan(Plan("BrokerComponent", name), wiring, Layout())
    if plan.usage and plan.usage.is_kafka:
        check_sharing([plan.usage], findings)
    if spec.adopt:
        plan = replace(plan, resources=[entry.kind.with_adopt(entry) for entry in plan.resources])
    if spec.ephemeral and (spec.adopt or any(entry.adopts for entry in plan.resources)):
        cause = "an ephemeral broker deletes all that it has without asking, so it adopts nothing"
        findings.at("ephemeral").error(cause, "Remove this or `adopt`.")
    return plan if stack else replace(plan, outputs=plan.outputs | {"mode": None})


def check_sharing(usages: Sequence[BrokerUsage], findings: Findings) -> None:
    """Reports the names that components cannot share on one server."""
    conflicts.check_sharing([each for each in usages if not each.is_kafka], findings)
    kafka_plan.check_sharing([each for each in usages if each.is_kafka], findings)


def _subscriptions(stack: StackTopicsSpec, findings: Findings) -> dict[str, Subscription]:
    subscriptions = {}
    for module, settings in stack.consumers.items():
        place = findings.at("consumers", module)
        if unknown := sorted(set(settings.sources) - set(stack.publishers)):
            place.error(f"`{unknown[0]}` does not publish", "Add it to `publishers`.")
        subscriptions[module] = Subscription(settings.sources, settings, place)
    return subscriptions
