"""The guard's side in the program."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pulumi

from eventstack.core.plan import Inputs, Plan
from eventstack.engine.guard.kind import KIND
from eventstack.engine.registrar import new_resource

if TYPE_CHECKING:
    from eventstack.engine.component import Component


class LossGuard:
    """Pass one to several components as `guard=` and call `register` last, and it also notices a removed component."""

    def __init__(self, allow_loss: Iterable[str] = ()) -> None:
        configured = pulumi.Config("eventstack").get_object("allowLoss")
        self.allow_loss = frozenset((*allow_loss, *(configured if isinstance(configured, list) else ())))
        self._after: list[pulumi.Resource] = []
        self._components: dict[str, Inputs] = {}

    def watch(self, component: "Component", plan: Plan) -> None:
        self._after += component.registrar.last.values()
        if plan.context:
            items = {entry.key: entry.holds for entry in plan.resources if entry.holds is not None}
            self._components[component.title] = component.sources.resolve({"context": plan.context, "items": items})

    def register(self, name: str = "eventstack", opts: pulumi.ResourceOptions | None = None) -> None:
        inputs = {"components": self._components, "allowLoss": sorted(self.allow_loss)}
        new_resource(
            KIND, name, inputs, pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(depends_on=self._after))
        )
