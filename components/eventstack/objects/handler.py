"""Tells the guard what would become of a claim. No other Kubernetes object holds data of its own."""

from collections.abc import Callable, Iterable
from functools import partial

import pulumi

from eventstack.clients.kubernetes.cluster import Cluster, cluster_address, cluster_from, component_owner_mark
from eventstack.clients.kubernetes.deletion import await_deletion, delete_all, delete_exactly, is_terminating
from eventstack.engine.provider import Handler, Holding, Props
from eventstack.guard.consent import Loss
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.names import STATEFUL
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.objects.claim import CLAIM, claim_loss, differing_fields

replacements: dict[tuple[str, str], Callable[[], None]] = {}
"""Each clears the way for a claim's replacement. The keeper carries them out, once its check has passed."""


class ObjectHandler(Handler):
    def things(self, name: str, item: Props) -> Iterable[tuple[str, str]]:
        return [("claim", name)]

    def address(self, context: Props) -> str:
        return cluster_address(context["cluster"])

    def held(self, holding: Holding) -> list[Loss]:
        name, context = holding.name, holding.context
        if "cluster" not in context:  # state format 1 does not say where it is
            return [claim_loss(name)]
        cluster, (namespace, _, claim) = cluster_from(context["cluster"]), name.partition("/")
        live = cluster.get(ObjectId("v1", CLAIM, namespace, claim))
        is_there = live is not None and is_ours(live, component_owner_mark(context)) and not is_terminating(live)
        if holding.has_moved and (holding.returns or not is_there):
            return [Loss(name, f"leaves the {CLAIM} {name} on another cluster, or deletes it there", "claim")]
        if live is None or not is_there:
            return []
        if holding.wanted is None:
            holding.removal = partial(delete_exactly, cluster, live)
            return [claim_loss(name)]
        known = {
            field: value for field, value in holding.wanted["fixed"].items() if not pulumi.contains_unknowns(value)
        }
        if differing := differing_fields(known, live):
            replacements[context["component"], name] = partial(_make_way, cluster, live)
        return [claim_loss(name, differing)] if differing else []


def _make_way(cluster: Cluster, claim: Manifest) -> None:
    """Kubernetes keeps a claim while a pod has it. The pods that take their place wait for the new one."""
    namespace, name = claim["metadata"]["namespace"], claim["metadata"]["name"]
    pods = [pod for pod in cluster.select("v1", "Pod", namespace) if name in _claims_of(pod)]
    # A StatefulSet would make the claim again at once, from its old template. Its own step starts it again.
    if makers := _stateful_sets_for(cluster, claim):
        for maker in makers:
            cluster.patch(identify(maker), {"spec": {"replicas": 0}}, "scale")
        await_deletion(cluster, [pod for pod in pods if name.endswith(f"-{pod['metadata']['name']}")])
    delete_exactly(cluster, claim)
    delete_all(cluster, pods)
    await_deletion(cluster, [claim])


def _claims_of(pod: Manifest) -> list[str]:
    return [dig(volume, "persistentVolumeClaim", "claimName") for volume in pod["spec"].get("volumes", ())]


def _stateful_sets_for(cluster: Cluster, claim: Manifest) -> list[Manifest]:
    stem, _, ordinal = claim["metadata"]["name"].rpartition("-")
    if not ordinal.isdecimal():
        return []
    return [
        each
        for each in cluster.select("apps/v1", "StatefulSet", claim["metadata"]["namespace"], STATEFUL)
        for template in each["spec"]["volumeClaimTemplates"]
        if stem == f"{template['metadata']['name']}-{each['metadata']['name']}"
    ]
