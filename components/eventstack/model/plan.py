"""The list of resources in which every plan ends, and the placeholders that registration fills in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from eventstack.model.adoption import AdoptionProgress
from eventstack.model.opaque import Opaque, Value
from eventstack.model.problems import Problem

if TYPE_CHECKING:
    from eventstack.model.kind import Kind

Inputs = dict[str, Any]
_NOUNS = {"StackComponent": "stack", "BrokerComponent": "broker", "EmqxListener": "EMQX", "DaprService": "Dapr"}
GIVEN = "after"
"""In `after`: the resources that the user passed to the component as `after`."""
KEEPER = "Keeper keeper"
"""In `after`: the entry that deletes this one, whenever the two go together."""


@dataclass(frozen=True)
class Supplied(Opaque):
    """Something that only a run knows."""

    name: str
    is_secret: bool = False

    @property
    def label(self) -> str:
        return self.name


CLUSTER = Supplied("cluster")  # how the component's Kubernetes provider reaches its cluster
ENVIRONMENT = Supplied("environment")  # the Pulumi organization, project and stack
COMPONENT = Supplied("component")  # its type and name
OWNER = Supplied("owner")  # both together
WHOSE = {"owner": ENVIRONMENT, "component": COMPONENT}
KNOWN_IN_UP = Supplied("known during up")  # true, but not to a preview


@dataclass(frozen=True)
class OutputOf(Opaque):
    """An output of an earlier resource in the list or of a group's one member, or one `item` of that output."""

    key: str
    output: str = "id"
    item: str | None = None
    is_secret: bool = False
    made_from: str = ""
    """What it changes with, for a comparison of two plans."""

    @property
    def label(self) -> str:
        return f"{self.key.rpartition(' ')[2]} {self.item or self.output}"


class Box(NamedTuple):
    shape: str
    key: str
    rows: tuple[Value, ...]
    home: str | None = None
    """The title of the plan that it belongs to, if that is another."""


class Arrow(NamedTuple):
    start: Box
    end: Box
    label: str = ""
    style: str = "-->"


@dataclass(frozen=True)
class Planned:
    kind: "Kind"
    name: str
    """Its logical name, after the component's."""
    inputs: Inputs
    after: tuple[str, ...] = ()
    """The keys of earlier entries."""
    holds: Inputs | None = None
    """For one that holds data: what its handler needs to find that, even when it is no longer planned."""
    timeout: int | None = None
    shows: tuple[Box | Arrow, ...] = ()
    """Its part of `eventstack graph`."""
    takes: tuple[tuple[str, ...], ...] = ()
    """The fields of its live object that another writer has put in its way."""
    generation: str | None = None
    """Of its live object before this run, as `generation_of` gives it."""
    groups: tuple[str, ...] = ()
    """Names under which the entries of other components can wait for it."""
    after_groups: tuple[str, ...] = ()
    """It waits for their members in the components that are registered together with its own."""
    may_be_replaced: bool = False
    """Whether its live object may differ in a field that only a replacement can change."""
    adopts: bool = False
    """Whether it may take over something that has its name and no other owner mark."""
    adoption: AdoptionProgress | None = None
    """Once it is vetted: set if it does."""
    aliases: tuple[str, ...] = ()
    """Its logical names in the components that had it before, each after that component's."""

    @property
    def key(self) -> str:
        return self.kind.key(self)

    def former_logical_names(self, former_components: Sequence[str]) -> list[str]:
        """Pulumi derives a child's aliases only in the run that renames its parent, which may be cut short."""
        return [*self.aliases, *(f"{component}/{self.name}" for component in former_components)]


@dataclass(frozen=True)
class Plan:
    """One component's resources, each after all that it waits for."""

    component_kind: str
    name: str
    resources: Sequence[Planned] = ()
    outputs: Inputs = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)
    """What the `holds` of its entries have in common, such as the server."""
    producers: tuple[str, ...] = ()
    """The keys of the entries that may bring a missing Secret or ConfigMap about."""
    warnings: Sequence[Problem] = ()
    """Those of an offline plan, for a component that takes it over instead of planning again."""
    former_names: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"{_NOUNS[self.component_kind]} {self.name}"

    @property
    def holds(self) -> Inputs:
        return {entry.key: entry.holds for entry in self.resources if entry.holds is not None}

    def of(self, kind_name: str) -> list[Planned]:
        return [entry for entry in self.resources if entry.kind.name == kind_name]

    @property
    def manifests(self) -> list[Inputs]:
        """Every Kubernetes object that it makes, Jobs included."""
        return [manifest for entry in self.resources if (manifest := entry.kind.manifest(entry))]
