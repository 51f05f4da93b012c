"""A run's changes, whether the engine or a comparison of two plans found them, and what follows from them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from eventstack.model.adoption import TakeoverReport
from eventstack.model.differences import FieldChange, dig, inline
from eventstack.model.loss import Loss
from eventstack.model.plan import Inputs

if TYPE_CHECKING:
    from eventstack.model.kind import Kind

Action = Literal["create", "update", "replace", "delete", "same"]


@dataclass(frozen=True)
class Job:
    component: str
    namespace: str
    name: str
    module: str
    step: str


@dataclass(frozen=True)
class Effect:
    text: str
    component: str = ""
    reason: str = ""
    destructive: bool = False
    loses_data: bool = False
    drift: bool = False
    tally: tuple[str, str, str] | None = None
    """A verb, a noun and a name, by which many of these are summed up where there is no room for each."""
    job: Job | None = None

    def __str__(self) -> str:
        return f"{self.text} ({self.reason})" if self.reason else self.text


@dataclass(frozen=True)
class Change:
    kind: "Kind"
    logical_name: str
    action: Action
    component: str = ""
    component_kind: str = ""
    recorded: Inputs | None = None
    """As it was last deployed."""
    live: Inputs | None = None
    wanted: Inputs | None = None
    changed: Sequence[FieldChange] = ()
    """What the config or the program changes."""
    drifted: Sequence[FieldChange] = ()
    """What was changed outside, from its live value to the one that `up` gives it."""
    forced_by: Sequence[str] = ()
    outputs: Inputs = field(default_factory=dict)
    """As the state has them."""
    retained: bool = False
    is_worded: bool = False
    """Whether another resource of its component tells its effects."""
    takeover: TakeoverReport | None = None
    """What the run said of it, if it is taken over. Where the live one was seen, this is an update of that."""

    @property
    def key(self) -> tuple[str, ...]:
        return self.kind.type, self.component_kind, self.logical_name

    @property
    def inputs(self) -> Inputs:
        return self.wanted or self.live or self.recorded or {}

    @property
    def was_deleted_outside(self) -> bool:
        return self.action == "create" and self.recorded is not None

    @property
    def is_drift(self) -> bool:
        """Whether drift is all that makes it change."""
        return (self.was_deleted_outside or bool(self.drifted)) and not self.changed

    @cached_property
    def name(self) -> str:
        name = self.kind.name_of(self.inputs)
        return name if isinstance(name, str) else self.logical_name

    @property
    def full_name(self) -> str:
        namespace = dig(self.inputs, "metadata", "namespace")
        return f"{namespace}/{self.name}" if isinstance(namespace, str) else self.name

    @property
    def title(self) -> str:
        return f"{self.kind.noun} {self.full_name}"

    def effect(self, text: str, reason: str = "", **details: Any) -> Effect:
        return Effect(text, self.component, reason, **details)


@dataclass(frozen=True)
class Preview:
    resources: Sequence[Change] = ()
    """The unchanged ones too, in the order of the steps."""
    losses: Mapping[Loss, bool] = field(default_factory=dict)
    """Each with whether it is allowed."""
    warnings: Sequence[str] = ()
    errors: Sequence[str] = ()
    base: str | None = None
    """The git revision that was compared with, if no engine ran."""

    @cached_property
    def components(self) -> dict[tuple[str, str], list[Change]]:
        found = defaultdict(list)
        for change in self.resources:
            found[change.component, change.component_kind].append(change)
        return dict(sorted(found.items()))

    @cached_property
    def _indexes(self) -> dict[str, dict[str, list[Change]]]:
        return {}

    def by_input(self, key: str) -> dict[str, list[Change]]:
        """Those that have this input, by its value."""
        if key not in self._indexes:
            self._indexes[key] = defaultdict(list)
            for change in self.resources:
                self._indexes[key][inline(change.inputs.get(key))].append(change)
        return self._indexes[key]

    def beside(self, change: Change, *kind_names: str) -> list[Change]:
        """Those of these kinds in the same component."""
        members = self.components[change.component, change.component_kind]
        return sorted((each for each in members if each.kind.name in kind_names), key=lambda each: each.name)
