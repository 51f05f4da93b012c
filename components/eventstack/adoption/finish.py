"""Keeps what was taken over for good."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from eventstack.adoption.ending import Ending
from eventstack.adoption.former import Former, former_of, helm_release_of, shields
from eventstack.adoption.open import Takeover
from eventstack.adoption.originals import Original, mark_finishing
from eventstack.adoption.owners import helm, nack
from eventstack.adoption.proposal import Proposal, by_kind
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.deletion import await_deletion
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.adoption import ADOPTED_FROM
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.ownership import is_half_taken, is_ours, is_taken_back, owner_of
from eventstack.stack.namespace_handler import contents_of

_RUN_UP = "Run `pulumi up` with `adopt: true`."


def propose_finish(takeovers: Sequence[Takeover]) -> Proposal:
    proposal = Proposal("the takeover cannot be finished")
    keepers = [_nack_keepers(each, proposal) for each in takeovers]
    going = {identify(keeper)[1:] for found in keepers for keeper in found}
    releases = [release for each in takeovers for release in each.releases]
    proposal.steps.append(partial(_rule_out_undo, takeovers))
    for takeover, own_keepers in zip(takeovers, keepers, strict=True):
        proposal.lines.append(f"{takeover}:")
        proposal.obstacles += _still_theirs(takeover)
        endings = [Ending(own_keepers)] if own_keepers else []
        endings += (_helm_ending(takeover.component.cluster, release, going) for release in takeover.releases)
        endings += _operator_endings(takeover)
        _describe(proposal, endings, nack.seconds_to_wait(own_keepers))
        proposal.steps.append(partial(_finish, takeover, own_keepers, endings))
        proposal.afterwards.append(f"The takeover of {takeover.component.plan.title} is finished.")
        proposal.lines += (f"  {line}" for line in dict.fromkeys(_comebacks(takeover, endings, releases)))
    proposal.lines.append("No pod, stream or database changes. After this there is no `undo`.")
    proposal.afterwards.append("Remove `adopt` from the config, and run `pulumi up`.")
    return proposal


def _describe(proposal: Proposal, endings: Sequence[Ending], wait: float) -> None:
    proposal.obstacles += (obstacle for each in endings for obstacle in each.obstacles)
    records, collected, released = (
        [identify(live) for each in endings for live in getattr(each, part)]
        for part in ("records", "collected", "released")
    )
    proposal.show("removes, without their finalizers", by_kind(records))
    proposal.show("Kubernetes then deletes these, which nothing needs", by_kind(collected))
    proposal.show("leaves these with no owner, as they are not in the config", by_kind(released))
    if wait:
        proposal.lines.append(
            f"  first sets `preventDelete`, and waits up to {nack.NOTICE_SECONDS} s for NACK to see it"
        )
    proposal.lines.append("  removes the marks of the takeover, and any saved originals")


def _rule_out_undo(takeovers: Sequence[Takeover]) -> None:
    """For all at once: one takeover's records may be part of another's, as NACK's objects are of a Helm release."""
    for takeover in takeovers:
        for original in takeover.originals:
            mark_finishing(takeover.component.cluster, original)


def _finish(takeover: Takeover, keepers: Sequence[Manifest], endings: Sequence[Ending]) -> None:
    component = takeover.component
    if keepers:
        nack.protect(component.cluster, keepers)
    for ending in endings:
        ending.carry_out(component.cluster)
        await_deletion(component.cluster, ending.collected)  # the next `up` may want their names
    for original in takeover.originals:
        _unmark(component.cluster, original, component.owner)
    for each in takeover.on_broker:
        each.mark(component.environment, is_kept=True)
    for original in takeover.originals:
        component.cluster.delete(identify(original.holder))


def _unmark(cluster: Cluster, original: Original, owner: str) -> None:
    """Argo CD and Flux have no record that we could remove, so what keeps them from pruning stays."""
    if is_ours(cluster.get(original.identity), owner):
        own = original.manifest["metadata"].get("annotations") or {}
        needless = shields(original.former).keys() - own.keys() if original.former.sort == "helm" else ()
        cluster.patch(original.identity, {"metadata": {"annotations": dict.fromkeys((ADOPTED_FROM, *needless))}})


def _still_theirs(takeover: Takeover) -> Iterator[str]:
    component = takeover.component
    for original in takeover.originals:
        if (live := component.cluster.get(original.identity)) is None:
            continue
        if owner_of(live) is None or is_taken_back(live, None, adopts=False):
            yield f"{original.identity} belongs to {former_of(live)} again. {_RUN_UP} Or run `undo`."
        elif is_half_taken(live, component.owner):
            yield f"the last `pulumi up` of {component.plan.title} did not get to its end. Run it again."
    for each in takeover.on_broker:
        if each.live.owner is None:
            yield f"{each.title} is not marked as ours. {_RUN_UP}"


def _nack_keepers(takeover: Takeover, proposal: Proposal) -> list[Manifest]:
    """A run that could not list them has recorded no former owner, and then the name decides."""
    formers = {each.entry.name: each.former for each in takeover.on_broker if each.former}
    try:
        found = list(nack.nack_objects(takeover.component.cluster)) if formers else []
    except ClusterError as error:
        if error.status not in (None, 403) or any(each.sort == "nack" for each in formers.values()):
            raise
        proposal.lines.append(f"If NACK keeps these streams, its objects stay, because they cannot be listed: {error}")
        return []
    return [
        keeper
        for name, keeper in found
        if name in formers and (formers[name].sort != "nack" or formers[name] == nack.as_former(keeper))
    ]


def _helm_ending(cluster: Cluster, release: Former, going: Collection[tuple[object, ...]]) -> Ending:
    ending = Ending(helm.records(cluster, release))  # the newest goes last, so a second attempt still has its list
    for live in helm.live_objects(cluster, release):
        if helm_release_of(live) == release and identify(live)[1:] not in going:
            ending.obstacles.append(
                f"{identify(live)} still belongs to {release}. Add it to the config and run `pulumi up`, delete it, "
                "or remove its annotation `meta.helm.sh/release-name` to leave it to nobody."
            )
    return ending


def _operator_endings(takeover: Takeover) -> Iterator[Ending]:
    for predecessor in takeover.predecessors:
        cluster, name = takeover.component.cluster, takeover.namespace
        contents = [*filter(None, [cluster.get(ObjectId("v1", "Namespace", None, name))]), *contents_of(cluster, name)]
        yield predecessor.ending(cluster, name, contents)


def _comebacks(takeover: Takeover, endings: Sequence[Ending], ended: Collection[Former]) -> Iterator[str]:
    """Whatever deployed a record or an object would deploy it again."""
    deployers = [*takeover.formers, *(former_of(record) for each in endings for record in each.records)]
    for each in deployers:
        if each.sort in ("argocd", "flux") or (each.sort == "helm" and each not in ended):
            yield f"warning: {each} brings back whatever is still in its source, so take these objects out of that"
