"""Why the pods of a Job or a Deployment do not run, and when to stop waiting for them."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.kubernetes.names import MANAGED_BY
from eventstack.model.kubernetes.used_keys import keys_used_by
from eventstack.model.kubernetes.workloads import condition, container_statuses, is_alive
from eventstack.model.masking import mask

JOB_UID = "batch.kubernetes.io/controller-uid"
PATIENCE_SECONDS = 45.0
_LOOKS_IN_THAT_TIME = 9
_LOG_LINES = 20
_RESTARTS_OF_A_LOOP = 2
_CANNOT_START = (
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
)
# The events of Cluster Autoscaler and Karpenter.
_NODE_COMING, _NO_NODE_COMING = ("TriggeredScaleUp", "Nominated"), ("NotTriggerScaleUp", "FailedScaleUp")


@dataclass(frozen=True)
class Obstacle:
    cause: str
    may_pass: bool = False
    """Whether waiting may be all that it takes."""
    log: Callable[[], str] = str

    def told(self, advice: str = "") -> str:
        return " ".join(filter(None, [f"{self.cause.rstrip('. ')}.", advice, self.log()]))


class Patience:
    """Tells a lasting obstacle from the moment that every start takes. `say` hears of one that is waited out."""

    def __init__(self, say: Callable[[Obstacle], None]) -> None:
        self._say, self._has_said = say, False
        self._looked = self._clear = self._hopeful = time.monotonic()

    def renew(self) -> None:
        self._clear = self._hopeful = time.monotonic()

    def lost_to(self, find: Callable[[], Obstacle | None]) -> Obstacle | None:
        """The obstacle, once there has been one for too long that will not pass by itself."""
        if time.monotonic() < self._looked + PATIENCE_SECONDS / _LOOKS_IN_THAT_TIME:
            return None
        obstacle, self._looked = find(), time.monotonic()
        if obstacle is None:
            self.renew()
        elif not obstacle.may_pass:
            return obstacle if self._looked >= self._hopeful + PATIENCE_SECONDS else None
        else:
            self._hopeful = self._looked
            if self._looked >= self._clear + PATIENCE_SECONDS and not self._has_said:
                self._has_said = True
                self._say(obstacle)
        return None


@dataclass(frozen=True)
class Diagnosis:
    """Of one Job or Deployment. What it quotes from a pod has the values of that workload's Secrets masked."""

    cluster: Cluster
    workload: Manifest

    def obstacle(self, pods: Sequence[Manifest], refusal: str | None) -> Obstacle | None:
        """The worst one. `pods` are those that should run, and `refusal` is why another was not created."""
        found = [self._refused(refusal)] if refusal else []
        for pod in pods:
            if is_alive(pod) and condition(pod, "Ready").get("status") != "True":
                found += self._obstacles(pod)
                if not all(each.may_pass for each in found):
                    break
        return min(found, key=lambda each: each.may_pass, default=None)

    def events(self, **fields: str) -> list[Manifest]:
        """Those of the namespace with these fields, oldest first."""
        selector = ",".join(f"{key.replace('_', '.')}={value}" for key, value in fields.items())
        try:
            listed = self.cluster.request("GET", f"{self._core}/events", {"fieldSelector": selector})["items"]
        except ClusterError as error:
            if error.status == 403:  # no reason to fail a start that is only slow
                return []
            raise
        return sorted(listed, key=_last_seen)

    def ending(self, pod: Manifest, status: Manifest, subject: str, may_pass: bool = False) -> Obstacle:
        """How a container's last run ended."""
        end = last_end(status)
        cause = f"{subject} ended with code {end['exitCode']} ({end.get('reason', 'Error')})"
        return Obstacle(cause, may_pass, lambda: self._log(pod["metadata"], status))

    def _log(self, pod: Manifest, status: Manifest) -> str:
        is_previous = "terminated" not in status["state"]
        query = {"container": status["name"], "previous": str(is_previous).lower(), "tailLines": str(_LOG_LINES)}
        try:
            path = f"{self._core}/pods/{pod['name']}/log"
            log = last_end(status).get("message") or self.cluster.request("GET", path, query, once=True)
        except ClusterError:
            command = f"kubectl logs -n {pod['namespace']} {pod['name']} -c {status['name']}"
            return f"Its log could not be read: try `{command}{' --previous' if is_previous else ''}`."
        tail = "".join(f"\n  {line}" for line in self._masked(log).splitlines()[-_LOG_LINES:])
        return f"The end of its log:{tail}" if tail else "It wrote no log."

    @property
    def _core(self) -> str:
        return f"/api/v1/namespaces/{self.workload['metadata']['namespace']}"

    def _refused(self, refusal: str) -> Obstacle:
        cause = f"a pod is refused: {refusal.rstrip('. ')}"
        if "security context constraint" in refusal:
            return Obstacle(f"{cause}. On OpenShift, set the stack's `openShift: true`")
        return Obstacle(cause, may_pass="exceeded quota" in refusal and self._is_room_being_made())

    def _obstacles(self, pod: Manifest) -> Iterator[Obstacle]:
        name = pod["metadata"]["name"]
        if (scheduling := condition(pod, "PodScheduled")).get("reason") == "Unschedulable":
            cause = f"no node takes the pod {name}: {scheduling.get('message', '').partition(' preemption:')[0]}"
            if self._is_node_coming(pod):
                yield Obstacle(f"{cause} The cluster is adding a node", may_pass=True)
            elif "unbound immediate PersistentVolumeClaims" in cause:  # some volumes take minutes to make
                yield Obstacle(cause, may_pass=True)
            else:
                yield Obstacle(cause, may_pass="nominatedNodeName" in pod["status"] or self._is_room_being_made())
            return
        for status in container_statuses(pod):
            place, waiting = f"the container `{status['name']}` of the pod {name}", status["state"].get("waiting", {})
            if waiting.get("reason") in _CANNOT_START:
                yield Obstacle(f"{place} has {waiting['reason']}: {self._masked(waiting.get('message', ''))}")
            elif _keeps_ending(status):
                subject = f"{place} has restarted {status['restartCount']} times, and last"
                yield self.ending(pod, status, subject, self._has_a_job_run_since(last_end(status).get("startedAt")))
        for event in self.events(involvedObject_uid=pod["metadata"]["uid"])[-1:]:
            if event.get("type") == "Warning":
                is_missing = event["reason"] == "FailedMount" and "not found" in event["message"]
                cause = f"the pod {name} has {event['reason']}: {self._masked(event['message'])}"
                yield Obstacle(cause, may_pass=not is_missing)

    def _is_node_coming(self, pod: Manifest) -> bool:
        """A pod that fits the node which another has asked for gets no event of its own."""
        verdicts = {
            event["involvedObject"].get("uid"): event["reason"] in _NODE_COMING
            for event in self.events(involvedObject_kind="Pod")
            if event.get("reason") in (*_NODE_COMING, *_NO_NODE_COMING)
        }
        waiting = (each["metadata"]["uid"] for each in self._neighbours() if not each["spec"].get("nodeName"))
        return verdicts.get(pod["metadata"]["uid"], any(verdicts.get(uid) for uid in waiting))

    def _is_room_being_made(self) -> bool:
        return any("deletionTimestamp" in pod["metadata"] and is_alive(pod) for pod in self._neighbours())

    def _has_a_job_run_since(self, moment: str | None) -> bool:
        """Pods that roll out beside a migration may well end until it is done."""
        for pod in self._neighbours() if self.workload["kind"] != "Job" else ():
            labels = pod["metadata"].get("labels", {})
            if JOB_UID in labels and MANAGED_BY.items() <= labels.items() and pod["status"].get("containerStatuses"):
                state = pod["status"]["containerStatuses"][0]["state"]
                if "running" in state or (state.get("terminated", {}).get("finishedAt") or "") > (moment or "~"):
                    return True
        return False

    def _neighbours(self) -> list[Manifest]:
        return self.cluster.select("v1", "Pod", self.workload["metadata"]["namespace"])

    def _masked(self, text: str) -> str:
        return mask(text, self._secrets())

    def _secrets(self) -> Iterable[str]:
        for use in keys_used_by(self.workload):
            if use.kind == "Secret":
                data = self.cluster.secret(self.workload["metadata"]["namespace"], use.name) or {}
                yield from (value for key, value in data.items() if use.keys is None or key in use.keys)


def last_end(status: Manifest) -> Manifest:
    end: Manifest = status["state"].get("terminated") or status.get("lastState", {}).get("terminated", {})
    return end


def _keeps_ending(status: Manifest) -> bool:
    return bool(last_end(status)) and not status.get("ready") and status["restartCount"] >= _RESTARTS_OF_A_LOOP


def _last_seen(event: Manifest) -> tuple[str, str]:
    """Times have whole seconds, and within one an event's name, which ends in its nanoseconds, decides."""
    times = (event.get("series", {}).get("lastObservedTime"), event.get("lastTimestamp"), event.get("eventTime"))
    return next(filter(None, times), event["metadata"]["creationTimestamp"])[:19], event["metadata"]["name"]
