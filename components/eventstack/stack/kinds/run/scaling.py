"""Stops Deployments and brings them back.

The count is saved in an annotation, so it outlives a failed or killed run. Scaling goes through `/scale`, which
leaves `spec.replicas` free for the next apply.
"""

from collections.abc import Iterable, Mapping

from eventstack.core.problems import EventstackError
from eventstack.core.waiting import attempts
from eventstack.kube.cluster import Cluster
from eventstack.kube.manifests import Manifest, annotation, identify
from eventstack.kube.ownership import is_ours

STOPPED_AT = "eventstack.dev/stopped-at-replicas"


def stop_deployments(cluster: Cluster, namespace: str, owner: str, selector: str, timeout: int) -> None:
    listed = cluster.select("apps/v1", "Deployment", namespace, selector)
    ours = [deployment for deployment in listed if is_ours(deployment, owner)]
    for deployment in ours:
        if annotation(deployment, STOPPED_AT) is None:
            saved = {STOPPED_AT: str(deployment["spec"]["replicas"])}
            cluster.patch(identify(deployment), {"metadata": {"annotations": saved}})
        cluster.patch(identify(deployment), {"spec": {"replicas": 0}}, "scale")
    for deployment in ours:
        if not any(_has_stopped(cluster, deployment) for _ in attempts(timeout)):
            raise EventstackError(
                f"the pods of {identify(deployment)} were still there after {timeout} s, so the next step did not "
                "start. See why they do not end, then run `pulumi up` again"
            )


def stopped_deployments(cluster: Cluster, namespace: str, names: Iterable[str]) -> list[Manifest]:
    if not (wanted := set(names)):
        return []
    listed = cluster.select("apps/v1", "Deployment", namespace, metadata_only=True)
    return [each for each in listed if each["metadata"]["name"] in wanted and annotation(each, STOPPED_AT) is not None]


def resume_deployments(cluster: Cluster, namespace: str, declared: Mapping[str, int | None], timeout: int) -> None:
    stopped = stopped_deployments(cluster, namespace, declared)
    for deployment in stopped:
        count, live = declared[deployment["metadata"]["name"]], cluster.get(identify(deployment))
        if live is not None and live["spec"]["replicas"] == 0:
            replicas = int(annotation(deployment, STOPPED_AT)) if count is None else count
            cluster.patch(identify(deployment), {"spec": {"replicas": replicas}}, "scale")
    for deployment in stopped:
        if not any(_is_rolled_out(cluster.get(identify(deployment))) for _ in attempts(timeout)):
            name = deployment["metadata"]["name"]
            raise EventstackError(
                f"{identify(deployment)} was started again, but is not ready after {timeout} s. See "
                f"`kubectl describe pods -n {namespace} -l app.kubernetes.io/name={name}`, then run `pulumi up` again"
            )
        cluster.patch(identify(deployment), {"metadata": {"annotations": {STOPPED_AT: None}}})


def _has_stopped(cluster: Cluster, deployment: Manifest) -> bool:
    live = cluster.get(identify(deployment))
    if live is not None and live["spec"]["replicas"]:
        # Not only once: an autoscaler may still act on what it saw before.
        cluster.patch(identify(deployment), {"spec": {"replicas": 0}}, "scale")
        return False
    if live is not None and not _is_rolled_out(live):
        return False
    # The Deployment's status leaves out the pods that are still terminating.
    labels = ",".join(f"{key}={value}" for key, value in deployment["spec"]["selector"]["matchLabels"].items())
    pods = cluster.select("v1", "Pod", deployment["metadata"]["namespace"], labels)
    return all(pod["status"].get("phase") in ("Succeeded", "Failed") for pod in pods)


def _is_rolled_out(deployment: Manifest | None) -> bool:
    if deployment is None or deployment["status"].get("observedGeneration", 0) < deployment["metadata"]["generation"]:
        return False
    counts = (deployment["status"].get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas"))
    return all(count == deployment["spec"]["replicas"] for count in counts)
