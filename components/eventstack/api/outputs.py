"""The typed shapes of the components' outputs.

One definition serves two readers. EnvironmentReference gives a shape `AsValues`, where each leaf is a plain value. A
component gives it `AsOutputs`, where each leaf is an Output that waits for the resources behind it.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import NoneType
from typing import Any, Generic, NoReturn, Protocol, TypeVar, get_args, get_origin, overload

import pulumi
from pydantic.alias_generators import to_camel

from eventstack.model.problems import choose_from, format_path

OutputPath = tuple[str, ...]


class AsValues:
    """Marks a shape whose leaves are plain values."""


class AsOutputs:
    """Marks a shape whose leaves are Outputs."""


Leaves = TypeVar("Leaves")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class MissingNameError(pulumi.RunError, LookupError):
    """Pulumi shows a RunError without a traceback."""


@dataclass(frozen=True)
class OutputNode:
    """A part of a tree of outputs, with its place in that tree."""

    value: Any
    holder: str
    """Errors call the whole tree by this name."""
    waits_for: Callable[[OutputPath], list[pulumi.Output[Any]]] | None = None
    """A component finds here what the leaf at a path has to wait for. Without it, leaves are plain values."""
    path: OutputPath = ()

    def at(self, key: str) -> "OutputNode":
        value = self.value[key] if isinstance(self.value, pulumi.Output) else (self.value or {}).get(key)
        return replace(self, value=value, path=(*self.path, key))

    def leaf(self, kind: Any) -> Any:
        """Converts the value to `kind`, because Pulumi hands a whole number over as a float, and a tuple as a list."""
        convert = get_origin(kind) or kind
        value = () if self.value is None and convert is tuple else self.value
        if value is None and self.waits_for:
            raise MissingNameError(
                f"{self.holder} has no `{format_path(self.path)}`. Give it one, or test for it in `outputs` first."
            )
        if self.waits_for:
            return pulumi.Output.all(value, *self.waits_for(self.path)).apply(lambda values: convert(values[0]))
        return None if value is None else convert(value)


class _Names(dict[str, Any]):
    """A missing key fails the run with the names that there are."""

    def __init__(self, node: OutputNode, kind: Any) -> None:
        super().__init__({name: _read(kind, node.at(name)) for name in node.value or ()})
        self._node = node

    def __missing__(self, name: str) -> NoReturn:
        advice = choose_from(name, self) if self else "It has none at all."
        raise MissingNameError(f"{self._node.holder} has no entry of `{self._node.path[-1]}` named `{name}`. {advice}")


class _UnknownNames(Mapping[str, Any]):
    """Stands for names that only `up` will know, such as the ports of an EMQX that is yet to be deployed."""

    def __init__(self, node: OutputNode, kind: Any) -> None:
        self._node, self._kind = node, kind

    def __getitem__(self, name: str) -> Any:
        return _read(self._kind, self._node.at(name))

    def __iter__(self) -> Iterator[str]:
        raise pulumi.RunError(
            f"the `{self._node.path[-1]}` of {self._node.holder} are not known before its first `up`. "
            "Ask for each by its name."
        )

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return any(name == each for each in self)


class OutputShape(Generic[Leaves]):
    """A subclass declares each output as an annotated attribute, which reads the camelCase key of its name."""

    _node: OutputNode

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__ == __name__:  # The annotations of a component, or of a user's subclass, are no outputs.
            for name, annotation in inspect.get_annotations(cls).items():
                reader = cached_property(partial(cls._read_key, key=to_camel(name), annotation=annotation))
                reader.__set_name__(cls, name)
                setattr(cls, name, reader)

    def _read_key(self, key: str, annotation: Any) -> Any:
        return _read(annotation, self._node.at(key))

    def __repr__(self) -> str:
        attributes = (f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({', '.join(attributes)})"


# These three only tell type checkers what `_read` returns.
class Leaf(Protocol[T_co]):
    @overload
    def __get__(self, shape: OutputShape[AsValues], owner: type) -> T_co: ...
    @overload
    def __get__(self, shape: OutputShape[AsOutputs], owner: type) -> pulumi.Output[T_co]: ...


class OptionalLeaf(Protocol[T_co]):
    """A component raises an error in place of None, so that its Output can be passed wherever an Input is taken."""

    @overload
    def __get__(self, shape: OutputShape[AsValues], owner: type) -> T_co | None: ...
    @overload
    def __get__(self, shape: OutputShape[AsOutputs], owner: type) -> pulumi.Output[T_co]: ...


class NamedLeaves(Protocol[T_co]):
    @overload
    def __get__(self, shape: OutputShape[AsValues], owner: type) -> Mapping[str, T_co]: ...
    @overload
    def __get__(self, shape: OutputShape[AsOutputs], owner: type) -> Mapping[str, pulumi.Output[T_co]]: ...


def _read(annotation: Any, node: OutputNode) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Leaf, OptionalLeaf):
        return node.leaf(arguments[0])
    if origin in (NamedLeaves, Mapping):
        kind = arguments[1] if origin is Mapping else Leaf[arguments[0]]  # type: ignore[valid-type]
        return (_UnknownNames if isinstance(node.value, pulumi.Output) else _Names)(node, kind)
    if NoneType in arguments:
        return None if node.value is None else _read(arguments[0], node)
    return read_shape(origin, node)


def read_shape(shape: type[T], node: OutputNode) -> T:
    """Reads every attribute at once, so that the result can be printed or exported as a whole."""
    result = shape()
    vars(result)["_node"] = node
    for name, _ in inspect.getmembers(shape, lambda member: isinstance(member, cached_property)):
        with suppress(MissingNameError):
            getattr(result, name)
    return result


class StreamOutputs(OutputShape[Leaves]):
    subjects: Leaf[tuple[str, ...]]


class DeadLetterOutputs(OutputShape[Leaves]):
    stream: Leaf[str]
    """This stream has the server's advisories, each with a `stream_seq`."""
    bodies: Leaf[str]
    """This stream has the messages under those numbers."""


class ConsumerOutputs(OutputShape[Leaves]):
    stream: Leaf[str]
    name: Leaf[str]
    filter_subjects: Leaf[tuple[str, ...]]
    deliver_subject: OptionalLeaf[str]
    deliver_group: OptionalLeaf[str]
    dead_letters: DeadLetterOutputs[Leaves] | None


class BucketOutputs(OutputShape[Leaves]):
    type: Leaf[str]
    stream: Leaf[str]


class TopicOutputs(OutputShape[Leaves]):
    name: Leaf[str]


class GroupOutputs(OutputShape[Leaves]):
    topic: Leaf[str]
    name: Leaf[str]


class BrokerOutputs(OutputShape[Leaves]):
    url: OptionalLeaf[str]
    mode: OptionalLeaf[str]
    streams: Mapping[str, StreamOutputs[Leaves]]
    subjects: NamedLeaves[str]
    """The keys are the publishing modules."""
    consumers: Mapping[str, ConsumerOutputs[Leaves]]
    """The keys are `<stream>/<name>`."""
    buckets: Mapping[str, BucketOutputs[Leaves]]
    topics: Mapping[str, TopicOutputs[Leaves]]
    groups: Mapping[str, GroupOutputs[Leaves]]
    """The keys are `<topic>/<name>`."""

    @overload
    def stream_of(self: "BrokerOutputs[AsValues]", module: str) -> str: ...
    @overload
    def stream_of(self: "BrokerOutputs[AsOutputs]", module: str) -> pulumi.Output[str]: ...
    def stream_of(self: "BrokerOutputs[Any]", module: str) -> Any:
        """Returns the name of the stream that stores a module's events, in either mode."""
        _ = self.subjects[module]  # These two look-ups explain a name that is missing.
        stream = stream_of_topic(self._node.value["subjects"][module])
        _ = self.streams[stream]
        return replace(self._node.at("streams").at(stream), value=stream).leaf(str)


def stream_of_topic(subject: str) -> str:
    return subject.rpartition(".")[0] or subject


class ServiceDaprOutputs(OutputShape[Leaves]):
    app_id: Leaf[str]
    host: Leaf[str]


class ServiceOutputs(OutputShape[Leaves]):
    module: Leaf[str]
    host: OptionalLeaf[str]
    ports: NamedLeaves[int]
    url: OptionalLeaf[str]
    public_url: OptionalLeaf[str]
    dapr: ServiceDaprOutputs[Leaves] | None


class ModuleOutputs(OutputShape[Leaves]):
    version: Leaf[str]
    database: OptionalLeaf[str]
    subjects: Leaf[tuple[str, ...]]
    streams: Leaf[tuple[str, ...]]
    topics: Leaf[tuple[str, ...]]
    """It publishes to these on Kafka."""
    consumers: Leaf[tuple[str, ...]]
    """These are keys of the broker's `consumers`, or on Kafka of its `groups`."""
    buckets: Leaf[tuple[str, ...]]


class ChartOutputs(OutputShape[Leaves]):
    chart: Leaf[str]
    version: Leaf[str]


class StackContents(OutputShape[Leaves]):
    """This leaves `namespace` out, because StackComponent has the Namespace resource under that name."""

    disabled: Leaf[bool]
    light: Leaf[bool]
    url: OptionalLeaf[str]
    modules: Mapping[str, ModuleOutputs[Leaves]]
    services: Mapping[str, ServiceOutputs[Leaves]]
    charts: Mapping[str, ChartOutputs[Leaves]]
    broker: BrokerOutputs[Leaves]


class StackOutputs(StackContents[Leaves]):
    namespace: Leaf[str]


class EmqxPortOutputs(OutputShape[Leaves]):
    port: Leaf[int]
    protocol: Leaf[str]
    address: Leaf[str]


class EmqxOutputs(OutputShape[Leaves]):
    namespace: Leaf[str]
    service: Leaf[str]
    host: Leaf[str]
    ports: Mapping[str, EmqxPortOutputs[Leaves]]


class DaprAppOutputs(OutputShape[Leaves]):
    service: Leaf[str]
    host: Leaf[str]
    workloads: Leaf[tuple[str, ...]]


class DaprOutputs(OutputShape[Leaves]):
    apps: Mapping[str, Mapping[str, DaprAppOutputs[Leaves]]]
    """The keys are the namespaces, and then the app ids."""


class EnvironmentOutputs(OutputShape[Leaves]):
    stacks: Mapping[str, StackOutputs[Leaves]]
    brokers: Mapping[str, BrokerOutputs[Leaves]]
    emqx: Mapping[str, EmqxOutputs[Leaves]]
    dapr: DaprOutputs[Leaves]
