"""Lists all in which a stack's rendered objects differ from the input."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from eventstack.importer.comparing import changes
from eventstack.importer.inputs import Found, Key
from eventstack.importer.modules import selects
from eventstack.importer.rendering import plain
from eventstack.importer.vault import Vault
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.kubernetes.used_keys import from_base64
from eventstack.model.opaque import evaluate


def differences_of(found: Mapping[Key, Found], rendered: Mapping[Key, Manifest], vault: Vault) -> dict[str, list[str]]:
    """By the names of the objects that share them."""
    affected: dict[str, list[Key]] = {}
    for key, ours in rendered.items():
        if key in found:
            listed = [*changes(found[key].manifest, plain(ours))]
            listed += _changed_values(found[key].manifest, ours, vault) if key[0] == "v1 Secret" else ()
            listed += _newly_selected(key, found, rendered) if key[0] == "v1 Service" else ()
        else:
            listed = [] if ours["kind"] == "Namespace" else ["not in the input"]
        for change in listed:
            affected.setdefault(change, []).append(key)
    together: dict[str, list[str]] = {}
    for change, keys in affected.items():
        together.setdefault(_named(keys, rendered), []).append(change)
    return together


def _changed_values(secret: Manifest, ours: Manifest, vault: Vault) -> Iterator[str]:
    def value_of(reference: Any) -> str | None:
        return vault.values[getattr(reference, vault.kind)]

    stored = {key: from_base64(value) for key, value in evaluate(ours.get("data", {}), value_of).items()}
    given = {key: hidden and vault.values[hidden.identity[1]] for key, hidden in secret["stringData"].items()}
    return (f"the value of `{key}` changes" for key in stored | given if stored.get(key) != given.get(key))


def _newly_selected(service: Key, found: Mapping[Key, Found], rendered: Mapping[Key, Manifest]) -> Iterator[str]:
    """The labels that pods gain may bring them under a Service that they were not under."""
    selector = rendered[service]["spec"].get("selector")
    for key, each in found.items():
        if selects(selector, rendered[key]) and not selects(selector, each.manifest):
            yield f"it also selects the pods of {each.name}"


def _named(keys: Iterable[Key], everything: Iterable[Key]) -> str:
    by_type: dict[str, list[str]] = {}
    for kind, name in keys:
        by_type.setdefault(kind, []).append(name)
    counts = Counter(kind for kind, _ in everything)
    return "; ".join(
        f"every {kind.split()[1]}" if 1 < len(names) == counts[kind] else f"{kind.split()[1]} {', '.join(names)}"
        for kind, names in by_type.items()
    )
