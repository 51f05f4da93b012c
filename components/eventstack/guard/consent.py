"""Consent by name to lose data. It belongs to one run and one thing, and is never read back from the state.

Each loss is reported on a line of its own, `loss allowed: NAME: EFFECT` or `loss refused: NAME: EFFECT`. Tools read
these lines from a preview, so their form is fixed.
"""

import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from eventstack.model.owner import present_title
from eventstack.model.problems import EventstackError

VARIABLE = "EVENTSTACK_ALLOW_LOSS"
REPAIR_VARIABLE = "EVENTSTACK_REPAIR"
"""Set for the `up` of `eventstack repair`. Nobody watches that, so no consent counts in it."""

_REPORT = re.compile(r"\bloss (allowed|refused): (.+?): (.+?)\s*$", re.MULTILINE)


class Thing(NamedTuple):
    component: str
    """Its type and name."""
    noun: str
    name: str

    @property
    def present(self) -> "Thing":
        """Under the name that its component has now."""
        return self._replace(component=present_title(self.component))

    @property
    def names(self) -> tuple[str, str, str]:
        """From the shortest."""
        holder = self.component.partition("/")[2]
        return self.name, f"{holder}:{self.name}", f"{holder}:{self.noun}:{self.name}"


@dataclass(frozen=True)
class Loss:
    name: str
    effect: str
    """One line, such as `deletes stream orders, 1,204 messages`."""
    noun: str = field(default="", compare=False)
    stream: str | None = field(default=None, compare=False)
    """The stream whose name allows it too."""
    advice: str = field(default="", compare=False)


@dataclass
class Consent:
    """Pulumi gives `delete` only old outputs, but all of a run's calls reach one process, and the checks come first."""

    names: set[str] = field(default_factory=lambda: set(map(str.strip, os.environ.get(VARIABLE, "").split(","))))
    is_preview: bool = False
    """A preview goes on after a refusal, so that it shows every change and every loss, and fails at its end."""
    outlet: Callable[[str], None] = lambda text: print(f"warning: {text}", file=sys.stderr)
    carried: list[dict[str, str]] = field(default_factory=list)
    """The generated keys that go with a module to another stack, which is no loss."""
    said: set[str] = field(default_factory=set)
    _meanings: dict[str, set[Thing]] = field(default_factory=lambda: defaultdict(set))
    _allowed: set[Thing] = field(default_factory=set)
    _refused: dict[Thing, list[Loss]] = field(default_factory=dict)

    def know(self, things: Iterable[Thing]) -> None:
        """A name counts only while it means one thing."""
        for thing in things:
            for name in thing.names:
                self._meanings[name].add(thing)

    def weigh(self, component: str, losses: Iterable[Loss], *, expendable: bool = False) -> None:
        """Warns of each loss that is allowed, and keeps the others for `settle`."""
        component = present_title(component)
        found = [(Thing(component, loss.noun, loss.name), loss) for loss in losses]
        self.know(thing for thing, _ in found)
        for thing, loss in found:
            covering = [thing, Thing(component, "stream", loss.stream)] if loss.stream else [thing]
            if REPAIR_VARIABLE not in os.environ and (expendable or any(map(self._allows, covering))):
                self._allowed.add(thing)
                warn_once(f"loss allowed: {self._names(thing)[0]}: {loss.effect}")
            elif loss not in self._refused.setdefault(thing, []):
                self._refused[thing].append(loss)

    def settle(self, *, is_last: bool = False) -> None:
        if not self._refused or (self.is_preview and not is_last):
            return
        refused, self._refused = dict(self._refused), {}
        losses = [(self._names(thing)[0], loss) for thing, each in refused.items() for loss in each]
        missing = list(dict.fromkeys(name for name, _ in losses))
        lines = [f"loss refused: {name}: {loss.effect}" for name, loss in losses]
        if REPAIR_VARIABLE in os.environ:
            raise EventstackError("\n".join((*lines, "A repair applies no loss. Review it, and run `pulumi up`.")))
        lines += [
            *dict.fromkeys(loss.advice for _, loss in losses if loss.advice),
            *(self._ambiguity(name) for name in sorted(self.names & {n for thing in refused for n in thing.names})),
            f"To allow it, set `eventstack:allowLoss: {json.dumps(missing, ensure_ascii=False)}`, "
            f"or for `pulumi destroy`, {VARIABLE}={','.join(missing)}",
        ]
        raise EventstackError("\n".join(lines))

    def _allows(self, thing: Thing) -> bool:
        return thing in self._allowed or not self.names.isdisjoint(self._names(thing))

    def _names(self, thing: Thing) -> list[str]:
        *shorter, longest = thing.names
        return [*(name for name in shorter if self._meant(name) <= {thing}), longest]

    def _meant(self, name: str) -> set[Thing]:
        return {thing.present for thing in self._meanings[name]}

    def _ambiguity(self, name: str) -> str:
        meanings = sorted(self._names(thing)[0] for thing in self._meant(name))
        return f"`{name}` allows nothing, because it could mean {' or '.join(meanings)}."


current = Consent()


def require_consent(component: str, losses: Iterable[Loss], *, expendable: bool = False) -> None:
    current.weigh(component, losses, expendable=expendable)
    current.settle()


def reported_losses(text: str) -> dict[Loss, bool]:
    """The losses that a run's diagnostics tell of, each with whether it was allowed."""
    return {Loss(name, effect): verdict == "allowed" for verdict, name, effect in _REPORT.findall(text)}


def warn_once(text: str) -> None:
    """A change is vetted several times in one run."""
    if text not in current.said:
        current.said.add(text)
        current.outlet(text)
