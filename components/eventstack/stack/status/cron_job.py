"""The status of a CronJob: how its latest run ended."""

from collections.abc import Iterator

from eventstack.engine.status import StatusContext
from eventstack.model.health import ResourceStatus, StatusIssue
from eventstack.model.kubernetes.manifests import controlled_by, identify
from eventstack.model.plan import Planned
from eventstack.objects.status import presence
from eventstack.stack.kinds.run.job import FAILED, LiveJob, outcome


def read(entry: Planned, look: StatusContext) -> Iterator[ResourceStatus]:
    identity, troubles = identify(entry.inputs), list(presence(entry, look))
    if not troubles and (live := look.live(identity)):
        if live["spec"].get("suspend") and not entry.inputs["spec"].get("suspend"):
            troubles.append(StatusIssue("suspended, by hand or by an `up` that has not finished", f"Run {look.up}."))
        runs = controlled_by([live], look.listed("batch/v1", "Job", identity.namespace).values())
        last = max(filter(outcome, runs), key=lambda job: job["metadata"]["creationTimestamp"], default=None)
        if last and outcome(last) == FAILED and (cause := LiveJob(look.cluster, last).hindrance()):
            name = last["metadata"]["name"]
            step = f"Correct that. This passes with its next good run, or `kubectl delete job -n {identity[2]} {name}`."
            troubles.append(StatusIssue(f"its latest run, {name}, failed. {cause.cause}", step, detail=cause.log()))
    yield ResourceStatus(entry.kind.noun, entry.name, troubles)
