"""What a catalog knows of the operator that ran its modules before a stack adopted them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from eventstack.kube.cluster import Cluster
    from eventstack.stack.definition import Stack
    from eventstack.stack.plan.stack import StackPlan


class Predecessor:
    """Its methods run in previews too, so they only read."""

    group: ClassVar[str]
    """The API group of the operator's objects. A preview leaves it to `prepare` to stop that operator."""

    def migrated(self, cluster: "Cluster", stack: "Stack") -> Mapping[str, str]:
        """By module, the version to which it has migrated the database. It is asked only while objects are taken."""
        return {}

    def prepare(self, cluster: "Cluster", stack: "Stack", plan: "StackPlan") -> "StackPlan":
        """Gets the vetted plan, to which it can add a step with `before_adoption`."""
        return plan
