"""NACK's objects: which stream, consumer or bucket each keeps, and how it goes without taking that along."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from time import sleep
from typing import TYPE_CHECKING

from eventstack.adoption.former import Former
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, identify

if TYPE_CHECKING:
    from eventstack.clients.kubernetes.cluster import Cluster

_API_VERSION = "jetstream.nats.io/v1beta2"
# The name of each kind's entry in a plan, from its `spec`.
_NAMES = {
    "Consumer": ("", "streamName", "durableName"),
    "Stream": ("", "name"),
    "KeyValue": ("KV_", "bucket"),
    "ObjectStore": ("OBJ_", "bucket"),
}
NOTICE_SECONDS = 60
"""Without `--control-loop`, NACK has no finalizer. It lists its objects every 30 s, and deletes the data of one that
has gone unless that had `preventDelete` in the list before."""


def nack_objects(cluster: "Cluster") -> Iterator[tuple[str, Manifest]]:
    """Each after the name of what it keeps."""
    for kind, (prefix, *keys) in _NAMES.items():
        for each in cluster.select(_API_VERSION, kind, None):
            yield prefix + "/".join(each.get("spec", {}).get(key, "") for key in keys), each


def as_former(keeper: Manifest) -> Former:
    return Former("nack", keeper["metadata"]["name"], keeper["metadata"]["namespace"], keeper["kind"], _API_VERSION)


def seconds_to_wait(keepers: Sequence[Manifest]) -> float:
    return max((min(NOTICE_SECONDS, max(0, NOTICE_SECONDS - _protected_for(each))) for each in keepers), default=0)


def protect(cluster: "Cluster", keepers: Sequence[Manifest]) -> None:
    """Returns once NACK is sure to have seen it."""
    for each in keepers:
        if not dig(each, "spec", "preventDelete"):
            cluster.patch(identify(each), {"spec": {"preventDelete": True}})
    sleep(seconds_to_wait(keepers))


def _protected_for(keeper: Manifest) -> float:
    """At least so many seconds, by the last write of whoever set the field."""
    times = [
        datetime.fromisoformat(each["time"])
        for each in keeper["metadata"].get("managedFields") or ()
        if "time" in each and dig(each, "fieldsV1", "f:spec", "f:preventDelete") is not None
    ]
    return (datetime.now(UTC) - max(times)).total_seconds() if times and dig(keeper, "spec", "preventDelete") else 0
