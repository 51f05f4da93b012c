"""Deletes the very object that was looked at, and no other that has taken its name since."""

from collections.abc import Iterable

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.model.kubernetes.manifests import Manifest, identify
from eventstack.model.problems import EventstackError
from eventstack.model.waiting import attempts

_SECONDS = 300
_MAKE_PODS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob")


def is_going(live: Manifest) -> bool:
    return "deletionTimestamp" in live["metadata"]


def delete_all(cluster: Cluster, objects: Iterable[Manifest]) -> None:
    for live in objects:
        delete_exactly(cluster, live)


def delete_exactly(cluster: Cluster, live: Manifest) -> None:
    cluster.delete(
        identify(live), "Foreground" if live["kind"] in _MAKE_PODS else "Background", live["metadata"]["uid"]
    )


def await_deletion(cluster: Cluster, objects: Iterable[Manifest]) -> None:
    for live in objects:
        identity, uid = identify(live), live["metadata"]["uid"]
        if all((cluster.get(identity) or {}).get("metadata", {}).get("uid") == uid for _ in attempts(_SECONDS)):
            place = f" --namespace {identity.namespace}" if identity.namespace else ""
            raise EventstackError(
                f"{identity} is still being deleted after {_SECONDS} s. "
                f"`kubectl describe {identity.kind.lower()} {identity.name}{place}` tells what holds it up"
            )
