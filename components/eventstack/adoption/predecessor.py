"""What a catalog knows of the operator that ran its modules before a stack adopted them."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from eventstack.adoption.ending import Ending
    from eventstack.clients.kubernetes.cluster import Cluster
    from eventstack.model.kubernetes.manifests import Manifest
    from eventstack.model.problems import Findings
    from eventstack.stack.plan.stack import StackPlan


class Predecessor:
    """Its methods run in previews too, so all but `resume` only read. The last four serve `eventstack takeover`."""

    group: ClassVar[str]
    """The API group of the operator's objects. A preview leaves it to `prepare` to stop that operator."""

    def out_of_its_way(self, cluster: "Cluster", plan: "StackPlan") -> "StackPlan":
        """Gets the plan before it is vetted, and keeps it off any object that the operator will not let go of."""
        return plan

    def migrated(self, cluster: "Cluster", plan: "StackPlan") -> Mapping[str, str]:
        """By module, the version to which it has migrated the database. It is asked only while objects are taken."""
        return {}

    def prepare(self, cluster: "Cluster", plan: "StackPlan", findings: "Findings") -> "StackPlan":
        """Gets the vetted plan, to which it can add a step with `before_adoption`."""
        return plan

    def is_paused(self, cluster: "Cluster", namespace: str) -> bool:
        """Whether a step of `prepare` has paused it."""
        return False

    def ending(self, cluster: "Cluster", namespace: str, contents: list["Manifest"]) -> "Ending":
        """Which of its records `finish` removes. `contents` are the namespace and all that is in it."""
        raise NotImplementedError

    def reasons_to_stay(self, cluster: "Cluster", namespace: str) -> Iterable[str]:
        """Why `undo` cannot hand the objects back."""
        return ()

    def resume(self, cluster: "Cluster", namespace: str) -> None:
        """Ends the pause."""


def predecessors_of(plan: "StackPlan") -> list[Predecessor]:
    catalogs = (each.declared.catalog for each in plan.modules.values())
    return list(dict.fromkeys(each.predecessor for each in catalogs if each and each.predecessor))
