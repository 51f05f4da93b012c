"""The status of a Run: how its latest Job went. One that was cleaned up says nothing."""

from collections.abc import Iterator

from eventstack.engine.status import StatusContext, seconds_since
from eventstack.model.health import ResourceStatus, StatusIssue, note
from eventstack.model.kubernetes.manifests import Manifest, annotation, has_labels
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.model.plan import Planned
from eventstack.stack.kinds.run.job import COMPLETE, FAILED, LiveJob, outcome
from eventstack.stack.kinds.run.jobs import ONCE_FOR
from eventstack.stack.labels import MODULE, STEP
from eventstack.stack.status.table import module_reading

_OUTCOMES = {COMPLETE: "done", FAILED: "failed", None: "started"}


def read(entry: Planned, look: StatusContext) -> Iterator[ResourceStatus]:
    inputs = entry.inputs
    if "job" not in inputs:
        return
    labels = {MODULE: inputs["module"], STEP: inputs["step"]}
    listed = look.listed("batch/v1", "Job", inputs["namespace"]).values()
    jobs = [job for job in listed if has_labels(job, labels) and is_ours(job, look.component.owner)]
    if (job := max(jobs, key=lambda each: each["metadata"]["creationTimestamp"], default=None)) is None:
        return
    migration = {
        "version": (annotation(job, ONCE_FOR) or "").partition(" in ")[0].partition("@")[0],
        "outcome": _OUTCOMES[outcome(job)],
        "ageSeconds": round(seconds_since(job["status"].get("completionTime") or job["metadata"]["creationTimestamp"])),
    }
    troubles = [] if outcome(job) == COMPLETE else [_trouble(job, inputs["job"]["metadata"]["name"], look)]
    yield module_reading(inputs["module"], troubles, migration=migration if inputs["step"] == "migrate" else None)


def _trouble(job: Manifest, planned_name: str, look: StatusContext) -> StatusIssue:
    name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
    if outcome(job) == FAILED and name != planned_name:
        if not (look.component.is_from_state or look.is_assumed(planned_name)):
            return note(f"the Job {name} failed, for a version that the config does not have")
        instead = f" If you went back instead, run `kubectl delete job -n {namespace} {name}`."
    else:
        instead = ""
    if (cause := LiveJob(look.cluster, job).hindrance()) is None:
        return StatusIssue(
            f"the Job {name} is running", f"Wait, or follow `kubectl logs -f -n {namespace} job/{name}`."
        )
    what = "failed" if outcome(job) else "has not started"
    return StatusIssue(
        f"the Job {name} {what}. {cause.cause}", f"Correct that and run {look.up}.{instead}", detail=cause.log()
    )
