"""The ConfigMaps and Secrets that a pod or a reference uses, and how their values are stored."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from eventstack.model.kubernetes.manifests import Manifest, ObjectId
from eventstack.model.opaque import Opaque
from eventstack.model.problems import EventstackError, choose_from
from eventstack.model.sensitive import as_bytes, as_text

VALUES_HASH = "eventstack.dev/values-hash"
"""The annotation that restarts a pod when a value in use changes."""
DAPR_HASH = "eventstack.dev/dapr-hash"
"""The same, for the resources that its Dapr sidecar reads when it starts."""


def encode(value: str) -> str:
    return base64.b64encode(as_bytes(value)).decode()


def decode(value: str | None) -> str:
    return as_text(base64.b64decode(value or ""))


@dataclass(frozen=True)
class Use(Opaque):
    """Keys of a ConfigMap or Secret. As a value, their content as it is stored."""

    kind: str
    name: str
    keys: tuple[str, ...] | None
    """None for all."""
    optional: bool = False
    namespace: str | None = None
    """By default, that of the component."""

    @property
    def label(self) -> str:
        return f"{self.kind.lower()} {self.name}"

    def pick(self, holder: Manifest) -> dict[str, Any]:
        data = {**(holder.get("data") or {}), **(holder.get("binaryData") or {})}
        return data if self.keys is None else {key: data[key] for key in self.keys if key in data}

    def read(self, holder: ObjectId, found: Manifest | None) -> dict[str, Any]:
        """Like `pick`, but it refuses what is missing."""
        if found is None and not self.optional:
            raise EventstackError(f"{holder} does not exist. Create it first, or correct the name")
        stored = Use(self.kind, self.name, None).pick(found or {})
        if not self.optional and (missing := [key for key in self.keys or () if key not in stored]):
            raise EventstackError(f"{holder} has no key `{missing[0]}`. {choose_from(missing[0], stored)}")
        return self.pick(found or {})


def pod_spec(manifest: Manifest) -> dict[str, Any]:
    spec = manifest["spec"]
    found: dict[str, Any] = spec.get("jobTemplate", manifest)["spec"]["template"]["spec"]
    return found


def uses_of(manifest: Manifest) -> list[Use]:
    return list(dict.fromkeys(use for use in _uses(pod_spec(manifest)) if isinstance(use.name, str)))


def _uses(pod: Mapping[str, Any]) -> Iterator[Use]:
    containers = [*pod.get("initContainers", ()), *pod["containers"]]
    sources = [
        *(entry.get("valueFrom") or {} for container in containers for entry in container.get("env", ())),
        *(entry for container in containers for entry in container.get("envFrom", ())),
        *pod.get("volumes", ()),
        *(source for volume in pod.get("volumes", ()) for source in volume.get("projected", {}).get("sources", ())),
    ]
    for source in sources:
        for field, reference in source.items():
            if field in ("secret", "secretRef", "secretKeyRef", "configMap", "configMapRef", "configMapKeyRef"):
                items = [reference] if "key" in reference else reference.get("items")
                yield Use(
                    "Secret" if field.startswith("secret") else "ConfigMap",
                    reference.get("secretName") or reference.get("name"),
                    tuple(item["key"] for item in items) if items else None,
                    reference.get("optional", False),
                )
