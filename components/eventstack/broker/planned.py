"""What a broker plan consists of, and how settings become declared configs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from eventstack.broker.connection_spec import ConnectionSpec
from eventstack.broker.fields import CONSUMER, STREAM, Config, Fields, config_key
from eventstack.broker.settings import DeliverySettings, StreamSettings
from eventstack.broker.stack_spec import Mode
from eventstack.broker.url import BrokerUrl, parse_url
from eventstack.core.opaque import Opaque, Value, derive
from eventstack.core.problems import Findings
from eventstack.core.spec import Spec


@dataclass(frozen=True)
class ObservedBroker:
    url: BrokerUrl | None = None
    """Without its credentials. None while a preview cannot know it."""
    mode: Mode | None = None
    """The mode that the stack's existing streams are in."""
    reached: bool = False
    """Whether NATS was asked."""


@dataclass(frozen=True)
class PlannedStream:
    name: str
    config: Config
    keep_on_delete: bool = False
    adopt: bool | str = False

    @property
    def subjects(self) -> tuple[str, ...]:
        return tuple(self.config["subjects"])


@dataclass(frozen=True)
class PlannedConsumer:
    stream: str
    name: str
    config: Config
    adopt: bool | str = False
    module: str | None = None
    """The stack's module that reads it."""

    @property
    def key(self) -> str:
        return f"{self.stream}/{self.name}"

    @property
    def filters(self) -> tuple[str, ...]:
        return tuple(self.config["filter_subjects"])


@dataclass(frozen=True)
class BrokerPlan:
    connection: ConnectionSpec
    streams: tuple[PlannedStream, ...] = ()
    consumers: tuple[PlannedConsumer, ...] = ()
    stack: str | None = None
    mode: Mode | None = None
    topics: Mapping[str, str] = field(default_factory=dict)
    """Each publishing module's subject, or its Kafka topic."""

    @property
    def outputs(self) -> dict[str, Any]:
        url = known_url(self.connection.url, None)  # one behind a reference may be a secret
        return {
            "url": url and f"{url.scheme}://{url.hosts}",
            "mode": self.mode,
            "streams": {stream.name: {"subjects": list(stream.subjects)} for stream in self.streams},
            "subjects": dict(self.topics),
            "consumers": {
                consumer.key: {
                    "stream": consumer.stream,
                    "name": consumer.name,
                    "filterSubjects": list(consumer.filters),
                    "deliverSubject": consumer.config["deliver_subject"] or None,
                    "deliverGroup": consumer.config["deliver_group"] or None,
                }
                for consumer in self.consumers
            },
        }


def known_url(url: Value, observed: ObservedBroker | None) -> BrokerUrl | None:
    if isinstance(url, str):
        return parse_url(url)
    return observed.url if observed else None


def default_replicas(url: Value, observed: ObservedBroker | None) -> int | Opaque | None:
    if known := known_url(url, observed):
        return _replicas(known)
    late: Opaque | None = derive(lambda text: _replicas(parse_url(text)), url, conceals=True) if observed else None
    return late


def _replicas(url: BrokerUrl) -> int | None:
    return int(url.parameters["replicas"]) if "replicas" in url.parameters else None


def plan_stream(name: str, settings: StreamSettings, base: Config, findings: Findings) -> PlannedStream:
    """`base` has the fields that the settings may override; a None there is left out."""
    config = {key: value for key, value in base.items() if value is not None} | _declared(settings, STREAM, findings)
    return PlannedStream(name, config, settings.keep_on_delete, settings.adopt)


def consumer_config(settings: DeliverySettings, base: Config, findings: Findings) -> Config:
    config = _declared(settings, CONSUMER, findings)
    if settings.ack_policy == "none":
        base = {key: value for key, value in base.items() if key != "max_ack_pending"}
    for start, policy in (("opt_start_seq", "by_start_sequence"), ("opt_start_time", "by_start_time")):
        if start in config:
            config.setdefault("deliver_policy", policy)
    return {"filter_subjects": [], "deliver_subject": "", "deliver_group": "", **base, **config}


_RESERVED = {"name", "durable_name", "filter_subject"}
_OWN_KEYS = {"subjects", "filter_subjects", "deliver_subject", "deliver_group"}


def _declared(settings: StreamSettings | DeliverySettings, fields: Fields, findings: Findings) -> Config:
    typed = {"num_replicas" if name == "replicas" else name: value for name, value in settings}
    for key in settings.extra:
        if key in _RESERVED or (key in _OWN_KEYS and key not in typed):
            findings.at("extra", key).error("Eventstack sets this field itself", "Remove it.")
        elif key in typed:
            findings.at("extra", key).error("this field has a key of its own", f"Set `{config_key(key)}` instead.")
    config = {key: _as_data(value) for key, value in typed.items() if key in fields.since and value is not None}
    return {key: value for key, value in settings.extra.items() if key not in typed} | config


def _as_data(value: Any) -> Any:
    if isinstance(value, Spec):
        return value.model_dump(mode="json", exclude_none=True)
    return [_as_data(item) for item in value] if isinstance(value, tuple) else value
