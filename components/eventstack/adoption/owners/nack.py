"""NACK manages each stream, consumer or bucket through a Kubernetes object, and deletes the data with that object."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from time import sleep
from typing import Self

from eventstack.adoption.owners.base import Cleanup, FormerOwner, Takeover
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.owner import Owner

_API_VERSION = "jetstream.nats.io/v1beta2"
# A prefix and these keys of an object's `spec` make up the name of the entry in a plan.
_NAME_PARTS = {
    "Consumer": ("", "streamName", "durableName"),
    "Stream": ("", "name"),
    "KeyValue": ("KV_", "bucket"),
    "ObjectStore": ("OBJ_", "bucket"),
}
NOTICE_SECONDS = 60
"""Without `--control-loop`, NACK has no finalizer. It lists its objects every 30 s, and deletes the data of one that
has gone unless that had `preventDelete` in the list before."""


class Nack(FormerOwner):
    """An instance names one of NACK's objects. One without a name stands for all that are part of a takeover."""

    sort = "nack"
    is_stopped_by_user = True

    @classmethod
    def from_object(cls, record: Manifest) -> Self:
        return cls(record["metadata"]["name"], record["metadata"]["namespace"], record["kind"], _API_VERSION)

    def __str__(self) -> str:
        return f"NACK's {self.kind} {self.namespace}/{self.name}"

    @property
    def summary_name(self) -> str:
        return "NACK"

    @property
    def how_to_stop(self) -> str:
        return (
            "Stop it first: set `spec.preventUpdate: true` and `spec.preventDelete: true` on that object. "
            "Without `preventDelete`, deleting the object deletes the data."
        )

    @classmethod
    def involved_in(cls, takeover: Takeover) -> list[Self]:
        """A run that could not list NACK's objects has recorded an unknown owner, so any owner may be NACK."""
        return [cls()] if any(resource.former for resource in takeover.marked) else []

    def plan_cleanup(self, takeover: Takeover) -> Cleanup:
        formers = {resource.entry.name: resource.former for resource in takeover.marked if resource.former}
        try:
            found = list(nack_objects(takeover.cluster))
        except ClusterError as error:
            if error.status not in (None, 403) or any(isinstance(former, Nack) for former in formers.values()):
                raise
            warning = f"If NACK keeps these streams, its objects stay, because they cannot be listed: {error}"
            return Cleanup(warning=warning)
        cleanup = Cleanup()
        for name, record in found:
            # Where no object of NACK's is recorded, the name decides.
            if name in formers and (not isinstance(formers[name], Nack) or formers[name] == self.from_object(record)):
                cleanup.records.append(record)
        if seconds_to_wait(cleanup.records):
            cleanup.preparation = f"first sets `preventDelete`, and waits up to {NOTICE_SECONDS} s for NACK to see it"
        return cleanup

    def before_cleanup(self, cluster: Cluster, cleanup: Cleanup) -> None:
        for record in cleanup.records:
            if not dig(record, "spec", "preventDelete"):
                cluster.patch(identify(record), {"spec": {"preventDelete": True}})
        sleep(seconds_to_wait(cleanup.records))

    def why_not_hand_back(self, takeover: Takeover, undone_owners: Collection[Owner]) -> Iterator[str]:
        """NACK's objects are not saved, and an interrupted `finish` may have removed some."""
        for resource in takeover.marked:
            former = resource.former
            if not isinstance(former, Nack):
                continue
            if takeover.cluster.get(ObjectId(former.api_version, former.kind, former.namespace, former.name)) is None:
                yield (
                    f"{former} is gone, so nothing would keep {resource.title}. "
                    "Run `finish`, or apply that object again."
                )


def nack_objects(cluster: Cluster) -> Iterator[tuple[str, Manifest]]:
    """Yields each object with the name of the stream, consumer or bucket that it manages."""
    for kind, (prefix, *keys) in _NAME_PARTS.items():
        for record in cluster.select(_API_VERSION, kind, None):
            yield prefix + "/".join(record.get("spec", {}).get(key, "") for key in keys), record


def is_suspended(record: Manifest) -> bool:
    return bool(dig(record, "spec", "preventUpdate") and dig(record, "spec", "preventDelete"))


def seconds_to_wait(records: Sequence[Manifest]) -> float:
    """After this time NACK is sure to have seen `preventDelete` on all these objects."""
    youngest = min(map(_prevent_delete_age, records), default=NOTICE_SECONDS)
    return min(NOTICE_SECONDS, max(0, NOTICE_SECONDS - youngest))


def _prevent_delete_age(record: Manifest) -> float:
    """The field is at least as old as the last write of the manager that set it."""
    times = [
        datetime.fromisoformat(entry["time"])
        for entry in record["metadata"].get("managedFields") or ()
        if "time" in entry and dig(entry, "fieldsV1", "f:spec", "f:preventDelete") is not None
    ]
    return (datetime.now(UTC) - max(times)).total_seconds() if times and dig(record, "spec", "preventDelete") else 0
