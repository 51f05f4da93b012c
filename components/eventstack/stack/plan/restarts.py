"""Finds the ConfigMaps and Secrets that a pod uses, and makes it restart when a value in use changes."""

import hashlib
import hmac
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from eventstack.core.opaque import Opaque, derive, opaque_parts
from eventstack.kube.manifests import Manifest, annotated
from eventstack.stack.plan.data import Generated

VALUES_HASH = "eventstack.dev/values-hash"
SALT = Generated("salt")


@dataclass(frozen=True)
class Use(Opaque):
    """Keys of a ConfigMap or Secret in the stack's namespace. As a value, their content as it is stored."""

    kind: str
    name: str
    keys: tuple[str, ...] | None
    """None for all."""
    optional: bool = False

    @property
    def label(self) -> str:
        return f"{self.kind.lower()} {self.name}"

    def pick(self, holder: Manifest) -> dict[str, Any]:
        data = {**(holder.get("data") or {}), **(holder.get("binaryData") or {})}
        return data if self.keys is None else {key: data[key] for key in self.keys if key in data}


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


def with_values_hash(deployment: Manifest, planned: Mapping[tuple[str, str], Manifest]) -> Manifest:
    """The hash is keyed with a generated salt wherever a secret goes in, so that it cannot be used to guess one."""
    values = [
        use.pick(planned[use.kind, use.name]) if (use.kind, use.name) in planned else use for use in uses_of(deployment)
    ]
    if not values:
        return deployment
    is_public = all(use.kind == "ConfigMap" for use in uses_of(deployment)) and not any(opaque_parts(values))
    digest = derive(_digest, "" if is_public else SALT, values, conceals=True)
    template = annotated(deployment["spec"]["template"], {VALUES_HASH: digest})
    return {**deployment, "spec": {**deployment["spec"], "template": template}}


def _digest(salt: str, values: list[dict[str, Any]]) -> str:
    return hmac.new(salt.encode(), json.dumps(values, sort_keys=True).encode(), hashlib.sha256).hexdigest()[:32]
