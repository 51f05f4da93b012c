"""One live Job. Its result is that of its first container: a sidecar, such as a mesh's, may never end."""

from contextlib import suppress
from dataclasses import dataclass

from eventstack.clients.kubernetes.cluster import Cluster, watch_object
from eventstack.clients.kubernetes.diagnosis import JOB_UID, Diagnosis, Obstacle, Patience
from eventstack.guard.consent import warn_once
from eventstack.model.kubernetes.manifests import Manifest, annotation, identify
from eventstack.model.kubernetes.workloads import condition, container_statuses, is_alive
from eventstack.model.problems import EventstackError
from eventstack.model.waiting import attempts

COMPLETE, FAILED = "Complete", "Failed"
_OUTCOME = "eventstack.dev/outcome"


class CannotStartError(EventstackError):
    pass


def outcome(job: Manifest) -> str | None:
    ends = (end for end in (COMPLETE, FAILED) if condition(job, end).get("status") == "True")
    return annotation(job, _OUTCOME) or next(ends, None)


@dataclass(frozen=True)
class LiveJob:
    cluster: Cluster
    manifest: Manifest

    def pods(self) -> list[Manifest]:
        metadata = self.manifest["metadata"]
        pods = self.cluster.select("v1", "Pod", metadata["namespace"], f"{JOB_UID}={metadata['uid']}")
        return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def has_started(self) -> bool:
        counted = any(self.manifest["status"].get(key) for key in ("succeeded", "failed"))
        return counted or any(self._state(pod).keys() & {"running", "terminated"} for pod in self.pods())

    def get_past(self, timeout: int) -> None:
        """Lets it end if it has started, and otherwise sees to it that it never does."""
        if self.has_started():
            with suppress(CannotStartError):
                self.failure(timeout)
                return
        self.withdraw(timeout)

    def withdraw(self, timeout: int) -> None:
        """Deletes it, and waits until no pod is left that could run beside what comes next."""
        self.cluster.delete(identify(self.manifest))
        if all(any(map(is_alive, self.pods())) for _ in attempts(timeout)):
            raise EventstackError(
                f"the pods of {identify(self.manifest)} are still there {timeout} s after it was deleted. "
                "See why they do not end, then run `pulumi up` again"
            )

    def failure(self, timeout: int) -> Obstacle | None:
        """Waits for its end. None if it succeeded."""
        identity = identify(self.manifest)
        patience = Patience(lambda obstacle: warn_once(f"{identity} is still waited for: {obstacle.told()}"))
        for live in watch_object(self.cluster, identity, timeout):
            if live is None:
                raise EventstackError(f"{identity} was deleted before it ended. Run `pulumi up` again")
            if ended := outcome(live):
                return self._cause(live, self.pods()) if ended == FAILED else None
            for pod in filter(self._is_outlived, self.pods()):
                if self._is_last_try(live, pod):
                    return self._end_with(live, pod)
                self.cluster.delete(identify(pod))
            if obstacle := patience.lost_to(self._obstacle):
                raise self._given_up(obstacle)
        if (obstacle := self._obstacle()) and not obstacle.may_pass:
            raise self._given_up(obstacle)
        raise EventstackError(
            f"{identity} has not ended after {timeout} s, and is left to run"
            + (f": {obstacle.told()} " if obstacle else ". ")
            + "Run `pulumi up` to wait again, raise its `timeout`, or delete the Job."
        )

    def hindrance(self) -> Obstacle | None:
        """Why it failed, or does not start, without waiting."""
        return self._cause(self.manifest, self.pods()) if outcome(self.manifest) == FAILED else self._obstacle()

    def _status(self, pod: Manifest) -> Manifest:
        name = self.manifest["spec"]["template"]["spec"]["containers"][0]["name"]
        return next((each for each in container_statuses(pod) if each["name"] == name), {"state": {}})

    def _state(self, pod: Manifest) -> Manifest:
        state: Manifest = self._status(pod)["state"]
        return state

    def _is_outlived(self, pod: Manifest) -> bool:
        """A pod that is being evicted does not count: its container was told to stop."""
        others_go_on = any("terminated" not in each["state"] for each in pod["status"].get("containerStatuses", ()))
        is_staying = is_alive(pod) and "deletionTimestamp" not in pod["metadata"]
        return is_staying and others_go_on and "terminated" in self._state(pod)

    def _is_last_try(self, live: Manifest, pod: Manifest) -> bool:
        has_retries = live["status"].get("failed", 0) < live["spec"]["backoffLimit"]
        return not (has_retries and self._state(pod)["terminated"]["exitCode"])

    def _end_with(self, live: Manifest, pod: Manifest) -> Obstacle | None:
        """Suspending removes the pod and keeps the Job, which is the record should the state be lost."""
        failure = None
        if self._state(pod)["terminated"]["exitCode"]:
            cause = self._cause(live, [pod])
            log = cause.log()  # while the pod is there
            failure = Obstacle(cause.cause, log=lambda: log)
        verdict = {_OUTCOME: FAILED if failure else COMPLETE}
        self.cluster.patch(identify(live), {"metadata": {"annotations": verdict}, "spec": {"suspend": True}})
        return failure

    def _obstacle(self) -> Obstacle | None:
        pods, diagnosis = list(filter(is_alive, self.pods())), Diagnosis(self.cluster, self.manifest)
        if any("running" in self._state(pod) for pod in pods):
            return None
        events = [] if pods else diagnosis.events(involvedObject_uid=self.manifest["metadata"]["uid"])[-1:]
        return diagnosis.obstacle(pods, next((e["message"] for e in events if e["reason"] == "FailedCreate"), None))

    def _given_up(self, obstacle: Obstacle) -> CannotStartError:
        """Deletes it, so that it does not start later with nobody waiting for it."""
        told = obstacle.told("Correct that and run `pulumi up` again.")
        self.cluster.delete(identify(self.manifest))
        return CannotStartError(f"{identify(self.manifest)} cannot start: {told}")

    def _cause(self, live: Manifest, pods: list[Manifest]) -> Obstacle:
        for pod in reversed(pods):
            for status in (self._status(pod), *container_statuses(pod)):
                if status["state"].get("terminated", {}).get("exitCode"):
                    subject = "It" if status == self._status(pod) else f"Its container `{status['name']}`"
                    return Diagnosis(self.cluster, live).ending(pod, status, subject)
        return Obstacle(condition(live, FAILED).get("message") or "Its pod is gone")
