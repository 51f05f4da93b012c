"""Remembers a scale that the config does not set, while a disabled stack or module has no Deployments."""

from collections.abc import Collection, Mapping

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.rollout import await_rollout
from eventstack.guard.consent import warn_once
from eventstack.model.differences import dig
from eventstack.model.kubernetes.fields import our_fields
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation, identify
from eventstack.stack.kinds.run.stopped import STOPPED_AT


def manual_counts(cluster: Cluster, namespace: str, names: Collection[str]) -> dict[str, int]:
    """Without those at 1, which a new Deployment has anyway."""
    listed = cluster.select("apps/v1", "Deployment", namespace) if names else ()
    counts = {
        live["metadata"]["name"]: int(annotation(live, STOPPED_AT) or live["spec"]["replicas"])
        for live in listed
        if live["metadata"]["name"] in names and _is_ours_but_for_its_count(live)
    }
    return {name: count for name, count in counts.items() if count != 1}


def restore_counts(cluster: Cluster, namespace: str, counts: Mapping[str, int], timeout: int) -> None:
    found = (cluster.get(ObjectId("apps/v1", "Deployment", namespace, name)) for name in counts)
    returning = [identify(live) for live in found if live and _is_ours_but_for_its_count(live)]
    for identity in returning:
        cluster.patch(identity, {"spec": {"replicas": counts[identity.name]}}, "scale")
    for identity in returning:
        await_rollout(cluster, identity, timeout, warn_once)


def _is_ours_but_for_its_count(live: Manifest) -> bool:
    fields = dig(our_fields(live), "f:spec")
    return bool(fields) and "f:replicas" not in fields
