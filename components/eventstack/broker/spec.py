"""Defines the config of a broker, and the keys by which stacks and modules use it."""

import re
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, StrictBool, TypeAdapter, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from eventstack.broker.connection import ConnectionSpec
from eventstack.broker.kafka.spec import GroupName, TopicName, TopicSpec
from eventstack.broker.nats.buckets import BucketName, BucketSpec
from eventstack.broker.nats.settings import DeliverySettings, Source, StreamSettings, Transform
from eventstack.broker.nats.subjects import LiteralSubject, ModuleSubject, Name, NoPlaceholders, Subject
from eventstack.model.problems import InvalidError
from eventstack.model.spec import Spec, satisfying, wrong_type

Mode = Literal["OneStreamByStack", "OneStreamByService"]
BY_STACK: Mode = "OneStreamByStack"
BY_SERVICE: Mode = "OneStreamByService"
DELIVER_SUFFIX = ".deliver"
"""It is added to a deliver subject that would otherwise be the module's own topic."""


class ConsumerSettings(DeliverySettings):
    pull: StrictBool = Field(default=False, description="Makes a pull consumer. By default it pushes to a queue group.")
    deliver_subject: LiteralSubject | None = Field(
        default=None, description="Where it pushes. By default `<stack>-<module>`."
    )

    @model_validator(mode="after")
    def _pulled_or_pushed(self) -> Self:
        if self.pull and self.deliver_subject:
            raise InvalidError("a pull consumer has no `deliverSubject`", "Remove one of them.")
        return self


def list_as_sources(model: type[ConsumerSettings]) -> BeforeValidator:
    """Lets `[a, b]` stand for `{from: [a, b]}`."""
    return BeforeValidator(
        lambda value: {"from": value} if isinstance(value, list | tuple) else value,
        json_schema_input_type=list[str] | model,
    )


_MonitoringUrl = Annotated[
    str,
    satisfying(
        re.compile(r"https?://[-\w.]+(:[0-9]{1,5})?/?").fullmatch,
        "a monitoring address",
        "Write it like `http://nats.infra.svc:8222`.",
    ),
]


class Monitoring(Spec):
    url: _MonitoringUrl | None = Field(
        default=None,
        description="NATS' monitoring port, as KEDA reaches it. By default it is found among NATS' Services.",
    )
    account: str = Field(
        default="$G",
        min_length=1,
        description="The NATS account that has the streams. Unless it is set, NATS is asked.",
    )


class StackBrokerSpec(ConnectionSpec):
    monitoring: Monitoring = Field(default=Monitoring.model_construct(), description="Where `autoscaler.lag` is read.")
    mode: Mode | None = Field(
        default=None, description="By default, what the server has, or else what the versions need."
    )
    stream: StreamSettings | None = Field(
        default=None, description="Settings for the stack's stream, or for each of them."
    )
    scheme: Literal["nats", "kafka"] | None = Field(
        default=None, description="What offline checks take a `url` for that is a reference. `topics` imply `kafka`."
    )
    manage: StrictBool | None = Field(
        default=None, description="On Kafka, `false` only sets the pods' variables, and never connects."
    )
    prefix_groups: StrictBool | None = Field(
        default=None, description="On Kafka, names groups `<stack>-<module>`. By default only new stacks do."
    )


class NamedConsumerSettings(DeliverySettings):
    deliver_subject: LiteralSubject | None = Field(
        default=None, description="Pushes to this subject. By default, it is pulled."
    )
    deliver_group: str | None = Field(
        default=None, pattern=r"^\S+$", description="The queue group that shares the pushes."
    )


class ConsumerSpec(NamedConsumerSettings):
    filter_subjects: tuple[Subject, ...] = Field(default=(), description="The subjects to read. By default, all.")


class ModuleConsumerSpec(NamedConsumerSettings):
    subjects: tuple[ModuleSubject, ...] = Field(default=(), description="What it reads. With `stream`, by default all.")
    stream: Annotated[Name, NoPlaceholders] | None = Field(
        default=None, description="By default, the one that stores `subjects`."
    )
    topics: tuple[TopicName, ...] = Field(default=(), description="On Kafka, what it reads.")


class StreamSpec(StreamSettings):
    subjects: tuple[Subject, ...] | None = Field(default=None, description="What it stores. By default, its own name.")
    mirror: Source | None = Field(default=None, description="Makes it an exact copy of another stream.")
    sources: tuple[Source, ...] | None = Field(default=None, description="Streams whose messages it collects.")
    subject_transform: Transform | None = Field(default=None, description="Renames subjects before they are stored.")
    external: StrictBool = Field(
        default=False, description="Someone else owns it. Only `consumers` are managed; `subjects` tell what it stores."
    )
    consumers: dict[Name, ConsumerSpec] = Field(default={}, description="Durable consumers, by name.")

    @model_validator(mode="after")
    def _external_has_no_settings(self) -> Self:
        if self.external and (settings := sorted(self.model_fields_set - {"external", "subjects", "consumers"})):
            raise InvalidError(
                f"an external stream is not ours to set `{to_camel(settings[0])}` on", "Remove that, or `external`."
            )
        return self


class SubscriptionSpec(ConsumerSettings):
    sources: tuple[Name, ...] = Field(alias="from", min_length=1, description="The modules to read.")


_Subscription = Annotated[SubscriptionSpec, list_as_sources(SubscriptionSpec)]


class StackTopicsSpec(Spec):
    name: Name = Field(description="The stack's name, which its streams and subjects start with.")
    publishers: tuple[Name, ...] = Field(description="The modules that get a topic.")
    consumers: dict[Name, _Subscription] = Field(default={}, description="What each module reads, as under `consumes`.")
    versions: tuple[str, ...] = Field(
        default=(), description="The versions of its Formance modules, for choosing the mode."
    )
    mode: Mode | None = Field(
        default=None, description="By default, what the server has, or else what the versions need."
    )
    stream: StreamSettings | None = Field(
        default=None, description="Settings for the stack's stream, or for each of them."
    )


def _subjects_or_switch(value: Any) -> bool | tuple[str, ...]:
    if isinstance(value, list | tuple):
        return tuple(_adapter(tuple[ModuleSubject, ...]).validate_python(value))
    try:
        return bool(_adapter(bool).validate_python(value))
    except ValidationError:
        raise wrong_type(value, "a list of subjects, or true", "Write it like `[orders.created]`.") from None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


ConsumerName = GroupName
"""NATS takes fewer names than Kafka, and its planner refuses the others."""
_Publishes = Annotated[
    bool | tuple[str, ...], PlainValidator(_subjects_or_switch, json_schema_input_type=bool | list[str])
]


class MessagingSettings(Spec):
    """Holds the keys by which a module names what it uses on the broker."""

    publishes: _Publishes = Field(
        default=False, description="The subjects or topics that it publishes, or `true` for one topic."
    )
    consumers: dict[ConsumerName, ModuleConsumerSpec] = Field(
        default={}, description="Its consumers, by their names in NATS, or its groups in Kafka."
    )
    buckets: tuple[BucketName, ...] = Field(default=(), description="The buckets that it uses.")

    @property
    def has_topic(self) -> bool:
        return self.publishes is True

    @property
    def subjects(self) -> tuple[str, ...]:
        return () if isinstance(self.publishes, bool) else self.publishes

    @property
    def uses_streams_or_buckets(self) -> bool:
        """Tells whether it names subjects, consumers or buckets. `publishes: true` names none."""
        return bool(self.subjects or self.consumers or self.buckets)


class StreamsAndBuckets(Spec):
    """Holds what a stack or a broker declares by name."""

    streams: dict[Name, StreamSpec] = Field(default={}, description="Streams, by name.")
    buckets: dict[BucketName, BucketSpec] = Field(default={}, description="Key-value and object stores, by name.")
    topics: dict[TopicName, TopicSpec] = Field(default={}, description="Kafka's topics, by name.")
    consumer_defaults: DeliverySettings | None = Field(
        default=None, description="Settings for each NATS consumer that does not have its own."
    )


class BrokerSpec(StreamsAndBuckets, ConnectionSpec):
    ephemeral: StrictBool = Field(default=False, description="Allows every loss of its data in advance.")
    adopt: StrictBool = Field(
        default=False, description="Takes over the streams, topics, consumers and buckets that have its names."
    )
    stack: StackTopicsSpec | None = Field(
        default=None, description="The streams of a stack whose pods are deployed elsewhere."
    )
