"""A stack's claim on a namespace that it did not make.

Looking for other people's objects first is not enough: two runs can both look, find nothing, and then overwrite each
other's keys. Only one of them can create this Lease.
"""

from eventstack.core.problems import EventstackError
from eventstack.kube.cluster import Cluster
from eventstack.kube.kubeconfig import ClusterError
from eventstack.kube.manifests import ObjectId, annotation
from eventstack.kube.names import MANAGED_BY, OWNER


def claim(cluster: Cluster, namespace: str, owner: str) -> None:
    lease = _lease(namespace)
    metadata = {"name": lease.name, "namespace": namespace, "labels": MANAGED_BY, "annotations": {OWNER: owner}}
    try:
        cluster.create({"apiVersion": lease.api_version, "kind": lease.kind, "metadata": metadata})
    except ClusterError as error:
        if error.status != 409:
            raise
        refuse_rival(cluster, namespace, owner)


def refuse_rival(cluster: Cluster, namespace: str, owner: str) -> None:
    lease = _lease(namespace)
    if (live := cluster.get(lease)) is not None and (holder := annotation(live, OWNER)) != owner:
        raise EventstackError(
            f"Namespace {namespace} belongs to {holder or 'someone else'}. Give this stack another `namespace`. "
            f"If that stack is gone, run `kubectl delete lease {lease.name} --namespace {namespace}`"
        )


def release(cluster: Cluster, namespace: str, owner: str) -> None:
    if (live := cluster.get(_lease(namespace))) is not None and annotation(live, OWNER) == owner:
        cluster.delete(_lease(namespace))


def _lease(namespace: str) -> ObjectId:
    return ObjectId("coordination.k8s.io/v1", "Lease", namespace, "eventstack-stack")
