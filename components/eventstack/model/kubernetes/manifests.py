"""Manifests as plain dicts."""

from collections.abc import Mapping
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


def present(**fields: Any) -> dict[str, Any]:
    """The fields that have a value. Zero and false are values; an empty list or mapping is not."""
    return {key: value for key, value in fields.items() if value is not None and value not in ((), [], {})}


def new_object(
    identity: ObjectId,
    *,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, Any] | None = None,
    **body: Any,
) -> Manifest:
    metadata = present(
        name=identity.name,
        namespace=identity.namespace,
        labels={**(labels or {}), **MANAGED_BY},
        annotations=dict(annotations or {}),
    )
    return {"apiVersion": identity.api_version, "kind": identity.kind, "metadata": metadata, **body}


def annotated(manifest: Manifest, annotations: Mapping[str, Any]) -> Manifest:
    """A copy with these annotations added."""
    metadata = manifest.get("metadata", {})
    return {**manifest, "metadata": {**metadata, "annotations": {**metadata.get("annotations", {}), **annotations}}}


def annotation(manifest: Manifest, key: str) -> Any:
    return (manifest["metadata"].get("annotations") or {}).get(key)


def merge_patch(old: Any, new: Any) -> Any:
    """The JSON merge patch that turns one into the other."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return dict.fromkeys(old) | {key: merge_patch(old.get(key), value) for key, value in new.items()}
