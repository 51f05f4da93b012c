"""A PersistentVolumeClaim. Its volume may go with it, so it is replaced only if the live one really differs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from eventstack.guard.consent import Loss
from eventstack.model.changes import Change
from eventstack.model.differences import dig
from eventstack.model.kubernetes.fields import our_fields
from eventstack.model.opaque import derive, opaque_parts
from eventstack.model.plan import KNOWN_IN_UP, Inputs, Planned
from eventstack.model.problems import Findings
from eventstack.objects.kind import ObjectKind

CLAIM = "PersistentVolumeClaim"
FIXED = ("accessModes", "dataSource", "dataSourceRef", "selector", "storageClassName", "volumeMode", "volumeName")
_PATHS = [f"spec.{field}" for field in FIXED]


def claim_loss(name: str, differing: list[str] | None = None) -> Loss:
    action = f"replacing the {CLAIM} {name}, for its {differing[0]}," if differing else f"deleting the {CLAIM} {name}"
    return Loss(name, f"{action} may delete its data", "claim")


def differing_fields(fixed: Inputs, live: Inputs) -> list[str]:
    """A field that is left out is whatever the cluster has made it."""
    return [
        field for field, value in fixed.items() if value != dig(live, "spec", field) and not any(opaque_parts(value))
    ]


class ClaimKind(ObjectKind):
    loss_noun = "claim"
    vets_spec = True

    def holds(self, manifest: Inputs) -> Inputs:
        return {"fixed": {field: value for field in FIXED if (value := dig(manifest, "spec", field)) is not None}}

    def vet(self, entry: Planned, live: Inputs, owner: str, findings: Findings) -> Planned:
        entry = super().vet(entry, live, owner, findings)
        if not differing_fields(self.holds(entry.inputs)["fixed"], live):
            # An update makes the ignored fields ours, and after a lost state an apply without them would remove them.
            ours = dig(our_fields(live), "f:spec") or {}
            spec = {field: live["spec"][field] for field in FIXED if f"f:{field}" in ours and field in live["spec"]}
            is_short = isinstance(wanted := entry.inputs.get("spec"), dict) and spec.keys() - wanted.keys()
            inputs = entry.inputs | {"spec": spec | entry.inputs["spec"]} if is_short else entry.inputs
            return replace(entry, kind=_KeptClaimKind(CLAIM), inputs=inputs)
        # An unknown value turns off the plugin's dry run, which would still meet the old claim.
        metadata = entry.inputs["metadata"]
        labels = derive(lambda labels, _: labels, metadata["labels"], KNOWN_IN_UP)
        return replace(
            entry, kind=_ReplacedClaimKind(CLAIM), inputs=entry.inputs | {"metadata": metadata | {"labels": labels}}
        )

    def foreseen(self, change: Change) -> Change:
        differing = differing_fields(self.holds(change.inputs)["fixed"], change.live or {})
        return replace(change, forced_by=[f"spec.{field}" for field in differing])

    def possible_losses(self, change: Change) -> Iterator[Loss]:
        if change.action in ("delete", "replace"):
            yield claim_loss(change.full_name, [path.removeprefix("spec.") for path in change.forced_by])


class _KeptClaimKind(ClaimKind):
    options: ClassVar = {"ignore_changes": _PATHS}


class _ReplacedClaimKind(ClaimKind):
    options: ClassVar = {"replace_on_changes": _PATHS, "delete_before_replace": True}
