"""Consent by name to lose data."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass

from eventstack.core.problems import EventstackError

VARIABLE = "EVENTSTACK_ALLOW_LOSS"

# `delete` sees only old outputs, so the guard, which runs first and in the same process, leaves the consent here.
_granted: set[str] = set()


@dataclass(frozen=True)
class Loss:
    name: str
    """What the user has to allow."""
    effect: str
    """Such as `deleting the stream orders drops 1,204 messages`."""


def grant(names: Iterable[str]) -> None:
    _granted.update(names)


def require_consent(losses: Iterable[Loss], allowed: Iterable[str] = ()) -> None:
    """Raises unless each loss is allowed: by `allowed`, by the config, or by the environment."""
    names = {*allowed, *_granted, *(name.strip() for name in os.environ.get(VARIABLE, "").split(","))}
    if refused := [loss for loss in losses if loss.name not in names]:
        missing = list(dict.fromkeys(loss.name for loss in refused))
        raise EventstackError(
            f"{'; '.join(loss.effect for loss in refused)}. "
            f"To allow it, set `eventstack:allowLoss: {json.dumps(missing, ensure_ascii=False)}`, "
            f"or for `pulumi destroy`, {VARIABLE}={','.join(missing)}"
        )
