"""Keeps a stack's broker mode. The program derives it afresh on each run, and this refuses a change."""

from eventstack.broker.kinds.mode.kind import mode_losses
from eventstack.core.consent import require_consent
from eventstack.engine.provider import Handler, Props


class BrokerModeHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        advice = (
            f"The mode is decided once. To keep it, set `mode: {olds.get('mode')}` on the broker. "
            "To change it, stop the publishers and let the consumers finish first."
        )
        require_consent(mode_losses(olds, news), advice=advice)
        return news

    def create(self, props: Props) -> tuple[str, Props]:
        return "mode", props
