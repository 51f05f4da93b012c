"""Moves what the modules share to the stack."""

from collections.abc import Sequence
from typing import Any

from eventstack.importer.pods import HARDENING, beyond
from eventstack.importer.result import Config
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import non_empty

_BY_ENTRY = ("env", "labels", "annotations", "podAnnotations", "nodeSelector", *HARDENING)
_WHOLE = (
    "resources",
    "envFrom",
    "imagePullPolicy",
    "serviceAccountName",
    "tolerations",
    "affinity",
    "topologySpreadConstraints",
    "priorityClassName",
    "terminationGracePeriodSeconds",
)


def lift(modules: Sequence[Config]) -> Config:
    """Takes it out of the modules, and gives the stack's keys."""
    shared = _take(modules, _WHOLE)
    for key in _BY_ENTRY:
        entries = [module.get(key, {}) for module in modules]
        ours = HARDENING.get(key, {})
        common = beyond(ours, _take(entries, list(entries[0]) if entries else []))
        shared |= non_empty(**{key: common})
        for module, own in zip(modules, entries, strict=True):
            module.pop(key, None)
            module |= non_empty(**{key: beyond(ours | common, own)})
    if sum("targetByNumber" in module for module in modules) > max(len(modules) / 2, 1):
        # By number reaches the same ports as by name, so the others can follow.
        shared["targetByNumber"] = True
        for module in modules:
            module.pop("targetByNumber", None)
    routes = [settings for module in modules if (settings := dig(module, "http", "ingress"))]
    everyone = [module for module in modules if dig(module, "http", "paths")]
    ingress = _take(routes, ("className", "annotations", "hosts", "tls")) if len(routes) == len(everyone) else {}
    for module in (module for module in everyone if not module["http"].get("ingress", True)):
        del module["http"]["ingress"]
    return non_empty(ingress=ingress, workloads=shared)


def _take(layers: Sequence[Config], keys: Sequence[str]) -> Config:
    """A key that all have, with the value that most have. A mapping would be merged into, so all must agree on it."""
    taken: Config = {}
    for key in (key for key in keys if len(layers) > 1 and all(key in layer for layer in layers)):
        values: list[Any] = [layer[key] for layer in layers]
        usual = max(values, key=values.count)
        if values.count(usual) > (len(values) - 1 if isinstance(usual, dict) else len(values) / 2):
            taken[key] = usual
            for layer in (layer for layer in layers if layer[key] == usual):
                del layer[key]
    return taken


def lift_patches(patches: dict[str, dict[str, Config]]) -> list[Config]:
    """`patches` has one for each generated object, by kind and name. What all of a kind share needs no name."""
    lifted = []
    for kind, by_name in patches.items():
        if len(by_name) > 1 and (common := _take_common(list(by_name.values()))):
            lifted.append({"kind": kind, "patch": common})
        lifted += ({"kind": kind, "name": name, "patch": patch} for name, patch in by_name.items() if patch)
    return lifted


def _take_common(patches: Sequence[Config]) -> Config:
    common = {}
    for key in [key for key in patches[0] if all(key in each for each in patches)]:
        values = [each[key] for each in patches]
        if values.count(values[0]) == len(values):
            common[key] = values[0]
            for each in patches:
                del each[key]
        elif all(value and isinstance(value, dict) for value in values) and (inner := _take_common(values)):
            common[key] = inner
            for each in (each for each in patches if not each[key]):
                del each[key]
    return common
