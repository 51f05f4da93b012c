"""Plans the record of a stack's broker mode."""

from collections.abc import Iterable

from eventstack.guard.consent import Loss
from eventstack.model.changes import Change
from eventstack.model.kind import Kind
from eventstack.model.plan import Inputs


def mode_losses(olds: Inputs, news: Inputs) -> list[Loss]:
    stack, old, new = news.get("stack"), olds.get("mode"), news.get("mode")
    effect = f"changes the broker mode of {stack} from {old} to {new}, which renames every topic"
    advice = (
        f"The mode is decided once. To keep it, set `mode: {old}` on the broker. "
        "To change it, stop the publishers and let the consumers finish first."
    )
    return (
        [Loss(f"{stack}.mode", effect, "mode", advice=advice)]
        if old not in (None, new) and olds["stack"] == stack
        else []
    )


class BrokerModeKind(Kind):
    deciding = ("stack", "mode")
    takes_consent = True

    def possible_losses(self, change: Change) -> Iterable[Loss]:
        return mode_losses(change.live or {}, change.wanted or {})


KIND = BrokerModeKind("BrokerMode")
