"""The Namespace kind. Deleting a namespace deletes all that is in it, so this is not left to the Kubernetes provider.

The namespace's annotations also record the stack's renames, so a run notices a removed `renamedFrom` without a state.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from eventstack.model.differences import dig, inline
from eventstack.model.kind import Arrow, Box, Change, Effect, Inputs, Kind, Planned, Preview
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, new_object, non_empty
from eventstack.model.kubernetes.names import MANAGED_BY, MODULE_LABEL, STACK_LABEL
from eventstack.model.loss import Loss
from eventstack.model.owner import Owner
from eventstack.model.plan import CLUSTER, OWNER
from eventstack.model.properties import Properties
from eventstack.objects.claim import CLAIM

NAMESPACE = "Namespace namespace"
"""Other entries wait for the namespace by this key."""
_STACK_NAMES = "eventstack.dev/stack-names"
_RENAMED_MODULES = "eventstack.dev/renamed-modules"
RENAME_ANNOTATIONS = (_STACK_NAMES, _RENAMED_MODULES)


class NamespaceProperties(Properties):
    cluster: Inputs | None = None
    name: str
    owner: Owner
    labels: dict[str, str]
    annotations: dict[str, str]
    ephemeral: bool = False

    @property
    def identity(self) -> ObjectId:
        return ObjectId("v1", "Namespace", None, self.name)


class NamespaceItem(Properties):
    """The guard's inventory keeps this of a namespace, to find what a run would lose in it."""

    name: str
    claims: Sequence[str] = ()
    names: Sequence[str] = ()
    """These are the stack's names from the first on, if it was ever renamed."""


class NamespaceKind(Kind):
    is_bookkeeping = False
    outlasts_objects = True

    def manifest(self, entry: Planned) -> Manifest:
        namespace = NamespaceProperties(entry.inputs)
        return new_object(namespace.identity, labels=namespace.labels, annotations=namespace.annotations)

    def stored(self, inputs: Inputs) -> Inputs:
        # Our own labels would stay behind on a namespace that we did not make.
        labels = NamespaceProperties(inputs).labels
        ours = (STACK_LABEL, *MANAGED_BY)
        return inputs | {"labels": {key: value for key, value in labels.items() if key not in ours}}

    def predict_replacement(self, change: Change) -> Change:
        is_renamed = any(field.is_under("name") for field in change.changed)
        return replace(change, forced_by=["name"] if is_renamed else [])

    def name_of(self, inputs: Inputs) -> Any:
        return inputs.get("name")

    def possible_losses(self, change: Change) -> Iterable[Loss]:
        if not change.wanted:
            return ()
        return first_name_losses(change.component, stack_names(change.live), stack_names(change.wanted))

    def sort_key(self, change: Change) -> tuple[Any, ...]:
        return (-1,)

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.wanted is None:
            return
        if change.recorded and change.wanted.get("ephemeral") and not change.recorded.get("ephemeral"):
            yield change.effect(
                f"makes the stack {change.component} ephemeral",
                "from the next deploy on, its databases, messages, volumes and keys are deleted without consent",
                destructive=True,
            )
        names = stack_names(change.wanted)
        first = names[0] if names else change.component
        if change.recorded and names:
            last_deployed = (stack_names(change.recorded) or [first])[-1]
            if last_deployed != names[-1]:
                text = f"renames the stack {last_deployed} to {names[-1]}"
                yield change.effect(text, f"its data keeps the name {first}")
        yield from _module_rename_effects(change, preview, first)

    def removal(self, change: Change, preview: Preview) -> Effect:
        effect = super().removal(change, preview)
        if change.action == "replace":
            return effect
        if NamespaceProperties(change.inputs).ephemeral:
            return replace(effect, reason="with all that is in it, because the stack is ephemeral")
        return replace(effect, reason="if Eventstack made it, and it holds nothing of anyone else's")


KIND = NamespaceKind("Namespace")


def plan_namespace(
    manifest: Manifest, ephemeral: bool, steps: Sequence[Planned], graph_parts: tuple[Box | Arrow, ...]
) -> Planned:
    metadata = {key: manifest["metadata"].get(key, {}) for key in ("name", "labels", "annotations")}
    inputs = metadata | {"cluster": CLUSTER, "owner": OWNER, "ephemeral": ephemeral}
    claims = [each.name for each in steps if each.kind.name == CLAIM]
    inventory_item = {"name": metadata["name"], "claims": claims, **non_empty(names=stack_names(metadata))}
    return Planned(KIND, "namespace", inputs, inventory_item=inventory_item, graph_parts=graph_parts)


def rename_annotations(names: tuple[str, ...], origins: Mapping[str, str]) -> dict[str, str]:
    """`origins` has, for each renamed module, the `stack/module` that its data is named after."""
    annotations = {}
    if len(names) > 1:
        annotations[_STACK_NAMES] = ",".join(names)
    if origins:
        annotations[_RENAMED_MODULES] = ",".join(f"{module}={origin}" for module, origin in sorted(origins.items()))
    return annotations


def stack_names(metadata: Any) -> list[str]:
    """Returns the stack's names from the first on, or none if it was never renamed."""
    return _split_annotation(metadata, _STACK_NAMES)


def module_origins(metadata: Any) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in _split_annotation(metadata, _RENAMED_MODULES))
    return {module: origin for module, _, origin in pairs}


def present_module_names(metadata: Any) -> dict[str, str]:
    """Returns the name of each renamed module by its first name, which the label on its objects keeps."""
    return {origin.partition("/")[2]: module for module, origin in module_origins(metadata).items()}


def first_name_losses(stack: str, old_names: Sequence[str], new_names: Sequence[str]) -> list[Loss]:
    """A stack's data is named after its first name, so another first name leaves the data behind."""
    first = new_names[0] if new_names else stack
    if not old_names or old_names[0] == first:
        return []
    effect = (
        f"leaves the databases and topics that {stack} has as {old_names[0]} behind, and starts empty ones as {first}"
    )
    return [Loss(f"{stack}.renamedFrom", effect, "name", advice=renamed_from_advice(stack, old_names))]


def renamed_from_advice(stack: str, names: Sequence[str]) -> str:
    former = names[:-1] if names[-1] == stack else names
    written = f"[{', '.join(former)}]" if len(former) > 1 else former[0]
    return f"Data keeps its first name. To keep it, give {stack} `renamedFrom: {written}`."


def _split_annotation(metadata: Any, key: str) -> list[str]:
    text = dig(metadata, "annotations", key)
    return text.split(",") if isinstance(text, str) else []


def _module_rename_effects(namespace: Change, preview: Preview, first_stack_name: str) -> Iterator[Effect]:
    before, after = module_origins(namespace.recorded), module_origins(namespace.wanted)
    for module, origin in after.items():
        stack, _, first_name = origin.partition("/")
        has_moved = stack != first_stack_name
        if module not in before and (namespace.recorded or has_moved):
            source = origin if has_moved else first_name
            yield namespace.effect(f"{module} carries on from {source}", "its data keeps the names that it has")
            if has_moved:
                yield from _empty_claim_effects(namespace, preview, module, first_name)
    running = {each.name for each in preview.siblings(namespace, "Deployment", "StatefulSet", "Service") if each.wanted}
    for module in sorted(running & before.keys()):
        if after.get(module) != before[module]:
            text = f"{module} would leave the data of {before[module]} behind"
            yield namespace.effect(text, "`up` refuses this until its `renamedFrom` is back", destructive=True)


def _empty_claim_effects(namespace: Change, preview: Preview, module: str, label: str) -> Iterator[Effect]:
    for claim in preview.siblings(namespace, CLAIM):
        if claim.action == "create" and inline(dig(claim.inputs, "metadata", "labels", MODULE_LABEL)) == label:
            yield namespace.effect(f"{module} starts with an empty {claim.title}", "a claim cannot change namespaces")
