"""Going away: nothing new may use this."""

import re
from types import SimpleNamespace

from eventstack.guard.checks import names_from_environment
from eventstack.model.loss import Loss

_REPORT = re.compile(r"\bloss (allowed|refused): (.+?): (.+?)\s*$", re.MULTILINE)
current = SimpleNamespace(names=names_from_environment())


def reported_losses(text: str) -> dict[Loss, bool]:
    return {Loss(name, effect): verdict == "allowed" for verdict, name, effect in _REPORT.findall(text)}
