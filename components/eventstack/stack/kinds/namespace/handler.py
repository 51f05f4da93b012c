"""The Namespace resource. Deleting a namespace deletes all that is in it, so only our own, empty one is deleted."""

from collections.abc import Iterator

from pulumi import dynamic

from eventstack.core.consent import warn_once
from eventstack.core.problems import EventstackError
from eventstack.core.waiting import attempts
from eventstack.engine.provider import Handler, Props
from eventstack.kube.access import cluster_from
from eventstack.kube.cluster import Cluster
from eventstack.kube.kubeconfig import ClusterError
from eventstack.kube.manifests import Manifest, ObjectId, identify
from eventstack.kube.names import MANAGED_BY, OWNER
from eventstack.kube.ownership import is_ours
from eventstack.stack.kinds.namespace.lease import claim, release

_DELETION_SECONDS = 300
_MARKS = ("labels", "annotations")
_LEFT_BY_CONTROLLERS = ("Event", "Endpoints", "EndpointSlice", "Lease", "PodMetrics")
_IN_EVERY_NAMESPACE = (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"))


class NamespaceHandler(Handler):
    def diff(self, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=olds != news, replaces=["name"] if olds["name"] != news["name"] else [])

    def create(self, props: Props) -> tuple[str, Props]:
        return props["name"], self.update({}, props)

    def update(self, olds: Props, news: Props) -> Props:
        cluster, identity = cluster_from(news.get("cluster")), _identity(news)
        _await_deletion(cluster, identity)
        live = cluster.get(identity) or _create(cluster, news)
        claim(cluster, live, news["owner"])
        marks = {key: dict.fromkeys(olds.get(key, {})) | news[key] for key in _MARKS}
        if any(
            live["metadata"].get(key, {}).get(name) != value for key in _MARKS for name, value in marks[key].items()
        ):
            cluster.patch(identity, {"metadata": marks})
        return news

    def read(self, id_: str, props: Props) -> dynamic.ReadResult | None:
        live = cluster_from(props.get("cluster")).get(_identity(props))
        if live is None or "deletionTimestamp" in live["metadata"]:
            return None
        found = props | {
            key: {name: value for name, value in live["metadata"].get(key, {}).items() if name in props[key]}
            for key in _MARKS
        }
        return dynamic.ReadResult(id_, found, inputs=dict(found))

    def delete(self, props: Props) -> None:
        cluster, identity = cluster_from(props.get("cluster")), _identity(props)
        if (live := cluster.get(identity)) is None:
            return
        # A Job that failed at its first run is in no state.
        for job in cluster.select("batch/v1", "Job", identity.name, metadata_only=True):
            if is_ours(job, props["owner"]):
                cluster.delete(identify(job))
        if not is_ours(live, props["owner"]):
            release(cluster, live, props["owner"])
            return
        if not props.get("ephemeral") and (reason := _reason_to_keep(cluster, identity.name, props["owner"])):
            warn_once(f"{identity} is kept, because {reason}")
            cluster.patch(identity, {"metadata": {"annotations": {OWNER: None}, "labels": dict.fromkeys(MANAGED_BY)}})
            return
        cluster.delete(identity)
        _await_deletion(cluster, identity)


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


def _await_deletion(cluster: Cluster, identity: ObjectId) -> None:
    for _ in attempts(_DELETION_SECONDS):
        if (live := cluster.get(identity)) is None or "deletionTimestamp" not in live["metadata"]:
            return
    raise EventstackError(
        f"{identity} is still being deleted after {_DELETION_SECONDS} s. "
        f"`kubectl describe namespace {identity.name}` tells what holds it up"
    )


def _reason_to_keep(cluster: Cluster, namespace: str, owner: str) -> str | None:
    try:
        others = next(_others(cluster, namespace, owner), None)
    except ClusterError as error:
        if error.status is None:
            raise
        return f"it cannot be told to be empty: {error}"
    return others and f"it holds objects that Eventstack did not make, such as {others}"


def _others(cluster: Cluster, namespace: str, owner: str) -> Iterator[str]:
    groups = cluster.request("GET", "/apis")["groups"]
    for api_version in ("v1", *(group["preferredVersion"]["groupVersion"] for group in groups)):
        for kind, resource in cluster.resources(api_version).items():
            if not resource["namespaced"] or "list" not in resource["verbs"] or kind in _LEFT_BY_CONTROLLERS:
                continue
            for found in cluster.select(api_version, kind, namespace, metadata_only=True):
                metadata = found["metadata"]
                is_going = metadata.get("ownerReferences") or "deletionTimestamp" in metadata
                is_our_job = is_ours(found, owner) and kind == "Job"
                if not (is_going or is_our_job or (kind, metadata["name"]) in _IN_EVERY_NAMESPACE):
                    yield f"{kind} {metadata['name']}"
