"""An environment's outputs, typed, for another project.

The values are plain, not Outputs, so they may decide which resources exist: the name of a stream, say.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar

import pulumi
from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema, core_schema

from eventstack.engine.sdk import wait_for
from eventstack.model.problems import choose_from

OUTPUTS_VERSION = 1
"""Goes up only if an output is removed or changes its meaning. New ones may be added within a version."""

T = TypeVar("T")


class MissingNameError(pulumi.RunError, LookupError):
    pass


def _missing(noun: str, name: str, known: Iterable[str]) -> MissingNameError:
    advice = choose_from(name, known) if list(known) else "It has none at all."
    return MissingNameError(f"the referenced environment has no {noun} `{name}`. {advice}")


class Named(dict[str, T], Generic[T]):
    """A dict whose missing key fails the run with the names that there are, and no traceback."""

    noun = "entry"

    def __missing__(self, name: str) -> T:
        raise _missing(self.noun, name, self)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        def name_entries(entries: dict[str, T], info: core_schema.ValidationInfo) -> "Named[T]":
            named = cls(entries)
            named.noun = f"entry of `{info.field_name}` named"
            return named

        values = core_schema.dict_schema(values_schema=handler.generate_schema(source.__args__[0]))
        return core_schema.with_info_after_validator_function(name_entries, values)


class _Outputs(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel, validate_default=True, defer_build=True)


class StreamOutputs(_Outputs):
    subjects: tuple[str, ...] = ()


class DeadLetterOutputs(_Outputs):
    stream: str
    """Has the server's advisories, each with a `stream_seq`."""
    bodies: str
    """Has the messages under those numbers."""


class ConsumerOutputs(_Outputs):
    stream: str
    name: str
    filter_subjects: tuple[str, ...] = ()
    deliver_subject: str | None = None
    deliver_group: str | None = None
    dead_letters: DeadLetterOutputs | None = None


class BucketOutputs(_Outputs):
    type: str
    stream: str


class BrokerOutputs(_Outputs):
    url: str | None = None
    mode: str | None = None
    streams: Named[StreamOutputs] = Field(default_factory=Named)
    subjects: Named[str] = Field(default_factory=Named)
    """By publishing module."""
    consumers: Named[ConsumerOutputs] = Field(default_factory=Named)
    """By `<stream>/<name>`."""
    buckets: Named[BucketOutputs] = Field(default_factory=Named)

    def stream_of(self, module: str) -> str:
        """The stream that stores a module's events, in either mode."""
        subject = self.subjects[module]
        name = subject.rpartition(".")[0] or subject
        if name not in self.streams:
            raise _missing("stream", name, self.streams)
        return name


class ServiceDaprOutputs(_Outputs):
    app_id: str
    host: str


class ServiceOutputs(_Outputs):
    module: str
    host: str | None = None
    ports: Named[int] = Field(default_factory=Named)
    url: str | None = None
    public_url: str | None = None
    dapr: ServiceDaprOutputs | None = None


class ModuleOutputs(_Outputs):
    version: str
    database: str | None = None
    subjects: tuple[str, ...] = ()
    streams: tuple[str, ...] = ()
    consumers: tuple[str, ...] = ()
    """Keys of the broker's `consumers`."""
    buckets: tuple[str, ...] = ()


class StackOutputs(_Outputs):
    namespace: str
    disabled: bool
    light: bool
    url: str | None = None
    modules: Named[ModuleOutputs]
    services: Named[ServiceOutputs]
    broker: BrokerOutputs = Field(default_factory=BrokerOutputs)


class EmqxPortOutputs(_Outputs):
    port: int
    protocol: str
    address: str


class EmqxOutputs(_Outputs):
    namespace: str
    service: str
    host: str
    ports: Named[EmqxPortOutputs]


class DaprAppOutputs(_Outputs):
    service: str
    host: str
    workloads: tuple[str, ...] = ()


class DaprOutputs(_Outputs):
    apps: Named[Named[DaprAppOutputs]]
    """By namespace, then by app id."""


class _EnvironmentOutputs(_Outputs):
    stacks: Named[StackOutputs]
    brokers: Named[BrokerOutputs]
    emqx: Named[EmqxOutputs]
    dapr: DaprOutputs


class EnvironmentReference:
    """`name` is a Pulumi stack's: `<organization>/<project>/<stack>`. On a file or bucket backend the first part
    is the word `organization`.
    """

    def __init__(self, name: str, opts: pulumi.ResourceOptions | None = None) -> None:
        self.name = name
        self._reference = pulumi.StackReference(name, opts=opts)
        version = self._plain("outputsVersion")
        if version is None:
            raise pulumi.RunError(f"{name} has no outputs of Eventstack. Check the name, and run `pulumi up` there.")
        if version > OUTPUTS_VERSION:
            raise pulumi.RunError(f"{name} has outputs of version {version:g}. Upgrade this project's eventstack.")
        outputs = _EnvironmentOutputs.model_validate(
            {key: self._plain(key) for key in _EnvironmentOutputs.model_fields}
        )
        self.stacks, self.brokers, self.emqx, self.dapr = outputs.stacks, outputs.brokers, outputs.emqx, outputs.dapr

    def client_secret(self, stack: str, client: str) -> pulumi.Output[str]:
        """The secret of a service's OAuth client. It needs the other project's passphrase or key."""
        namespace = self.stacks[stack].namespace

        def pick(secrets: Mapping[str, Any] | None) -> str:
            if secrets is None:
                raise MissingNameError(
                    f"{self.name} has no secrets that this project can decrypt. Use its passphrase or key, or read "
                    f"the Secret auth-client-{stack}-{client} in the namespace {namespace}."
                )
            clients: dict[str, str] = secrets.get(stack, {}).get("clients", {})
            if client not in clients:
                raise _missing("OAuth client", client, clients)
            return clients[client]

        return pulumi.Output.secret(self._reference.get_output("secrets").apply(pick))

    def _plain(self, key: str) -> Any:
        output = self._reference.get_output(key)
        if wait_for(output.is_secret()):
            raise pulumi.RunError(
                f"the output `{key}` of {self.name} holds a secret, so it cannot be given as plain values. "
                "Read it with pulumi.StackReference."
            )
        return wait_for(output)
