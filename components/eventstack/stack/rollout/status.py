"""Reports a stack's workloads, Jobs and CronJobs for `eventstack status`. Workloads and Jobs share a module's row."""

from collections.abc import Iterable, Iterator, Sequence

from eventstack.clients.kubernetes.rollout import (
    Diagnosis,
    Obstacle,
    blocking_pods,
    is_ready,
    last_termination,
    outdated_pods,
    rollout_obstacle,
    selector_of,
)
from eventstack.engine.status import StatusContext, seconds_since
from eventstack.model.differences import dig
from eventstack.model.health import Facts, ResourceStatus, StatusIssue, StatusTable, note, rounded_age
from eventstack.model.kind import Inputs, Planned
from eventstack.model.kubernetes.manifests import Manifest, annotation, controlled_by, has_labels, identify
from eventstack.model.kubernetes.names import LAYOUT_LABEL, MODULE_LABEL, STEP_LABEL
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.model.kubernetes.workloads import (
    SCALED_BY,
    container_statuses,
    has_finished_rollout,
    is_alive,
    is_rolled_out,
    is_updated_on_delete,
)
from eventstack.model.opaque import with_labels
from eventstack.model.problems import counted
from eventstack.objects.handler import presence_issues
from eventstack.stack.modules.images import split_image
from eventstack.stack.namespace import present_module_names
from eventstack.stack.rollout.live_jobs import COMPLETE, FAILED, ONCE_FOR, LiveJob, job_outcome
from eventstack.stack.rollout.resume import describe_downtime
from eventstack.stack.rollout.run import RunProperties, split_once_for

_CRASH_LOOP_RESTARTS = 3
_STEADY_SECONDS = 60
_RECENT_SECONDS = 3600
_OUTCOME_WORDS = {COMPLETE: "done", FAILED: "failed", None: "started"}


def _migration_cell(facts: Facts) -> str | None:
    last = facts["migration"]
    return last and f"{last['version']} {last['outcome']}, {rounded_age(last['ageSeconds'])} ago"


_MODULES_TABLE = StatusTable(
    "modules",
    {
        "wanted": lambda facts: ", ".join(facts["wanted"]),
        "running": lambda facts: ", ".join(facts["running"]),
        "ready": lambda facts: f"{facts['ready']}/{facts['replicas']}",
        "restarts": lambda facts: facts["restarts"],
        "migration": _migration_cell,
    },
    sort_key=1,
)


def _module_row(module: str, issues: Iterable[StatusIssue], **facts: object) -> ResourceStatus:
    blank: Facts = {"wanted": [], "running": [], "ready": 0, "replicas": 0, "restarts": 0, "migration": None}
    return ResourceStatus("module", module, list(issues), _MODULES_TABLE, blank | facts)


def run_status(entry: Planned, context: StatusContext) -> Iterator[ResourceStatus]:
    """Reports how the step's latest Job went. A Job that was cleaned up says nothing."""
    run = RunProperties(entry.inputs)
    if run.job is None:
        return
    labels = {MODULE_LABEL: run.module_label, STEP_LABEL: run.step}
    listed = context.list_objects("batch/v1", "Job", run.namespace).values()
    job = _newest(job for job in listed if has_labels(job, labels) and is_ours(job, context.component.owner))
    if job is None:
        return
    migration = {
        "version": split_once_for(annotation(job, ONCE_FOR) or "")[0],
        "outcome": _OUTCOME_WORDS[job_outcome(job)],
        "ageSeconds": round(seconds_since(job["status"].get("completionTime") or job["metadata"]["creationTimestamp"])),
    }
    issues = [] if job_outcome(job) == COMPLETE else [_job_issue(job, run, context)]
    # After a rename that failed, the state still has this Run under the former name.
    yield _module_row(
        _present_name(run.module_label, context), issues, migration=migration if run.step == "migrate" else None
    )


def _is_planned(job: Manifest, run: RunProperties) -> bool:
    """A Job from before a rename has another name than the planned one, but runs once for the same thing."""
    once_for = annotation(job, ONCE_FOR) or ""
    if job["metadata"]["name"] == dig(run.job, "metadata", "name") or once_for == run.once_for:
        return True
    # Where the server's address is a secret, only the version can be compared.
    return not isinstance(run.once_for, str) and split_once_for(once_for)[0] == run.version


def _job_issue(job: Manifest, run: RunProperties, context: StatusContext) -> StatusIssue:
    name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
    next_step = f"Correct that and run {context.up_command}."
    if job_outcome(job) == FAILED and not _is_planned(job, run):
        if not (context.component.is_from_state or context.is_assumed(dig(run.job, "metadata", "name"))):
            return note(f"the Job {name} failed, for a version that the config does not have")
        next_step += f" If you went back instead, run `kubectl delete job -n {namespace} {name}`."
    obstacle = LiveJob(context.cluster, job).obstacle()
    if obstacle is None:
        logs = f"kubectl logs -f -n {namespace} job/{name}"
        return StatusIssue(f"the Job {name} is running", f"Wait, or follow `{logs}`.")
    what = "failed" if job_outcome(job) else "has not started"
    return StatusIssue(f"the Job {name} {what}. {obstacle.cause}", next_step, detail=obstacle.log())


def cron_job_status(entry: Planned, context: StatusContext) -> Iterator[ResourceStatus]:
    issues, live = list(presence_issues(entry, context)), context.get_object(identify(entry.inputs))
    if live and not issues:
        if live["spec"].get("suspend") and not entry.inputs["spec"].get("suspend"):
            cause = "suspended, by hand or by an `up` that has not finished"
            issues.append(StatusIssue(cause, f"Run {context.up_command}."))
        namespace = live["metadata"]["namespace"]
        runs = controlled_by([live], context.list_objects("batch/v1", "Job", namespace).values())
        last = _newest(filter(job_outcome, runs))
        if last and job_outcome(last) == FAILED and (obstacle := LiveJob(context.cluster, last).obstacle()):
            name = last["metadata"]["name"]
            step = f"Correct that. This passes with its next good run, or `kubectl delete job -n {namespace} {name}`."
            issues.append(StatusIssue(f"its latest run, {name}, failed. {obstacle.cause}", step, detail=obstacle.log()))
    yield ResourceStatus(entry.kind.noun, entry.name, issues)


def _newest(jobs: Iterable[Manifest]) -> Manifest | None:
    return max(jobs, key=lambda job: job["metadata"]["creationTimestamp"], default=None)


def workload_status(entry: Planned, context: StatusContext) -> Iterator[ResourceStatus]:
    """Reports which version a Deployment or a StatefulSet runs, on how many pods, and what is wrong with them."""
    live = context.get_object(identify(entry.inputs))
    pods = _running_pods(live, context) if live else []
    issues = list(presence_issues(entry, context)) or list(_pod_issues(entry.inputs, live or {}, pods, context))
    if live is None:
        issues += _former_name_issues(entry.inputs, context)
    wanted_images = _images(with_labels(entry.inputs["spec"]["template"]))
    modules = _modules_by_container(entry.inputs, list(wanted_images), context)
    if not modules:
        yield ResourceStatus(entry.kind.noun, entry.name, issues)
    all_statuses = [(pod, status) for pod in pods for status in container_statuses(pod)]
    for container, module in modules.items():
        image, own_issues = wanted_images[container], list(issues)
        wanted, is_known = _version(image, image), not context.is_assumed(image)
        applied = _images(live["spec"]["template"]).get(container, ":none") if live else image
        if is_known and _version(applied, image) != wanted:
            cause = f"{wanted} is not deployed: {entry.name} has {_version(applied, image)}"
            own_issues.append(StatusIssue(cause, f"Run {context.up_command}."))
        statuses = [(pod, status) for pod, status in all_statuses if status["name"] == container]
        running = {_version(_images(pod)[container], image) for pod, status in statuses if "running" in status["state"]}
        yield _module_row(
            module,
            own_issues,
            wanted=[wanted] if is_known else [],
            running=sorted(running),
            ready=sum(map(is_ready, pods)),
            replicas=live["spec"]["replicas"] if live else entry.inputs["spec"].get("replicas", 1),
            # A sidecar's restarts count only where the pod belongs to one module.
            restarts=sum(status["restartCount"] for _, status in (statuses if len(modules) > 1 else all_statuses)),
        )


def _former_name_issues(planned: Manifest, context: StatusContext) -> Iterator[StatusIssue]:
    """A rename that failed may have stopped the module's Deployments under their former names."""
    if label := dig(planned, "metadata", "labels", MODULE_LABEL):
        listed = context.list_objects("apps/v1", "Deployment", planned["metadata"]["namespace"]).values()
        yield from _downtime_issues([each for each in listed if has_labels(each, {MODULE_LABEL: label})], context)


def _downtime_issues(workloads: Iterable[Manifest], context: StatusContext) -> list[StatusIssue]:
    next_step = f"Correct what it failed on, and run {context.up_command}."
    return [StatusIssue(text, next_step) for text in describe_downtime(workloads, _namespace_metadata(context))]


def _namespace_metadata(context: StatusContext) -> Inputs | None:
    return next((entry.inputs for entry in context.component.plan.of("Namespace")), None)


def _present_name(module_label: str, context: StatusContext) -> str:
    return present_module_names(_namespace_metadata(context)).get(module_label, module_label)


def _modules_by_container(manifest: Manifest, containers: Sequence[str], context: StatusContext) -> dict[str, str]:
    """Returns each main container's module under its present name. One of the user's own objects has none."""
    labels = manifest["metadata"].get("labels", {})
    if labels.get(LAYOUT_LABEL) == "light":
        services = context.component.plan.outputs.get("services", {})
        return {name: services[name]["module"] for name in containers if name in services}
    return {containers[0]: _present_name(labels[MODULE_LABEL], context)} if MODULE_LABEL in labels else {}


def _images(pod: Manifest) -> dict[str, str]:
    return {container["name"]: container["image"] for container in pod["spec"]["containers"]}


def _version(image: str, wanted_image: str) -> str:
    """Admission may rewrite the registry or add a digest, so a digest counts only where one is wanted."""
    _, tag, digest = split_image(image)
    return f"{tag}@{str(digest)[:19]}" if digest and "@" in wanted_image else tag or "latest"


def _running_pods(live: Manifest, context: StatusContext) -> list[Manifest]:
    namespace, owners = live["metadata"]["namespace"], [live]
    if live["kind"] == "Deployment":
        owners = controlled_by(owners, context.list_objects("apps/v1", "ReplicaSet", namespace, brief=True).values())
    pods = controlled_by(owners, context.list_objects("v1", "Pod", namespace).values())
    return [pod for pod in pods if is_alive(pod) and "deletionTimestamp" not in pod["metadata"]]


def _pod_issues(
    planned: Manifest, live: Manifest, pods: Sequence[Manifest], context: StatusContext
) -> Iterator[StatusIssue]:
    name, namespace = live["metadata"]["name"], live["metadata"]["namespace"]
    describe = f"`kubectl describe pods -n {namespace} -l {selector_of(live)}`"
    diagnosis = Diagnosis(context.cluster, live)
    if live["spec"]["replicas"] == 0:
        yield from _scaled_to_zero_issues(planned, live, context)
    elif blocking := blocking_pods(live, pods):
        cause = f"the pod {blocking[0]['metadata']['name']} is outdated and not ready, which holds up the rollout"
        yield StatusIssue(cause, f"Run {context.up_command}, which replaces it.")
    elif is_updated_on_delete(live) and (outdated := outdated_pods(live, pods)):
        first = min(outdated, key=is_ready)["metadata"]["name"]
        yield StatusIssue(
            f"{name} has {counted(len(outdated), 'outdated pod')}, and under `OnDelete` Kubernetes replaces none",
            f"Delete one at a time, beginning with `kubectl delete pod -n {namespace} {first}`.",
        )
    elif is_rolled_out(live) and all(map(is_ready, pods)):
        if outdated := outdated_pods(live, pods):
            yield note(f"the `partition` of {name} keeps {counted(len(outdated), 'pod')} from the update")
        for pod in pods:
            yield from _restart_issues(diagnosis, pod, describe)
    elif obstacle := rollout_obstacle(context.cluster, live) or _first_crash(diagnosis, pods):
        step = f"It may pass by itself; see {describe}." if obstacle.may_pass else f"Correct that; see {describe}."
        yield StatusIssue(obstacle.cause, step, detail=obstacle.log())
    else:
        ages = (seconds_since(pod["metadata"]["creationTimestamp"]) for pod in pods if not is_ready(pod))
        counts = f"{name} has {sum(map(is_ready, pods))} of {counted(live['spec']['replicas'], 'pod')} ready"
        if has_finished_rollout(live) and max(ages, default=0) <= context.max_lag:
            yield note(f"{counts} while it scales")
        else:
            is_rolling = live["status"].get("updatedReplicas", 0) < live["status"].get("replicas", 0)
            yield StatusIssue(f"{counts}{', and is rolling out' if is_rolling else ''}", f"Wait, or see {describe}.")


def _scaled_to_zero_issues(planned: Manifest, live: Manifest, context: StatusContext) -> Iterator[StatusIssue]:
    _, kind, namespace, name = identify(live)
    if downtime := _downtime_issues([live], context):
        yield from downtime
    elif planned["spec"].get("replicas"):
        yield StatusIssue(f"{name} was scaled to 0 outside the config", f"Run {context.up_command}.")
    elif "replicas" not in planned["spec"] and not annotation(live, SCALED_BY):
        scale = f"kubectl scale -n {namespace} {kind.lower()}/{name} --replicas=1"
        yield StatusIssue(f"{name} was scaled to 0 outside the config", f"Run `{scale}`, or set `replicas: 0`.")


def _last_exit(diagnosis: Diagnosis, pod: Manifest, status: Manifest) -> Obstacle:
    place = f"the container `{status['name']}` of the pod {pod['metadata']['name']}"
    subject = f"{place} has restarted {counted(status['restartCount'], 'time')}, and last"
    return diagnosis.container_exit(pod, status, subject)


def _first_crash(diagnosis: Diagnosis, pods: Sequence[Manifest]) -> Obstacle | None:
    """A wait for a rollout lets one crash pass, but it is why the pod is not ready."""
    for pod in pods:
        for status in container_statuses(pod):
            if last_termination(status).get("exitCode") and not status.get("ready"):
                return _last_exit(diagnosis, pod, status)
    return None


def _restart_issues(diagnosis: Diagnosis, pod: Manifest, describe: str) -> Iterator[StatusIssue]:
    """A container that starts well and then crashes is ready for a moment in each round."""
    for status in container_statuses(pod):
        started = dig(status, "state", "running", "startedAt")
        if started and last_termination(status):
            last_exit, age = _last_exit(diagnosis, pod, status), seconds_since(started)
            if status["restartCount"] >= _CRASH_LOOP_RESTARTS and age < _STEADY_SECONDS:
                yield StatusIssue(last_exit.cause, f"Correct that; see {describe}.", detail=last_exit.log())
            elif age < _RECENT_SECONDS:
                yield note(f"{last_exit.cause}; it has run for {rounded_age(age)} since")
