"""Stops workloads and CronJobs in the cluster, and starts them again.

What is needed to start them again is kept in annotations, so it outlives a failed or killed run. Scaling goes through
`/scale`, which leaves `spec.replicas` free for the next apply.
"""

import json
from collections.abc import Collection, Mapping, Sequence

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.deletion import retain_claims
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.clients.kubernetes.rollout import await_rollout, selector_of
from eventstack.model.diagnostics import warn
from eventstack.model.differences import dig
from eventstack.model.kubernetes.fields import our_fields
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation, controlled_by, identify
from eventstack.model.kubernetes.names import MODULE_LABEL
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.model.kubernetes.workloads import (
    KEDA_API_VERSION,
    PAUSED_REPLICAS,
    SCALED_BY,
    SCALED_OBJECT,
    is_alive,
    is_rolled_out,
)
from eventstack.model.owner import Owner
from eventstack.model.problems import EventstackError
from eventstack.model.waiting import attempts
from eventstack.stack.rollout.live_jobs import LiveJob, job_outcome
from eventstack.stack.rollout.resume import STOPPED_AT, STOPPED_FOR, SUSPENDED

_KEDA_PAUSED_FROM = "eventstack.dev/paused-keda-from"
"""This holds, as JSON, the pause that someone had set before ours. The workload has it, as it outlives its scaler."""


def stop_workloads(
    cluster: Cluster, namespace: str, owner: Owner, selector: str, timeout: int, purpose: str | None = None
) -> bool:
    """Scales our Deployments and StatefulSets to zero, and waits for their pods to end. Tells if there were any."""
    listed = cluster.select("apps/v1", "Deployment", namespace, selector)
    try:
        listed += cluster.select("apps/v1", "StatefulSet", namespace, selector)
    except ClusterError as error:
        if error.status != 403:  # a deployer that may not list them has made none
            raise
    ours = [workload for workload in listed if is_ours(workload, owner)]
    for workload in ours:
        _pause_keda(cluster, workload)
        retain_claims(cluster, workload, "whenScaled")
        count = annotation(workload, STOPPED_AT) or str(workload["spec"]["replicas"])
        _annotate(cluster, workload, {STOPPED_AT: count, STOPPED_FOR: purpose})
        _scale(cluster, workload, 0)
    for workload in ours:
        if not any(_has_stopped(cluster, workload) for _ in attempts(timeout)):
            raise EventstackError(
                f"the pods of {identify(workload)} were still there after {timeout} s, so the next step did not "
                "start. See why they do not end, then run `pulumi up` again"
            )
    return bool(ours)


def stopped_workloads(cluster: Cluster, namespace: str, wanted: Collection[tuple[str, str]]) -> list[Manifest]:
    """Returns the metadata of the stopped workloads among these kinds and names."""
    return [
        each
        for kind in sorted({kind for kind, _ in wanted})
        for each in cluster.select("apps/v1", kind, namespace, metadata_only=True)
        if (kind, each["metadata"]["name"]) in wanted and annotation(each, STOPPED_AT) is not None
    ]


def resume_workloads(
    cluster: Cluster, namespace: str, declared: Mapping[tuple[str, str], int | None], timeout: int
) -> None:
    """A count that the config declares wins over the one that was saved."""
    stopped = stopped_workloads(cluster, namespace, declared)
    for workload in stopped:
        _resume_keda(cluster, workload)
        count, live = declared[workload["kind"], workload["metadata"]["name"]], cluster.get(identify(workload))
        if live is not None and live["spec"]["replicas"] == 0:
            _scale(cluster, workload, int(annotation(workload, STOPPED_AT)) if count is None else count)
    for workload in stopped:
        await_rollout(cluster, identify(workload), timeout, warn)
        _annotate(cluster, workload, {STOPPED_AT: None, STOPPED_FOR: None})


def manual_counts(cluster: Cluster, namespace: str, names: Collection[str]) -> dict[str, int]:
    """Returns the scale of these Deployments where the config sets none. A new one has one pod, so 1 is left out."""
    listed = cluster.select("apps/v1", "Deployment", namespace) if names else ()
    counts = {
        live["metadata"]["name"]: int(annotation(live, STOPPED_AT) or live["spec"]["replicas"])
        for live in listed
        if live["metadata"]["name"] in names and _is_scaled_by_others(live)
    }
    return {name: count for name, count in counts.items() if count != 1}


def restore_counts(cluster: Cluster, namespace: str, counts: Mapping[str, int], timeout: int) -> None:
    found = (cluster.get(ObjectId("apps/v1", "Deployment", namespace, name)) for name in counts)
    returning = [live for live in found if live and _is_scaled_by_others(live)]
    for live in returning:
        _scale(cluster, live, counts[live["metadata"]["name"]])
    for live in returning:
        await_rollout(cluster, identify(live), timeout, warn)


def suspend_cron_jobs(cluster: Cluster, namespace: str, owner: Owner, module_label: str) -> list[Manifest]:
    listed = cluster.select("batch/v1", "CronJob", namespace, f"{MODULE_LABEL}={module_label}", metadata_only=True)
    ours = [cron_job for cron_job in listed if is_ours(cron_job, owner)]
    for cron_job in ours:
        cluster.patch(identify(cron_job), {"metadata": {"annotations": {SUSPENDED: "true"}}, "spec": {"suspend": True}})
    return ours


def await_cron_runs(cluster: Cluster, cron_jobs: Sequence[Manifest], timeout: int) -> None:
    """Lets each run that has begun end. It lists them again each time, in case one was just being created."""
    namespace, awaited = cron_jobs[0]["metadata"]["namespace"], set[str]()
    while True:
        runs = controlled_by(cron_jobs, cluster.select("batch/v1", "Job", namespace))
        unfinished = [job for job in runs if not job_outcome(job) and job["metadata"]["uid"] not in awaited]
        if not unfinished:
            return
        LiveJob(cluster, unfinished[0]).finish_or_delete(timeout)
        awaited.add(unfinished[0]["metadata"]["uid"])


def suspended_cron_jobs(cluster: Cluster, namespace: str, names: Collection[str]) -> list[Manifest]:
    listed = cluster.select("batch/v1", "CronJob", namespace, metadata_only=True) if names else ()
    return [each for each in listed if each["metadata"]["name"] in names and annotation(each, SUSPENDED)]


def resume_cron_jobs(cluster: Cluster, namespace: str, declared_suspend: Mapping[str, bool]) -> None:
    for cron_job in suspended_cron_jobs(cluster, namespace, declared_suspend):
        spec = {"suspend": declared_suspend[cron_job["metadata"]["name"]]}
        cluster.patch(identify(cron_job), {"metadata": {"annotations": {SUSPENDED: None}}, "spec": spec})


def _has_stopped(cluster: Cluster, workload: Manifest) -> bool:
    live = cluster.get(identify(workload))
    if live is not None and live["spec"]["replicas"]:
        _scale(cluster, workload, 0)  # an autoscaler may still act on what it saw before
        return False
    if live is not None and not is_rolled_out(live):
        return False
    # The workload's status leaves out the pods that are still terminating.
    pods = cluster.select("v1", "Pod", workload["metadata"]["namespace"], selector_of(workload))
    # A service that has gained or lost `storage` may have both kinds of workload, with the same selector.
    other = "StatefulSet" if workload["kind"] == "Deployment" else "ReplicaSet"
    own = (pod for pod in pods if all(each["kind"] != other for each in pod["metadata"].get("ownerReferences", ())))
    return not any(map(is_alive, own))


def _is_scaled_by_others(live: Manifest) -> bool:
    """Tells whether we applied the Deployment, but without `replicas`."""
    fields = dig(our_fields(live), "f:spec")
    return bool(fields) and "f:replicas" not in fields


def _pause_keda(cluster: Cluster, workload: Manifest) -> None:
    """Unlike a HorizontalPodAutoscaler, KEDA would scale the workload up from zero."""
    if annotation(workload, SCALED_BY) and (scaler := _scaled_object(cluster, workload)):
        if annotation(workload, _KEDA_PAUSED_FROM) is None:
            _annotate(cluster, workload, {_KEDA_PAUSED_FROM: json.dumps(annotation(scaler, PAUSED_REPLICAS))})
        _annotate(cluster, scaler, {PAUSED_REPLICAS: "0"})


def _resume_keda(cluster: Cluster, workload: Manifest) -> None:
    if (before := annotation(workload, _KEDA_PAUSED_FROM)) is not None:
        if scaler := _scaled_object(cluster, workload):
            _annotate(cluster, scaler, {PAUSED_REPLICAS: json.loads(before)})
        _annotate(cluster, workload, {_KEDA_PAUSED_FROM: None})


def _scaled_object(cluster: Cluster, workload: Manifest) -> Manifest | None:
    metadata = workload["metadata"]
    return cluster.get(ObjectId(KEDA_API_VERSION, SCALED_OBJECT, metadata["namespace"], metadata["name"]))


def _scale(cluster: Cluster, workload: Manifest, replicas: int) -> None:
    cluster.patch(identify(workload), {"spec": {"replicas": replicas}}, "scale")


def _annotate(cluster: Cluster, live: Manifest, annotations: Mapping[str, str | None]) -> None:
    cluster.patch(identify(live), {"metadata": {"annotations": annotations}})
