"""The live side of a stack's namespace. It is deleted only if we made it and it holds nothing of anyone else's.

A stack locks a namespace that it did not make with a Lease. Looking for other people's objects is not enough: two runs
can both look, find nothing, and then overwrite each other's objects. Only one of them can create the Lease.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from eventstack.clients.kubernetes.cluster import Cluster, cluster_from
from eventstack.clients.kubernetes.deletion import await_deletion, delete_exactly, deletions_of, is_terminating
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.engine.state import kept_components
from eventstack.engine.status import StatusContext
from eventstack.guard.checks import GuardMemory
from eventstack.model.adoption import ORIGINAL_LABEL
from eventstack.model.diagnostics import warn
from eventstack.model.differences import dig
from eventstack.model.handler import Assessment, Diff, GuardedChange, Handler, Props, Refreshed
from eventstack.model.health import ResourceStatus, StatusIssue
from eventstack.model.kind import Planned
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify, new_object
from eventstack.model.kubernetes.names import MANAGED_BY, OWNER
from eventstack.model.kubernetes.ownership import former_owner_records, is_ours, is_retained, other_owner_of, owner_of
from eventstack.model.owner import Owner, component_owner, rename_hint, split_mark
from eventstack.model.problems import EventstackError
from eventstack.objects.cascade import contents_of, is_in_every_namespace
from eventstack.objects.claim import CLAIM, claim_loss
from eventstack.objects.holders import is_custom_resource
from eventstack.stack.namespace import RENAME_ANNOTATIONS, NamespaceItem, NamespaceProperties, first_name_losses


@dataclass
class _InUse:
    uids: set[str] = field(default_factory=set)
    """The namespaces that this run has written. Under `--replace`, Pulumi deletes the old resource afterwards."""


class NamespaceHandler(Handler[NamespaceProperties]):
    properties = NamespaceProperties

    def diff(self, olds: NamespaceProperties, news: NamespaceProperties) -> Diff:
        return Diff(changes=olds != news, replaces=["name"] if olds.name != news.name else [])

    def create(self, props: NamespaceProperties) -> tuple[str, Props]:
        return props.name, self.update(props, props)

    def update(self, olds: NamespaceProperties, news: NamespaceProperties) -> Props:
        cluster = cluster_from(news.cluster)
        live = _get_or_create(cluster, news)
        _lock_namespace(cluster, live, news.owner)
        self.run.part(_InUse).uids.add(live["metadata"]["uid"])
        labels = dict.fromkeys(olds.labels) | news.labels
        annotations = dict.fromkeys((*RENAME_ANNOTATIONS, *olds.annotations)) | news.annotations
        _patch_metadata(cluster, live, labels=labels, annotations=annotations)
        return news

    def read(self, props: NamespaceProperties) -> Refreshed | None:
        live = cluster_from(props.cluster).get(props.identity)
        if live is None or is_terminating(live):
            return None
        labels, annotations = live["metadata"].get("labels", {}), live["metadata"].get("annotations", {})
        managed = (*props.annotations, *RENAME_ANNOTATIONS)
        found = props.replace(
            labels={key: value for key, value in labels.items() if key in props.labels},
            annotations={key: value for key, value in annotations.items() if key in managed},
        )
        return Refreshed(found, inputs=found)

    def delete(self, props: NamespaceProperties) -> None:
        cluster = cluster_from(props.cluster)
        if (live := cluster.get(props.identity)) is None or live["metadata"]["uid"] in self.run.part(_InUse).uids:
            return
        lasting = map(self.run.renames.present_title, self.run.part(GuardMemory).lasting)
        if self.run.renames.present_title(split_mark(props.owner)[1]) in lasting:
            props = props.replace(ephemeral=False)
        # A Job that failed at its first run is in no state.
        for job in cluster.select("batch/v1", "Job", props.name, metadata_only=True):
            if is_ours(job, props.owner) and not is_retained(job):
                cluster.delete(identify(job))
        if not other_owner_of(live, props.owner):
            _patch_metadata(cluster, live, annotations=dict.fromkeys(RENAME_ANNOTATIONS))
        if not is_ours(live, props.owner):
            _unlock_namespace(cluster, live, props.owner)
        elif reason := _reason_to_keep(cluster, props):
            warn(f"{props.identity} is kept, because {reason}")
            _patch_metadata(cluster, live, labels=dict.fromkeys(MANAGED_BY), annotations={OWNER: None})
        else:
            delete_exactly(cluster, live)
            await_deletion(cluster, [live])

    def assess(self, change: GuardedChange) -> Assessment:
        """Finds the claims that have our mark and are not planned, which the state and the inventory may both lack."""
        cluster, owner = cluster_from(change.context["cluster"]), component_owner(change.context)
        was, wanted = NamespaceItem.load(change.was), NamespaceItem.load(change.wanted)
        planned = wanted.claims if wanted and wanted.name == was.name else ()
        kept = dig(kept_components(), change.context["component"], "keys") or ()
        claims = [
            live
            for live in cluster.select("v1", CLAIM, was.name, metadata_only=True)
            if is_ours(live, owner)
            and f"{CLAIM} {was.name}/{live['metadata']['name']}" not in kept
            and live["metadata"]["name"] not in planned
            and not (is_terminating(live) or is_retained(live))
        ]
        stack = change.context["component"].partition("/")[2]
        losses = first_name_losses(stack, was.names, wanted.names) if wanted else []
        losses += (claim_loss(f"{was.name}/{live['metadata']['name']}") for live in claims)
        return Assessment(losses, deletions_of(cluster, claims))


def _get_or_create(cluster: Cluster, props: NamespaceProperties) -> Manifest:
    live = cluster.get(props.identity)
    if live and not is_terminating(live):
        return live
    if live:
        await_deletion(cluster, [live])
    annotations = props.annotations | {OWNER: props.owner}
    try:
        return cluster.create(new_object(props.identity, labels=props.labels, annotations=annotations))
    except ClusterError as error:
        if error.status == 409 and (live := cluster.get(props.identity)):
            return live
        raise


def _patch_metadata(cluster: Cluster, live: Manifest, **wanted: Mapping[str, str | None]) -> None:
    """Writes only what differs, since the deployer may not be allowed to patch a namespace that it did not make."""
    if any(dig(live, "metadata", part, key) != value for part in wanted for key, value in wanted[part].items()):
        cluster.patch(identify(live), {"metadata": wanted})


def _lock_namespace(cluster: Cluster, namespace: Manifest, owner: Owner) -> None:
    """A namespace that we made needs no Lease. Our mark is brought up to date, so that it names our organization."""
    if owner_of(namespace) != owner and is_ours(namespace, owner):
        cluster.patch(identify(namespace), {"metadata": {"annotations": {OWNER: owner}}})
    elif owner_of(namespace) is None:
        if (lease := cluster.get(_lease_id(namespace))) and owner_of(lease) != owner:
            _unlock_namespace(cluster, namespace, owner)  # the deployer's role cannot patch a Lease
        try:
            cluster.create(new_object(_lease_id(namespace), annotations={OWNER: owner}))
        except ClusterError as error:
            if error.status != 409:
                raise
    refuse_other_owner(cluster, namespace, owner)


def _unlock_namespace(cluster: Cluster, namespace: Manifest, owner: Owner) -> None:
    if is_ours(cluster.get(_lease_id(namespace)), owner):
        cluster.delete(_lease_id(namespace))


def is_locked(cluster: Cluster, namespace: Manifest) -> bool:
    return bool(owner_of(namespace) or cluster.get(_lease_id(namespace)))


def refuse_other_owner(cluster: Cluster, namespace: Manifest, owner: Owner) -> None:
    lease, fix = _lease_id(namespace), "Give this stack another `namespace`"
    if other := other_owner_of(namespace, owner):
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


def _reason_to_keep(cluster: Cluster, namespace: NamespaceProperties) -> str | None:
    try:
        # A deployer has retained no object of a kind that it may not even list.
        for live in contents_of(cluster, namespace.name, skip_forbidden=namespace.ephemeral):
            title = f"{live['kind']} {live['metadata']['name']}"
            if is_terminating(live):
                continue
            if is_retained(live):
                return f"it holds objects with the option `retain_on_delete`, such as {title}"
            if _is_foreign(cluster, live, namespace):
                return f"it holds objects that Eventstack did not make, such as {title}"
    except ClusterError as error:
        if error.status is None:
            raise
        return f"it cannot be told to be empty: {error}"
    return None


def _is_foreign(cluster: Cluster, live: Manifest, namespace: NamespaceProperties) -> bool:
    if namespace.ephemeral:  # it goes with all that is in it, unless some data there is plainly someone else's
        holds_data = live["kind"] == CLAIM or (is_custom_resource(live) and live["metadata"].get("finalizers"))
        return bool(holds_data and (other_owner_of(live, namespace.owner) or _has_outside_owner(cluster, live)))
    if live["metadata"].get("ownerReferences"):
        return _has_outside_owner(cluster, live)  # an owner inside the namespace is judged by itself
    is_our_job = live["kind"] == "Job" and is_ours(live, namespace.owner)
    return not is_our_job and not is_in_every_namespace(live)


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
