"""The PersistentVolumeClaim kind. A volume may go with its claim, so a claim is replaced only if it really differs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from eventstack.model.differences import dig
from eventstack.model.kind import Change, Inputs, Planned
from eventstack.model.kubernetes.fields import our_fields
from eventstack.model.loss import Loss
from eventstack.model.opaque import derive, opaque_parts
from eventstack.model.owner import Owner
from eventstack.model.plan import KNOWN_IN_UP
from eventstack.model.problems import Findings
from eventstack.objects.kind import ObjectKind

CLAIM = "PersistentVolumeClaim"
IMMUTABLE_CLAIM_FIELDS = (
    "accessModes",
    "dataSource",
    "dataSourceRef",
    "selector",
    "storageClassName",
    "volumeMode",
    "volumeName",
)
_IMMUTABLE_PATHS = [f"spec.{field}" for field in IMMUTABLE_CLAIM_FIELDS]


def claim_loss(name: str, differing: list[str] | None = None, *, is_foreign: bool = False) -> Loss:
    action = f"replacing the {CLAIM} {name}, for its {differing[0]}," if differing else f"deleting the {CLAIM} {name}"
    return Loss(name, f"{action} may delete its data", "claim", is_foreign=is_foreign)


def differing_fields(fixed: Inputs, live: Inputs) -> list[str]:
    """A field that the manifest leaves out never differs, whatever the cluster has made it."""
    return [
        field for field, value in fixed.items() if value != dig(live, "spec", field) and not any(opaque_parts(value))
    ]


class ClaimKind(ObjectKind):
    loss_noun = "claim"
    needs_live_spec = True

    def inventory_item(self, manifest: Inputs) -> Inputs:
        return {
            "fixed": {
                field: value for field in IMMUTABLE_CLAIM_FIELDS if (value := dig(manifest, "spec", field)) is not None
            }
        }

    def fit_to_live(self, entry: Planned, live: Inputs, owner: Owner, findings: Findings) -> Planned:
        entry = super().fit_to_live(entry, live, owner, findings)
        if not differing_fields(self.inventory_item(entry.inputs)["fixed"], live):
            return replace(entry, kind=_KeptClaimKind(CLAIM), inputs=_with_our_immutable_fields(entry.inputs, live))
        # An unknown value turns off the plugin's dry run, which would still meet the old claim.
        metadata = entry.inputs["metadata"]
        labels = derive(lambda labels, _: labels, metadata["labels"], KNOWN_IN_UP)
        return replace(
            entry, kind=_ReplacedClaimKind(CLAIM), inputs=entry.inputs | {"metadata": metadata | {"labels": labels}}
        )

    def predict_replacement(self, change: Change) -> Change:
        differing = differing_fields(self.inventory_item(change.inputs)["fixed"], change.live or {})
        return replace(change, forced_by=[f"spec.{field}" for field in differing])

    def possible_losses(self, change: Change) -> Iterator[Loss]:
        if change.action in ("delete", "replace"):
            yield claim_loss(change.full_name, [path.removeprefix("spec.") for path in change.forced_by])


class _KeptClaimKind(ClaimKind):
    options: ClassVar = {"ignore_changes": _IMMUTABLE_PATHS}


class _ReplacedClaimKind(ClaimKind):
    options: ClassVar = {"replace_on_changes": _IMMUTABLE_PATHS, "delete_before_replace": True}


def _with_our_immutable_fields(manifest: Inputs, live: Inputs) -> Inputs:
    """An update makes the ignored fields ours, so after a lost state an apply without them would remove them."""
    if not isinstance(manifest.get("spec"), dict):
        return manifest
    ours = dig(our_fields(live), "f:spec") or {}
    kept = {
        field: value
        for field, value in live["spec"].items()
        if field in IMMUTABLE_CLAIM_FIELDS and f"f:{field}" in ours
    }
    return manifest | {"spec": kept | manifest["spec"]}
