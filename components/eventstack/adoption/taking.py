"""The one patch by which an object becomes ours. It changes only metadata, so nothing restarts yet.

An apply removes a field only if that was ours before. So the patch puts all that the former writers left in our name,
and the apply that follows removes whatever the config does not set.
"""

from collections.abc import Mapping
from typing import Any

from eventstack.adoption.former import TRACKING_MARKS, new_record, shields
from eventstack.model.adoption import ADOPTED_FROM, ADOPTING, APPLIED_ON_ADOPTION
from eventstack.model.differences import dig
from eventstack.model.kubernetes import fields, names
from eventstack.model.kubernetes.fields import FieldPath, Fields
from eventstack.model.kubernetes.manifests import Manifest

MARKS = ("labels", "annotations")
_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")
_ADDRESSES = (
    *("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "externalIPs"),
    *("loadBalancerIP", "loadBalancerClass", "healthCheckNodePort"),
)
# These stay as they are, unless the config sets them.
_KEPT: dict[str, tuple[tuple[str, ...], ...]] = {
    "Deployment": (("spec", "replicas"),),
    "StatefulSet": (("spec", "replicas"), ("spec", "podManagementPolicy")),
    "Service": tuple(("spec", key) for key in _ADDRESSES),
    "PersistentVolumeClaim": (("spec",),),
    "Job": (("spec",),),
    "ServiceAccount": (("secrets",),),
    "Secret": (("type",), ("immutable",)),
    "ConfigMap": (("immutable",),),
}


def content_of(manifest: Manifest) -> Manifest:
    return {key: value for key, value in manifest.items() if key not in _NOT_CONTENT}


def taking_patch(live: Manifest, owner: str, labels: Mapping[str, str], *, is_applied: bool) -> Manifest:
    """Without `is_applied`, no apply of ours follows, and its fields stay whose they are."""
    record = new_record(live)
    marks = {names.OWNER: owner, ADOPTED_FROM: record.text, ADOPTING: "true", **shields(record.former)}
    metadata = {
        "resourceVersion": live["metadata"]["resourceVersion"],
        "ownerReferences": None,
        "labels": dict.fromkeys(TRACKING_MARKS["labels"]) | dict(labels),
        "annotations": dict.fromkeys((*TRACKING_MARKS["annotations"], names.APPLIED, APPLIED_ON_ADOPTION)) | marks,
    }
    if is_applied:
        others = [entry for entry in fields.managed_fields_of(live) if not _is_former(entry)]
        metadata["managedFields"] = [fields.our_apply_entry(live["apiVersion"], [_taken(live)]), *others]
    return {"metadata": metadata}


def once_applied(wanted: Manifest, live: Manifest) -> Manifest:
    """What the take and the apply make of the live object, before the server fills in its defaults."""
    result = content_of(wanted)
    for path in _KEPT.get(live["kind"], ()):
        result = _over(_only(live, path), result)
    if live["kind"] == "Service" and dig(result, "spec", "type") in ("NodePort", "LoadBalancer"):
        node_ports = {_port_key(port): _only(port, ("nodePort",)) for port in live["spec"].get("ports", ())}
        if isinstance(ports := result["spec"].get("ports"), list):
            result["spec"]["ports"] = [node_ports.get(_port_key(port), {}) | port for port in ports]
    taken, metadata = _taken(live).get("f:metadata", {}), {}
    for key in MARKS:
        going = {*TRACKING_MARKS[key], *(name.removeprefix("f:") for name in taken.get(f"f:{key}", ()))}
        staying = {name: value for name, value in (live["metadata"].get(key) or {}).items() if name not in going}
        metadata[key] = staying | (wanted["metadata"].get(key) or {})
    return result | {"metadata": metadata}


def _is_former(entry: Manifest) -> bool:
    """Kubernetes' own controllers keep their fields, and so does whoever has only added labels or annotations."""
    tree = entry["fieldsV1"]
    if entry.get("subresource") or entry["manager"].startswith("kube-"):
        return False
    has_claimed = dig(tree, "f:metadata", "f:ownerReferences") is not None or any(
        dig(tree, "f:metadata", f"f:{key}", f"f:{name}") is not None for key in MARKS for name in TRACKING_MARKS[key]
    )
    return entry["manager"] == fields.FIELD_MANAGER or has_claimed or bool(tree.keys() - {"f:metadata", "f:status"})


def _taken(live: Manifest) -> Fields:
    """The content too that is in nobody's name, as in an object that a backup brought back."""
    theirs = (entry["fieldsV1"] for entry in fields.managed_fields_of(live) if _is_former(entry))
    taken = fields.merge_fields(
        [fields.fields_in(content_of(live), is_built_in="." not in live["apiVersion"]), *theirs]
    )
    left: list[FieldPath] = [tuple(f"f:{key}" for key in path) for path in _KEPT.get(live["kind"], ())]
    left += (("f:status",), ("f:metadata", "f:ownerReferences"), ("f:metadata", "f:finalizers"))
    left += (("f:metadata", "f:annotations", f"f:{key}") for key in shields(new_record(live).former))
    if live["kind"] == "Service":
        left += (("f:spec", "f:ports", item, "f:nodePort") for item in dig(taken, "f:spec", "f:ports") or ())
    for path in left:
        taken = fields.without_field(taken, path)
    return taken


def _port_key(port: Manifest) -> tuple[Any, Any]:
    return port.get("port"), port.get("protocol", "TCP")


def _only(tree: Manifest, path: tuple[str, ...]) -> Manifest:
    if path[0] not in tree:
        return {}
    return {path[0]: _only(tree[path[0]], path[1:]) if path[1:] else tree[path[0]]}


def _over(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: _over(below.get(key), value) for key, value in above.items()}
