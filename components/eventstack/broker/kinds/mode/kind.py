"""Plans the record of a stack's broker mode."""

from collections.abc import Iterable

from eventstack.core.changes import Change
from eventstack.core.consent import Loss
from eventstack.core.kind import Kind
from eventstack.core.plan import Inputs


def mode_losses(olds: Inputs, news: Inputs) -> list[Loss]:
    stack, old, new = news.get("stack"), olds.get("mode"), news.get("mode")
    effect = f"changes the broker mode of {stack} from {old} to {new}, which renames every topic"
    return [Loss(f"{stack}.mode", effect)] if old not in (None, new) and olds["stack"] == stack else []


class BrokerModeKind(Kind):
    takes_consent = True

    def possible_losses(self, change: Change) -> Iterable[Loss]:
        return mode_losses(change.live or {}, change.wanted or {})


KIND = BrokerModeKind("BrokerMode")
