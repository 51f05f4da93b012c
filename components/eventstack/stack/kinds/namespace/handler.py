"""The Namespace resource. Deleting a namespace deletes all that is in it, so only our own, empty one is deleted."""

from eventstack.clients.kubernetes.cluster import Cluster, cluster_from
from eventstack.clients.kubernetes.deletion import await_deletion, delete_exactly, is_terminating
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.diagnostics import warn
from eventstack.model.handler import (
    Assessment,
    Diff,
    GuardedChange,
    Handler,
    Props,
    Refreshed,
)
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.names import MANAGED_BY, OWNER
from eventstack.model.kubernetes.ownership import is_ours, rival
from eventstack.model.options import is_retained
from eventstack.model.owner import component_owner
from eventstack.objects.claim import CLAIM, claim_loss
from eventstack.objects.handler import deletions_of
from eventstack.stack.namespace import RENAME_ANNOTATIONS, first_name_losses
from eventstack.stack.namespace_live import lock_namespace, reason_to_keep, unlock_namespace

_MARKS = ("labels", "annotations")


class NamespaceHandler(Handler):
    def diff(self, olds: Props, news: Props) -> Diff:
        return Diff(changes=olds != news, replaces=["name"] if olds["name"] != news["name"] else [])

    def create(self, props: Props) -> tuple[str, Props]:
        return props["name"], self.update({}, props)

    def update(self, olds: Props, news: Props) -> Props:
        cluster, identity = cluster_from(news.get("cluster")), _identity(news)
        if (live := cluster.get(identity)) and is_terminating(live):
            await_deletion(cluster, [live])
        live = live if live and not is_terminating(live) else _create(cluster, news)
        lock_namespace(cluster, live, news["owner"])
        marks = {key: dict.fromkeys(olds.get(key, {})) | news[key] for key in _MARKS}
        marks["annotations"] = dict.fromkeys(RENAME_ANNOTATIONS) | marks["annotations"]
        if any(
            live["metadata"].get(key, {}).get(name) != value for key in _MARKS for name, value in marks[key].items()
        ):
            cluster.patch(identity, {"metadata": marks})
        return news

    def read(self, props: Props) -> Refreshed | None:
        live = cluster_from(props.get("cluster")).get(_identity(props))
        if live is None or is_terminating(live):
            return None
        found = props | {
            key: {
                name: value
                for name, value in live["metadata"].get(key, {}).items()
                if name in (*props[key], *RENAME_ANNOTATIONS)
            }
            for key in _MARKS
        }
        return Refreshed(found, inputs=dict(found))

    def delete(self, props: Props) -> None:
        cluster, identity = cluster_from(props.get("cluster")), _identity(props)
        if (live := cluster.get(identity)) is None:
            return
        # A Job that failed at its first run is in no state.
        for job in cluster.select("batch/v1", "Job", identity.name, metadata_only=True):
            if is_ours(job, props["owner"]):
                cluster.delete(identify(job))
        if live["metadata"].get("annotations", {}).keys() & set(RENAME_ANNOTATIONS) and not rival(live, props["owner"]):
            cluster.patch(identity, {"metadata": {"annotations": dict.fromkeys(RENAME_ANNOTATIONS)}})
        if not is_ours(live, props["owner"]):
            unlock_namespace(cluster, live, props["owner"])
            return
        if reason := reason_to_keep(cluster, identity.name, props["owner"], is_ephemeral=props.get("ephemeral", False)):
            warn(f"{identity} is kept, because {reason}")
            cluster.patch(identity, {"metadata": {"annotations": {OWNER: None}, "labels": dict.fromkeys(MANAGED_BY)}})
            return
        delete_exactly(cluster, live)
        await_deletion(cluster, [live])

    def assess(self, change: GuardedChange) -> Assessment:
        """Claims with our mark that are not planned. The state may lack them, or have them unknown to any list."""
        cluster, name, owner = (
            cluster_from(change.context["cluster"]),
            change.was["name"],
            component_owner(change.context),
        )
        planned = change.wanted["claims"] if change.wanted and change.wanted["name"] == name else ()
        claims = [
            live
            for live in cluster.select("v1", CLAIM, name, metadata_only=True)
            if is_ours(live, owner) and live["metadata"]["name"] not in planned and not is_terminating(live)
        ]
        claims = [live for live in claims if not is_retained(live)]
        losses = [claim_loss(f"{name}/{live['metadata']['name']}") for live in claims]
        if change.wanted is not None:
            stack = change.context["component"].partition("/")[2]
            losses = [*first_name_losses(stack, change.was.get("names", []), change.wanted.get("names", [])), *losses]
        return Assessment(losses, deletions_of(cluster, claims))


def _identity(props: Props) -> ObjectId:
    return ObjectId("v1", "Namespace", None, props["name"])


def _create(cluster: Cluster, props: Props) -> Manifest:
    metadata = {
        "name": props["name"],
        "labels": props["labels"] | MANAGED_BY,
        "annotations": props["annotations"] | {OWNER: props["owner"]},
    }
    try:
        return cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    except ClusterError as error:
        if error.status == 409 and (live := cluster.get(_identity(props))):
            return live
        raise
