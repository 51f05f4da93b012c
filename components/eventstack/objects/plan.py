"""Chooses the kind of a Kubernetes object, and turns its manifest into an entry of a plan."""

from collections.abc import Iterable, Iterator
from functools import cache

from eventstack.model.differences import inline, mappings_at
from eventstack.model.kind import Change, Effect, Planned, Preview
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.objects.claim import ClaimKind
from eventstack.objects.kind import ObjectKind
from eventstack.objects.network import RouteKind, ServiceKind
from eventstack.objects.workload import ScaledObjectKind, StatefulSetKind, WorkloadKind


class RoleKind(ObjectKind):
    """Words the permissions that a Role gains and loses."""

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action in ("create", "update") and not change.is_drift:
            before, after = _permissions(change.recorded), _permissions(change.wanted)
            yield from (change.effect(f"lets {change.title} {each}") for each in after if each not in before)
            yield from (change.effect(f"no longer lets {change.title} {each}") for each in before if each not in after)


def _permissions(inputs: object) -> list[str]:
    def words(value: object) -> str:
        return ", ".join(map(inline, value if isinstance(value, list) else [value]))

    return [
        f"{words(rule.get('verbs'))} {words(rule.get('resources'))}"
        + (f" named {words(rule['resourceNames'])}" if rule.get("resourceNames") else "")
        for rule in mappings_at(inputs, "rules")
    ]


_KINDS: dict[str, type[ObjectKind]] = {
    **dict.fromkeys(("Deployment", "DaemonSet", "Job", "CronJob"), WorkloadKind),
    **dict.fromkeys(("Ingress", "HTTPRoute"), RouteKind),
    "ScaledObject": ScaledObjectKind,
    "Service": ServiceKind,
    "Role": RoleKind,
    "StatefulSet": StatefulSetKind,
    "PersistentVolumeClaim": ClaimKind,
}


@cache
def object_kind(api_version: str, name: str) -> ObjectKind:
    return _KINDS.get(name, ObjectKind)(name, api_version)


def planned_object(manifest: Manifest, home: str | None, after: Iterable[str], timeout: int | None = None) -> Planned:
    """An object outside the namespace `home` has its namespace in its logical name."""
    kind, metadata = object_kind(manifest["apiVersion"], manifest["kind"]), manifest["metadata"]
    if kind.name == "Secret":  # The server drops an empty `data`, which the provider would then find missing.
        manifest = non_empty(**manifest)
    elif kind.name == "ClusterRole" and manifest.get("aggregationRule"):  # A controller writes its rules.
        manifest = {key: value for key, value in manifest.items() if key != "rules"}
    name = metadata["name"] if metadata["namespace"] == home else f"{metadata['namespace']}/{metadata['name']}"
    return Planned(kind, name, manifest, tuple(dict.fromkeys(after)), kind.inventory_item(manifest), timeout)
