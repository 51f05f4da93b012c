"""Finds the keys of ConfigMaps and Secrets that a pod uses, and reads their values."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from eventstack.model.kubernetes.manifests import Manifest, ObjectId
from eventstack.model.kubernetes.workloads import containers_of, pod_spec
from eventstack.model.opaque import Opaque
from eventstack.model.problems import EventstackError, choose_from
from eventstack.model.sensitive import as_bytes, as_text

VALUES_HASH = "eventstack.dev/values-hash"
"""This annotation restarts a pod when a value that it uses changes."""
DAPR_HASH = "eventstack.dev/dapr-hash"
"""This annotation restarts a pod when a resource changes that its Dapr sidecar reads at its start."""

_REFERENCE_FIELDS = ("secret", "secretRef", "secretKeyRef", "configMap", "configMapRef", "configMapKeyRef")


def to_base64(value: str) -> str:
    return base64.b64encode(as_bytes(value)).decode()


def from_base64(value: str | None) -> str:
    return as_text(base64.b64decode(value or ""))


@dataclass(frozen=True)
class UsedKeys(Opaque):
    """Names keys of a ConfigMap or Secret. In a plan it stands for their values, as the cluster stores them."""

    kind: str
    name: str
    keys: tuple[str, ...] | None
    """None means all keys."""
    optional: bool = False
    namespace: str | None = None
    """None means the component's namespace."""

    @property
    def label(self) -> str:
        return f"{self.kind.lower()} {self.name}"

    def pick(self, manifest: Manifest) -> dict[str, Any]:
        data = _data_of(manifest)
        return data if self.keys is None else {key: data[key] for key in self.keys if key in data}

    def read(self, identity: ObjectId, found: Manifest | None) -> dict[str, Any]:
        """Picks the keys, and raises an error if a required object or key is missing."""
        if self.optional:
            return self.pick(found or {})
        if found is None:
            raise EventstackError(f"{identity} does not exist. Create it first, or correct the name")
        stored = _data_of(found)
        for key in self.keys or ():
            if key not in stored:
                raise EventstackError(f"{identity} has no key `{key}`. {choose_from(key, stored)}")
        return self.pick(found)


def keys_used_by(workload: Manifest) -> list[UsedKeys]:
    return list(dict.fromkeys(used for used in _used_keys(pod_spec(workload)) if isinstance(used.name, str)))


def value_sources(pod: Manifest) -> Iterator[Manifest]:
    """Yields each mapping in a pod's `spec` that may name a ConfigMap or a Secret."""
    for container in containers_of(pod):
        yield from (entry.get("valueFrom") or {} for entry in container.get("env", ()))
    for container in containers_of(pod):
        yield from container.get("envFrom", ())
    yield from pod.get("volumes", ())
    for volume in pod.get("volumes", ()):
        yield from volume.get("projected", {}).get("sources", ())


def _data_of(manifest: Manifest) -> dict[str, Any]:
    return {**(manifest.get("data") or {}), **(manifest.get("binaryData") or {})}


def _used_keys(pod: Manifest) -> Iterator[UsedKeys]:
    for source in value_sources(pod):
        for field, reference in source.items():
            if field in _REFERENCE_FIELDS:
                items = [reference] if "key" in reference else reference.get("items")
                yield UsedKeys(
                    "Secret" if field.startswith("secret") else "ConfigMap",
                    reference.get("secretName") or reference.get("name"),
                    tuple(item["key"] for item in items) if items else None,
                    reference.get("optional", False),
                )
