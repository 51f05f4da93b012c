"""Stops Deployments and StatefulSets, and brings them back.

The count is saved in an annotation, so it outlives a failed or killed run. Scaling goes through `/scale`, which
leaves `spec.replicas` free for the next apply.
"""

from collections.abc import Collection, Mapping

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.clients.kubernetes.rollout import await_rollout, selector_of
from eventstack.guard.consent import warn_once
from eventstack.model.kubernetes.manifests import Manifest, annotation, identify
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.model.kubernetes.workloads import is_alive, is_rolled_out
from eventstack.model.problems import EventstackError
from eventstack.model.waiting import attempts
from eventstack.stack.kinds.run.pausing import pause_keda, resume_keda
from eventstack.stack.kinds.run.stopped import STOPPED_AT, STOPPED_FOR


def stop_deployments(
    cluster: Cluster, namespace: str, owner: str, selector: str, timeout: int, purpose: str | None = None
) -> bool:
    """Whether there were any."""
    listed = cluster.select("apps/v1", "Deployment", namespace, selector)
    try:
        listed += cluster.select("apps/v1", "StatefulSet", namespace, selector)
    except ClusterError as error:
        if error.status != 403:  # a deployer that may not list them has made none
            raise
    ours = [deployment for deployment in listed if is_ours(deployment, owner)]
    for deployment in ours:
        pause_keda(cluster, deployment)
        count = annotation(deployment, STOPPED_AT) or str(deployment["spec"]["replicas"])
        cluster.patch(identify(deployment), {"metadata": {"annotations": {STOPPED_AT: count, STOPPED_FOR: purpose}}})
        cluster.patch(identify(deployment), {"spec": {"replicas": 0}}, "scale")
    for deployment in ours:
        if not any(_has_stopped(cluster, deployment) for _ in attempts(timeout)):
            raise EventstackError(
                f"the pods of {identify(deployment)} were still there after {timeout} s, so the next step did not "
                "start. See why they do not end, then run `pulumi up` again"
            )
    return bool(ours)


def stopped_deployments(cluster: Cluster, namespace: str, wanted: Collection[tuple[str, str]]) -> list[Manifest]:
    """`wanted` has kinds and names."""
    return [
        each
        for kind in sorted({kind for kind, _ in wanted})
        for each in cluster.select("apps/v1", kind, namespace, metadata_only=True)
        if (kind, each["metadata"]["name"]) in wanted and annotation(each, STOPPED_AT) is not None
    ]


def resume_deployments(
    cluster: Cluster, namespace: str, declared: Mapping[tuple[str, str], int | None], timeout: int
) -> None:
    stopped = stopped_deployments(cluster, namespace, declared)
    for deployment in stopped:
        resume_keda(cluster, deployment)
        count, live = declared[deployment["kind"], deployment["metadata"]["name"]], cluster.get(identify(deployment))
        if live is not None and live["spec"]["replicas"] == 0:
            replicas = int(annotation(deployment, STOPPED_AT)) if count is None else count
            cluster.patch(identify(deployment), {"spec": {"replicas": replicas}}, "scale")
    for deployment in stopped:
        await_rollout(cluster, identify(deployment), timeout, warn_once)
        cluster.patch(identify(deployment), {"metadata": {"annotations": {STOPPED_AT: None, STOPPED_FOR: None}}})


def _has_stopped(cluster: Cluster, deployment: Manifest) -> bool:
    live = cluster.get(identify(deployment))
    if live is not None and live["spec"]["replicas"]:
        # Not only once: an autoscaler may still act on what it saw before.
        cluster.patch(identify(deployment), {"spec": {"replicas": 0}}, "scale")
        return False
    if live is not None and not is_rolled_out(live):
        return False
    # The Deployment's status leaves out the pods that are still terminating.
    pods = cluster.select("v1", "Pod", deployment["metadata"]["namespace"], selector_of(deployment))
    return not any(map(is_alive, pods))
