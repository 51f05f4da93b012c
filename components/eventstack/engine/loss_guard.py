"""The guard's side in the program."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import pulumi
from pydantic import Field

from eventstack.engine.groups import Groups
from eventstack.engine.registrar import new_resource
from eventstack.guard.inventory import packed
from eventstack.guard.resources import GUARD, INVENTORY
from eventstack.model import owner
from eventstack.model.kind import Kind
from eventstack.model.plan import Inputs
from eventstack.model.problems import ConfigError, Findings
from eventstack.model.spec import Spec, require

if TYPE_CHECKING:
    from eventstack.engine.component import Component


class _Renamed(Spec):
    renamed_from: owner.FormerEnvironments = Field(default=(), alias="eventstack:renamedFrom")


def _former_environments(given: str | Iterable[str]) -> list[str]:
    config = pulumi.Config("eventstack")
    text = config.get("renamedFrom") or "[]"
    written = ([given] if isinstance(given, str) else list(given)) or (
        config.get_object("renamedFrom", []) if text.startswith("[") else text
    )
    try:
        names = require(_Renamed, {"eventstack:renamedFrom": written}, Findings()).renamed_from if written else ()
    except ConfigError as error:
        raise pulumi.RunError(str(error)) from None
    return [owner.former_environment(name, pulumi.get_organization()) for name in names]


class LossGuard:
    """Pass one to several components as `guard=` and call `register` last, and it also notices a removed component."""

    def __init__(self, allow_loss: Iterable[str] = (), *, renamed_from: str | Iterable[str] = ()) -> None:
        """`renamed_from` takes the place of the config's `eventstack:renamedFrom`."""
        configured = pulumi.Config("eventstack").get_object("allowLoss")
        self.allow_loss = frozenset((*allow_loss, *(configured if isinstance(configured, list) else ())))
        self.is_unconfigured = False
        """Whether the program got no config at all, which is more likely a mistake than a wish to remove everything."""
        self.holds_back = False
        """Whether components wait with their resources until `open`, so that a refused run changes nothing."""
        self.inventory: pulumi.Resource | None = None
        self.groups = Groups()
        self.former_environments = _former_environments(renamed_from)
        self.former_names: dict[str, Sequence[str]] = {}
        """For the providers, which take it out of their inputs."""
        self.renames = owner.Renames()
        self.carried: list[Inputs] = []
        self._components: list[Component] = []

    @property
    def consent(self) -> Inputs:
        """For the input of that name, which the provider takes out before anything is stored."""
        carried = {"carried": self.carried} if self.carried else {}
        return {"names": sorted(self.allow_loss), "isPreview": pulumi.runtime.is_dry_run(), **carried}

    def note_names(self, component: "Component", former_titles: Sequence[str]) -> None:
        marks = {component.environment: self.former_environments, component.owner: former_titles}
        names = {owner.without_organization(mark): list(former) for mark, former in marks.items()}
        self.renames.declare(names)
        self.former_names |= {mark: former for mark, former in names.items() if former}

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
        components = {component.title: packed(component.holdings()) for component in self._components}
        inputs = {"guard": name, "components": components, "isUnconfigured": self.is_unconfigured}
        inputs |= dict.fromkeys(("formerNames", "renames"), self.former_names) if self.former_names else {}
        return new_resource(kind, name, inputs | {"consent": self.consent}, opts or pulumi.ResourceOptions())
