"""A stack's claim on a namespace that it did not make.

Looking for other people's objects first is not enough: two runs can both look, find nothing, and then overwrite each
other's keys. Only one of them can create this Lease.
"""

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify, new_object
from eventstack.model.kubernetes.names import OWNER
from eventstack.model.kubernetes.ownership import is_ours, owner_of, rival
from eventstack.model.owner import rename_hint
from eventstack.model.problems import EventstackError


def claim(cluster: Cluster, namespace: Manifest, owner: str) -> None:
    """One that we made needs no Lease. A mark of ours is brought up to date, so that it names our organization."""
    if owner_of(namespace) != owner and is_ours(namespace, owner):
        cluster.patch(identify(namespace), {"metadata": {"annotations": {OWNER: owner}}})
    elif owner_of(namespace) is None:
        if (lease := cluster.get(_lease(namespace))) and owner_of(lease) != owner:
            release(cluster, namespace, owner)  # the deployer's role cannot patch it
        try:
            cluster.create(new_object(_lease(namespace), annotations={OWNER: owner}))
        except ClusterError as error:
            if error.status != 409:
                raise
    refuse_rival(cluster, namespace, owner)


def refuse_rival(cluster: Cluster, namespace: Manifest, owner: str) -> None:
    lease, fix = _lease(namespace), "Give this stack another `namespace`"
    if other := rival(namespace, owner):
        raise EventstackError(f"Namespace {lease.namespace} belongs to {other}. {fix}.{rename_hint(other, owner)}")
    if owner_of(namespace) is None and (live := cluster.get(lease)) and not is_ours(live, owner):
        holder = owner_of(live)
        raise EventstackError(
            f"Namespace {lease.namespace} belongs to {holder or 'someone else'}. {fix}."
            f"{rename_hint(holder, owner) if holder else ''} "
            f"If that stack is gone, run `kubectl delete lease {lease.name} --namespace {lease.namespace}`"
        )


def is_claimed(cluster: Cluster, namespace: Manifest) -> bool:
    return bool(owner_of(namespace) or cluster.get(_lease(namespace)))


def release(cluster: Cluster, namespace: Manifest, owner: str) -> None:
    if is_ours(cluster.get(_lease(namespace)), owner):
        cluster.delete(_lease(namespace))


def _lease(namespace: Manifest) -> ObjectId:
    return ObjectId("coordination.k8s.io/v1", "Lease", namespace["metadata"]["name"], "eventstack-stack")
