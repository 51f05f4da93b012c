"""Finds the objects to import, and says why each of the others is left out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from eventstack.importer.defaults import without_defaults
from eventstack.importer.reader import objects_in
from eventstack.importer.report import Report
from eventstack.importer.shapes import object_mistakes, type_of
from eventstack.model.differences import dig
from eventstack.model.documents import Document
from eventstack.model.kubernetes.manifests import Manifest, annotation
from eventstack.model.problems import format_path

Key = tuple[str, str]
"""An object's `apiVersion` with its kind, and its name."""

_RECORDS = ("Event", "Lease", "ControllerRevision", "PodMetrics", "Node")
_FOR_THE_CLUSTER = {
    "CustomResourceDefinition": "removing it would delete every object of its kind, so it is not a stack's to keep",
    "PersistentVolume": "it belongs to the cluster, and stays bound to its claim",
}
_MADE_SECRETS = {"helm.sh/release.v1": "Helm", "kubernetes.io/service-account-token": "Kubernetes"}
_HOOK = "helm.sh/hook"


@dataclass
class Found:
    manifest: Manifest = field(repr=False)
    """Without the server's defaults and records."""
    place: str
    namespace: str | None
    is_live: bool

    @property
    def kind(self) -> str:
        return str(self.manifest["kind"])

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])


def key_of(manifest: Manifest) -> Key:
    return type_of(manifest), manifest["metadata"]["name"]


def read_objects(documents: Iterable[Document], namespace: str | None, report: Report) -> list[Found]:
    """`namespace` is for those that name none. Of two objects with one name the later counts, as with kubectl."""
    everything = []
    for document, path, data in objects_in(documents, report):
        manifest = _plain(data)
        label = "/".join(str(part) for part in (manifest["kind"], dig(manifest, "metadata", "name")) if part)
        place = f"{document.source}:{document.line_of(path)}: {label}"
        if report.is_skipped(place, (manifest["kind"], label)):
            continue
        wrong = list(object_mistakes(manifest))
        for inner, mistake in wrong:
            line = document.line_of((*path, *inner))
            report.error(f"{document.source}:{line}: {label}: {format_path(inner)}", mistake.cause, mistake.fix)
        everything += [] if wrong else [(manifest, place)]
    services = {each["metadata"]["name"] for each, _ in everything if type_of(each) == "v1 Service" and _selects(each)}
    found: dict[tuple[Key, str | None], Found] = {}
    derived: Counter[str] = Counter()
    for manifest, place in everything:
        metadata = manifest["metadata"]
        if _is_derived(manifest, services):
            derived[manifest["kind"]] += 1
        elif reason := _reason_to_leave(manifest):
            report.note(place, f"left out: {reason}.")
        else:
            home = metadata["name"] if type_of(manifest) == "v1 Namespace" else metadata.get("namespace") or namespace
            one = Found(without_defaults(manifest), place, home, "uid" in metadata)
            if (earlier := found.get(identity := (key_of(one.manifest), home))) and earlier.manifest != one.manifest:
                report.note(place, f"it replaces {earlier.place}.")
            found[identity] = one
    if derived:
        counts = ", ".join(f"{count} {kind}" for kind, count in sorted(derived.items()))
        report.note("input", f"what Kubernetes makes by itself was left out ({counts}).")
    return list(found.values())


def _plain(tree: Any) -> Any:
    """As the API server reads it: keys are text, and a `null` is no value. Charts leave many."""
    if isinstance(tree, dict):
        texts = {str(key).lower() if isinstance(key, bool) else str(key): item for key, item in tree.items()}
        if tree.get("kind") in ("ConfigMap", "Secret"):
            for key in (key for key in ("data", "stringData") if isinstance(tree.get(key), dict)):
                texts[key] = {name: "" if item is None else item for name, item in tree[key].items()}
        return {key: _plain(item) for key, item in texts.items() if item is not None}
    return [_plain(item) for item in tree if item is not None] if isinstance(tree, list) else tree


def _selects(service: Manifest) -> bool:
    return bool(service["spec"].get("selector"))


def _controller(manifest: Manifest) -> dict[str, Any] | None:
    return next((each for each in manifest["metadata"].get("ownerReferences", ()) if each.get("controller")), None)


def _is_derived(manifest: Manifest, services: set[str]) -> bool:
    kind, metadata = manifest["kind"], manifest["metadata"]
    if kind == "Endpoints":
        return metadata["name"] in services or "endpoints.kubernetes.io/managed-by" in metadata.get("labels", ())
    if (kind, metadata["name"]) == ("ServiceAccount", "default"):
        return without_defaults(manifest) == {"apiVersion": "v1", "kind": kind, "metadata": {"name": "default"}}
    owner = str(dig(_controller(manifest), "apiVersion"))
    is_kept = kind == "PersistentVolumeClaim" and owner == "apps/v1"
    is_owned = owner in ("v1", "apps/v1", "batch/v1") and not is_kept
    return is_owned or kind in _RECORDS or (kind, metadata["name"]) == ("ConfigMap", "kube-root-ca.crt")


def _reason_to_leave(manifest: Manifest) -> str | None:
    kind, hooks = manifest["kind"], str(annotation(manifest, _HOOK) or "")
    if (owner := _controller(manifest)) and owner.get("kind") != "StatefulSet":
        return f"{owner.get('kind')}/{owner.get('name')} makes it"
    if kind == "Secret" and (maker := _MADE_SECRETS.get(manifest.get("type", ""))):
        return f"{maker} makes it"
    if kind == "Secret" and annotation(manifest, "cert-manager.io/certificate-name"):
        return "cert-manager makes it"
    if hooks and all(each.strip().startswith("test") for each in hooks.split(",")):
        return "it is a test of the chart"
    if hooks and kind in ("Job", "Pod"):
        return f"Helm runs it at {hooks}. If upgrades need it, write it as a module's `preUpgrade` or `postUpgrade`"
    if type_of(manifest) == "batch/v1 Job" and dig(manifest, "status", "completionTime"):
        return "it has finished. If upgrades need it, write it as a module's `preUpgrade` or `postUpgrade`"
    if (kind, manifest["metadata"]["name"]) == ("Service", "kubernetes"):
        return "it is the API server's"
    return _FOR_THE_CLUSTER.get(kind)
