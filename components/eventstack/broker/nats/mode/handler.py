"""Keeps a stack's broker mode. The program derives it afresh on each run, and this refuses a change."""

from eventstack.broker.mode import mode_change_losses
from eventstack.broker.nats.publishers.handler import PublishingHandler
from eventstack.engine.provider import Holding, Props
from eventstack.guard.consent import Loss, require_consent


class BrokerModeHandler(PublishingHandler):
    def check(self, olds: Props, news: Props) -> Props:
        require_consent(news["component"], mode_change_losses(olds, news), expendable=news["expendable"])
        return {key: news[key] for key in ("stack", "mode")}

    def held(self, holding: Holding) -> list[Loss]:
        """Or the streams that a new mode removes would be refused first, without the reason."""
        return [*super().held(holding), *(mode_change_losses(holding.was, holding.wanted) if holding.wanted else ())]

    def create(self, props: Props) -> tuple[str, Props]:
        return "mode", props
