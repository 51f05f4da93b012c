"""What the readers of a plan ask of each kind of resource. Its live side is the Handler beside it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from eventstack.model.changes import Change, Effect, Preview
from eventstack.model.loss import Loss
from eventstack.model.plan import Inputs, Planned
from eventstack.model.problems import Findings
from eventstack.model.wording import listed

OWN_TYPE = "pulumi-python:dynamic/eventstack:"


@dataclass(frozen=True)
class Kind:
    name: str
    """It is in users' state."""

    is_bookkeeping: ClassVar[bool] = True
    """Whether a review leaves its changes out, and tells only their effects."""
    deciding: ClassVar[tuple[str, ...]] = ()
    """The inputs in which a change makes an update, if not all."""
    wiring: ClassVar[tuple[str, ...]] = ("cluster", "component", "owner")
    """The inputs that a review does not show."""
    options: ClassVar[Mapping[str, Any]] = {}
    """For its ResourceOptions."""
    restores_service: ClassVar[bool] = False
    """Whether it brings stopped pods back, so that a run lets it finish before failing for another's rollout."""
    outlasts_objects: ClassVar[bool] = False
    """Whether it is made before its component's Kubernetes objects, and deleted after them."""
    takes_consent: ClassVar[bool] = False
    """Whether its handler refuses losses, and so has to be told this run's consent."""

    locating_keys: ClassVar[tuple[str, ...]] = ()
    """The inputs that find it live, for a kind that has an owner mark and is no Kubernetes object."""

    @property
    def type(self) -> str:
        return OWN_TYPE + self.name

    @property
    def noun(self) -> str:
        return self.name.lower()

    @property
    def vets_spec(self) -> bool:
        """Whether `vet` needs more of the live object than its metadata."""
        return False

    @property
    def loss_noun(self) -> str | None:
        """For one that holds data under its own name: what the longest form of that name calls it."""
        return None

    @property
    def is_retained(self) -> bool:
        return "retain_on_delete" in self.options

    def key(self, entry: Planned) -> str:
        return f"{self.name} {entry.name}"

    def manifest(self, entry: Planned) -> Inputs | None:
        """The Kubernetes object that it makes."""
        return None

    def settings(self, entry: Planned) -> Inputs | None:
        """What `render --streams` prints of it."""
        return None

    def adopting(self, entry: Planned) -> Planned:
        """The entry under `adopt`."""
        return replace(entry, adopts=True) if self.manifest(entry) else entry

    def vet(self, entry: Planned, live: Inputs, owner: str, findings: Findings) -> Planned:
        """The entry to register, given that its manifest's name is taken by `live`."""
        return entry

    def why_not_hand_back(self, inputs: Inputs, original: Inputs, live: Inputs) -> str | None:
        """Gives this resource's objection to `takeover undo` turning the object `live` back into `original`."""
        return None

    def stored(self, inputs: Inputs) -> Inputs:
        """The inputs as Pulumi gets them."""
        return inputs

    def rolls_out(self, entry: Planned) -> bool:
        """Whether the program waits for its pods."""
        return False

    def differs(self, old: Inputs, new: Inputs) -> bool:
        return any(old.get(key) != new.get(key) for key in self.deciding) if self.deciding else old != new

    def foreseen(self, change: Change) -> Change:
        """Adds to a comparison of two plans what the engine would know, such as what forces a replacement."""
        return change

    def possible_losses(self, change: Change) -> Iterable[Loss]:
        """What the guard would name if there were data. Only the live world knows how much."""
        return ()

    def name_of(self, inputs: Inputs) -> Any:
        """What users call it, if not by its logical name."""
        return None

    def sort_key(self, change: Change) -> tuple[Any, ...]:
        """Where its effects stand in a review, among those of its component."""
        return (9, self.name, change.full_name)

    def reinterpret(self, change: Change, preview: Preview) -> Iterable[Change]:
        """Corrected changes of its component, where it can tell drift from the change under review."""
        return ()

    def effects(self, change: Change, preview: Preview) -> Iterable[Effect]:
        """What follows from a change, in the user's words. It is asked of an unchanged one too."""
        return ()

    def cause(self, change: Change) -> str:
        """Why it is deleted or replaced."""
        if change.action == "delete":
            return "no longer declared"
        return f"forced by {listed(change.forced_by) or 'what it depends on'}"

    def removal(self, change: Change, preview: Preview) -> Effect:
        """Of one that is deleted or replaced."""
        if change.retained and change.action == "delete":
            return change.effect(f"stops managing {change.title}")
        verb = f"{change.action}s"
        effect = change.effect(f"{verb} {change.title}", self.cause(change), drift=change.is_drift)
        return replace(effect, destructive=True, tally=(verb, self.noun, change.full_name))


class ForeignKind(Kind):
    """A resource of the user's own program. Its name is its type."""

    is_bookkeeping = False
    wiring = ()

    @property
    def type(self) -> str:
        return self.name

    @property
    def noun(self) -> str:
        return self.name
