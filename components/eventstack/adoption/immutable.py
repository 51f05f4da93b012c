"""Refuses to adopt an object that only a replacement could bring in line, and gives the config that would match it."""

import json
from functools import reduce
from typing import Any

from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, identify
from eventstack.model.opaque import opaque_parts
from eventstack.model.problems import Findings
from eventstack.objects.claim import CLAIM, IMMUTABLE_CLAIM_FIELDS

_MODULE = "eventstack.dev/module"
_SELECTOR = "spec.selector"
_PATHS = {
    "Deployment": (_SELECTOR,),
    "DaemonSet": (_SELECTOR,),
    "StatefulSet": (_SELECTOR, "spec.serviceName", "spec.podManagementPolicy"),
    "Service": ("spec.clusterIP", "spec.loadBalancerClass"),
    "Secret": ("type",),
    "RoleBinding": ("roleRef",),
    CLAIM: tuple(f"spec.{field}" for field in IMMUTABLE_CLAIM_FIELDS),
}


def refuse_immutable(wanted: Manifest, live: Manifest, findings: Findings) -> bool:
    """Whether it did. A field that the config leaves out stays as it is."""
    differing = [path for path in _PATHS.get(live["kind"], ()) if _differs(wanted, live, path)]
    for path in differing:
        found = dig(live, *path.split("."))
        findings.error(
            f"{identify(live)} cannot be taken over: its `{path}` is {json.dumps(found)}, which cannot be changed",
            _fix(wanted, path, found),
        )
    return bool(differing)


def _differs(wanted: Manifest, live: Manifest, path: str) -> bool:
    ours, theirs = (dig(each, *path.split(".")) for each in (wanted, live))
    return bool(ours) and not any(opaque_parts(ours)) and ours != theirs


def _fix(wanted: Manifest, path: str, found: Any) -> str:
    kind, key = wanted["kind"], path.rpartition(".")[2]
    if (module := dig(wanted, "metadata", "labels", _MODULE)) is None:
        return "Give it that value in the config, or choose another name."
    if path == _SELECTOR and found.keys() == {"matchLabels"}:
        return f"Set `selector: {json.dumps(found['matchLabels'])}` on the module `{module}`, or on its service."
    if kind == CLAIM and key in ("accessModes", "storageClassName"):
        return f"Set `{key}: {json.dumps(found)}` on its entry under the `storage` of the module `{module}`."
    if path == _SELECTOR:  # a patch merges, so it has to remove our own labels
        found = found | {
            "matchLabels": dict.fromkeys(wanted["spec"][key]["matchLabels"]) | found.get("matchLabels", {})
        }
    patch = reduce(lambda inner, part: {part: inner}, reversed(path.split(".")), found)
    return (
        f"Add to the stack's `patches`: `{json.dumps({'kind': kind, 'name': identify(wanted).name, 'patch': patch})}`."
    )
