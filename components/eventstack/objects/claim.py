"""A PersistentVolumeClaim. Its volume may go with it."""

from collections.abc import Iterator

from eventstack.core.changes import Change
from eventstack.core.consent import Loss
from eventstack.core.plan import Inputs
from eventstack.objects.kind import ObjectKind


def claim_loss(name: str) -> Loss:
    return Loss(name, f"deleting the PersistentVolumeClaim {name} may delete its data")


class ClaimKind(ObjectKind):
    holds_data = True

    def holds(self, manifest: Inputs) -> Inputs:
        return {}

    def possible_losses(self, change: Change) -> Iterator[Loss]:
        if change.action in ("delete", "replace"):
            yield claim_loss(change.full_name)
