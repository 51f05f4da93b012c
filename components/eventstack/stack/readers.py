"""Stops the pods of a module for a moment, because Kafka takes no offsets for a group that has members."""

from collections.abc import Callable

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.diagnostics import warn
from eventstack.model.kubernetes.manifests import Manifest, annotation
from eventstack.model.kubernetes.names import LAYOUT_LABEL, MODULE_LABEL, NAME_LABEL
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.model.owner import Owner
from eventstack.model.problems import EventstackError
from eventstack.stack.rollout import stopping
from eventstack.stack.rollout.resume import STOPPED_AT, STOPPED_FOR

_PATIENCE_SECONDS = 300


def stop_module(cluster: Cluster, namespace: str, owner: Owner, module: str, purpose: str) -> Callable[[], None]:
    """Returns the function that starts them again. If that is never called, the stack's next Resume does it.

    What was stopped for another purpose, such as a migration, stays stopped.
    """
    running = set()
    for each in workloads_in(cluster, namespace, "Deployment", "StatefulSet"):
        labels = each["metadata"].get("labels", {})
        is_reader = NAME_LABEL in labels and (labels.get(MODULE_LABEL) == module or labels.get(LAYOUT_LABEL) == "light")
        is_free = annotation(each, STOPPED_AT) is None or annotation(each, STOPPED_FOR) == purpose
        if is_reader and is_free and is_ours(each, owner):
            running.add(labels[NAME_LABEL])

    def start() -> None:
        stopped = [(each["kind"], each["metadata"]["name"]) for each in stopped_for(cluster, namespace, owner, purpose)]
        try:
            stopping.resume_workloads(cluster, namespace, dict.fromkeys(stopped), _PATIENCE_SECONDS)
        except EventstackError as error:  # This very deploy may be what mends the pods.
            warn(f"the pods of {module} were started again, but {error}")

    if running:
        selector = f"{NAME_LABEL} in ({','.join(sorted(running))})"
        try:
            stopping.stop_workloads(cluster, namespace, owner, selector, _PATIENCE_SECONDS, purpose)
        except BaseException:
            start()
            raise
    return start


def stopped_for(cluster: Cluster, namespace: str, owner: Owner, purpose: str) -> list[Manifest]:
    workloads = workloads_in(cluster, namespace, "Deployment", "StatefulSet")
    return [each for each in workloads if is_ours(each, owner) and annotation(each, STOPPED_FOR) == purpose]


def workloads_in(cluster: Cluster, namespace: str, *kinds: str) -> list[Manifest]:
    found = []
    for kind in kinds:
        try:
            found += cluster.select("batch/v1" if kind == "CronJob" else "apps/v1", kind, namespace)
        except ClusterError as error:
            if error.status != 403 or kind == "Deployment":  # A deployer that may not list them has made none.
                raise
    return found
