"""Plans a Run, and words which Jobs run and what is down meanwhile."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from eventstack.model.changes import Change, Effect, Job, Preview
from eventstack.model.differences import dig, inline
from eventstack.model.kind import Kind
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.ownership import taking_of
from eventstack.model.kubernetes.used_keys import keys_used_by
from eventstack.model.opaque import Value, derive, leaves
from eventstack.model.owner import with_title, without_organization
from eventstack.model.plan import CLUSTER, OWNER, Inputs, Planned
from eventstack.model.problems import Findings
from eventstack.stack.database.marks import goes_by_name_alone
from eventstack.stack.kinds.run.database import database_move, database_of, migrated_versions, schema_ahead
from eventstack.stack.labels import MODULE

CREATE_LOGIN, RETIRE_LOGINS, MARK_DATABASE = "create-login", "retire-logins", "mark-database"
DONE_BEFORE = "doneBefore"
"""The input by which a Run records its Job as done without running it, since a former owner has."""
MUST_EXIST = "mustExist"
"""The input that says that a `create-database` Job only looks for the database."""
_WORKLOADS = ("Deployment", "StatefulSet")
_REQUIREMENT = re.compile(r"([^,=! ]+)(?:(!?=)([^,]*)| (notin) \(([^)]*)\))")


@dataclass(frozen=True)
class Run:
    """Stops some pods, then runs a Job unless it has run before. With neither, it only keeps its record."""

    module: str | None
    step: str
    job: Manifest | None = None
    once_for: Value | None = None
    """What the Job runs once for, such as a version."""
    stop: str | None = None
    """A label selector for the workloads to stop."""
    version: str | None = None
    allow_downgrade: bool = True
    on_delete: Manifest | None = None
    timeout: int = 600
    database: Inputs | None = None
    """The `id`, `name` and `server` of the one that it works on, by which a preview tells of a move."""
    first_name: str | None = None
    """Of a renamed module. Its record and the labels of its Jobs go by that."""
    aliases: tuple[str, ...] = ()
    elsewhere: tuple[str, str] | None = None
    """The namespace and the title of another stack, if the pods to stop are there."""

    def planned(self, namespace: str, after: Iterable[str], awaits_producers: bool) -> Planned:
        owner = derive(with_title, OWNER, self.elsewhere[1]) if self.elsewhere else OWNER
        inputs = non_empty(
            cluster=CLUSTER,
            # The namespace's mark keeps other organizations out, and a change here would stop pods again.
            owner=derive(without_organization, owner),
            namespace=self.elsewhere[0] if self.elsewhere else namespace,
            module=None if self.elsewhere else self.module,
            firstName=self.first_name,
            step=self.step,
            job=self.job,
            onceFor=self.once_for,
            stop=self.stop,
            version=self.version,
            allowDowngrade=None if self.allow_downgrade else False,
            onDelete=self.on_delete,
            timeout=self.timeout,
            database=self.database,
        )
        if self.job and awaits_producers:  # this holds it back until all that it refers to exists
            inputs["ready"] = derive(lambda *_: True, *keys_used_by(self.job), conceals=True)
        name = f"{self.first_name or self.module}/{self.step}" if self.module else self.step
        return Planned(KIND, name, inputs, tuple(dict.fromkeys(after)), aliases=self.aliases)


class RunKind(Kind):
    # The Job's manifest is not among them: a change to it alone waits for the next version.
    deciding = ("cluster", "namespace", "owner", "onceFor", "stop", "onDelete")

    def manifest(self, entry: Planned) -> Manifest | None:
        return entry.inputs.get("job")

    def vet(self, entry: Planned, live: Inputs, owner: str, findings: Findings) -> Planned:
        return replace(entry, taking=taking_of(live, None, owner, findings, adopts=entry.adopts))

    def stored(self, inputs: Inputs) -> Inputs:
        """With the Job's `spec` as JSON text, which a preview prints as a tree all the same.

        Pulumi's cost is per value, and Jobs would be a third of a stack's inputs. A `spec` that holds an Output stays
        a tree, or one unknown would hide all of it.
        """
        spec = inputs.get("job", {}).get("spec")
        if spec is None or any(leaf is not OWNER for leaf in leaves(spec)):
            return inputs
        return inputs | {"job": inputs["job"] | {"spec": derive(partial(json.dumps, separators=(",", ":")), spec)}}

    def foreseen(self, change: Change) -> Change:
        return replace(change, outputs={"done": [dig(change.live, "onceFor")]})

    def sort_key(self, change: Change) -> tuple[Any, ...]:
        step = change.inputs["step"]
        return (1, step.startswith(("post-upgrade", RETIRE_LOGINS)), change.inputs.get("module", ""), step == "migrate")

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.live and change.wanted and (move := database_move(change.live, change.wanted)):
            tally = ("leaves behind", "database", f"{change.component}/{change.inputs['module']}")
            yield change.effect(move.text, destructive=move.is_certain, tally=tally)
        if change.action == "same":
            return
        inputs = change.inputs
        stopped = list(_stopped(change, preview))
        if change.action == "delete":
            yield from _removal(change)
        elif "job" in inputs and DONE_BEFORE not in inputs and inputs["onceFor"] not in change.outputs.get("done", ()):
            yield replace(_job_effect(change, stopped), job=_job(change, inputs["job"], inputs["step"]))
        elif stopped and "job" not in inputs:
            yield change.effect(f"stops {', '.join(stopped)} before the new pods start")
        if change.action == "update" and "job" in inputs and "version" in inputs:
            yield from _going_back(change, preview)


KIND = RunKind("Run")


def is_upgrade_step(step: str) -> bool:
    """Whether it is a migration or a hook."""
    return step == "migrate" or step.startswith(("pre-upgrade", "post-upgrade"))


def _job(run: Change, manifest: Manifest, step: str) -> Job:
    name = inline(dig(manifest, "metadata", "name"))
    return Job(run.component, inline(run.inputs.get("namespace")), name, run.inputs["module"], step)


def _job_effect(run: Change, stopped: list[str]) -> Effect:
    module, step = run.inputs["module"], run.inputs["step"]
    if MUST_EXIST in run.inputs:
        return run.effect(f"checks that the {module} database exists")
    if step == "create-database":
        return run.effect(f"creates the {module} database, unless it exists")
    if step == MARK_DATABASE:
        return run.effect(f"writes the new name of its owner on the {module} database")
    if step == CREATE_LOGIN:
        return run.effect(f"gives {module} a new login of its own, and closes its database to others")
    if step == RETIRE_LOGINS:
        return run.effect(f"ends any earlier login of {module}, once its pods have the new one")
    text = f"runs the {module} migration" if step == "migrate" else f"runs the {module} hook {step}"
    if stopped:
        text += f", {module if MODULE in run.inputs['stop'] else f'all of {run.component}'} is down meanwhile"
    versions = dict.fromkeys(filter(None, (dig(inputs, "version") for inputs in (run.live, run.wanted))))
    return run.effect(text, " → ".join(map(inline, versions)))


def _going_back(run: Change, preview: Preview) -> Iterator[Effect]:
    before, reason = run.live or {}, ""
    if preview.base is None:
        migrated = migrated_versions(run.outputs.get("done", ()), database_of(run.inputs))
    else:
        move = database_move(before, run.inputs)
        migrated = [before["version"]] if "job" in before and not (move and move.is_certain) else []
        reason = "its migration runs only if it has not run before"
        if run.inputs.get("allowDowngrade") is False:
            reason = "`up` refuses this until `database.migrate.allowDowngrade` is true"
    if ahead := schema_ahead(run.inputs, migrated):
        yield run.effect(ahead, reason)


def _removal(run: Change) -> Iterator[Effect]:
    module = run.inputs.get("module", "")
    if "onDelete" in run.inputs and not goes_by_name_alone(run.inputs["onDelete"]):
        tally, job = (
            ("drops", "database", f"{run.component}/{module}"),
            _job(run, run.inputs["onDelete"], "drop-database"),
        )
        effect = run.effect(f"drops the {module} database", "the stack is ephemeral", tally=tally, job=job)
        yield replace(effect, destructive=True, loses_data=True)
    elif run.inputs["step"] == "create-database":
        yield run.effect(f"keeps the {module} database, which is no longer managed")


def _stopped(run: Change, preview: Preview) -> Iterator[str]:
    is_elsewhere = "firstName" in run.inputs and "module" not in run.inputs
    for each in preview.resources if is_elsewhere else preview.beside(run, *_WORKLOADS):
        is_there = each.kind.name in _WORKLOADS and each.full_name == f"{run.inputs['namespace']}/{each.name}"
        if (is_there or not is_elsewhere) and _selects(run.inputs.get("stop"), each):
            yield each.full_name if is_elsewhere else each.name


def _selects(selector: object, deployment: Change) -> bool:
    if not (isinstance(selector, str) and deployment.live) or dig(deployment.live, "spec", "replicas") == 0:
        return False
    labels = dig(deployment.live, "metadata", "labels") or {}
    return all(
        labels.get(key) not in excluded.split(",") if notin else (labels.get(key) == value) == (operator == "=")
        for key, operator, value, notin, excluded in _REQUIREMENT.findall(selector)
    )
