"""The kinds of object that hold data or take other objects along, and what the guard's inventory keeps of each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from eventstack.model.differences import dig
from eventstack.model.kind import Inputs, Planned
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify, non_empty
from eventstack.model.kubernetes.workloads import RETENTION_POLICY, SCALED_OBJECT
from eventstack.model.properties import Properties

CRD = "CustomResourceDefinition"
VOLUME = "PersistentVolume"
STATEFUL_SET = "StatefulSet"
AUTOSCALER = "HorizontalPodAutoscaler"
# Eventstack makes objects of these groups itself. Their controllers' finalizers clean up nothing that holds data.
_GROUPS_WITHOUT_DATA = (
    *("dapr.io", "keda.sh", "discovery.k8s.io", "rbac.authorization.k8s.io"),
    *("networking.k8s.io", "gateway.networking.k8s.io"),
)
# Any other key of a PersistentVolume's spec names its source.
_VOLUME_SETTINGS = (
    *("accessModes", "capacity", "claimRef", "mountOptions", "nodeAffinity", "persistentVolumeReclaimPolicy"),
    *("storageClassName", "volumeAttributesClassName", "volumeMode"),
)


class VolumeItem(Properties):
    source: Mapping[str, Any] = {}
    reclaim_policy: Any = None
    claim: Mapping[str, Any] = {}


class ScaleItem(Properties):
    """A field is None if the StatefulSet's manifest leaves it out."""

    replicas: Any = None
    first_ordinal: Any = None
    when_scaled: Any = None
    autoscalers: Sequence[Manifest] = ()


class HolderItem(Properties):
    object: Sequence[str]
    """These are the parts of its `ObjectId`."""
    volume: VolumeItem | None = None
    scale: ScaleItem | None = None

    @property
    def identity(self) -> ObjectId:
        return ObjectId(*self.object)


def group_of(manifest: Manifest) -> str:
    return str(manifest["apiVersion"].rpartition("/")[0])


def is_custom_resource(manifest: Manifest) -> bool:
    return "." in group_of(manifest) and group_of(manifest) not in _GROUPS_WITHOUT_DATA


def is_built_in(manifest: Manifest, kind: str) -> bool:
    """A custom resource may have the name of a built-in kind."""
    group = group_of(manifest)
    return bool(manifest["kind"] == kind) and ("." not in group or group == "apiextensions.k8s.io")


def consent_name(identity: ObjectId) -> str:
    return "/".join(filter(None, identity[1:]))


def with_holder_item(entry: Planned, autoscalers: Iterable[Manifest]) -> Planned:
    """Lists a Kubernetes object in the inventory if it is a holder. `autoscalers` are those of its plan."""
    if (details := _details(entry.inputs, autoscalers)) is None:
        return entry
    # Like the resource's URN, the key has the group and the logical name.
    key = f"Object {entry.kind.name}.{group_of(entry.inputs)} {entry.name}"
    return replace(entry, inventory_key=key, inventory_item={"object": list(identify(entry.inputs)), **details})


def _details(manifest: Manifest, autoscalers: Iterable[Manifest]) -> Inputs | None:
    spec = manifest["spec"] if isinstance(manifest.get("spec"), Mapping) else {}
    if is_built_in(manifest, VOLUME):
        volume = non_empty(
            source={key: value for key, value in spec.items() if key not in _VOLUME_SETTINGS},
            reclaimPolicy=spec.get("persistentVolumeReclaimPolicy"),
            claim=spec.get("claimRef"),
        )
        return {"volume": volume}
    if is_built_in(manifest, STATEFUL_SET):
        scale = non_empty(
            replicas=spec.get("replicas"),
            firstOrdinal=dig(spec, "ordinals", "start"),
            whenScaled=dig(spec, RETENTION_POLICY, "whenScaled"),
            autoscalers=list(autoscalers_of(manifest, autoscalers)),
        )
        return {"scale": scale}
    return {} if is_custom_resource(manifest) or is_built_in(manifest, "Namespace") else None


def autoscalers_of(stateful_set: Manifest, candidates: Iterable[Manifest]) -> Iterator[Manifest]:
    """Gives the type of each autoscaler that has this target, and the fewest pods that it may leave."""
    _, kind, namespace, name = identify(stateful_set)
    for each in candidates:
        target = [dig(each, "spec", "scaleTargetRef", key) for key in ("kind", "name")]
        if (identify(each).namespace, target) == (namespace, [kind, name]):
            is_keda = each["kind"] == SCALED_OBJECT
            keys = ("idleReplicaCount", "minReplicaCount") if is_keda else ("minReplicas",)
            counts = (count for key in keys if (count := dig(each, "spec", key)) is not None)
            yield {"apiVersion": each["apiVersion"], "kind": each["kind"], "least": next(counts, 0 if is_keda else 1)}
