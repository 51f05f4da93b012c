"""Runs one step's Job once, whatever an earlier run has left behind."""

import hashlib
import json
from dataclasses import dataclass

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.kubernetes.manifests import Manifest, annotated, annotation, identify
from eventstack.model.kubernetes.names import OWNER
from eventstack.model.kubernetes.ownership import is_ours, owner_of
from eventstack.model.kubernetes.workloads import container_statuses
from eventstack.model.problems import EventstackError
from eventstack.stack.kinds.run.job import FAILED, LiveJob, outcome
from eventstack.stack.labels import MODULE, STEP

ONCE_FOR = "eventstack.dev/once-for"
_MADE_FROM = "eventstack.dev/made-from"


@dataclass(frozen=True)
class StepJobs:
    """The Jobs of one step of one module, of any version."""

    cluster: Cluster
    namespace: str
    owner: str
    module: str
    step: str
    timeout: int
    label: str
    """The module's first name."""

    def existing(self) -> list[Manifest]:
        labels = f"{MODULE}={self.label},{STEP}={self.step}"
        listed = self.cluster.select("batch/v1", "Job", self.namespace, labels)
        return [job for job in listed if is_ours(job, self.owner)]

    def unfinished(self) -> list[Manifest]:
        return [job for job in self.existing() if outcome(job) is None]

    def await_others(self, once_for: str | None) -> None:
        """A Job that an interrupted run left for another version must not run beside what comes next."""
        for job in self.unfinished():
            if annotation(job, ONCE_FOR) != once_for:
                LiveJob(self.cluster, job).get_past(self.timeout)

    def run(self, manifest: Manifest, once_for: str) -> None:
        """Takes up an interrupted run's Job, unless that failed, or never started and has been corrected since."""
        made_from = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:16]
        job = None
        for other in self.existing():
            live = LiveJob(self.cluster, other)
            is_outdated = annotation(other, _MADE_FROM) != made_from and not (outcome(other) or live.has_started())
            if annotation(other, ONCE_FOR) == once_for and outcome(other) != FAILED and not is_outdated:
                job = other
            else:
                live.withdraw(self.timeout)
        job = job or self._create(annotated(manifest, {OWNER: self.owner, ONCE_FOR: once_for, _MADE_FROM: made_from}))
        if failure := LiveJob(self.cluster, job).failure(self.timeout):
            raise EventstackError(
                f"{identify(job)} failed, so `{self.module}` goes no further. The next `pulumi up` tries it again. "
                + failure.told()
            )

    def notes(self) -> list[str]:
        """What containers that succeeded wrote as their termination message."""
        pods = (pod for job in self.existing() for pod in LiveJob(self.cluster, job).pods())
        ends = [each["state"].get("terminated", {}) for pod in pods for each in container_statuses(pod)]
        return [end["message"].strip() for end in ends if end.get("exitCode") == 0 and end.get("message")]

    def mark_anew(self) -> None:
        """A finished Job keeps its name taken, so after a rename it has to be ours still."""
        for job in self.existing():
            if owner_of(job) != self.owner:
                self.cluster.patch(identify(job), {"metadata": {"annotations": {OWNER: self.owner}}})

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
                found and is_ours(found, self.owner) and annotation(found, ONCE_FOR) == annotation(manifest, ONCE_FOR)
            ):
                raise
            return found
