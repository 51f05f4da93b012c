"""The list of resources in which every plan ends, and the placeholders that registration fills in."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from eventstack.model.differences import dig
from eventstack.model.kind import Inputs, Planned
from eventstack.model.kubernetes.workloads import SCALED_OBJECT
from eventstack.model.opaque import Opaque
from eventstack.model.problems import Problem

_NOUNS = {"StackComponent": "stack", "BrokerComponent": "broker", "EmqxListener": "EMQX", "DaprService": "Dapr"}
USER_AFTER = "after"
"""In an entry's `after`, this stands for the resources that the user passed to the component as `after`."""
KEEPER = "Keeper keeper"
"""An entry that has this in its `after` is deleted by the Keeper whenever the two go together."""


@dataclass(frozen=True)
class RunValue(Opaque):
    """Stands for something that only a run knows."""

    name: str
    is_secret: bool = False

    @property
    def label(self) -> str:
        return self.name


CLUSTER = RunValue("cluster")  # How the component's Kubernetes provider reaches its cluster.
ENVIRONMENT = RunValue("environment")  # The Pulumi organization, project and stack.
COMPONENT = RunValue("component")  # The component's type and name.
OWNER = RunValue("owner")  # The two above, joined.
OWNER_INPUTS = {"owner": ENVIRONMENT, "component": COMPONENT}
KNOWN_IN_UP = RunValue("known during up")  # This is true in `up`, and unknown in a preview.


@dataclass(frozen=True)
class OutputOf(Opaque):
    """Stands for an output, or one `item` of it, of an earlier entry or of a group's only member."""

    key: str
    output: str = "id"
    item: str | None = None
    is_secret: bool = False
    made_from: str = ""
    """A comparison of two plans takes the value to change when this does."""

    @property
    def label(self) -> str:
        return f"{self.key.rpartition(' ')[2]} {self.item or self.output}"


def inventory_items_of(entries: Iterable[Planned]) -> Inputs:
    listed = (entry for entry in entries if entry.inventory_item is not None)
    return {entry.inventory_key or entry.key: entry.inventory_item for entry in listed}


@dataclass(frozen=True)
class Plan:
    """Lists one component's resources, each after all that it waits for."""

    component_kind: str
    name: str
    resources: Sequence[Planned] = ()
    outputs: Inputs = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)
    """The guard's items for its entries have this in common, such as the server."""
    producers: tuple[str, ...] = ()
    """The entries with these keys may create a Secret or ConfigMap that is still missing."""
    warnings: Sequence[Problem] = ()
    """An offline plan keeps its warnings, for a component that uses it instead of planning again."""
    former_names: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"{_NOUNS[self.component_kind]} {self.name}"

    @property
    def inventory_items(self) -> Inputs:
        return inventory_items_of(self.resources)

    def of(self, kind_name: str) -> list[Planned]:
        return [entry for entry in self.resources if entry.kind.name == kind_name]

    @cached_property
    def autoscalers(self) -> Mapping[str, Sequence[Inputs]]:
        """Returns the planned autoscalers under their own names and those of their targets."""
        found = defaultdict(list)
        for entry in (*self.of("HorizontalPodAutoscaler"), *self.of(SCALED_OBJECT)):
            names = dig(entry.inputs, "metadata", "name"), dig(entry.inputs, "spec", "scaleTargetRef", "name")
            for name in {name for name in names if isinstance(name, str)}:
                found[name].append(entry.inputs)
        return dict(found)

    @property
    def manifests(self) -> list[Inputs]:
        """Returns every Kubernetes object that the plan makes, Jobs included."""
        return [manifest for entry in self.resources if (manifest := entry.kind.manifest(entry))]
