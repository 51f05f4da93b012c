"""The BrokerMode kind. It records a stack's mode, which decides the names of its topics and is chosen only once."""

from collections.abc import Iterable

from eventstack.model.kind import Change, Inputs, Kind
from eventstack.model.loss import Loss
from eventstack.model.properties import Properties


class BrokerModeProperties(Properties):
    """Only `stack` and `mode` are stored. Both are None where the resource does not exist."""

    stack: str | None = None
    mode: str | None = None
    existing: str | None = None
    """The mode of the streams on the server, if that is another. It counts where the state has no mode."""
    component: str
    expendable: bool


class BrokerModeKind(Kind):
    diff_keys = ("stack", "mode")
    takes_consent = True

    def possible_losses(self, change: Change) -> Iterable[Loss]:
        return mode_change_losses(change.live, change.wanted)


BROKER_MODE_KIND = BrokerModeKind("BrokerMode")


def mode_change_losses(olds: Inputs | None, news: Inputs | None) -> list[Loss]:
    old, new = BrokerModeProperties.load(olds), BrokerModeProperties.load(news)
    if old.mode in (None, new.mode) or old.stack != new.stack:
        return []
    effect = f"changes the broker mode of {new.stack} from {old.mode} to {new.mode}, which renames every topic"
    advice = (
        f"The mode is decided once. To keep it, set `mode: {old.mode}` on the broker. "
        "To change it, stop the publishers and let the consumers finish first."
    )
    return [Loss(f"{new.stack}.mode", effect, "mode", advice=advice)]
