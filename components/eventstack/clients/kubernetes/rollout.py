"""Waits for a workload's pods, finds out why they do not run, and decides when to stop waiting for them."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from eventstack.clients.kubernetes.cluster import Cluster, watch_object
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation, controlled_by, has_labels, identify
from eventstack.model.kubernetes.names import MANAGED_BY
from eventstack.model.kubernetes.used_keys import keys_used_by
from eventstack.model.kubernetes.workloads import (
    condition,
    container_statuses,
    held_back_pods,
    is_alive,
    is_observed,
    is_rolled_out,
)
from eventstack.model.masking import mask
from eventstack.model.problems import EventstackError

JOB_UID = "batch.kubernetes.io/controller-uid"
PATIENCE_SECONDS = 45.0
"""An obstacle counts only once it has lasted this long."""
_CRASH_LOOP_RESTARTS = 2
_CHECKS_PER_PATIENCE = 9
_LOG_LINES = 20
_REVISION = "deployment.kubernetes.io/revision"
_POD_REVISION = "controller-revision-hash"
_CANNOT_START = (
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
)
# Cluster Autoscaler and Karpenter record these events.
_NODE_COMING = ("TriggeredScaleUp", "Nominated")
_NO_NODE_COMING = ("NotTriggerScaleUp", "FailedScaleUp")


@dataclass(frozen=True)
class Obstacle:
    cause: str
    may_pass: bool = False
    """This is true if waiting may be enough."""
    log: Callable[[], str] = str

    def describe(self, advice: str = "") -> str:
        return " ".join(filter(None, [f"{self.cause.rstrip('. ')}.", advice, self.log()]))


class ObstacleTimer:
    """Tells a lasting obstacle from the moment that every start takes. It warns once of one that may still pass."""

    def __init__(self, warn: Callable[[Obstacle], None]) -> None:
        self._warn, self._has_warned = warn, False
        self._checked_at = self._clear_at = self._passable_at = time.monotonic()

    def restart(self) -> None:
        self._clear_at = self._passable_at = time.monotonic()

    def lasting_obstacle(self, find: Callable[[], Obstacle | None]) -> Obstacle | None:
        """Returns the obstacle once there has been one for too long that will not pass by itself."""
        if time.monotonic() < self._checked_at + PATIENCE_SECONDS / _CHECKS_PER_PATIENCE:
            return None
        obstacle, self._checked_at = find(), time.monotonic()
        if obstacle is None:
            self.restart()
        elif not obstacle.may_pass:
            return obstacle if self._checked_at >= self._passable_at + PATIENCE_SECONDS else None
        else:
            self._passable_at = self._checked_at
            if self._checked_at >= self._clear_at + PATIENCE_SECONDS and not self._has_warned:
                self._has_warned = True
                self._warn(obstacle)
        return None


def await_rollout(cluster: Cluster, identity: ObjectId, timeout: int, warn: Callable[[str], None]) -> None:
    timer = ObstacleTimer(lambda obstacle: warn(f"{identity} is still waited for: {obstacle.describe()}"))
    most_available, blocking_since = 0, dict[str, float]()
    for live in watch_object(cluster, identity, timeout):
        if live is None:
            raise EventstackError(f"{identity} was deleted before it was ready. Run `pulumi up` again")
        if is_rolled_out(live):
            return
        if (available := live["status"].get("availableReplicas", 0)) > most_available:
            most_available = available
            timer.restart()
        if _is_ordered(live):
            _replace_blocking_pod(cluster, live, blocking_since, warn)
        if obstacle := timer.lasting_obstacle(partial(rollout_obstacle, cluster, live)):
            raise EventstackError(
                f"{identity} cannot roll out: {obstacle.describe('Correct that and run `pulumi up` again.')}"
            )
    assert live is not None
    counts = f"it has {live['status'].get('availableReplicas', 0)} available pods of {live['spec']['replicas']}"
    advice = (
        f"See `kubectl describe pods -n {identity.namespace} -l {selector_of(live)}`. "
        "Run `pulumi up` to wait again, or raise its `timeout`."
    )
    obstacle = rollout_obstacle(cluster, live) or Obstacle(counts)
    raise EventstackError(f"{identity} has not rolled out after {timeout} s: {obstacle.describe(advice)}")


def _replace_blocking_pod(
    cluster: Cluster, live: Manifest, since: dict[str, float], warn: Callable[[str], None]
) -> None:
    """A pod of the revision that last ran well may only be recovering, so it gets time. `since` has that, by UID."""
    for pod in blocking_pods(live, _pods_of(cluster, live))[:1]:
        _, _, namespace, name = identify(pod)
        uid, is_current = (
            pod["metadata"]["uid"],
            has_labels(pod, {_POD_REVISION: live["status"].get("currentRevision")}),
        )
        if time.monotonic() < since.setdefault(uid, time.monotonic()) + PATIENCE_SECONDS * is_current:
            return
        since[uid], cause = math.inf, f"the pod {name} is outdated and not ready, and holds up {identify(live)}"
        try:
            cluster.delete(identify(pod), uid=uid)
            warn(f"{cause}, so it is replaced")
        except ClusterError as error:
            if error.status != 403:
                raise
            warn(f"{cause}. Run `kubectl delete pod -n {namespace} {name}`, since the deploying user may not")


def selector_of(workload: Manifest) -> str:
    return ",".join(f"{key}={value}" for key, value in workload["spec"]["selector"].get("matchLabels", {}).items())


def outdated_pods(workload: Manifest, pods: Iterable[Manifest]) -> list[Manifest]:
    """Returns the pods of a StatefulSet that were made from an earlier template. A Deployment has none."""
    revision = workload["status"].get("updateRevision") if is_observed(workload) else None
    return [pod for pod in pods if revision and dig(pod, "metadata", "labels", _POD_REVISION) != revision]


def blocking_pods(workload: Manifest, pods: Sequence[Manifest]) -> list[Manifest]:
    """Under `OrderedReady` nothing is updated while any pod is not ready, not even the pod that the update would mend.

    This returns such pods in their order. But while a new pod is not ready either, the new template may be the fault.
    """
    unready = [pod for pod in pods if not is_ready(pod) or "deletionTimestamp" in pod["metadata"]]
    is_moving = any("deletionTimestamp" in pod["metadata"] for pod in unready)
    if is_moving or not _is_ordered(workload) or outdated_pods(workload, unready) != unready:
        return []
    first, held_back = dig(workload, "spec", "ordinals", "start") or 0, held_back_pods(workload)
    updated = range(first + held_back, first + workload["spec"]["replicas"])
    by_ordinal = {int(pod["metadata"]["name"].rpartition("-")[2]): pod for pod in unready}
    return [by_ordinal[ordinal] for ordinal in sorted(by_ordinal) if ordinal in updated]


def _is_ordered(workload: Manifest) -> bool:
    return bool(workload["spec"].get("podManagementPolicy") == "OrderedReady")


def _pods_of(cluster: Cluster, stateful_set: Manifest) -> list[Manifest]:
    listed = cluster.select("v1", "Pod", stateful_set["metadata"]["namespace"], selector_of(stateful_set))
    return controlled_by([stateful_set], listed)


def rollout_obstacle(cluster: Cluster, workload: Manifest) -> Obstacle | None:
    """Only the newest pods count. The old ones may be broken too, which is what this rollout mends."""
    if workload["spec"].get("paused"):
        return Obstacle("it is paused, which `kubectl rollout resume` undoes")
    namespace, selector = workload["metadata"]["namespace"], selector_of(workload)
    diagnosis = Diagnosis(cluster, workload)
    if workload["kind"] == "StatefulSet":
        revision = workload["status"].get("updateRevision", "")
        pods = [pod for pod in _pods_of(cluster, workload) if has_labels(pod, {_POD_REVISION: revision})]
        events = [] if pods else diagnosis.events(involvedObject_uid=workload["metadata"]["uid"], reason="FailedCreate")
        return diagnosis.worst_obstacle(pods, events[-1]["message"] if events else None)
    for replica_set in controlled_by([workload], cluster.select("apps/v1", "ReplicaSet", namespace, selector)):
        if annotation(replica_set, _REVISION) == annotation(workload, _REVISION):
            pods = cluster.select("v1", "Pod", namespace, selector_of(replica_set))
            return diagnosis.worst_obstacle(pods, condition(replica_set, "ReplicaFailure").get("message"))
    # A quota may refuse the ReplicaSet itself.
    progress = condition(workload, "Progressing")
    return Obstacle(progress["message"]) if progress.get("reason") == "ReplicaSetCreateError" else None


@dataclass(frozen=True)
class Diagnosis:
    """Examines the pods of one workload. What it quotes from them has the values of the workload's Secrets masked."""

    cluster: Cluster
    workload: Manifest

    def worst_obstacle(self, pods: Sequence[Manifest], refusal: str | None) -> Obstacle | None:
        """`pods` are those that should run, and `refusal` says why another was not created."""
        found = [self._refused(refusal)] if refusal else []
        for pod in pods:
            if is_alive(pod) and not is_ready(pod):
                found += self._pod_obstacles(pod)
                if not all(each.may_pass for each in found):
                    break
        return min(found, key=lambda each: each.may_pass, default=None)

    def events(self, **fields: str) -> list[Manifest]:
        """Returns the namespace's events with these fields, oldest first."""
        selector = ",".join(f"{key.replace('_', '.')}={value}" for key, value in fields.items())
        try:
            listed = self.cluster.request("GET", f"{self._api_path}/events", {"fieldSelector": selector})["items"]
        except ClusterError as error:
            if error.status == 403:  # that is no reason to fail a start that is only slow
                return []
            raise
        return sorted(listed, key=_last_seen)

    def container_exit(self, pod: Manifest, status: Manifest, subject: str, may_pass: bool = False) -> Obstacle:
        end = last_termination(status)
        cause = f"{subject} ended with code {end['exitCode']} ({end.get('reason', 'Error')})"
        return Obstacle(cause, may_pass, lambda: self._log_tail(pod["metadata"], status))

    def _log_tail(self, pod: Manifest, status: Manifest) -> str:
        is_previous = "terminated" not in status["state"]
        query = {"container": status["name"], "previous": str(is_previous).lower(), "tailLines": str(_LOG_LINES)}
        try:
            path = f"{self._api_path}/pods/{pod['name']}/log"
            log = last_termination(status).get("message") or self.cluster.request("GET", path, query, once=True)
        except ClusterError:
            command = f"kubectl logs -n {pod['namespace']} {pod['name']} -c {status['name']}"
            return f"Its log could not be read: try `{command}{' --previous' if is_previous else ''}`."
        tail = "".join(f"\n  {line}" for line in self._masked(log).splitlines()[-_LOG_LINES:])
        return f"The end of its log:{tail}" if tail else "It wrote no log."

    @property
    def _api_path(self) -> str:
        return f"/api/v1/namespaces/{self.workload['metadata']['namespace']}"

    def _refused(self, refusal: str) -> Obstacle:
        cause = f"a pod is refused: {refusal.rstrip('. ')}"
        if "security context constraint" in refusal:
            return Obstacle(f"{cause}. On OpenShift, set the stack's `openShift: true`")
        return Obstacle(cause, may_pass="exceeded quota" in refusal and self._is_any_pod_terminating())

    def _pod_obstacles(self, pod: Manifest) -> Iterator[Obstacle]:
        name, scheduling = pod["metadata"]["name"], condition(pod, "PodScheduled")
        if scheduling.get("reason") == "Unschedulable":
            yield self._unschedulable(pod, scheduling.get("message", "").partition(" preemption:")[0])
            return
        for status in container_statuses(pod):
            place, waiting = f"the container `{status['name']}` of the pod {name}", status["state"].get("waiting", {})
            if waiting.get("reason") in _CANNOT_START:
                yield Obstacle(f"{place} has {waiting['reason']}: {self._masked(waiting.get('message', ''))}")
            elif _is_crash_looping(status):
                may_pass = self._has_a_job_run_since(last_termination(status).get("startedAt"))
                subject = f"{place} has restarted {status['restartCount']} times, and last"
                yield self.container_exit(pod, status, subject, may_pass)
        for event in self.events(involvedObject_uid=pod["metadata"]["uid"])[-1:]:
            if event.get("type") == "Warning":
                is_missing = event["reason"] == "FailedMount" and "not found" in event["message"]
                cause = f"the pod {name} has {event['reason']}: {self._masked(event['message'])}"
                yield Obstacle(cause, may_pass=not is_missing)

    def _unschedulable(self, pod: Manifest, message: str) -> Obstacle:
        cause = f"no node takes the pod {pod['metadata']['name']}: {message}"
        if self._is_node_coming(pod):
            return Obstacle(f"{cause} The cluster is adding a node", may_pass=True)
        if "unbound immediate PersistentVolumeClaims" in message:  # some volumes take minutes to make
            return Obstacle(cause, may_pass=True)
        return Obstacle(cause, may_pass="nominatedNodeName" in pod["status"] or self._is_any_pod_terminating())

    def _is_node_coming(self, pod: Manifest) -> bool:
        """A pod that fits the node which another has asked for gets no event of its own."""
        verdicts = {
            event["involvedObject"].get("uid"): event["reason"] in _NODE_COMING
            for event in self.events(involvedObject_kind="Pod")
            if event.get("reason") in (*_NODE_COMING, *_NO_NODE_COMING)
        }
        waiting = (each["metadata"]["uid"] for each in self._namespace_pods() if not each["spec"].get("nodeName"))
        return verdicts.get(pod["metadata"]["uid"], any(verdicts.get(uid) for uid in waiting))

    def _is_any_pod_terminating(self) -> bool:
        return any("deletionTimestamp" in pod["metadata"] and is_alive(pod) for pod in self._namespace_pods())

    def _has_a_job_run_since(self, moment: str | None) -> bool:
        """Pods that roll out beside a migration may well crash until it is done."""
        if self.workload["kind"] == "Job":
            return False
        for pod in self._namespace_pods():
            is_our_job = JOB_UID in pod["metadata"].get("labels", {}) and has_labels(pod, MANAGED_BY)
            if is_our_job and pod["status"].get("containerStatuses"):
                state = pod["status"]["containerStatuses"][0]["state"]
                finished_at = state.get("terminated", {}).get("finishedAt")
                if "running" in state or (finished_at and moment and finished_at > moment):
                    return True
        return False

    def _namespace_pods(self) -> list[Manifest]:
        return self.cluster.select("v1", "Pod", self.workload["metadata"]["namespace"])

    def _masked(self, text: str) -> str:
        return mask(text, self._secret_values())

    def _secret_values(self) -> Iterable[str]:
        for used in keys_used_by(self.workload):
            if used.kind == "Secret":
                data = self.cluster.secret(self.workload["metadata"]["namespace"], used.name) or {}
                yield from (value for key, value in data.items() if used.keys is None or key in used.keys)


def is_ready(pod: Manifest) -> bool:
    return condition(pod, "Ready").get("status") == "True"


def last_termination(status: Manifest) -> Manifest:
    end: Manifest = status["state"].get("terminated") or status.get("lastState", {}).get("terminated", {})
    return end


def _is_crash_looping(status: Manifest) -> bool:
    return bool(last_termination(status)) and not status.get("ready") and status["restartCount"] >= _CRASH_LOOP_RESTARTS


def _last_seen(event: Manifest) -> tuple[str, str]:
    """Times have whole seconds. Within one second the event's name decides, because it ends in nanoseconds."""
    times = (event.get("series", {}).get("lastObservedTime"), event.get("lastTimestamp"), event.get("eventTime"))
    return next(filter(None, times), event["metadata"]["creationTimestamp"])[:19], event["metadata"]["name"]
