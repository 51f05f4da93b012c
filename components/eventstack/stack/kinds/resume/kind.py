"""Plans the return of the Deployments and CronJobs that a Run stopped."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from eventstack.core.changes import Change, Effect, Preview
from eventstack.core.differences import inline
from eventstack.core.kind import Kind
from eventstack.core.plan import CLUSTER, Planned
from eventstack.kube.manifests import Manifest, present
from eventstack.stack.kinds.run.kind import Run


class ResumeKind(Kind):
    deciding = ("stops",)
    restores_service = True

    def turn(self, change: Change) -> tuple[Any, ...]:
        return (2, change.logical_name)

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action == "update" and not change.changed:
            place = change.logical_name.removesuffix("/resume")
            subject = inline(place.removesuffix("/cron-jobs").rpartition("/")[2])
            subject = f"the schedule of {subject}" if "cronJobs" in change.inputs else subject
            yield change.effect(f"an unfinished `up` left {subject} stopped, and it is started again", drift=True)


KIND = ResumeKind("Resume")


def plan_resume(
    namespace: str,
    module: str | None,
    deployments: Sequence[Manifest],
    stopped_by: Sequence[Run],
    timeout: int,
    after: Iterable[str],
) -> Planned:
    inputs = {
        "cluster": CLUSTER,
        "namespace": namespace,
        "deployments": list(map(_outline, deployments)),
        "stops": [run.once_for or run.stop for run in stopped_by],  # by which a preview foresees it
        "timeout": timeout,
    }
    return Planned(KIND, f"{module}/resume" if module else "resume", inputs, tuple(dict.fromkeys(after)))


def plan_cron_resume(namespace: str, migration: Run, cron_jobs: Sequence[Manifest], after: Iterable[str]) -> Planned:
    """After they are written, or a missed run of the old version would start at once on the new schema."""
    entry = plan_resume(namespace, f"{migration.module}/cron-jobs", (), [migration], 0, after)
    declared = {each["metadata"]["name"]: each["spec"].get("suspend", False) for each in cron_jobs}
    return replace(entry, inputs=entry.inputs | {"cronJobs": declared})


def _outline(workload: Manifest) -> dict[str, Any]:
    kind = None if workload["kind"] == "Deployment" else workload["kind"]
    return present(name=workload["metadata"]["name"], replicas=workload["spec"].get("replicas"), kind=kind)
