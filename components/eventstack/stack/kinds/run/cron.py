"""Keeps a module's CronJobs from running beside its shutdown migration. The mark outlives a failed or killed run."""

from collections.abc import Iterable, Mapping, Sequence

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.model.kubernetes.manifests import Manifest, annotation, identify
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.stack.kinds.run.job import LiveJob, outcome
from eventstack.stack.kinds.run.stopped import SUSPENDED
from eventstack.stack.labels import MODULE


def suspend_cron_jobs(cluster: Cluster, namespace: str, owner: str, module: str) -> list[Manifest]:
    listed = cluster.select("batch/v1", "CronJob", namespace, f"{MODULE}={module}", metadata_only=True)
    ours = [cron_job for cron_job in listed if is_ours(cron_job, owner)]
    for cron_job in ours:
        _set(cluster, cron_job, "true", suspend=True)
    return ours


def await_runs(cluster: Cluster, cron_jobs: Sequence[Manifest], timeout: int) -> None:
    """A run that has begun is not cut short. It looks again afterwards, for one that was just being made."""
    uids, passed = {cron_job["metadata"]["uid"] for cron_job in cron_jobs}, set[str]()

    def runs() -> list[Manifest]:
        return [
            job
            for job in cluster.select("batch/v1", "Job", cron_jobs[0]["metadata"]["namespace"])
            if any(owner["uid"] in uids for owner in job["metadata"].get("ownerReferences", ()))
            and not (outcome(job) or job["metadata"]["uid"] in passed)
        ]

    while unfinished := runs():
        LiveJob(cluster, unfinished[0]).get_past(timeout)
        passed.add(unfinished[0]["metadata"]["uid"])


def suspended_cron_jobs(cluster: Cluster, namespace: str, names: Iterable[str]) -> list[Manifest]:
    if not (wanted := set(names)):
        return []
    listed = cluster.select("batch/v1", "CronJob", namespace, metadata_only=True)
    return [each for each in listed if each["metadata"]["name"] in wanted and annotation(each, SUSPENDED)]


def resume_cron_jobs(cluster: Cluster, namespace: str, declared: Mapping[str, bool]) -> None:
    """`declared` has each one's own `suspend`."""
    for cron_job in suspended_cron_jobs(cluster, namespace, declared):
        _set(cluster, cron_job, None, suspend=declared[cron_job["metadata"]["name"]])


def _set(cluster: Cluster, cron_job: Manifest, mark: str | None, *, suspend: bool) -> None:
    cluster.patch(identify(cron_job), {"metadata": {"annotations": {SUSPENDED: mark}}, "spec": {"suspend": suspend}})
