"""An operator shows itself by the owner references that it puts on its objects."""

import pkgutil
from collections.abc import Iterable, Mapping
from typing import ClassVar, Self

from eventstack.adoption.owners.base import FormerOwner, Takeover
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.model.kubernetes.manifests import Manifest, annotation
from eventstack.model.problems import Findings
from eventstack.stack.definition import Catalog
from eventstack.stack.plan import StackPlan


class Operator(FormerOwner):
    sort = "operator"

    @classmethod
    def detect(cls, live: Manifest) -> Self | None:
        if not (references := live["metadata"].get("ownerReferences")):
            return None
        owner = next((each for each in references if each.get("controller")), references[0])
        return cls(owner["name"], live["metadata"].get("namespace", ""), owner["kind"], owner["apiVersion"])

    def __str__(self) -> str:
        return f"the {self.kind} `{self.name}` ({self.api_version})"

    @property
    def summary_name(self) -> str:
        group = self.api_version.rpartition("/")[0]
        return f"the {group} operator" if "." in group else str(self)

    @property
    def conflict(self) -> str:
        return f"belongs to {self}, whose operator would fight over it and delete it with that object"

    @property
    def how_to_stop(self) -> str:
        return "Stop it first: pause its operator for that object, or scale the operator to 0."


class DaprOperator(FormerOwner):
    sort = "dapr"

    @classmethod
    def detect(cls, live: Manifest) -> Self | None:
        is_dapr_service = live["kind"] == "Service" and annotation(live, "dapr.io/app-id")
        return cls() if is_dapr_service and live["metadata"].get("ownerReferences") else None

    def __str__(self) -> str:
        return "the Dapr operator"

    @property
    def how_to_stop(self) -> str:
        return (
            "If its Service reconciler is still on, it will take the Service back. Turn that off with the Helm "
            "value `dapr_operator.serviceReconciler.enabled=false`."
        )


class CatalogOperator(FormerOwner):
    """The operator that ran a catalog's modules. A catalog names its subclass in `former_operator`.

    The marks record it as any other `Operator`. The methods below run in previews too, so they only read.
    """

    group: ClassVar[str]
    """The operator's objects have this API group."""

    def __str__(self) -> str:
        return f"the {self.group} operator"

    def is_same_as(self, owner: FormerOwner) -> bool:
        return owner.api_version.partition("/")[0] == self.group

    def describe_hand_back(self, takeover: Takeover) -> Iterable[str]:
        return [f"ends the pause of {self}"]

    def has_paused(self, cluster: Cluster, namespace: str) -> bool:
        """Tells whether a run has paused the operator, which it does before it takes the first object."""
        return False

    def rename_contested_objects(self, cluster: Cluster, plan: StackPlan) -> StackPlan:
        """Keeps the plan off any object that the operator rewrites even when it is paused."""
        return plan

    def migrated_versions(self, cluster: Cluster, plan: StackPlan) -> Mapping[str, str]:
        """Returns, by module, the version to which the operator has migrated the database."""
        return {}

    def plan_stop(self, cluster: Cluster, plan: StackPlan, findings: Findings) -> StackPlan:
        """Refuses what the operator would not let go of, and adds a step that stops it with `before_adoption`."""
        return plan


def operators_of(catalogs: Iterable[Catalog | None]) -> list[CatalogOperator]:
    paths = dict.fromkeys(catalog.former_operator for catalog in catalogs if catalog)
    return [pkgutil.resolve_name(path)() for path in paths if path]
