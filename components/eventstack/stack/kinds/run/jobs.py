"""Runs one step's Job to its end, and says why if it fails."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

from eventstack.core.problems import EventstackError
from eventstack.core.waiting import attempts
from eventstack.kube.cluster import Cluster
from eventstack.kube.kubeconfig import ClusterError
from eventstack.kube.manifests import Manifest, annotated, annotation, identify
from eventstack.kube.names import OWNER
from eventstack.kube.ownership import is_ours
from eventstack.kube.uses import uses_of
from eventstack.stack.labels import MODULE, STEP

_ONCE_FOR = "eventstack.dev/once-for"
_CANNOT_START = (
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
)
_START_PATIENCE_SECONDS = 45
_LOG_LINES = 20
_SHORTEST_SECRET = 4


@dataclass(frozen=True)
class StepJobs:
    """The Jobs of one step of one module, of any version."""

    cluster: Cluster
    namespace: str
    owner: str
    module: str
    step: str
    timeout: int

    def existing(self) -> list[Manifest]:
        labels = f"{MODULE}={self.module},{STEP}={self.step}"
        listed = self.cluster.select("batch/v1", "Job", self.namespace, labels)
        return [job for job in listed if is_ours(job, self.owner)]

    def unfinished(self) -> list[Manifest]:
        return [job for job in self.existing() if _outcome(job) is None]

    def await_others(self, once_for: str | None) -> None:
        """A Job that an interrupted run left for another version must not run beside what comes next."""
        for job in self.unfinished():
            if annotation(job, _ONCE_FOR) != once_for:
                self._await(job)

    def run(self, manifest: Manifest, once_for: str) -> None:
        """Takes up the Job of an interrupted run. A failed one, or one for something else, is replaced."""
        job = None
        for other in self.existing():
            if annotation(other, _ONCE_FOR) == once_for and _outcome(other) != "Failed":
                job = other
            else:
                self.cluster.delete(identify(other))
        ended = self._await(job or self._create(annotated(manifest, {OWNER: self.owner, _ONCE_FOR: once_for})))
        if _outcome(ended) == "Failed":
            raise EventstackError(
                f"{identify(ended)} failed, so `{self.module}` goes no further. The next `pulumi up` tries it again."
                + self._cause(ended)
            )

    def notes(self) -> list[str]:
        """What containers that succeeded wrote as their termination message."""
        ends = [each["state"].get("terminated", {}) for job in self.existing() for each in _statuses(self._pods(job))]
        return [end["message"].strip() for end in ends if end.get("exitCode") == 0 and end.get("message")]

    def remove(self) -> None:
        for job in self.existing():
            self.cluster.delete(identify(job))

    def _create(self, manifest: Manifest) -> Manifest:
        try:
            return self.cluster.create(manifest)
        except ClusterError as error:
            # A create whose answer was lost is sent again.
            found = self.cluster.get(identify(manifest)) if error.status == 409 else None
            if not (
                found and is_ours(found, self.owner) and annotation(found, _ONCE_FOR) == annotation(manifest, _ONCE_FOR)
            ):
                raise
            return found

    def _await(self, job: Manifest) -> Manifest:
        identity, patience = identify(job), time.monotonic() + _START_PATIENCE_SECONDS
        for _ in attempts(self.timeout):
            if (live := self.cluster.get(identity)) is None:
                raise EventstackError(f"{identity} was deleted before it ended. Run `pulumi up` again")
            if _outcome(live) is not None:
                return live
            if time.monotonic() > patience:
                self._give_up_if_stuck(live)
                patience = time.monotonic() + 5
        self._give_up_if_stuck(job)
        raise EventstackError(
            f"{identity} has not ended after {self.timeout} s, and is left to run. "
            "Run `pulumi up` to wait again, raise its `timeout`, or delete the Job."
        )

    def _give_up_if_stuck(self, job: Manifest) -> None:
        """Deletes a Job that cannot start, so that it does not start later with nobody waiting for it."""
        pods = self._pods(job)
        waiting = [status["state"].get("waiting", {}) for status in _statuses(pods)]
        reasons = [
            f"{each['reason']}: {each.get('message')}" for each in waiting if each.get("reason") in _CANNOT_START
        ]
        if not pods:
            query = {"fieldSelector": f"involvedObject.uid={job['metadata']['uid']},reason=FailedCreate"}
            events = self.cluster.request("GET", f"/api/v1/namespaces/{self.namespace}/events", query)["items"]
            reasons = [event["message"] for event in events]
        if reasons:
            self.cluster.delete(identify(job))
            raise EventstackError(
                f"{identify(job)} cannot start: {reasons[-1]}. Correct that and run `pulumi up` again"
            )

    def _pods(self, job: Manifest) -> list[Manifest]:
        labels = f"batch.kubernetes.io/controller-uid={job['metadata']['uid']}"
        pods = self.cluster.select("v1", "Pod", self.namespace, labels)
        return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def _cause(self, job: Manifest) -> str:
        ends = [status["state"].get("terminated", {}) for status in _statuses(self._pods(job))]
        if not (failures := [end for end in ends if end.get("exitCode")]):
            return f" {job['status']['conditions'][-1].get('message', '')}"
        log = failures[-1].get("message", "")
        for secret in sorted(self._secrets_of(job), key=len, reverse=True):
            log = log.replace(secret, "[secret]")
        tail = "".join(f"\n  {line}" for line in log.splitlines()[-_LOG_LINES:])
        code = f" It ended with code {failures[-1]['exitCode']} ({failures[-1].get('reason', 'Error')})"
        return f"{code}. The end of its log:{tail}" if tail else f"{code} and no log."

    def _secrets_of(self, job: Manifest) -> set[str]:
        """Programs like to print their connection string when they fail, and this log ends up in CI."""
        values = set()
        for use in uses_of(job):
            data = self.cluster.secret(self.namespace, use.name) or {} if use.kind == "Secret" else {}
            values |= {value for key, value in data.items() if use.keys is None or key in use.keys}
        for uri in [value for value in values if value.startswith(("postgresql://", "nats://"))]:
            values.add(unquote(urlsplit(uri).password or ""))
        values |= {line for value in values for line in value.splitlines()}
        forms = {form for value in values for form in (value, quote(value, safe="", errors="surrogateescape"))}
        return {form for form in forms if len(form) >= _SHORTEST_SECRET}


def _outcome(job: Manifest) -> str | None:
    conditions = job.get("status", {}).get("conditions") or ()
    return next((c["type"] for c in conditions if c["type"] in ("Complete", "Failed") and c["status"] == "True"), None)


def _statuses(pods: list[Manifest]) -> Iterator[Manifest]:
    for pod in pods:
        yield from pod["status"].get("initContainerStatuses", ())
        yield from pod["status"].get("containerStatuses", ())
