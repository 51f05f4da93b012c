"""Plans a stack's namespace, and words its removal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from eventstack.adoption.former import former_of
from eventstack.guard.consent import Loss
from eventstack.model.changes import Change, Effect, Preview
from eventstack.model.kind import Kind
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, new_object
from eventstack.model.kubernetes.names import MANAGED_BY
from eventstack.model.kubernetes.ownership import is_half_taken, taking_of, warn_of_owners
from eventstack.model.plan import CLUSTER, OWNER, Arrow, Box, Inputs, Planned
from eventstack.model.problems import Findings
from eventstack.objects.claim import CLAIM
from eventstack.stack.kinds.namespace.record import name_losses, rename_effects, stack_names
from eventstack.stack.labels import STACK

NAMESPACE = "Namespace namespace"
"""Its key."""


class NamespaceKind(Kind):
    is_bookkeeping = False
    outlasts_objects = True

    def manifest(self, entry: Planned) -> Manifest:
        identity = ObjectId("v1", "Namespace", None, entry.inputs["name"])
        return new_object(identity, labels=entry.inputs["labels"], annotations=entry.inputs["annotations"])

    def vet(self, entry: Planned, live: Inputs, owner: str, findings: Findings) -> Planned:
        """One that nothing would delete or prune is used as it is, and stays when the stack goes."""
        is_kept_by_another = former_of(live).sort not in ("kubectl", "other")
        taking = None
        if is_half_taken(live, owner) or (entry.adopts and is_kept_by_another):
            taking = taking_of(live, None, owner, findings, adopts=entry.adopts)
        if taking is None:
            warn_of_owners(live, findings)
        return replace(entry, taking=taking)

    def stored(self, inputs: Inputs) -> Inputs:
        # Our own labels would stay behind on a namespace that we did not make.
        return inputs | {"labels": {key: value for key, value in inputs["labels"].items() if key not in _OUR_LABELS}}

    def foreseen(self, change: Change) -> Change:
        is_renamed = any(field.is_under("name") for field in change.changed)
        return replace(change, forced_by=["name"] if is_renamed else [])

    def name_of(self, inputs: Inputs) -> Any:
        return inputs.get("name")

    def possible_losses(self, change: Change) -> Iterable[Loss]:
        return name_losses(change.component, *map(stack_names, (change.live, change.wanted))) if change.wanted else ()

    def sort_key(self, change: Change) -> tuple[Any, ...]:
        return (-1,)

    def effects(self, change: Change, preview: Preview) -> Iterable[Effect]:
        return rename_effects(change, preview)

    def removal(self, change: Change, preview: Preview) -> Effect:
        effect = super().removal(change, preview)
        if change.action == "replace":
            return effect
        if change.inputs.get("ephemeral"):
            return replace(effect, reason="with all that is in it, because the stack is ephemeral")
        return replace(effect, reason="if Eventstack made it, and it holds nothing of anyone else's")


KIND = NamespaceKind("Namespace")
_OUR_LABELS = (STACK, *MANAGED_BY)


def plan_namespace(
    manifest: Manifest, ephemeral: bool, steps: Sequence[Planned], shows: tuple[Box | Arrow, ...]
) -> Planned:
    marks = {key: manifest["metadata"].get(key, {}) for key in ("name", "labels", "annotations")}
    inputs = marks | {"cluster": CLUSTER, "owner": OWNER, "ephemeral": ephemeral}
    holds = {"name": marks["name"], "claims": [each.name for each in steps if each.kind.name == CLAIM]}
    holds |= {"names": names} if (names := stack_names(marks)) else {}
    return Planned(KIND, "namespace", inputs, holds=holds, shows=shows)
