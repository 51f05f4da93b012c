"""A stack's mode, topics, streams and consumers, under the names that the Formance operator gives them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic.alias_generators import to_camel

from eventstack.broker import validation, variables
from eventstack.broker.planned import BrokerPlan as BrokerPlan
from eventstack.broker.planned import ObservedBroker as ObservedBroker
from eventstack.broker.planned import (
    PlannedConsumer,
    PlannedStream,
    consumer_config,
    default_replicas,
    known_url,
    plan_stream,
)
from eventstack.broker.settings import StreamSettings
from eventstack.broker.stack_spec import BY_SERVICE, BY_STACK, ConsumerSettings, Mode, StackBrokerSpec
from eventstack.broker.url import BrokerUrl
from eventstack.core.opaque import Value
from eventstack.core.problems import Findings
from eventstack.core.versions import at_least

_FIRST_BY_STACK = "v2.0.0-rc.27"
_NATS_ONLY = ("token", "nkey", "creds", "tls", "domain", "inbox_prefix", "stream")


@dataclass(frozen=True)
class Subscription:
    sources: tuple[str, ...]
    settings: ConsumerSettings = field(default_factory=ConsumerSettings)
    durable: str | None = None
    """The consumer's name, if not the module's."""
    group: str | None = None
    """The queue group, if not the module's name."""
    findings: Findings | None = field(default=None, compare=False, repr=False)
    """The place of the settings in the config, for their mistakes."""


@dataclass(frozen=True)
class Wiring:
    stack: str
    spec: StackBrokerSpec
    mode: Mode
    url: BrokerUrl
    """Without servers or parameters while the URL is not known."""
    replicas: Any = None

    @property
    def scheme(self) -> str:
        return "kafka" if self.url.scheme == "kafka" else "nats"

    @property
    def files(self) -> dict[str, Value]:
        return dict(variables.credential_files(self.spec).values())

    def topic(self, module: str) -> str:
        return f"{self.stack}{'.' if self.mode == BY_STACK else '-'}{module}"

    def variables(
        self, module: str, *, publishes: bool, consumes: Sequence[str], aws_iam: bool = False
    ) -> dict[str, Value]:
        found: dict[str, Value] = {"BROKER": self.scheme, **variables.breaker_variables(self.url)}
        if self.scheme == "kafka":
            found |= variables.kafka_variables(self.spec, self.url, aws_iam=aws_iam)
        else:
            found |= variables.nats_variables(self.spec, f"{self.stack}-{module}")
        if publishes:
            found["PUBLISHER_TOPIC_MAPPING"] = f"*:{self.topic(module)}"
        if consumes:
            found["TOPICS"] = " ".join(map(self.topic, sorted(set(consumes))))
            found["PUBLISHER_QUEUE_GROUP"] = module
        if self.scheme == "nats" and (consumes or (publishes and self.mode == BY_STACK)):
            found["PUBLISHER_NATS_AUTO_PROVISION"] = "false"
        return found


def wiring_for(
    stack: str,
    spec: StackBrokerSpec,
    observed: ObservedBroker | None,
    formance_versions: Sequence[str],
    findings: Findings,
) -> Wiring:
    """`findings` stands at the stack's `broker`. A version that is not semver, such as `latest`, counts as new."""
    if (url := known_url(spec.url, observed)) is None:
        findings.at("url").assume("the URL is not known yet, so it is taken for NATS with no parameters")
        url = BrokerUrl("nats", ())
    _check_scheme(spec, url, findings)
    if formance_versions and (spec.creds or (spec.tls and (spec.tls.ca or spec.tls.cert))):
        findings.warn(
            "Formance's modules have no setting for a creds file, a client certificate or a private authority",
            "They get the files, but log in only by password, token or nkey, and trust their image's authorities.",
        )
    by_versions = BY_STACK if all(at_least(version, _FIRST_BY_STACK) for version in formance_versions) else BY_SERVICE
    existing = observed.mode if observed else None
    mode = spec.mode or existing or by_versions
    if existing not in (None, mode):
        findings.at("mode").warn(
            f"the server has this stack's streams in the mode {existing}, which its modules will not use",
            "Remove `mode` to keep using them.",
        )
    if spec.mode is None and url.scheme != "kafka" and not (observed and observed.reached):
        findings.assume(f"NATS was not asked for existing streams, so the mode is taken to be {mode}")
    return Wiring(stack, spec, mode, url, default_replicas(spec.url, observed))


def _check_scheme(spec: StackBrokerSpec, url: BrokerUrl, findings: Findings) -> None:
    if url.scheme == "tls":
        findings.at("url").error("a stack's broker has no scheme `tls`", "Write `nats://`, and add `tls: {}`.")
    if url.scheme == "kafka":
        for key in _NATS_ONLY:
            if getattr(spec, key) is not None:
                fix = "Add `tls=true` to the URL instead." if key == "tls" else "Remove it, or set it to null."
                findings.at(to_camel(key)).error("this is for NATS, and the URL is Kafka's", fix)


def plan_stack_broker(
    wiring: Wiring, publishers: Sequence[str], subscriptions: Mapping[str, Subscription], findings: Findings
) -> BrokerPlan:
    plan = BrokerPlan(wiring.spec, stack=wiring.stack, mode=wiring.mode)
    if not publishers:
        return plan
    modules = sorted({*publishers, *(source for each in subscriptions.values() for source in each.sources)})
    plan = replace(plan, topics={module: wiring.topic(module) for module in modules})
    if wiring.scheme == "kafka":
        return plan
    streams = {stream.name: stream for stream in _streams(wiring, modules, findings.at("stream"))}
    consumers: dict[str, PlannedConsumer] = {}
    for module, subscription in sorted(subscriptions.items()):
        place = subscription.findings or findings.at("consumers", module)
        for consumer in _consumers(wiring, module, subscription, place):
            validation.report(validation.consumer_mistakes(consumer.config), place)
            validation.report(validation.pairing_mistakes(consumer.config, streams[consumer.stream].config), place)
            if consumers.setdefault(consumer.key, consumer) is not consumer:
                place.error(f"two consumers would be named `{consumer.name}`", "Rename one.")
    return replace(plan, streams=tuple(streams.values()), consumers=tuple(consumers.values()))


def _streams(wiring: Wiring, modules: Sequence[str], findings: Findings) -> Iterator[PlannedStream]:
    if wiring.mode == BY_STACK:
        subjects = {wiring.stack: f"{wiring.stack}.*"}
    else:
        subjects = {wiring.topic(module): wiring.topic(module) for module in modules}
    for name, subject in subjects.items():
        base = {"subjects": [subject], "retention": "interest", "allow_direct": False, "num_replicas": wiring.replicas}
        stream = plan_stream(name, wiring.spec.stream or StreamSettings(), base, findings)
        validation.report(validation.stream_mistakes(name, stream.config), findings)
        yield stream


def _consumers(
    wiring: Wiring, module: str, subscription: Subscription, findings: Findings
) -> Iterator[PlannedConsumer]:
    topics = [wiring.topic(source) for source in sorted(set(subscription.sources))]
    filters = {wiring.stack: topics} if wiring.mode == BY_STACK and topics else {topic: [topic] for topic in topics}
    name, settings = subscription.durable or module, subscription.settings
    for stream, subjects in filters.items():
        base = {
            "filter_subjects": subjects,
            "deliver_policy": "all",
            "replay_policy": "instant",
            "max_ack_pending": 1024,
        }
        if not settings.pull:
            target = f"{wiring.stack}-{name}"
            # By service, a module that reads itself would be pushed to on its own stream's subject, which NATS refuses.
            base["deliver_subject"] = f"{target}.deliver" if target in subjects and stream == target else target
            base["deliver_group"] = subscription.group or module
        yield PlannedConsumer(stream, name, consumer_config(settings, base, findings), settings.adopt, module)
