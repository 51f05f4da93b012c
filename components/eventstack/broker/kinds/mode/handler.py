"""Keeps a stack's broker mode. The program derives it afresh on each run, and this refuses a change."""

from eventstack.broker.kinds.mode.kind import mode_losses
from eventstack.broker.kinds.publishers.handler import PublishingHandler
from eventstack.core.consent import require_consent
from eventstack.engine.provider import Props


class BrokerModeHandler(PublishingHandler):
    def check(self, olds: Props, news: Props) -> Props:
        require_consent(news["component"], mode_losses(olds, news), expendable=news["expendable"])
        return {key: news[key] for key in ("stack", "mode")}

    def create(self, props: Props) -> tuple[str, Props]:
        return "mode", props
