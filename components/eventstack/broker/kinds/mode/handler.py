"""Keeps a stack's broker mode. The program derives it afresh on each run, and this refuses a change."""

from eventstack.core.consent import Loss, require_consent
from eventstack.engine.provider import Handler, Props


class ModeHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        stack, old, new = news["stack"], olds.get("mode"), news["mode"]
        if old not in (None, new) and olds["stack"] == stack:
            effect = f"changes the broker mode of {stack} from {old} to {new}, which renames every topic"
            advice = (
                f"The mode is decided once. To keep it, set `mode: {old}` on the broker. "
                "To change it, stop the publishers and let the consumers finish first."
            )
            require_consent([Loss(f"{stack}.mode", effect)], news.get("allowLoss", ()), advice)
        return {"stack": stack, "mode": new}

    def create(self, props: Props) -> tuple[str, Props]:
        return "mode", props
