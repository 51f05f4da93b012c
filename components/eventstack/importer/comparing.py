"""Compares what the config renders with the input: first to write the patches, then to list what still differs."""

import copy
import re
from collections.abc import Iterator
from typing import Any

from eventstack.importer.defaults import Json, containers_of, drop_marks, metadata_in, template_of
from eventstack.model.differences import FieldPath, Hidden, differences, dig, inline, mappings_at
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.names import MANAGED_BY
from eventstack.model.merge import is_named_list

_OURS = "eventstack.dev/"
_SERVICE_NAME = "app.kubernetes.io/service-name"
_DESCRIPTIVE = "app.kubernetes.io/"
_VERSION = "app.kubernetes.io/version"
_LONGEST_SHOWN = 100
_NOTHING: Json = {}
"""No change, as against an empty mapping that is wanted."""


def is_our_mark(key: str) -> bool:
    return key.startswith(_OURS) or key in MANAGED_BY or key == _SERVICE_NAME


def comparable(original: Manifest) -> Manifest:
    """In one order where order means nothing. A Secret's values are compared apart, so that none can be printed."""
    manifest = copy.deepcopy(original)
    if manifest["kind"] == "Secret":
        manifest = {key: value for key, value in manifest.items() if key not in ("data", "stringData")}
    if template := template_of(manifest):
        template["spec"].get("volumes", []).sort(key=lambda volume: volume["name"])
        for container in containers_of(template["spec"]):
            container.get("volumeMounts", []).sort(key=lambda mount: mount["mountPath"])
            container.get("ports", []).sort(key=lambda port: (port["containerPort"], port.get("protocol", "")))
    if (manifest["apiVersion"], manifest["kind"]) == ("v1", "Service"):
        manifest["spec"].get("ports", []).sort(key=lambda port: (port["port"], port.get("protocol", "")))
    return manifest


def patch_for(rendered: Manifest, wanted: Manifest, workload: Manifest | None) -> Json:
    """`workload` is the input's of the same name."""
    rendered, wanted = comparable(rendered), comparable(wanted)
    _accept_labels(rendered, wanted, dig(workload, "spec", "selector", "matchLabels") or {})
    if template := template_of(wanted):
        _accept_in_pod(template_of(rendered) or {}, template)
    kind, ours, spec = wanted["kind"], rendered.get("spec", {}), wanted.get("spec", {})
    if kind == "Deployment" and "strategy" not in spec:
        spec |= non_empty(strategy=ours.get("strategy"))
    elif kind == "StatefulSet":
        _accept_templates(ours, spec)
    elif kind == "PersistentVolumeClaim":  # the cluster chose these, and a claim that leaves them out keeps them
        wanted["spec"] = {key: value for key, value in spec.items() if key in ours}
    elif kind == "Service":
        _accept_targets(ours, spec, workload)
    elif kind == "Ingress":
        for ours_path, path in zip(*map(_paths, (ours, spec)), strict=False):
            path["backend"] = ours_path["backend"]
    patch: Json = _patch(rendered, wanted)
    return dict(patch)


def _paths(ingress: Json) -> list[Json]:
    return [path for rule in ingress.get("rules", ()) for path in mappings_at(rule, "http", "paths")]


def _accept_labels(rendered: Manifest, wanted: Manifest, selector: Json) -> None:
    """An object may gain labels. It may lose those that describe it, but not a Service, which monitors find so."""
    ours, metadata = rendered["metadata"], wanted["metadata"]
    labels = metadata.get("labels", {})
    dispensable = _VERSION if wanted["kind"] == "Service" else _DESCRIPTIVE
    labels = {key: value for key, value in labels.items() if not key.startswith(dispensable)}
    if wanted["kind"] != "Service":
        labels = {key: value for key, value in labels.items() if selector.get(key) != value}
    kept = {key: value for key, value in ours["labels"].items() if is_our_mark(key)}
    metadata["labels"] = ours["labels"] | labels | kept


def _accept_in_pod(rendered: Json, wanted: Json) -> None:
    metadata = wanted.setdefault("metadata", {})
    marks = {key: value for key, value in rendered["metadata"].get("annotations", {}).items() if is_our_mark(key)}
    metadata["labels"] = rendered["metadata"]["labels"] | metadata.get("labels", {})
    metadata |= non_empty(annotations=metadata.get("annotations", {}) | marks)
    ours = {container["name"]: container for container in containers_of(rendered["spec"])}
    for container in (each for each in containers_of(wanted["spec"]) if each["name"] in ours):
        own = ours[container["name"]]
        if "terminationMessagePolicy" in own:
            container.setdefault("terminationMessagePolicy", own["terminationMessagePolicy"])
        # To list a port, or to name it, opens nothing.
        ports = own.get("ports", [])
        unnamed = [{key: value for key, value in port.items() if key != "name"} for port in ports]
        if ports and all(port in ports or port in unnamed for port in container.get("ports", ())):
            container["ports"] = ports


def _accept_templates(rendered: Json, wanted: Json) -> None:
    """`up` keeps a live template's size and labels, whatever the config says."""

    def outline(spec: Json) -> list[Any]:
        return [(each["metadata"]["name"], each["spec"] | {"resources": None}) for each in spec["volumeClaimTemplates"]]

    if outline(rendered) == outline(wanted):
        wanted["volumeClaimTemplates"] = rendered["volumeClaimTemplates"]
    if "replicas" in rendered:
        wanted.setdefault("replicas", rendered["replicas"])


def _accept_targets(rendered: Json, wanted: Json, workload: Manifest | None) -> None:
    """A number may become a name only if the pods that run now have it. Otherwise they would leave the Service."""
    containers = mappings_at(workload, "spec", "template", "spec", "containers")
    numbers = {port.get("name"): port["containerPort"] for each in containers for port in each.get("ports", ())}
    for ours, port in zip(rendered.get("ports", ()), wanted.get("ports", ()), strict=False):
        target, wanted_target = (each.get("targetPort", each["port"]) for each in (ours, port))
        if numbers.get(target, target) == numbers.get(wanted_target, wanted_target):
            port.pop("targetPort", None)
            port |= non_empty(targetPort=ours.get("targetPort"))


def _patch(rendered: Any, wanted: Any) -> Any:
    """The reverse of `merge`, for two values that differ."""
    if isinstance(rendered, dict) and isinstance(wanted, dict):
        keys = dict.fromkeys((*wanted, *rendered))
        patches = {
            key: _patch(rendered.get(key), wanted.get(key)) for key in keys if rendered.get(key) != wanted.get(key)
        }
        return {key: patch for key, patch in patches.items() if patch is not _NOTHING} or _NOTHING
    if not (is_named_list(rendered) and is_named_list(wanted)):
        return wanted
    old, new = ({item.get("mountPath", item["name"]): item for item in items} for items in (rendered, wanted))
    changed = [
        _item_name(item) | _patch(old[key], item) if key in old else item
        for key, item in new.items()
        if key not in old or _patch(old[key], item)
    ]
    return changed + [_item_name(old[key]) | {"$patch": "delete"} for key in old if key not in new] or _NOTHING


def _item_name(item: Json) -> Json:
    return {key: item[key] for key in ("name", "mountPath") if key in item}


def changes(before: Manifest, after: Manifest) -> Iterator[str]:
    """In words. Our marks, and the order of variables, are no news."""
    before, after = comparable(before), comparable(after)
    for metadata in (*metadata_in(before), *metadata_in(after)):
        drop_marks(metadata, is_our_mark)
    for template in filter(None, map(template_of, (before, after))):
        template.setdefault("metadata", {})
    found = list(differences(before, after))
    moved = {(*change.path[:-1], ".valueFrom") for change in found if isinstance(change.old, Hidden)}
    # An item of a list that comes or goes is told once, by its name.
    whole = {change.path[:-1] for change in found if change.path[-2:] == (f"[{change.old or change.new}]", ".name")}
    for change in found:
        if item := next((path for path in whole if change.path[: len(path)] == path), None):
            if change.path == (*item, ".name"):
                yield f"{_field(item)} is {'new' if change.new else 'left out'}"
            continue
        if change.path[-2:] == (".env", " (order)") or change.path[:-2] in moved:
            continue
        name = _field(change.path)
        if isinstance(change.old, Hidden):
            yield f"{name} is now read from a Secret"
        elif change.old is None and change.new == after["metadata"]["name"]:
            yield f"{name} becomes the object's name"
        elif change.new is None:
            yield f"{name} is left out"
        else:
            yield f"{name} becomes {_short(change.new)}" + (
                "" if change.old is None else f", from {_short(change.old)}"
            )


def _field(path: FieldPath) -> str:
    name = "".join(path).replace(".spec.jobTemplate.spec.template", ".spec.template")
    return re.sub(r"^\.spec\.template\.(spec|metadata)", "pod", name).removeprefix(".metadata").removeprefix(".")


def _short(value: Any) -> str:
    text = inline(value).replace("\n", " ")
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}…"
