"""What a review is made from, whether the engine or a comparison of two plans found it, and what it says."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from eventstack.cli.review.fields import FieldChange, dig, inline
from eventstack.core.consent import Loss

Action = Literal["create", "update", "replace", "delete", "same"]
Outcome = Literal["unchanged", "changed", "destructive", "failed"]
Inputs = dict[str, Any]

OWN_TYPE = "pulumi-python:dynamic/eventstack:"
_BOOKKEEPING = {"Adoption", "BrokerMode", "Generated", "Guard", "Listeners", "Pin", "Resume", "Run"}


@dataclass(frozen=True)
class Resource:
    type: str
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
    done: Sequence[Any] = ()
    """For a Run: what its Job has run for."""
    retained: bool = False

    @property
    def inputs(self) -> Inputs:
        return self.wanted or self.live or self.recorded or {}

    @cached_property
    def kind(self) -> str:
        is_known = self.type.startswith((OWN_TYPE, "kubernetes:"))
        return self.type.rpartition(":")[2] if is_known else self.type

    def is_own(self, *kinds: str) -> bool:
        return self.type.startswith(OWN_TYPE) and self.kind in kinds

    def is_object(self, *kinds: str) -> bool:
        return self.type.startswith("kubernetes:") and (not kinds or self.kind in kinds)

    @property
    def is_bookkeeping(self) -> bool:
        return self.is_own(*_BOOKKEEPING)

    @property
    def was_deleted_outside(self) -> bool:
        return self.action == "create" and self.recorded is not None

    @property
    def is_drift(self) -> bool:
        """Whether drift is all that makes it change."""
        return (self.was_deleted_outside or bool(self.drifted)) and not self.changed

    @cached_property
    def name(self) -> str:
        if self.is_own("Stream", "Consumer"):
            return "/".join(inline(self.inputs[key]) for key in ("stream", "consumer") if key in self.inputs)
        name = self.inputs.get("name") if self.is_own("Namespace") else dig(self.inputs, "metadata", "name")
        return name if isinstance(name, str) else self.logical_name

    @cached_property
    def namespace(self) -> str:
        namespace = dig(self.inputs, "metadata", "namespace") if self.is_object() else self.inputs.get("namespace")
        return namespace if isinstance(namespace, str) else ""

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace and self.is_object() else self.name

    @property
    def noun(self) -> str:
        return self.kind.lower() if self.type.startswith(OWN_TYPE) else self.kind

    @property
    def title(self) -> str:
        return f"{self.noun} {self.full_name}"


@dataclass(frozen=True)
class Preview:
    resources: Sequence[Resource] = ()
    """The unchanged ones too, in the order of the steps."""
    losses: Mapping[Loss, bool] = field(default_factory=dict)
    """Each with whether it is allowed."""
    warnings: Sequence[str] = ()
    errors: Sequence[str] = ()
    base: str | None = None
    """The git revision that was compared with, if no engine ran."""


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

    def __str__(self) -> str:
        return f"{self.text} ({self.reason})" if self.reason else self.text


@dataclass(frozen=True)
class Job:
    component: str
    namespace: str
    name: str
    module: str
    step: str


@dataclass(frozen=True)
class Review:
    project: str
    stack: str
    preview: Preview
    changes: Sequence[Resource]
    """Without bookkeeping."""
    jobs: Sequence[Job]
    effects: Sequence[Effect]

    @property
    def destructive(self) -> list[Effect]:
        return sorted((each for each in self.effects if each.destructive), key=lambda each: not each.loses_data)

    @property
    def consequences(self) -> list[Effect]:
        return [each for each in self.effects if not (each.destructive or each.drift)]

    @property
    def drift(self) -> list[Effect]:
        return [each for each in self.effects if each.drift and not each.destructive]

    @property
    def totals(self) -> dict[str, int]:
        actions = [change.action for change in self.changes]
        counts = {action: actions.count(action) for action in ("create", "update", "replace", "delete")}
        drifted = sum(bool(change.drifted) or change.was_deleted_outside for change in self.changes)
        return {**counts, "jobs": len(self.jobs), "drifted": drifted}

    @property
    def outcome(self) -> Outcome:
        if self.preview.errors:
            return "failed"
        if self.destructive:
            return "destructive"
        return "changed" if self.changes or self.effects else "unchanged"
