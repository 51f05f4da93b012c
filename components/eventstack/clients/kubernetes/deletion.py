"""Deletes exactly the objects that were read, and keeps a StatefulSet from taking its claims along."""

from collections.abc import Iterable
from functools import partial
from typing import Literal

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.model.differences import dig
from eventstack.model.handler import Deletion
from eventstack.model.kubernetes.manifests import Manifest, controlled_by, identify
from eventstack.model.kubernetes.ownership import is_ours, is_protected
from eventstack.model.kubernetes.workloads import RETENTION_POLICY, is_observed
from eventstack.model.owner import Owner
from eventstack.model.problems import EventstackError
from eventstack.model.waiting import attempts

_TIMEOUT_SECONDS = 300
_KINDS_WITH_PODS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob")


def is_terminating(live: Manifest) -> bool:
    return "deletionTimestamp" in live["metadata"]


def deletions_of(cluster: Cluster, objects: Iterable[Manifest]) -> list[Deletion]:
    """A protected object is left to Pulumi, which refuses to delete it for as long as it is protected."""
    allowed = (live for live in objects if not is_protected(live))
    return [Deletion(str(identify(live)), partial(delete_exactly, cluster, live)) for live in allowed]


def delete_all(cluster: Cluster, objects: Iterable[Manifest]) -> None:
    for live in objects:
        delete_exactly(cluster, live)


def delete_exactly(cluster: Cluster, live: Manifest) -> None:
    """Leaves alone another object that has taken this one's name since it was read."""
    propagation = "Foreground" if live["kind"] in _KINDS_WITH_PODS else "Background"
    cluster.delete(identify(live), propagation, live["metadata"]["uid"])


def await_deletion(cluster: Cluster, objects: Iterable[Manifest]) -> None:
    for live in objects:
        identity, uid = identify(live), live["metadata"]["uid"]
        if all(dig(cluster.get(identity), "metadata", "uid") == uid for _ in attempts(_TIMEOUT_SECONDS)):
            place = f" --namespace {identity.namespace}" if identity.namespace else ""
            raise EventstackError(
                f"{identity} is still being deleted after {_TIMEOUT_SECONDS} s. "
                f"`kubectl describe {identity.kind.lower()} {identity.name}{place}` tells what holds it up"
            )


def retain_claims(cluster: Cluster, workload: Manifest, when: Literal["whenDeleted", "whenScaled"]) -> None:
    """Sets a StatefulSet's retention policy to `Retain`, until the next apply restores the declared one."""
    if workload["kind"] != "StatefulSet":
        return
    identity = identify(workload)
    if dig(workload, "spec", RETENTION_POLICY, when) == "Delete":
        cluster.patch(identity, {"spec": {RETENTION_POLICY: {when: "Retain"}}})
        # Until its controller has seen the new policy, it would make the StatefulSet own the claims again.
        if not any(_is_observed(cluster.get(identity)) for _ in attempts(_TIMEOUT_SECONDS)):
            raise EventstackError(
                f"the controller of {identity} has not answered in {_TIMEOUT_SECONDS} s, so its claims may still be "
                "deleted with its pods. See that the cluster's controller manager runs, then run `pulumi up` again"
            )
    if when == "whenDeleted":
        # The controller lets go only of the claims that have a pod.
        claims = cluster.select("v1", "PersistentVolumeClaim", identity.namespace, metadata_only=True)
        for claim in controlled_by([workload], claims):
            others = [
                each for each in claim["metadata"]["ownerReferences"] if each["uid"] != workload["metadata"]["uid"]
            ]
            cluster.patch(identify(claim), {"metadata": {"ownerReferences": others}})


def marked_claims_of(stateful_sets: Iterable[Manifest], claims: Iterable[Manifest], owner: Owner) -> list[Manifest]:
    """The guard decides by itself whether a claim with our mark goes, so no StatefulSet may take it along."""
    return [claim for claim in controlled_by(stateful_sets, claims) if is_ours(claim, owner)]


def retain_marked_claims(cluster: Cluster, going: Iterable[Manifest], owner: Owner) -> None:
    for live in (each for each in going if each["kind"] == "StatefulSet" and not is_terminating(each)):
        claims = cluster.select("v1", "PersistentVolumeClaim", live["metadata"]["namespace"], metadata_only=True)
        if marked_claims_of([live], claims, owner):
            retain_claims(cluster, live, "whenDeleted")


def _is_observed(live: Manifest | None) -> bool:
    return live is None or is_observed(live)
