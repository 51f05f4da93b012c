"""Moves what several parts of the config share to the level above them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from eventstack.importer.output import Config
from eventstack.importer.pods import SECURITY_DEFAULTS, differing_entries
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import non_empty

_MERGED_KEYS = ("env", "labels", "annotations", "podAnnotations", "nodeSelector", *SECURITY_DEFAULTS)
_REPLACED_KEYS = (
    "resources",
    "envFrom",
    "imagePullPolicy",
    "serviceAccountName",
    "automountServiceAccountToken",
    "tolerations",
    "affinity",
    "topologySpreadConstraints",
    "priorityClassName",
    "terminationGracePeriodSeconds",
)

_INGRESS_KEYS = ("className", "annotations", "hosts", "tls")

K = TypeVar("K")


def take_shared(
    layers: Sequence[dict[K, Any]], keys: Iterable[K], *, least: int = 2, by_majority: bool = False
) -> dict[K, Any]:
    """Removes and returns each key that all layers have with one value, if there are at least `least` layers.

    With `by_majority` it is enough that most agree, and the others keep their own value. That does not hold for a
    mapping, because the others' own would be merged into it.
    """
    shared = {}
    for key in list(keys):
        if len(layers) < least or any(key not in layer for layer in layers):
            continue
        values = [layer[key] for layer in layers]
        spelt = list(map(repr, values))
        commonest = values[spelt.index(Counter(spelt).most_common(1)[0][0])]
        needed = len(values) // 2 + 1 if by_majority and not isinstance(commonest, dict) else len(values)
        if values.count(commonest) >= needed:
            shared[key] = commonest
            for layer in layers:
                if layer[key] == commonest:
                    del layer[key]
    return shared


def lift_modules(modules: Sequence[Config]) -> Config:
    """Takes what the modules share out of them, and returns it as keys of the stack."""
    shared = take_shared(modules, _REPLACED_KEYS, by_majority=True)
    for key in _MERGED_KEYS:
        entries = [module.get(key, {}) for module in modules]
        ours = SECURITY_DEFAULTS.get(key, {})
        common = differing_entries(ours, take_shared(entries, entries[0] if entries else (), by_majority=True))
        shared |= non_empty(**{key: common})
        for module, own in zip(modules, entries, strict=True):
            module.pop(key, None)
            module |= non_empty(**{key: differing_entries(ours | common, own)})
    if sum("targetByNumber" in module for module in modules) > max(len(modules) / 2, 1):
        # A number reaches the same port as a name, so the other modules can have the setting too.
        shared["targetByNumber"] = True
        for module in modules:
            module.pop("targetByNumber", None)
    return non_empty(ingress=_lift_ingress(modules), workloads=shared)


def _lift_ingress(modules: Sequence[Config]) -> Config:
    routed = [module["http"] for module in modules if dig(module, "http", "paths")]
    shared = take_shared([http.get("ingress", {}) for http in routed], _INGRESS_KEYS, by_majority=True)
    for http in routed:
        if http.get("ingress") == {}:
            del http["ingress"]
    return shared


def lift_patches(patches: dict[str, dict[str, Config]]) -> list[Config]:
    """Takes a patch for each object, by kind and name. What all of a kind share becomes one patch without a name."""
    lifted = []
    for kind, by_name in patches.items():
        if len(by_name) > 1 and (common := _take_shared_parts(list(by_name.values()))):
            lifted.append({"kind": kind, "patch": common})
        lifted += ({"kind": kind, "name": name, "patch": patch} for name, patch in by_name.items() if patch)
    return lifted


def _take_shared_parts(patches: Sequence[Config]) -> Config:
    """Works like `take_shared`, and also descends into the mappings that differ."""
    shared: Config = {}
    for key in list(patches[0]):
        shared |= take_shared(patches, [key])
        values = [patch.get(key, {}) for patch in patches]
        if all(value and isinstance(value, dict) for value in values) and (inner := _take_shared_parts(values)):
            shared[key] = inner
            for patch in patches:
                if not patch[key]:
                    del patch[key]
    return shared
