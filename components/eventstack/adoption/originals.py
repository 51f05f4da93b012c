"""Keeps each object as its former owner left it, for as long as it can be handed back.

The copy is in a Secret, because another writer's pod spec may hold passwords.
"""

import base64
import gzip
import json
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from eventstack.adoption.former import Former, former_of
from eventstack.adoption.taking import content_of
from eventstack.clients.kubernetes.cluster import retry_on_conflict
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.adoption import ADOPTED_FROM, ADOPTING
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import (
    Manifest,
    ObjectId,
    annotation,
    identify,
    merge_patch,
    new_object,
    non_empty,
)
from eventstack.model.kubernetes.names import OWNER, fit_name
from eventstack.model.kubernetes.ownership import is_ours, owner_of

if TYPE_CHECKING:
    from eventstack.clients.kubernetes.cluster import Cluster

_LABEL = "eventstack.dev/original"
_FORMER, _UID = "eventstack.dev/former-owner", "eventstack.dev/original-uid"
_FINISHING = "eventstack.dev/finishing"
_STACK = "/StackComponent/"
_OF_CONTROLLERS = ("deployment.kubernetes.io/", "pv.kubernetes.io/", "volume.kubernetes.io/")
_ONLY_METADATA = ("Namespace", "PersistentVolumeClaim", "Job")  # the rest of these holds data, or cannot be changed


@dataclass(frozen=True)
class Original:
    holder: Manifest

    @cached_property
    def manifest(self) -> Manifest:
        found: Manifest = json.loads(gzip.decompress(base64.b64decode(self.holder["data"]["object"])))
        return found

    @property
    def identity(self) -> ObjectId:
        return identify(self.manifest)

    @property
    def former(self) -> Former:
        return Former.parse(annotation(self.holder, _FORMER))

    @property
    def can_be_remade(self) -> bool:
        return self.identity.kind not in _ONLY_METADATA

    @property
    def is_finishing(self) -> bool:
        """Whether the former owner's records may be gone in part."""
        return annotation(self.holder, _FINISHING) is not None


def save(cluster: "Cluster", live: Manifest, owner: str) -> None:
    """The first copy stays: an object that its operator has claimed again still has our content."""
    identity, uid = identify(live), live["metadata"]["uid"]
    name = fit_name("eventstack-original", identity.kind.lower(), identity.name)
    place = ObjectId("v1", "Secret", identity.namespace or identity.name, name)
    packed = gzip.compress(json.dumps({key: value for key, value in live.items() if key != "status"}).encode())
    marks = {OWNER: owner, _FORMER: former_of(live).text, _UID: uid}
    holder = new_object(
        place, labels={_LABEL: "true"}, annotations=marks, data={"object": base64.b64encode(packed).decode()}
    )
    try:
        cluster.create(holder)
    except ClusterError as error:
        if error.status != 409:
            raise
        if annotation(cluster.get(place) or holder, _UID) != uid:
            cluster.patch(place, holder)


def originals_in(cluster: "Cluster", namespace: str, owner: str, *, metadata_only: bool = False) -> list[Original]:
    """A namespace has only one stack, so that keeps its copies under a new name too."""
    return [
        Original(holder)
        for holder in cluster.select("v1", "Secret", namespace, _LABEL, metadata_only=metadata_only)
        if is_ours(holder, owner) or (_STACK in owner and _STACK in (owner_of(holder) or ""))
    ]


def mark_finishing(cluster: "Cluster", original: Original) -> None:
    cluster.patch(identify(original.holder), {"metadata": {"annotations": {_FINISHING: "true"}}})


def restore(cluster: "Cluster", original: Original, owner: str) -> None:
    """An object that is no longer ours is left as it is."""
    retry_on_conflict(partial(_restore, cluster, original.manifest, owner))


def _restore(cluster: "Cluster", was: Manifest, owner: str) -> None:
    identity = identify(was)
    if (live := cluster.get(identity)) is None:
        if identity.kind not in _ONLY_METADATA:
            cluster.create(_anew(was, _living_owners(cluster, was)))
    elif is_ours(live, owner):
        if identity.kind not in _ONLY_METADATA:
            version = {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}}
            cluster.patch(identity, merge_patch(content_of(live), _with_enough_pods(content_of(was), live)) | version)
        # Last, because our mark tells a second attempt that this one is not done.
        _restore_metadata(cluster, was, live)


def _restore_metadata(cluster: "Cluster", was: Manifest, live: Manifest) -> None:
    then, now = (
        {key: dict(each["metadata"].get(key) or {}) for key in ("labels", "annotations")} for each in (was, live)
    )
    for side in (then, now):
        side["annotations"] = {k: v for k, v in side["annotations"].items() if not k.startswith(_OF_CONTROLLERS)}
    for key in (OWNER, ADOPTED_FROM, ADOPTING):  # left from a hand-back that was done by other means
        then["annotations"].pop(key, None)
    metadata = merge_patch(now, then) | {"ownerReferences": _living_owners(cluster, was)}
    mark = {OWNER: metadata["annotations"].pop(OWNER)}
    cluster.patch(identify(was), {"metadata": metadata})
    # A patch that sets a field makes it ours, so the writers come back in one that sets none.
    writers = was["metadata"].get("managedFields") or [{}]
    cluster.patch(identify(was), {"metadata": {"annotations": mark, "managedFields": writers}})


def _living_owners(cluster: "Cluster", was: Manifest) -> list[Manifest] | None:
    """Kubernetes would delete an object whose owner is gone."""

    def is_there(reference: Manifest) -> bool:
        place = ObjectId(reference["apiVersion"], reference["kind"], identify(was).namespace, reference["name"])
        found = dig(cluster.get(place), "metadata") or {}
        return found.get("uid") == reference["uid"] and "deletionTimestamp" not in found

    return list(filter(is_there, was["metadata"].get("ownerReferences") or ())) or None


def _with_enough_pods(content: Manifest, live: Manifest) -> Manifest:
    """The load may have grown since, and an autoscaler with it."""
    counts = [dig(each, "spec", "replicas") for each in (content, live)]
    if not all(isinstance(count, int) for count in counts):
        return content
    return content | {"spec": content["spec"] | {"replicas": max(counts)}}


def _anew(was: Manifest, owners: list[Manifest] | None) -> Manifest:
    kept = {key: was["metadata"].get(key) for key in ("name", "namespace", "labels", "annotations")}
    made = was | {"metadata": non_empty(**kept, ownerReferences=owners)}
    if was["kind"] == "Service" and was["spec"].get("clusterIP") != "None":  # another may have that address by now
        made["spec"] = {key: value for key, value in was["spec"].items() if not key.startswith("clusterIP")}
    return made
