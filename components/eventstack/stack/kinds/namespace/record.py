"""The namespace's record of renames. By it a run notices a `renamedFrom` that was removed, even without a state."""

from collections.abc import Iterator, Mapping
from typing import Any

from eventstack.guard.consent import Loss
from eventstack.model.changes import Change, Effect, Preview
from eventstack.model.differences import dig, inline
from eventstack.stack.labels import MODULE

_STACK, _MODULES = RECORD = ("eventstack.dev/stack-names", "eventstack.dev/renamed-modules")


def record(names: tuple[str, ...], origins: Mapping[str, str]) -> dict[str, str]:
    """As annotations. `origins` has the `stack/module` that each renamed module's data is named after."""
    texts = {_STACK: ",".join(names) if names[1:] else "", _MODULES: ",".join(map("=".join, sorted(origins.items())))}
    return {key: text for key, text in texts.items() if text}


def stack_names(metadata: Any) -> list[str]:
    return _parts(metadata, _STACK)


def module_origins(metadata: Any) -> dict[str, str]:
    return {name: origin for name, _, origin in (part.partition("=") for part in _parts(metadata, _MODULES))}


def _parts(metadata: Any, key: str) -> list[str]:
    text = dig(metadata, "annotations", key)
    return text.split(",") if isinstance(text, str) else []


def name_losses(stack: str, was: list[str], wanted: list[str]) -> list[Loss]:
    """Between two lists of a stack's names. One that was never renamed has none."""
    if not was or was[0] == (first := (wanted or [stack])[0]):
        return []
    effect = f"leaves the databases and topics that {stack} has as {was[0]} behind, and starts empty ones as {first}"
    return [Loss(f"{stack}.renamedFrom", effect, "name", advice=how_to_keep(stack, was))]


def how_to_keep(stack: str, names: list[str]) -> str:
    former = names[:-1] if names[-1] == stack else names
    written = f"[{', '.join(former)}]" if former[1:] else former[0]
    return f"Data keeps its first name. To keep it, give {stack} `renamedFrom: {written}`."


def rename_effects(namespace: Change, preview: Preview) -> Iterator[Effect]:
    before, after = namespace.recorded, namespace.wanted
    if after is None:
        return
    names, first = stack_names(after), (stack_names(after) or [namespace.component])[0]
    if before and names and (former := (stack_names(before) or names[:1])[-1]) != names[-1]:
        yield namespace.effect(f"renames the stack {former} to {names[-1]}", f"its data keeps the name {first}")
    was, wanted = module_origins(before), module_origins(after)
    for name, origin in wanted.items():
        stack, _, module = origin.partition("/")
        if name not in was and (before or stack != first):
            source = module if stack == first else origin
            yield namespace.effect(f"{name} carries on from {source}", "its data keeps the names that it has")
            yield from _new_claims(namespace, preview, name, module) if stack != first else ()
    running = {each.name for each in preview.beside(namespace, "Deployment", "StatefulSet", "Service") if each.wanted}
    for name in sorted(name for name in running & was.keys() if wanted.get(name) != was[name]):
        text = f"{name} would leave the data of {was[name]} behind"
        yield namespace.effect(text, "`up` refuses this until its `renamedFrom` is back", destructive=True)


def _new_claims(namespace: Change, preview: Preview, module: str, label: str) -> Iterator[Effect]:
    for claim in preview.beside(namespace, "PersistentVolumeClaim"):
        if claim.action == "create" and inline(dig(claim.inputs, "metadata", "labels", MODULE)) == label:
            yield namespace.effect(f"{module} starts with an empty {claim.title}", "a claim cannot change namespaces")
