"""Takes what is handed back out of Pulumi's state, in one write, and holds it out."""

import json
from collections.abc import Collection, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from eventstack.clients.pulumi_cli import decrypted_json, run_pulumi
from eventstack.engine.state import entry_of, is_secret, revealed
from eventstack.model.adoption import HANDED_BACK
from eventstack.model.kind import OWN_TYPE
from eventstack.model.plan import Inputs

_COMPONENT = "eventstack:index:"
_INVENTORY, _GUARD, _KEEPER, _ADOPTION = (OWN_TYPE + name for name in ("Inventory", "Guard", "Keeper", "Adoption"))


class State:
    """Its secrets are in clear, so it stays in memory. Pulumi encrypts them again as it imports."""

    def __init__(self, folder: Path, stack: str | None) -> None:
        self._folder, self._stack = folder, stack
        self._exported = decrypted_json(folder, stack, "read the state", "stack", "export")
        self._saved = json.dumps(self._exported)

    @property
    def resources(self) -> list[Inputs]:
        found: list[Inputs] = self._exported["deployment"].get("resources") or []
        return found

    def save(self) -> None:
        if (text := json.dumps(self._exported)) != self._saved:
            run_pulumi(self._folder, self._stack, "write the state", "stack", "import", stdin=text)
            self._saved = text

    def forget(self, title: str, keys: Collection[str]) -> None:
        """Drops these entries of a component, and every mention by which a run would get at them."""
        children = self._children(title)
        name = title.partition("/")[2]
        urns = {each["urn"] for each in children if entry_of(name, revealed(each)).key in keys}
        self.resources[:] = [each for each in self.resources if each["urn"] not in urns]
        for resource in self.resources:
            _drop_edges(resource, urns)
            paths: list[tuple[str, ...]] = []
            if resource["type"] in (_INVENTORY, _GUARD):
                paths = [("components", title, "items")]
            elif resource["type"] == _KEEPER and resource in children:
                paths = [("objects",), ("leftovers",), ("items",)]
            for side, path in product(("inputs", "outputs"), paths):
                resource.update(_edited(resource, (side, *path), keys))

    def inputs_of(self, title: str, key: str) -> Inputs:
        entries = (entry_of(title.partition("/")[2], revealed(each)) for each in self._children(title))
        return next((each.inputs for each in entries if each.key == key), {})

    def hold(self, title: str, keys: Collection[str]) -> None:
        """A run that would take one of these again is then refused."""
        for inputs in self._holders():
            if title == inputs.get("component") or title in revealed(inputs.get("components", {})):
                held = inputs.setdefault(HANDED_BACK, {})
                held[title] = sorted({*held.get(title, ()), *keys})

    @property
    def held(self) -> list[str]:
        return list(dict.fromkeys(title for inputs in self._holders() for title in inputs.get(HANDED_BACK, ())))

    def release(self, title: str) -> None:
        for inputs in self._holders():
            inputs.get(HANDED_BACK, {}).pop(title, None)

    def _holders(self) -> list[Inputs]:
        return [each["inputs"] for each in self.resources if each["type"] in (_INVENTORY, _ADOPTION)]

    def _children(self, title: str) -> list[Inputs]:
        kind, _, name = title.partition("/")
        own = (each for each in self.resources if each["type"] == _COMPONENT + kind)
        parents = {each["urn"] for each in own if each["urn"].split("::", 3)[3] == name}
        return [each for each in self.resources if each["custom"] and each.get("parent") in parents]


def _drop_edges(resource: Inputs, urns: Collection[str]) -> None:
    edges: Mapping[str, list[str] | None] = resource.get("propertyDependencies") or {}
    for listed in filter(None, (resource.get("dependencies"), *edges.values())):
        listed[:] = [urn for urn in listed if urn not in urns]


def _edited(tree: Any, path: tuple[str, ...], keys: Collection[str]) -> Any:
    """Without these keys at the end of the path. A secret stays one, and so does a mapping that is stored as text."""
    if is_secret(tree):
        return tree | {"plaintext": json.dumps(_edited(json.loads(tree["plaintext"]), path, keys))}
    if isinstance(tree, str):
        return json.dumps(_edited(json.loads(tree), path, keys), separators=(",", ":"))
    if not path:
        return {key: value for key, value in tree.items() if key not in keys}
    return tree | {path[0]: _edited(tree[path[0]], path[1:], keys)} if path[0] in tree else tree
