"""Builds, reads and selects manifests, which are plain dicts."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from eventstack.model.kubernetes.names import MANAGED_BY

Manifest = dict[str, Any]


class ObjectId(NamedTuple):
    api_version: str
    kind: str
    namespace: str | None
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


def identify(manifest: Manifest) -> ObjectId:
    metadata = manifest["metadata"]
    return ObjectId(manifest["apiVersion"], manifest["kind"], metadata.get("namespace"), metadata["name"])


def non_empty(**fields: Any) -> dict[str, Any]:
    """Drops the fields that are None, an empty list or an empty mapping. Zero, false and empty text stay."""
    return {key: value for key, value in fields.items() if value is not None and value not in ((), [], {})}


def new_object(
    identity: ObjectId,
    *,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, Any] | None = None,
    **body: Any,
) -> Manifest:
    metadata = non_empty(
        name=identity.name,
        namespace=identity.namespace,
        labels={**(labels or {}), **MANAGED_BY},
        annotations=dict(annotations or {}),
    )
    return {"apiVersion": identity.api_version, "kind": identity.kind, "metadata": metadata, **body}


def annotated(manifest: Manifest, annotations: Mapping[str, Any]) -> Manifest:
    """Returns a copy with these annotations added."""
    metadata = manifest.get("metadata", {})
    return {**manifest, "metadata": {**metadata, "annotations": {**metadata.get("annotations", {}), **annotations}}}


def annotation(manifest: Manifest, key: str) -> Any:
    return (manifest["metadata"].get("annotations") or {}).get(key)


def merge_patch(old: Any, new: Any) -> Any:
    """Returns the JSON merge patch that turns `old` into `new`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return dict.fromkeys(old) | {key: merge_patch(old.get(key), value) for key, value in new.items()}


def has_labels(labelled: Manifest, labels: Mapping[str, str]) -> bool:
    return labels.items() <= (labelled.get("metadata", {}).get("labels") or {}).items()


def controlled_by(owners: Iterable[Manifest], candidates: Iterable[Manifest]) -> list[Manifest]:
    uids = {owner["metadata"]["uid"] for owner in owners}
    return [
        each
        for each in candidates
        if any(owner["uid"] in uids for owner in each["metadata"].get("ownerReferences", ()))
    ]
