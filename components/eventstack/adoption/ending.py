"""Removes the records of a former owner so that none of its clean-up runs."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from eventstack.clients.kubernetes.cluster import retry_on_conflict
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.kubernetes.manifests import Manifest, identify

if TYPE_CHECKING:
    from eventstack.clients.kubernetes.cluster import Cluster


@dataclass
class Ending:
    """What it takes to be rid of one former owner."""

    records: list[Manifest] = field(default_factory=list)
    """In the order of their removal."""
    released: list[Manifest] = field(default_factory=list)
    """Objects that the records own, and that are to stay."""
    collected: list[Manifest] = field(default_factory=list)
    """Objects that the records own, and that Kubernetes deletes with them."""
    obstacles: list[str] = field(default_factory=list)

    def carry_out(self, cluster: "Cluster") -> None:
        going = {each["metadata"]["uid"] for each in self.records}
        for each in self.released:
            retry_on_conflict(partial(_release, cluster, each, going))
        for each in self.records:
            retry_on_conflict(partial(_remove, cluster, each))


def owners_of(live: Manifest) -> set[str]:
    return {each["uid"] for each in live["metadata"].get("ownerReferences") or ()}


def leaves_first(records: list[Manifest]) -> list[Manifest]:
    """Each before its owners, or the garbage collector would get to it with its finalizers on."""
    by_uid = {each["metadata"]["uid"]: each for each in records}

    def depth(uid: str, below: frozenset[str]) -> int:
        owners = (owners_of(by_uid[uid]) & by_uid.keys()) - below
        return max((1 + depth(owner, below | {uid}) for owner in owners), default=0)

    return sorted(records, key=lambda each: (-depth(each["metadata"]["uid"], frozenset()), str(identify(each))))


def _same(cluster: "Cluster", seen: Manifest) -> Manifest | None:
    live = cluster.get(identify(seen))
    return live if live and live["metadata"]["uid"] == seen["metadata"]["uid"] else None


def _release(cluster: "Cluster", seen: Manifest, going: set[str]) -> None:
    if live := _same(cluster, seen):
        staying = [each for each in live["metadata"].get("ownerReferences") or () if each["uid"] not in going]
        metadata = {"resourceVersion": live["metadata"]["resourceVersion"], "ownerReferences": staying or None}
        cluster.patch(identify(live), {"metadata": metadata})


def _remove(cluster: "Cluster", seen: Manifest) -> None:
    """A controller puts its finalizer back at once. The deletion then meets a conflict, and this starts again."""
    if (live := _same(cluster, seen)) is None:
        return
    path, version = str(cluster.path(*identify(live))), live["metadata"]["resourceVersion"]
    try:
        if live["metadata"].get("finalizers"):
            bare = cluster.request("PATCH", path, body={"metadata": {"resourceVersion": version, "finalizers": None}})
            version = bare["metadata"]["resourceVersion"]
        options = {"propagationPolicy": "Background", "preconditions": {"resourceVersion": version}}
        cluster.request("DELETE", path, body=options)
    except ClusterError as error:
        if error.status != 404:
            raise
