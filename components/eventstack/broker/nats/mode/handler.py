"""Keeps a stack's broker mode. The program derives it afresh on each run, and this refuses a change."""

from eventstack.broker.mode import mode_change_losses
from eventstack.broker.nats.publishers.handler import PublishingHandler
from eventstack.guard.checks import require_consent
from eventstack.model.handler import (
    Assessment,
    GuardedChange,
    Props,
)


class BrokerModeHandler(PublishingHandler):
    def check(self, olds: Props, news: Props) -> Props:
        require_consent(self.run, news["component"], mode_change_losses(olds, news), is_ephemeral=news["expendable"])
        return {key: news[key] for key in ("stack", "mode")}

    def assess(self, change: GuardedChange) -> Assessment:
        """Or the streams that a new mode removes would be refused first, without the reason."""
        super().assess(change)
        return Assessment(mode_change_losses(change.was, change.wanted) if change.wanted else ())

    def create(self, props: Props) -> tuple[str, Props]:
        return "mode", props
