"""Tells the guard what a Kubernetes object holds."""

from eventstack.core.consent import Loss
from eventstack.engine.provider import Handler, Props
from eventstack.objects.claim import claim_loss


class ObjectHandler(Handler):
    def held(self, name: str, was: Props, wanted: Props | None) -> list[Loss]:
        return [claim_loss(name)] if wanted is None else []
