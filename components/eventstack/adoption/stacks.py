from typing import Any

from eventstack.adoption.stack import adopt_stack
from eventstack.adoption.steps import context_of
from eventstack.model.kubernetes.manifests import ObjectId
from eventstack.stack.plan import StackPlan


def with_adoption(component: Any, cluster: Any, plan: StackPlan) -> StackPlan:
    if not any(entry.adopts or entry.adoption for entry in plan.resources):
        return plan
    return adopt_stack(
        context_of(component), plan, cluster.get(ObjectId("v1", "Namespace", None, plan.stack.namespace))
    )
