"""The config of BrokerComponent: one server's streams and consumers."""

from typing import Annotated, Self

from pydantic import Field, StrictBool, model_validator
from pydantic.alias_generators import to_camel

from eventstack.broker.connection_spec import ConnectionSpec
from eventstack.broker.settings import DeliverySettings, Source, StreamSettings, Transform
from eventstack.broker.stack_spec import ConsumerSettings, Mode, or_its_sources
from eventstack.broker.subjects import LiteralSubject, Name, Subject
from eventstack.core.problems import InvalidError
from eventstack.core.spec import Spec


class ConsumerSpec(DeliverySettings):
    filter_subjects: tuple[Subject, ...] = Field((), description="The subjects to read. By default, all.")
    deliver_subject: LiteralSubject | None = Field(
        None, description="Pushes to this subject. By default, it is pulled."
    )
    deliver_group: str | None = Field(None, pattern=r"^\S+$", description="The queue group that shares the pushes.")


class StreamSpec(StreamSettings):
    subjects: tuple[Subject, ...] | None = Field(None, description="What it stores. By default, its own name.")
    mirror: Source | None = Field(None, description="Makes it an exact copy of another stream.")
    sources: tuple[Source, ...] | None = Field(None, description="Streams whose messages it collects.")
    subject_transform: Transform | None = Field(None, description="Renames subjects before they are stored.")
    external: StrictBool = Field(False, description="Someone else owns the stream; only `consumers` are managed.")
    consumers: dict[Name, ConsumerSpec] = Field({}, description="Durable consumers, by name.")

    @model_validator(mode="after")
    def _external_has_no_settings(self) -> Self:
        if self.external and (settings := sorted(self.model_fields_set - {"external", "consumers"})):
            raise InvalidError(
                f"an external stream is not ours to set `{to_camel(settings[0])}` on", "Remove that, or `external`."
            )
        return self


class SubscriptionSpec(ConsumerSettings):
    sources: tuple[Name, ...] = Field(alias="from", min_length=1, description="The modules to read.")


_Subscription = Annotated[SubscriptionSpec, or_its_sources(SubscriptionSpec)]


class StackTopicsSpec(Spec):
    name: Name = Field(description="The stack's name, which its streams and subjects start with.")
    publishers: tuple[Name, ...] = Field(description="The modules that get a topic.")
    consumers: dict[Name, _Subscription] = Field({}, description="What each module reads, as under `consumes`.")
    versions: tuple[str, ...] = Field((), description="The versions of its Formance modules, for choosing the mode.")
    mode: Mode | None = Field(None, description="By default, what the server has, or else what the versions need.")
    stream: StreamSettings | None = Field(None, description="Settings for the stack's stream, or for each of them.")


class BrokerSpec(ConnectionSpec):
    ephemeral: StrictBool = Field(False, description="Allows every loss of its streams and consumers in advance.")
    streams: dict[Name, StreamSpec] = Field({}, description="Streams, by name.")
    stack: StackTopicsSpec | None = Field(None, description="The streams of a stack whose pods are deployed elsewhere.")
