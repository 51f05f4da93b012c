"""The status of a Deployment or a StatefulSet: which version runs, on how many pods, and why not."""

from collections.abc import Iterator, Sequence

from eventstack.clients.kubernetes.diagnosis import Diagnosis, Obstacle, last_end
from eventstack.clients.kubernetes.rollout import rollout_obstacle, selector_of
from eventstack.engine.status import StatusContext, seconds_since
from eventstack.model.differences import dig
from eventstack.model.health import ResourceStatus, StatusIssue, note, rounded_age
from eventstack.model.kubernetes.manifests import Manifest, annotation, controlled_by, identify
from eventstack.model.kubernetes.workloads import (
    SCALED_BY,
    condition,
    container_statuses,
    has_finished_rollout,
    is_alive,
    is_rolled_out,
)
from eventstack.model.opaque import with_labels
from eventstack.model.plan import Planned
from eventstack.model.wording import counted
from eventstack.objects.status import presence
from eventstack.stack.kinds.run.stopped import downtime
from eventstack.stack.labels import LAYOUT, MODULE
from eventstack.stack.modules.images import split_image
from eventstack.stack.status.table import module_reading

_RESTARTS_OF_A_LOOP = 3
_STEADY_SECONDS = 60
_RECENT_SECONDS = 3600


def read(entry: Planned, look: StatusContext) -> Iterator[ResourceStatus]:
    live, wanted = look.live(identify(entry.inputs)), _images(with_labels(entry.inputs["spec"]["template"]))
    pods = _pods(live, look) if live else []
    troubles = list(presence(entry, look)) or list(_troubles(entry.inputs, live or {}, pods, look))
    if not (modules := _modules(entry.inputs, list(wanted), look)):
        yield ResourceStatus(entry.kind.noun, entry.name, troubles)
    for container, module in modules.items():
        image, is_known = wanted[container], not look.is_assumed(wanted[container])
        applied = _images(live["spec"]["template"]).get(container) if live else image
        own = list(troubles)
        if is_known and _version(applied or "", image) != _version(image, image):
            cause = f"{_version(image, image)} is not deployed: {entry.name} has {_version(applied or ':none', image)}"
            own.append(StatusIssue(cause, f"Run {look.up}."))
        states = [(pod, each) for pod in pods for each in container_statuses(pod) if each["name"] == container]
        running = {_version(_images(pod)[container], image) for pod, each in states if "running" in each["state"]}
        counted_in = states if len(modules) > 1 else [(pod, each) for pod in pods for each in container_statuses(pod)]
        yield module_reading(
            module,
            own,
            wanted=[_version(image, image)] if is_known else [],
            running=sorted(running),
            ready=sum(map(_is_ready, pods)),
            replicas=live["spec"]["replicas"] if live else entry.inputs["spec"].get("replicas", 1),
            restarts=sum(each["restartCount"] for _, each in counted_in),
        )


def _modules(manifest: Manifest, containers: Sequence[str], look: StatusContext) -> dict[str, str]:
    """By the name of each main container. Empty for one of the user's own objects."""
    labels = manifest["metadata"].get("labels", {})
    if labels.get(LAYOUT) != "light":
        return {containers[0]: labels[MODULE]} if MODULE in labels else {}
    services = look.component.plan.outputs.get("services", {})
    return {name: services[name]["module"] for name in containers if name in services}


def _images(pod: Manifest) -> dict[str, str]:
    return {container["name"]: container["image"] for container in pod["spec"]["containers"]}


def _version(image: str, wanted: str) -> str:
    """Admission may rewrite the registry or add a digest, so a digest counts only where one is wanted."""
    _, tag, digest = split_image(image)
    return f"{tag}@{str(digest)[:19]}" if digest and "@" in wanted else tag or "latest"


def _pods(live: Manifest, look: StatusContext) -> list[Manifest]:
    namespace, owners = live["metadata"]["namespace"], [live]
    if live["kind"] == "Deployment":
        owners = controlled_by(owners, look.listed("apps/v1", "ReplicaSet", namespace, brief=True).values())
    pods = controlled_by(owners, look.listed("v1", "Pod", namespace).values())
    return [pod for pod in pods if is_alive(pod) and "deletionTimestamp" not in pod["metadata"]]


def _is_ready(pod: Manifest) -> bool:
    return condition(pod, "Ready").get("status") == "True"


def _troubles(
    planned: Manifest, live: Manifest, pods: Sequence[Manifest], look: StatusContext
) -> Iterator[StatusIssue]:
    name, namespace = live["metadata"]["name"], live["metadata"]["namespace"]
    describe = f"`kubectl describe pods -n {namespace} -l {selector_of(live)}`"
    if live["spec"]["replicas"] == 0:
        yield from _without_pods(planned, live, look)
    elif is_rolled_out(live) and all(map(_is_ready, pods)):
        for pod in pods:
            yield from _restarts(Diagnosis(look.cluster, live), pod, describe)
    elif obstacle := rollout_obstacle(look.cluster, live) or _first_crash(Diagnosis(look.cluster, live), pods):
        step = f"It may pass by itself; see {describe}." if obstacle.may_pass else f"Correct that; see {describe}."
        yield StatusIssue(obstacle.cause, step, detail=obstacle.log())
    else:
        ages = (seconds_since(pod["metadata"]["creationTimestamp"]) for pod in pods if not _is_ready(pod))
        counts = f"{name} has {sum(map(_is_ready, pods))} of {counted(live['spec']['replicas'], 'pod')} ready"
        if has_finished_rollout(live) and max(ages, default=0) <= look.max_lag:
            yield note(f"{counts} while it scales")
        else:
            is_rolling = live["status"].get("updatedReplicas", 0) < live["status"].get("replicas", 0)
            yield StatusIssue(f"{counts}{', and is rolling out' if is_rolling else ''}", f"Wait, or see {describe}.")


def _without_pods(planned: Manifest, live: Manifest, look: StatusContext) -> Iterator[StatusIssue]:
    kind, namespace, name = identify(live)[1:]
    if stopped := downtime([live]):
        yield StatusIssue(stopped[0], f"Correct what it failed on, and run {look.up}.")
    elif planned["spec"].get("replicas"):
        yield StatusIssue(f"{name} was scaled to 0 outside the config", f"Run {look.up}.")
    elif "replicas" not in planned["spec"] and not annotation(live, SCALED_BY):
        scale = f"kubectl scale -n {namespace} {kind.lower()}/{name} --replicas=1"
        yield StatusIssue(f"{name} was scaled to 0 outside the config", f"Run `{scale}`, or set `replicas: 0`.")


def _ended(diagnosis: Diagnosis, pod: Manifest, status: Manifest) -> Obstacle:
    place = f"the container `{status['name']}` of the pod {pod['metadata']['name']}"
    return diagnosis.ending(pod, status, f"{place} has restarted {counted(status['restartCount'], 'time')}, and last")


def _first_crash(diagnosis: Diagnosis, pods: Sequence[Manifest]) -> Obstacle | None:
    """A wait for a rollout lets that pass, but it is why the pod is not ready."""
    crashed = ((pod, each) for pod in pods for each in container_statuses(pod) if last_end(each).get("exitCode"))
    return next((_ended(diagnosis, pod, each) for pod, each in crashed if not each.get("ready")), None)


def _restarts(diagnosis: Diagnosis, pod: Manifest, describe: str) -> Iterator[StatusIssue]:
    """A container that starts well and then crashes is ready for a moment in each round."""
    for status in container_statuses(pod):
        if (started := dig(status, "state", "running", "startedAt")) and last_end(status):
            ending, age = _ended(diagnosis, pod, status), seconds_since(started)
            if status["restartCount"] >= _RESTARTS_OF_A_LOOP and age < _STEADY_SECONDS:
                yield StatusIssue(ending.cause, f"Correct that; see {describe}.", detail=ending.log())
            elif age < _RECENT_SECONDS:
                yield note(f"{ending.cause}; it has run for {rounded_age(age)} since")
