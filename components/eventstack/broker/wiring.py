"""Describes what a component wants on its broker, before and after the short forms are resolved.

`publishes: true`, `consumes` and a broker's `stack` are short forms. `Broker.resolve` turns a `MessagingConfig`, which
has them, into a `Wiring`, which has only ordinary streams, consumers and buckets, or topics and groups.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from eventstack.broker.connection import Destination
from eventstack.broker.kafka.spec import TopicSpec
from eventstack.broker.nats.buckets import BucketSpec
from eventstack.broker.nats.settings import DeliverySettings, StreamSettings
from eventstack.broker.spec import BrokerSpec, ConsumerSettings, MessagingSettings, StreamsAndBuckets
from eventstack.model.kind import Box, Planned
from eventstack.model.opaque import Value
from eventstack.model.problems import ConfigPath, Findings

_ELSEWHERE = "programs elsewhere"

UsedNames = dict[str, list[str]]
"""Lists one module's `subjects`, `streams`, `consumers` (as `stream/name`) and `buckets`, or on Kafka the
`topics` that it publishes and its `consumers` (as `topic/group`)."""


@dataclass(frozen=True)
class Subscription:
    """Stands for a `consumes` entry, which reads the topics of the modules in `sources`."""

    sources: tuple[str, ...]
    settings: ConsumerSettings
    findings: Findings
    group: str | None = None
    """The queue group defaults to the consumer's name."""


@dataclass(frozen=True)
class BrokerClient:
    """Stands for a module, or for programs elsewhere, that name their own subjects, consumers or buckets."""

    settings: MessagingSettings
    findings: Findings
    box: Box


@dataclass(frozen=True)
class MessagingConfig:
    spec: StreamsAndBuckets
    """This is the stack's or the broker's whole spec."""
    findings: Findings
    publishers: Sequence[str] = ()
    """These modules get a topic."""
    subscriptions: Mapping[str, Subscription] = field(default_factory=dict)
    clients: Mapping[str, BrokerClient] = field(default_factory=dict)
    published_elsewhere: tuple[str, ...] = ()
    boxes: Mapping[str, Box] = field(default_factory=dict)
    """`eventstack graph` draws the modules that the component runs as these boxes."""
    disabled: frozenset[str] = frozenset()
    """These modules are the component's too, and have no pods."""

    @property
    def all_clients(self) -> dict[str, BrokerClient]:
        """Adds one client that stands for the programs which publish from elsewhere."""
        clients = dict(self.clients)
        if self.published_elsewhere:
            settings = MessagingSettings(publishes=self.published_elsewhere)
            clients[_ELSEWHERE] = BrokerClient(settings, self.findings, Box("consumer", _ELSEWHERE, (_ELSEWHERE,)))
        return clients

    @property
    def topics_key(self) -> str:
        """Returns the config key that holds the topics' settings."""
        return "stack" if isinstance(self.spec, BrokerSpec) else "broker"


@dataclass(frozen=True)
class WiredStream:
    name: str
    settings: StreamSettings
    defaults: dict[str, Any]
    """`settings` may override these JetStream fields."""
    findings: Findings
    after: tuple[str, ...] = ()
    is_external: bool = False


@dataclass(frozen=True)
class WiredConsumer:
    stream: str
    name: str
    settings: DeliverySettings
    defaults: dict[str, Any]
    findings: Findings
    reader: Box | None = None


@dataclass(frozen=True)
class WiredBucket:
    name: str
    settings: BucketSpec
    findings: Findings


@dataclass(frozen=True)
class WiredTopic:
    name: str
    settings: TopicSpec
    findings: Findings
    is_inherited: bool = False


@dataclass(frozen=True)
class WiredGroup:
    name: str
    key: str
    """The config has it under this name."""
    topics: Sequence[str]
    findings: Findings
    adopt: bool | str
    starts_at_end: bool
    reader: Box | None = None
    module: str | None = None
    """The pods that read it have this label, unless they run elsewhere."""
    is_inherited: bool = False
    former_name: str | None = None


WiredResource = WiredStream | WiredConsumer | WiredBucket | WiredTopic | WiredGroup


@dataclass(frozen=True)
class Wiring:
    destination: Destination
    topics: Mapping[str, str]
    """The outputs list each module's topic."""
    mode_record: Sequence[Planned]
    """This has the entry that records the mode, unless there are no topics."""
    resources: Sequence[WiredResource] = ()
    """Each consumer comes after its stream."""
    clients: Mapping[str, BrokerClient] = field(default_factory=dict)
    """Planning finds their streams, because another component may have them."""
    published_streams: Sequence[str] = ()
    """The component publishes to these streams, besides those of `clients`."""
    stream_paths: Mapping[str, ConfigPath] = field(default_factory=dict)
    """A stream's conflict with another component's is reported at its path."""
    consumer_defaults: DeliverySettings | None = None


@dataclass(frozen=True)
class ModuleWiring:
    """Holds what the rest of a stack's plan needs to know about a module that uses the broker."""

    variables: Mapping[str, Value] = field(default_factory=dict)
    outputs: UsedNames = field(default_factory=dict)
    consumers: Sequence[str] = ()
    """Each is written as `stream/name` or `topic/group`."""
    topic_stream: str | None = None
    moved_subject: str | None = None
    """Its deliver subject, if that is not the usual one. Its pods restart when this changes."""
    after_groups: tuple[str, ...] = ()
    """Its pods wait for these, because the stack that it came from keeps its topic and its consumer."""
