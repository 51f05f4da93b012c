"""Reads a stack's live namespace: whose it is, whether it holds anything of others, and its status.

A stack locks a namespace that it did not make with a Lease. Looking for other people's objects is not enough: two runs
can both look, find nothing, and then overwrite each other's objects. Only one of them can create the Lease.
"""

from collections.abc import Iterator

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.deletion import is_terminating
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.engine.status import StatusContext
from eventstack.model.adoption import ORIGINAL_LABEL
from eventstack.model.health import ResourceStatus, StatusIssue
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify, new_object
from eventstack.model.kubernetes.names import OWNER
from eventstack.model.kubernetes.ownership import former_owner_records, is_ours, owner_of, rival
from eventstack.model.owner import rename_hint
from eventstack.model.plan import Planned
from eventstack.model.problems import EventstackError
from eventstack.objects.claim import CLAIM
from eventstack.stack.namespace import NamespaceProperties

_LEFT_BY_CONTROLLERS = ("Event", "Endpoints", "EndpointSlice", "Lease", "PodMetrics")
_IN_EVERY_NAMESPACE = (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"))


def lock_namespace(cluster: Cluster, namespace: Manifest, owner: str) -> None:
    """A namespace that we made needs no Lease. Our mark is brought up to date, so that it names our organization."""
    if owner_of(namespace) != owner and is_ours(namespace, owner):
        cluster.patch(identify(namespace), {"metadata": {"annotations": {OWNER: owner}}})
    elif owner_of(namespace) is None:
        if (lease := cluster.get(_lease_id(namespace))) and owner_of(lease) != owner:
            unlock_namespace(cluster, namespace, owner)  # the deployer's role cannot patch a Lease
        try:
            cluster.create(new_object(_lease_id(namespace), annotations={OWNER: owner}))
        except ClusterError as error:
            if error.status != 409:
                raise
    refuse_other_owner(cluster, namespace, owner)


def unlock_namespace(cluster: Cluster, namespace: Manifest, owner: str) -> None:
    if is_ours(cluster.get(_lease_id(namespace)), owner):
        cluster.delete(_lease_id(namespace))


def is_locked(cluster: Cluster, namespace: Manifest) -> bool:
    return bool(owner_of(namespace) or cluster.get(_lease_id(namespace)))


def refuse_other_owner(cluster: Cluster, namespace: Manifest, owner: str) -> None:
    lease, fix = _lease_id(namespace), "Give this stack another `namespace`"
    if other := rival(namespace, owner):
        raise EventstackError(f"Namespace {lease.namespace} belongs to {other}. {fix}.{rename_hint(other, owner)}")
    if owner_of(namespace) is None and (live := cluster.get(lease)) and not is_ours(live, owner):
        holder = owner_of(live)
        raise EventstackError(
            f"Namespace {lease.namespace} belongs to {holder or 'someone else'}. {fix}."
            f"{rename_hint(holder, owner) if holder else ''} "
            f"If that stack is gone, run `kubectl delete lease {lease.name} --namespace {lease.namespace}`"
        )


def _lease_id(namespace: Manifest) -> ObjectId:
    return ObjectId("coordination.k8s.io/v1", "Lease", namespace["metadata"]["name"], "eventstack-stack")


def reason_to_keep(cluster: Cluster, namespace: str, owner: str, *, is_ephemeral: bool) -> str | None:
    """An ephemeral namespace goes with all that is in it, unless a claim there is plainly someone else's."""
    try:
        if is_ephemeral:
            claims = cluster.select("v1", CLAIM, namespace, metadata_only=True)
            others = (each for each in claims if rival(each, owner) or _has_outside_owner(cluster, each))
        else:
            others = (each for each in contents_of(cluster, namespace) if _is_foreign(cluster, each, owner))
        other = next((each for each in others if not is_terminating(each)), None)
    except ClusterError as error:
        if error.status is None:
            raise
        return f"it cannot be told to be empty: {error}"
    if other is None:
        return None
    return f"it holds objects that Eventstack did not make, such as {other['kind']} {other['metadata']['name']}"


def contents_of(cluster: Cluster, namespace: str) -> Iterator[Manifest]:
    groups = cluster.request("GET", "/apis")["groups"]
    for api_version in ("v1", *(group["preferredVersion"]["groupVersion"] for group in groups)):
        for kind, resource in cluster.resources(api_version).items():
            if resource["namespaced"] and "list" in resource["verbs"] and kind not in _LEFT_BY_CONTROLLERS:
                yield from cluster.select(api_version, kind, namespace, metadata_only=True)


def _is_foreign(cluster: Cluster, live: Manifest, owner: str) -> bool:
    if live["metadata"].get("ownerReferences"):
        return _has_outside_owner(cluster, live)  # an owner inside the namespace is judged by itself
    is_our_job = live["kind"] == "Job" and is_ours(live, owner)
    return not is_our_job and (live["kind"], live["metadata"]["name"]) not in _IN_EVERY_NAMESPACE


def _has_outside_owner(cluster: Cluster, live: Manifest) -> bool:
    for reference in live["metadata"].get("ownerReferences") or ():
        identity = ObjectId(reference["apiVersion"], reference["kind"], None, reference["name"])
        resource = cluster.resources(identity.api_version).get(identity.kind)
        if resource is None:
            return True  # the garbage collector does not delete the dependants of an unknown kind either
        found = None if resource["namespaced"] else cluster.get(identity)
        if found and found["metadata"]["uid"] == reference["uid"]:
            return True
    return False


def namespace_status(entry: Planned, context: StatusContext) -> Iterator[ResourceStatus]:
    namespace = NamespaceProperties(entry.inputs)
    live = context.cluster.get(namespace.identity)
    if live is None:
        issue = context.not_found()
    elif is_terminating(live):
        issue = StatusIssue("being deleted", f"Once it is gone, run {context.up_command}.")
    else:
        originals = context.cluster.select("v1", "Secret", namespace.name, ORIGINAL_LABEL, metadata_only=True)
        records = former_owner_records(originals, context.component.owner)
        if not records:
            return
        issue = context.takeover_is_open(records)
    yield ResourceStatus("namespace", namespace.name, [issue])
