"""Finds the live objects that have one of our names but belong to someone else."""

from collections import defaultdict
from collections.abc import Iterable

from eventstack.core.problems import Findings
from eventstack.kube.cluster import Cluster
from eventstack.kube.manifests import Manifest, ObjectId, annotation
from eventstack.kube.names import OWNER


def foreign_objects(cluster: Cluster, planned: Iterable[ObjectId], owner: str) -> dict[ObjectId, Manifest]:
    """Their metadata, from one listing for each kind and namespace."""
    wanted: dict[tuple[str, str, str | None], set[str]] = defaultdict(set)
    for identity in planned:
        wanted[identity[:3]].add(identity.name)
    return {
        ObjectId(*group, live["metadata"]["name"]): live
        for group, names in wanted.items()
        for live in cluster.select(*group, metadata_only=True)
        if live["metadata"]["name"] in names and annotation(live, OWNER) != owner
    }


def refuse_foreign(identity: ObjectId, live: Manifest, findings: Findings) -> None:
    controllers = live["metadata"].get("ownerReferences") or ()
    if other := annotation(live, OWNER):
        findings.error(
            f"{identity} belongs to {other}",
            "Remove it there and deploy that first, or choose another name or namespace.",
        )
    elif controllers:
        controller = controllers[0]
        findings.error(
            f"{identity} belongs to the {controller['kind']} `{controller['name']}` ({controller['apiVersion']}), "
            "whose operator would fight over it and delete it with that object",
            "Eventstack does not take over an operator's objects: deploy to another namespace, or remove them first.",
        )
    else:
        findings.error(
            f"{identity} already exists, and Eventstack did not make it",
            "Delete it, or choose another name or namespace.",
        )
