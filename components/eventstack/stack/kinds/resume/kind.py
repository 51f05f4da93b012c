"""Plans the return of the Deployments and CronJobs that a Run stopped."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from eventstack.model.changes import Change, Effect, Preview
from eventstack.model.differences import dig, inline
from eventstack.model.kind import Kind
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.plan import CLUSTER, Planned
from eventstack.stack.kinds.run.kind import Run
from eventstack.stack.kinds.run.stopped import downtime, held_field

_WORKLOADS = ("Deployment", "StatefulSet")


class ResumeKind(Kind):
    deciding = ("stops",)
    restores_service = True

    def sort_key(self, change: Change) -> tuple[Any, ...]:
        return (2, change.logical_name)

    def reinterpret(self, change: Change, preview: Preview) -> Iterator[Change]:
        """What a Run has stopped was not changed outside Pulumi."""
        for each in preview.beside(change, *_WORKLOADS, "CronJob") if _is_the_stacks(change) else ():
            key = held_field(each.outputs)
            if ours := [field for field in each.drifted if key and field.is_under("spec", key)]:
                changed = [*each.changed, *(field for field in ours if not field.overlaps(each.changed))]
                yield replace(each, changed=changed, drifted=[field for field in each.drifted if field not in ours])

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if _is_the_stacks(change):
            workloads = preview.beside(change, *_WORKLOADS)
            yield from (change.effect(text, drift=True) for text in downtime(each.outputs for each in workloads))
            yield from _counts(change, workloads)
        if change.action == "update" and not change.changed:
            place = change.logical_name.removesuffix("/resume")
            subject = inline(place.removesuffix("/cron-jobs").rpartition("/")[2])
            subject = f"the schedule of {subject}" if "cronJobs" in change.inputs else subject
            yield change.effect(f"an unfinished `up` left {subject} stopped, and it is started again", drift=True)


KIND = ResumeKind("Resume")


def _is_the_stacks(resume: Change) -> bool:
    return resume.logical_name == f"{resume.component}/resume"


def _counts(resume: Change, workloads: Sequence[Change]) -> Iterator[Effect]:
    before, after = (dig(inputs, "counts") or {} for inputs in (resume.live, resume.wanted))
    for each in workloads:
        if each.action == "delete" and each.name in after:
            yield resume.effect(f"remembers that {each.name} is scaled to {inline(after[each.name])}")
        elif each.wanted and each.name in before and dig(each.wanted, "spec", "replicas") is None:
            yield resume.effect(f"scales {each.name} back to {inline(before[each.name])}", "as before it was disabled")


def plan_resume(
    namespace: str,
    module: str | None,
    deployments: Sequence[Manifest],
    stopped_by: Sequence[Run],
    timeout: int,
    after: Iterable[str],
    disabled: Sequence[str] = (),
) -> Planned:
    """`disabled` names the Deployments that are left out for now, and whose scale is to return with them."""
    inputs = {
        "cluster": CLUSTER,
        "namespace": namespace,
        "deployments": list(map(_outline, deployments)),
        "stops": [run.once_for or run.stop for run in stopped_by],  # by which a preview foresees it
        "timeout": timeout,
        **non_empty(disabled=list(disabled)),
    }
    return Planned(KIND, f"{module}/resume" if module else "resume", inputs, tuple(dict.fromkeys(after)))


def plan_cron_resume(namespace: str, migration: Run, cron_jobs: Sequence[Manifest], after: Iterable[str]) -> Planned:
    """After they are written, or a missed run of the old version would start at once on the new schema."""
    entry = plan_resume(namespace, f"{migration.module}/cron-jobs", (), [migration], 0, after)
    declared = {each["metadata"]["name"]: each["spec"].get("suspend", False) for each in cron_jobs}
    return replace(entry, inputs=entry.inputs | {"cronJobs": declared})


def _outline(workload: Manifest) -> dict[str, Any]:
    kind = None if workload["kind"] == "Deployment" else workload["kind"]
    return non_empty(name=workload["metadata"]["name"], replicas=workload["spec"].get("replicas"), kind=kind)
