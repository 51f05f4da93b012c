"""What a stack carries over from the former owner of its objects: its generated values, and the Jobs that have run."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pulumi

from eventstack.adoption.brokers import with_former_owners
from eventstack.adoption.cutover import with_safe_cutover
from eventstack.adoption.former import former_of, images_of, record_of
from eventstack.adoption.predecessor import predecessors_of
from eventstack.adoption.steps import with_adoption_steps
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.engine.component import Component
from eventstack.model.adoption import TakeoverReport
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.names import MODULE_LABEL
from eventstack.model.kubernetes.workloads import has_finished_rollout
from eventstack.model.opaque import substitute
from eventstack.model.plan import Planned
from eventstack.model.wording import listed
from eventstack.stack.namespace_handler import is_locked
from eventstack.stack.plan.stack import StackPlan
from eventstack.stack.rollout.live_jobs import COMPLETE, job_outcome
from eventstack.stack.rollout.run import DONE_BEFORE, MUST_EXIST, is_upgrade_step


def with_adoption(component: Component, cluster: Cluster, plan: StackPlan) -> StackPlan:
    """For a vetted plan."""
    predecessors = predecessors_of(plan)
    if any(entry.taking for entry in plan.resources):
        taken = [each for each in (*plan.of("Deployment"), *plan.of("StatefulSet")) if each.taking]
        running = {each.key: live for each in taken if (live := cluster.get(identify(each.inputs)))}
        migrated = dict(pair for each in predecessors for pair in each.migrated(cluster, plan).items())
        plan = _carrying_over(component, cluster, plan, set(_upgraded(cluster, plan, running, migrated)))
        plan = _with_their_databases(plan, taken)
        plan = with_safe_cutover(plan, running, component.findings)
        _tell_of_namespace(component, cluster, plan.resources[0])
    plan = with_adoption_steps(component, with_former_owners(component, plan), [each.group for each in predecessors])
    for each in predecessors:
        plan = each.prepare(cluster, plan, component.findings)
    return plan


def _tell_of_namespace(component: Component, cluster: Cluster, entry: Planned) -> None:
    live = None if entry.taking else cluster.get(ObjectId("v1", "Namespace", None, entry.inputs["name"]))
    if live and not is_locked(cluster, live):
        title = f"namespace {entry.inputs['name']}"
        effect = f"{title} is used as it is, and stays when the stack goes"
        pulumi.log.warn(str(TakeoverReport(title, str(former_of(live)), [(effect, False)])), component)


def _with_their_databases(plan: StackPlan, workloads: list[Planned]) -> StackPlan:
    labels = {dig(each.inputs, "metadata", "labels", MODULE_LABEL) for each in workloads}
    steps = {f"Run {label}/create-database" for label in labels}
    entries = (
        requiring_database(each) if each.key in steps and "job" in each.inputs else each for each in plan.resources
    )
    return replace(plan, resources=list(entries))


def _carrying_over(component: Component, cluster: Cluster, plan: StackPlan, upgraded: set[str]) -> StackPlan:
    secrets = [each.name for each in plan.of("Secret") if each.taking and not each.taking.is_applied]
    skipped: list[str] = []

    def amended(entry: Planned) -> Planned:
        if entry.kind.name == "Generated":
            return replace(entry, inputs=entry.inputs | {"adopted": secrets})
        if entry.kind.name != "Run" or "job" not in entry.inputs:
            return entry
        job = entry.taking and cluster.get(identify(entry.inputs["job"]))
        if job and job_outcome(job) != COMPLETE:
            component.findings.error(
                f"{identify(job)}, from {former_of(job)}, has not succeeded",
                "Wait until it has, or delete the Job.",
            )
        if not (job or (is_upgrade_step(entry.inputs["step"]) and entry.inputs["module"] in upgraded)):
            return entry
        skipped.append(entry.name)
        return replace(entry, inputs=entry.inputs | {DONE_BEFORE: True})

    plan = replace(plan, resources=list(map(amended, plan.resources)))
    if skipped:
        component.findings.warn(
            f"the former owner has finished {listed(skipped)} for this version, so that does not run"
        )
    return plan


def _upgraded(
    cluster: Cluster, plan: StackPlan, running: Mapping[str, Manifest], migrated: Mapping[str, str]
) -> Iterator[str]:
    """The modules that the former owner has brought to the version in the config."""
    workloads = [(each, running[each.key]) for each in plan.resources if each.key in running]
    jobs = cluster.select("batch/v1", "Job", plan.stack.namespace) if workloads else []
    unfinished = {
        image for job in jobs if job_outcome(job) != COMPLETE and not _is_a_cron_run(job) for image in images_of(job)
    }
    for name, module in plan.modules.items():
        own = [
            (each, live)
            for each, live in workloads
            if dig(each.inputs, "metadata", "labels", MODULE_LABEL) == module.first_name
        ]
        if name in migrated:
            yield from [name] if migrated[name] == module.version and own else ()
        elif own and all(_ran_this_version(each, live, unfinished) for each, live in own):
            yield name


def _ran_this_version(entry: Planned, live: Manifest, unfinished: set[str]) -> bool:
    """Without a record of migrations, a finished rollout of the same image is the proof."""
    assert entry.taking is not None
    record = record_of(live) if entry.taking.is_begun else None
    image, former_images = images_of(entry.inputs)[0], record.images if record else images_of(live)
    return (
        image in former_images and image not in unfinished and (entry.taking.is_applied or has_finished_rollout(live))
    )


def _is_a_cron_run(job: Manifest) -> bool:
    return any(owner["kind"] == "CronJob" for owner in job["metadata"].get("ownerReferences") or ())


_REQUIRE_SQL = r"""SELECT format('DO %L', format('BEGIN RAISE USING MESSAGE = %L, HINT = %L; END',
  format('the database %I does not exist, so it is not the one that the adopted pods use', :'name'),
  'Set `database.name` and `postgres.url` to theirs. If they have none, adopt the module without `database` first.'))
WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = :'name') \gexec
"""


def requiring_database(run: Planned) -> Planned:
    """The step that creates a database, made to fail instead where there is none."""
    job = substitute(
        run.inputs["job"],
        lambda variable: variable | {"value": _REQUIRE_SQL + variable["value"]},
        lambda part: isinstance(part, dict) and part.get("name") == "SQL",
    )
    return replace(run, inputs=run.inputs | {"job": job, MUST_EXIST: True})
