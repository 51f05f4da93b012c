"""Which Jobs run, and what is down meanwhile."""

import re
from collections.abc import Iterable, Iterator, Sequence

from eventstack.cli.review.fields import dig, inline
from eventstack.cli.review.model import Effect, Job, Resource
from eventstack.stack.labels import MODULE

_REQUIREMENT = re.compile(r"([^,=! ]+)(?:(!?=)([^,]*)| (notin) \(([^)]*)\))")


def jobs(resources: Iterable[Resource]) -> list[Job]:
    found = []
    for run in resources:
        if manifest := _job_of(run):
            step = "drop-database" if run.action == "delete" else run.inputs["step"]
            name = inline(dig(manifest, "metadata", "name"))
            found.append(Job(run.component, run.namespace, name, run.inputs["module"], step))
    return sorted(found, key=lambda job: (job.component, job.module))


def _job_of(run: Resource) -> object:
    if not run.is_own("Run") or run.action == "same":
        return None
    if run.action == "delete":
        return run.inputs.get("onDelete")
    return run.inputs.get("job") if run.inputs.get("onceFor") not in run.done else None


def effects(members: Sequence[Resource]) -> Iterator[Effect]:
    """`members` are one component's resources."""
    deployments = [each for each in members if each.is_object("Deployment") and each.live]
    runs = [each for each in members if each.is_own("Run") and each.action != "same"]
    for run in sorted(runs, key=_turn):
        stopped = [each.name for each in deployments if _selects(run.inputs.get("stop"), each)]
        if run.action == "delete":
            yield from _removal(run)
        elif _job_of(run):
            yield _job_effect(run, stopped)
        elif stopped and "job" not in run.inputs:
            yield Effect(f"stops {', '.join(stopped)} before the new pods start", run.component)
    for resume in (each for each in members if each.is_own("Resume") and each.action == "update"):
        if not resume.changed:
            subject = inline(resume.logical_name.removesuffix("/resume").rpartition("/")[2])
            text = f"an unfinished `up` left {subject} stopped, and it is started again"
            yield Effect(text, resume.component, drift=True)


def _turn(run: Resource) -> tuple[bool, str, bool]:
    step = run.inputs["step"]
    return step.startswith("post-upgrade"), run.inputs.get("module", ""), step == "migrate"


def _job_effect(run: Resource, stopped: list[str]) -> Effect:
    module, step = run.inputs["module"], run.inputs["step"]
    if step == "create-database":
        return Effect(f"creates the {module} database, unless it exists", run.component)
    text = f"runs the {module} migration" if step == "migrate" else f"runs the {module} hook {step}"
    if stopped:
        text += f", {module if MODULE in run.inputs['stop'] else f'all of {run.component}'} is down meanwhile"
    versions = dict.fromkeys(filter(None, (dig(inputs, "version") for inputs in (run.live, run.wanted))))
    return Effect(text, run.component, " → ".join(map(inline, versions)))


def _removal(run: Resource) -> Iterator[Effect]:
    module = run.inputs.get("module", "")
    if "onDelete" in run.inputs:
        tally = ("drops", "database", f"{run.component}/{module}")
        text = f"drops the {module} database"
        yield Effect(text, run.component, "the stack is ephemeral", destructive=True, loses_data=True, tally=tally)
    elif run.inputs["step"] == "create-database":
        yield Effect(f"keeps the {module} database, which is no longer managed", run.component)


def _selects(selector: object, deployment: Resource) -> bool:
    if not isinstance(selector, str) or dig(deployment.live, "spec", "replicas") == 0:
        return False
    labels = dig(deployment.live, "metadata", "labels") or {}
    return all(
        labels.get(key) not in excluded.split(",") if notin else (labels.get(key) == value) == (operator == "=")
        for key, operator, value, notin, excluded in _REQUIREMENT.findall(selector)
    )
