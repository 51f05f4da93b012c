"""Consent by name to lose data.

Each loss is reported on a line of its own, `loss allowed: NAME: EFFECT` or `loss refused: NAME: EFFECT`. Tools read
these lines from a preview, so their form is fixed.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from eventstack.core.problems import EventstackError

VARIABLE = "EVENTSTACK_ALLOW_LOSS"

_REPORT = re.compile(r"\bloss (allowed|refused): (.+?): (.+?)\s*$", re.MULTILINE)

# `delete` sees only old outputs, so a `check`, which runs first and in the same process, leaves the consent here.
_granted: set[str] = set()
_said: set[str] = set()
_outlet: Callable[[str], None] = lambda text: print(f"warning: {text}", file=sys.stderr)  # noqa: E731


@dataclass(frozen=True)
class Loss:
    name: str
    """What the user has to allow."""
    effect: str
    """One line, such as `deletes stream orders, 1,204 messages`."""
    part_of: str | None = None
    """Another name that allows it: that of a consumer's stream."""
    expendable: bool = False
    """Allowed in advance, as all that an ephemeral stack holds is."""


def grant(names: Iterable[str]) -> None:
    _granted.update(names)


def require_consent(losses: Iterable[Loss], allowed: Iterable[str] = (), advice: str = "") -> None:
    """Raises unless each loss is allowed, by `allowed`, the config or the environment. Warns of those that are."""
    names = {*allowed, *_granted, *(name.strip() for name in os.environ.get(VARIABLE, "").split(","))}
    refused = []
    for loss in losses:
        if loss.expendable or loss.name in names or loss.part_of in names:
            warn_once(f"loss allowed: {loss.name}: {loss.effect}")
        else:
            refused.append(loss)
    if refused:
        missing = list(dict.fromkeys(loss.name for loss in refused))
        lines = [f"loss refused: {loss.name}: {loss.effect}" for loss in refused]
        setting = (
            f"To allow it, set `eventstack:allowLoss: {json.dumps(missing, ensure_ascii=False)}`, "
            f"or for `pulumi destroy`, {VARIABLE}={','.join(missing)}"
        )
        raise EventstackError("\n".join(filter(None, [*lines, advice, setting])))


def reported_losses(text: str) -> dict[Loss, bool]:
    """The losses that a run's diagnostics tell of, each with whether it was allowed."""
    return {Loss(name, effect): verdict == "allowed" for verdict, name, effect in _REPORT.findall(text)}


def warn_through(outlet: Callable[[str], None]) -> None:
    """The provider process names its way to the engine, which this layer cannot import."""
    global _outlet
    _outlet = outlet


def warn_once(text: str) -> None:
    """A change is vetted several times in one run."""
    if text not in _said:
        _said.add(text)
        _outlet(text)
