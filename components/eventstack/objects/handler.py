"""The live side of Kubernetes objects: their status, and what a change to a claim would lose."""

from collections.abc import Iterable, Iterator
from functools import partial

from eventstack.clients.kubernetes.cluster import Cluster, cluster_address, cluster_from
from eventstack.clients.kubernetes.deletion import (
    await_deletion,
    delete_all,
    delete_exactly,
    deletions_of,
    is_terminating,
    retain_claims,
)
from eventstack.engine.status import StatusContext
from eventstack.model.differences import dig
from eventstack.model.handler import Assessment, Deletion, GuardedChange, Handler, Props, has_unknowns
from eventstack.model.health import ResourceStatus, StatusIssue
from eventstack.model.kind import Planned
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.names import STATEFUL
from eventstack.model.kubernetes.ownership import is_ours, is_protected, is_retained, other_owner_of
from eventstack.model.loss import Loss
from eventstack.model.owner import component_owner
from eventstack.model.problems import EventstackError
from eventstack.objects.claim import CLAIM, claim_loss, differing_fields


class ClaimHandler(Handler):
    def assets(self, name: str, item: Props) -> Iterable[tuple[str, str]]:
        return [("claim", name)]

    def address(self, context: Props) -> str:
        return cluster_address(context["cluster"])

    def assess(self, change: GuardedChange) -> Assessment:
        name, context = change.name, change.context
        if "cluster" not in context:  # state format 1 does not say where the claim is
            return Assessment([claim_loss(name)])
        cluster, (namespace, _, claim) = cluster_from(context["cluster"]), name.partition("/")
        live = cluster.get(ObjectId("v1", CLAIM, namespace, claim))
        is_there = live is not None and is_ours(live, component_owner(context)) and not is_terminating(live)
        if change.has_moved and (change.returns or not is_there):
            effect = f"leaves the {CLAIM} {name} on another cluster, or deletes it there"
            return Assessment([Loss(name, effect, "claim")])
        if live is None or not is_there:
            return Assessment()
        if change.wanted is None and is_retained(live):
            # Pulumi goes by its state, which may be older than the annotation.
            effect = f"removing the {CLAIM} {name} deletes it, unless Pulumi's state has it as retained too"
            return Assessment([Loss(name, effect, "claim")])
        if change.wanted is None:
            return Assessment([claim_loss(name)], deletions_of(cluster, [live]))
        known = {field: value for field, value in change.wanted["fixed"].items() if not has_unknowns(value)}
        if not (differing := differing_fields(known, live)):
            return Assessment()
        if is_protected(live) or is_retained(live):
            raise EventstackError(
                f"the {CLAIM} {name} has to be replaced for its {differing[0]}, but it has the option `protect` or "
                "`retain_on_delete`. Undo the change, or first deploy the removal of that Pulumi option"
            )
        deletion = Deletion(change.key, partial(_delete_for_replacement, cluster, live), precedes_replacement=True)
        return Assessment([claim_loss(name, differing)], [deletion])


def _delete_for_replacement(cluster: Cluster, claim: Manifest) -> None:
    """Kubernetes keeps a claim while a pod has it. The pods that take their place wait for the new one."""
    namespace, name = claim["metadata"]["namespace"], claim["metadata"]["name"]
    pods = [pod for pod in cluster.select("v1", "Pod", namespace) if name in _claims_of(pod)]
    # A StatefulSet would make the claim again at once, from its old template. Its own step starts it again.
    for stateful_set in _stateful_sets_for(cluster, claim):
        retain_claims(cluster, stateful_set, "whenScaled")
        cluster.patch(identify(stateful_set), {"spec": {"replicas": 0}}, "scale")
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


def object_status(entry: Planned, context: StatusContext) -> Iterator[ResourceStatus]:
    yield ResourceStatus(entry.kind.noun, entry.name, list(presence_issues(entry, context, brief=True)))


def presence_issues(entry: Planned, context: StatusContext, *, brief: bool = False) -> Iterator[StatusIssue]:
    live = context.get_object(identify(entry.inputs), brief=brief)
    if live is None:
        yield context.not_found()
    elif other := other_owner_of(live, context.component.owner):
        yield context.owned_by(other)
    elif is_terminating(live):
        yield StatusIssue("being deleted", f"Once it is gone, run {context.up_command}.")
