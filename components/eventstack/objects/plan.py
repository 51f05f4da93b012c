"""Turns a manifest into an entry of a plan."""

from collections.abc import Iterable
from functools import cache

from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.plan import Planned
from eventstack.objects.claim import ClaimKind
from eventstack.objects.kind import ObjectKind
from eventstack.objects.network import RouteKind, ServiceKind
from eventstack.objects.role import RoleKind
from eventstack.objects.scaler import ScalerKind
from eventstack.objects.stateful_set import StatefulSetKind
from eventstack.objects.workload import WorkloadKind

_KINDS: dict[str, type[ObjectKind]] = {
    **dict.fromkeys(("Deployment", "DaemonSet", "Job", "CronJob"), WorkloadKind),
    **dict.fromkeys(("Ingress", "HTTPRoute"), RouteKind),
    "ScaledObject": ScalerKind,
    "Service": ServiceKind,
    "Role": RoleKind,
    "StatefulSet": StatefulSetKind,
    "PersistentVolumeClaim": ClaimKind,
}


@cache
def object_kind(api_version: str, name: str) -> ObjectKind:
    return _KINDS.get(name, ObjectKind)(name, api_version)


def planned_object(manifest: Manifest, home: str | None, after: Iterable[str], timeout: int | None = None) -> Planned:
    """Outside the namespace `home`, its logical name has its namespace too."""
    kind, metadata = object_kind(manifest["apiVersion"], manifest["kind"]), manifest["metadata"]
    name = metadata["name"] if metadata["namespace"] == home else f"{metadata['namespace']}/{metadata['name']}"
    return Planned(kind, name, manifest, tuple(dict.fromkeys(after)), kind.holds(manifest), timeout)
