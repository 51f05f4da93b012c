"""Tells whether a namespace holds anything that is not ours to delete with it."""

from collections.abc import Iterator

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.kubernetes.manifests import Manifest, ObjectId
from eventstack.model.kubernetes.ownership import is_ours, rival
from eventstack.objects.claim import CLAIM
from eventstack.objects.deletion import is_going

_LEFT_BY_CONTROLLERS = ("Event", "Endpoints", "EndpointSlice", "Lease", "PodMetrics")
_IN_EVERY_NAMESPACE = (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"))


def reason_to_keep(cluster: Cluster, namespace: str, owner: str, *, is_ephemeral: bool) -> str | None:
    """An ephemeral one goes with all that is in it, unless a claim there is plainly someone else's."""
    try:
        if is_ephemeral:
            claims = cluster.select("v1", CLAIM, namespace, metadata_only=True)
            others = (each for each in claims if rival(each, owner) or _has_outside_owner(cluster, each))
        else:
            others = (each for each in contents_of(cluster, namespace) if _stays(cluster, each, owner))
        other = next((each for each in others if not is_going(each)), None)
    except ClusterError as error:
        if error.status is None:
            raise
        return f"it cannot be told to be empty: {error}"
    return (
        f"it holds objects that Eventstack did not make, such as {other['kind']} {other['metadata']['name']}"
        if other
        else None
    )


def contents_of(cluster: Cluster, namespace: str) -> Iterator[Manifest]:
    groups = cluster.request("GET", "/apis")["groups"]
    for api_version in ("v1", *(group["preferredVersion"]["groupVersion"] for group in groups)):
        for kind, resource in cluster.resources(api_version).items():
            if resource["namespaced"] and "list" in resource["verbs"] and kind not in _LEFT_BY_CONTROLLERS:
                yield from cluster.select(api_version, kind, namespace, metadata_only=True)


def _stays(cluster: Cluster, live: Manifest, owner: str) -> bool:
    if live["metadata"].get("ownerReferences"):
        return _has_outside_owner(cluster, live)  # an owner in the namespace is judged by itself
    is_our_job = live["kind"] == "Job" and is_ours(live, owner)
    return not is_our_job and (live["kind"], live["metadata"]["name"]) not in _IN_EVERY_NAMESPACE


def _has_outside_owner(cluster: Cluster, live: Manifest) -> bool:
    for reference in live["metadata"].get("ownerReferences") or ():
        identity = ObjectId(reference["apiVersion"], reference["kind"], None, reference["name"])
        resource = cluster.resources(identity.api_version).get(identity.kind)
        if resource is None:
            return True  # nothing collects it either
        if (
            not resource["namespaced"]
            and (found := cluster.get(identity))
            and found["metadata"]["uid"] == reference["uid"]
        ):
            return True
    return False
