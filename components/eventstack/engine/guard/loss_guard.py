"""The guard's side in the program."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pulumi

from eventstack.core.kind import Kind
from eventstack.core.plan import Inputs
from eventstack.engine.groups import Groups
from eventstack.engine.guard.inventory.kind import KIND as INVENTORY
from eventstack.engine.guard.kind import KIND as GUARD
from eventstack.engine.registrar import new_resource

if TYPE_CHECKING:
    from eventstack.engine.component import Component


class LossGuard:
    """Pass one to several components as `guard=` and call `register` last, and it also notices a removed component."""

    def __init__(self, allow_loss: Iterable[str] = ()) -> None:
        configured = pulumi.Config("eventstack").get_object("allowLoss")
        self.allow_loss = frozenset((*allow_loss, *(configured if isinstance(configured, list) else ())))
        self.is_unconfigured = False
        """Whether the program got no config at all, which is more likely a mistake than a wish to remove everything."""
        self.holds_back = False
        """Whether components wait with their resources until `open`, so that a refused run changes nothing."""
        self.inventory: pulumi.Resource | None = None
        self.groups = Groups()
        self._components: list[Component] = []

    @property
    def consent(self) -> Inputs:
        """For the input of that name, which the provider takes out before anything is stored."""
        return {"names": sorted(self.allow_loss), "isPreview": pulumi.runtime.is_dry_run()}

    def admit(self, component: "Component") -> None:
        self._components.append(component)
        self.groups.add(component, reports_latecomers=self.holds_back)
        if not self.holds_back:
            component.release()

    def open(self, name: str = "eventstack", opts: pulumi.ResourceOptions | None = None) -> None:
        """Registers the list of all that is planned so far, and then what was held back."""
        if self.inventory is None:
            self.inventory, self.holds_back = self._new(INVENTORY, name, opts), False
            for component in self._components:
                component.release()

    def register(self, name: str = "eventstack", opts: pulumi.ResourceOptions | None = None) -> None:
        self.open(name, opts)
        last = [resource for component in self._components for resource in component.registrar.last.values()]
        after = pulumi.ResourceOptions(depends_on=[*last, *filter(None, [self.inventory])])
        self._new(GUARD, name, pulumi.ResourceOptions.merge(opts, after))

    def _new(self, kind: Kind, name: str, opts: pulumi.ResourceOptions | None) -> pulumi.Resource:
        components = {component.title: component.holdings() for component in self._components}
        inputs = {"guard": name, "components": components, "isUnconfigured": self.is_unconfigured}
        return new_resource(kind, name, inputs | {"consent": self.consent}, opts or pulumi.ResourceOptions())
