"""A stack's mode, topics, streams and consumers, under the names that the Formance operator gives them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic.alias_generators import to_camel

from eventstack.broker import variables
from eventstack.broker.connection import Destination
from eventstack.broker.mode import BROKER_MODE_KIND as MODE
from eventstack.broker.nats.dead_letters import plan_reader
from eventstack.broker.nats.settings import StreamSettings
from eventstack.broker.nats.streams import plan_stream
from eventstack.broker.site import ObservedBroker, broker_outputs, known_url
from eventstack.broker.stack_spec import BY_SERVICE, BY_STACK, OFF_TOPIC, ConsumerSettings, Mode, StackBrokerSpec
from eventstack.model.broker_url import BrokerUrl
from eventstack.model.opaque import Value
from eventstack.model.plan import COMPONENT, Arrow, Box, Plan, Planned
from eventstack.model.problems import Findings
from eventstack.model.versions import at_least

_FIRST_BY_STACK = "v2.0.0-rc.27"
_NATS_ONLY = ("token", "nkey", "creds", "tls", "domain", "inbox_prefix", "stream")


@dataclass(frozen=True)
class Subscription:
    sources: tuple[str, ...]
    settings: ConsumerSettings = field(default_factory=ConsumerSettings)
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
    is_assumed: bool = False
    """Whether the server might have said another mode."""
    first_names: Mapping[str, str] = field(default_factory=dict)
    """Of the renamed modules. A module's topic, consumer and queue group go by its first name."""
    elsewhere: Mapping[str, "Wiring"] = field(default_factory=dict)
    """For each module that began in another stack, which keeps its topic and its consumer."""

    def first(self, module: str) -> str:
        return self.first_names.get(module, module)

    @property
    def scheme(self) -> str:
        return "kafka" if self.url.scheme == "kafka" else "nats"

    @property
    def files(self) -> dict[str, Value]:
        return dict(variables.credential_files(self.spec).values())

    def topic(self, module: str) -> str:
        home = self.elsewhere.get(module, self)
        return f"{home.stack}{'.' if home.mode == BY_STACK else '-'}{self.first(module)}"

    def stream(self, module: str) -> str:
        return self.stack if self.mode == BY_STACK else self.topic(module)

    def deliver_subject(self, module: str, settings: ConsumerSettings, *, publishes: bool) -> str:
        """Pushed to on its own topic, a module would get its own events, and its stream would store the others'."""
        suffix = OFF_TOPIC if publishes and self.mode == BY_SERVICE else ""
        return settings.deliver_subject or f"{self.stack}-{self.first(module)}{suffix}"

    def moved_subject(self, module: str, subscription: Subscription, *, publishes: bool) -> str | None:
        """The deliver subject, where it is not the one that the module's running pods may be subscribed to."""
        if home := self.elsewhere.get(module):
            return home.moved_subject(self.first(module), subscription, publishes=publishes)
        settings = subscription.settings
        if self.scheme == "kafka" or settings.pull or not subscription.sources:
            return None
        subject = self.deliver_subject(module, settings, publishes=publishes)
        is_alone = set(map(self.first, subscription.sources)) == {self.first(module)}
        usual = self.deliver_subject(module, ConsumerSettings(), publishes=is_alone)
        return None if subject == usual else subject

    def variables(
        self, module: str, *, publishes: bool, consumes: Sequence[str], aws_iam: bool = False
    ) -> dict[str, Value]:
        if home := self.elsewhere.get(module):
            return home.variables(self.first(module), publishes=publishes, consumes=consumes, aws_iam=aws_iam)
        found: dict[str, Value] = {"BROKER": self.scheme, **variables.breaker_variables(self.url)}
        if self.scheme == "kafka":
            found |= variables.kafka_variables(self.spec, self.url, aws_iam=aws_iam)
        else:
            found |= variables.nats_variables(self.spec, f"{self.stack}-{self.first(module)}")
        if publishes:
            found["PUBLISHER_TOPIC_MAPPING"] = f"*:{self.topic(module)}"
        if consumes:
            found["TOPICS"] = " ".join(sorted(set(map(self.topic, consumes))))
            found["PUBLISHER_QUEUE_GROUP"] = self.first(module)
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
            "They get the files, but log in by password or token (some by nkey), and trust their image's authorities.",
        )
    by_versions = BY_STACK if all(at_least(version, _FIRST_BY_STACK) for version in formance_versions) else BY_SERVICE
    existing = observed.mode if observed else None
    mode = spec.mode or existing or by_versions
    if existing not in (None, mode):
        findings.at("mode").warn(
            f"the server has this stack's streams in the mode {existing}, which its modules will not use",
            "Remove `mode` to keep using them.",
        )
    is_assumed = spec.mode is None and url.scheme != "kafka" and not (observed and observed.reached)
    return Wiring(stack, spec, mode, url, is_assumed)


def _check_scheme(spec: StackBrokerSpec, url: BrokerUrl, findings: Findings) -> None:
    if url.scheme == "tls":
        findings.at("url").error("a stack's broker has no scheme `tls`", "Write `nats://`, and add `tls: {}`.")
    if url.scheme == "kafka":
        for key in _NATS_ONLY:
            if getattr(spec, key) is not None:
                fix = "Add `tls=true` to the URL instead." if key == "tls" else "Remove it, or set it to null."
                findings.at(to_camel(key)).error("this is for NATS, and the URL is Kafka's", fix)


def plan_stack_broker(
    site: Destination,
    wiring: Wiring,
    publishers: Sequence[str],
    subscriptions: Mapping[str, Subscription],
    findings: Findings,
    running: Mapping[str, Box] = {},
) -> Plan:
    """The broker's part of a component's plan. `running` has the modules whose pods it deploys too."""
    sources = {source for each in subscriptions.values() for source in each.sources}
    topics = {module: wiring.topic(module) for module in sorted({*publishers, *sources})} if publishers else {}
    if topics and wiring.is_assumed:
        findings.assume(f"NATS was not asked for existing streams, so the mode is taken to be {wiring.mode}")
    is_kafka = wiring.scheme == "kafka"
    shows = tuple(
        Arrow(
            running[module],
            Box("stream", topic if is_kafka else wiring.stream(module), (topic,)),
            "" if is_kafka else topic,
            "==>",
        )
        for module, topic in topics.items()
        if module in running
    )
    decided = {"stack": wiring.stack, "mode": wiring.mode}
    mode = decided | {"component": COMPONENT, "expendable": site.expendable}
    subjects = {topic: wiring.stream(module) for module, topic in topics.items()}
    holds = None if is_kafka else {**decided, "subjects": subjects}
    entries = [Planned(MODE, "mode", mode, holds=holds, shows=shows)] if topics else []
    if topics and not is_kafka:
        streams = {each.name: each for each in _streams(site, wiring, topics, findings.at("stream"), entries[0].key)}
        entries += streams.values()
        for module, subscription in sorted(subscriptions.items()):
            place = subscription.findings or findings.at("consumers", module)
            for stream, base in _consumers(wiring, module, subscription, publishes=module in topics):
                settings, reader = subscription.settings, running.get(module)
                entries += plan_reader(site, streams[stream], wiring.first(module), settings, base, place, reader)
    return Plan("", wiring.stack, entries, broker_outputs(wiring.spec, entries, wiring.mode, topics), site.context)


def _streams(
    site: Destination, wiring: Wiring, topics: Mapping[str, str], findings: Findings, mode: str
) -> Iterator[Planned]:
    subjects = {
        wiring.stream(module): f"{wiring.stack}.*" if wiring.mode == BY_STACK else topics[module] for module in topics
    }
    for name, subject in subjects.items():
        base = {"subjects": [subject], "retention": "interest", "allow_direct": False, "num_replicas": site.replicas}
        yield plan_stream(site, name, wiring.spec.stream or StreamSettings(), base, findings, (mode,))


def _consumers(
    wiring: Wiring, module: str, subscription: Subscription, *, publishes: bool
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each stream that a module reads, with the fields that its settings may override."""
    topics = sorted(set(map(wiring.topic, subscription.sources)))
    filters = {wiring.stack: topics} if wiring.mode == BY_STACK and topics else {topic: [topic] for topic in topics}
    for stream, subjects in filters.items():
        base = {
            "filter_subjects": subjects,
            "deliver_policy": "all",
            "replay_policy": "instant",
            "max_ack_pending": 1024,
        }
        if not subscription.settings.pull:
            base["deliver_subject"] = wiring.deliver_subject(module, subscription.settings, publishes=publishes)
            base["deliver_group"] = subscription.group or wiring.first(module)
        yield stream, base
