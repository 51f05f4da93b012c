"""Keeps what was taken over for good, by removing the former owners' records so that none of their clean-up runs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from eventstack.adoption.originals import Original
from eventstack.adoption.owners import former_owner_of, parse_owner
from eventstack.adoption.owners.base import Cleanup, FormerOwner, Takeover
from eventstack.adoption.takeover import Proposal
from eventstack.clients.kubernetes.cluster import Cluster, retry_on_conflict
from eventstack.clients.kubernetes.deletion import await_deletion
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.adoption import ADOPTED_FROM
from eventstack.model.kubernetes.manifests import Manifest, identify
from eventstack.model.kubernetes.ownership import is_ours, is_partly_adopted, is_taken_back, owner_of
from eventstack.model.owner import Owner
from eventstack.objects.retention import without_retention_owner

_RUN_UP = "Run `pulumi up` with `adopt: true`."


def propose_finish(takeovers: Sequence[Takeover]) -> Proposal:
    proposal = Proposal("the takeover cannot be finished")
    cleanups = [{owner: owner.plan_cleanup(takeover) for owner in takeover.involved} for takeover in takeovers]
    all_cleanups = [cleanup for by_owner in cleanups for cleanup in by_owner.values()]
    # One object can be served in several API versions, so the comparison leaves the version out.
    removed = {identify(record)[1:] for cleanup in all_cleanups for record in cleanup.records}
    ended = {owner for takeover in takeovers for owner in takeover.involved}
    proposal.lines += filter(None, (cleanup.warning for cleanup in all_cleanups))
    proposal.steps.append(partial(_rule_out_undo, takeovers))
    for takeover, by_owner in zip(takeovers, cleanups, strict=True):
        proposal.obstacles += _unfinished_adoptions(takeover)
        for cleanup in by_owner.values():
            proposal.obstacles += cleanup.obstacles
            proposal.obstacles += (text for each, text in cleanup.unadopted.items() if each[1:] not in removed)
        _describe(proposal, takeover, by_owner.values(), ended)
        proposal.steps.append(partial(_finish, takeover, by_owner))
        proposal.closing_lines.append(f"The takeover of {takeover.component.plan.title} is finished.")
    proposal.lines.append("No pod, stream or database changes. After this there is no `undo`.")
    proposal.closing_lines.append("Remove `adopt` from the config, and run `pulumi up`.")
    return proposal


def _unfinished_adoptions(takeover: Takeover) -> Iterator[str]:
    for original in takeover.originals:
        if (live := takeover.cluster.get(original.identity)) is None:
            continue
        live = without_retention_owner(takeover.cluster, live, takeover.component.owner)
        if owner_of(live) is None or is_taken_back(live, None, adopts=False):
            yield f"{original.identity} belongs to {former_owner_of(live)} again. {_RUN_UP} Or run `undo`."
        elif is_partly_adopted(live, takeover.component.owner):
            yield f"the last `pulumi up` of {takeover.component.plan.title} did not get to its end. Run it again."
    for resource in takeover.marked:
        if not resource.is_ours:
            yield f"{resource.title} is not marked as ours. {_RUN_UP}"


def _describe(
    proposal: Proposal, takeover: Takeover, cleanups: Collection[Cleanup], ended: Collection[FormerOwner]
) -> None:
    records = [record for cleanup in cleanups for record in cleanup.records]
    collected = [live for cleanup in cleanups for live in cleanup.collected]
    orphaned = [live for cleanup in cleanups for live in cleanup.orphaned]
    proposal.lines.append(f"{takeover}:")
    proposal.add_objects("removes, without their finalizers", map(identify, records))
    proposal.add_objects("Kubernetes then deletes these, which nothing needs", map(identify, collected))
    proposal.add_objects("leaves these with no owner, as they are not in the config", map(identify, orphaned))
    proposal.lines += (f"  {cleanup.preparation}" for cleanup in cleanups if cleanup.preparation)
    proposal.lines.append("  removes the marks of the takeover, and any saved originals")
    deployers = (*takeover.former_owners, *map(former_owner_of, records))
    for name in dict.fromkeys(str(owner) for owner in deployers if owner.redeploys and owner not in ended):
        proposal.lines.append(
            f"  warning: {name} brings back whatever is still in its source, so take these objects out of that"
        )


def _rule_out_undo(takeovers: Sequence[Takeover]) -> None:
    """All are marked first, because one takeover's records may be another's objects, as NACK's are in a chart."""
    for takeover in takeovers:
        for original in takeover.originals:
            original.mark_finishing(takeover.cluster)


def _finish(takeover: Takeover, cleanups: Mapping[FormerOwner, Cleanup]) -> None:
    for owner, cleanup in cleanups.items():
        if cleanup.records:  # A broker without NACK needs no cluster.
            owner.before_cleanup(takeover, cleanup)
            remove_records(takeover.cluster, cleanup)
    for original in takeover.originals:
        _unmark(takeover.cluster, original, takeover.component.owner)
    for resource in takeover.marked:
        resource.handler.keep_adopted(resource.props)
    for original in takeover.originals:
        takeover.cluster.delete(identify(original.secret))


def _unmark(cluster: Cluster, original: Original, owner: Owner) -> None:
    if is_ours(cluster.get(original.identity), owner):
        former = parse_owner(original.owner_record)
        had_before = original.manifest["metadata"].get("annotations") or {}
        needless = () if former.keeps_protection else former.protection.keys() - had_before.keys()
        cluster.patch(original.identity, {"metadata": {"annotations": dict.fromkeys((ADOPTED_FROM, *needless))}})


def remove_records(cluster: Cluster, cleanup: Cleanup) -> None:
    uids = {record["metadata"]["uid"] for record in cleanup.records}
    for live in cleanup.orphaned:
        retry_on_conflict(partial(_orphan, cluster, live, uids))
    for record in cleanup.records:
        retry_on_conflict(partial(_remove, cluster, record))
    await_deletion(cluster, cleanup.collected)  # The next `up` may want their names.


def _orphan(cluster: Cluster, seen: Manifest, owner_uids: set[str]) -> None:
    if live := _read_again(cluster, seen):
        staying = [each for each in live["metadata"].get("ownerReferences") or () if each["uid"] not in owner_uids]
        metadata = {"resourceVersion": live["metadata"]["resourceVersion"], "ownerReferences": staying or None}
        cluster.patch(identify(live), {"metadata": metadata})


def _remove(cluster: Cluster, seen: Manifest) -> None:
    """A controller puts its finalizer back at once. The deletion then meets a conflict, and the caller retries."""
    if (live := _read_again(cluster, seen)) is None:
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


def _read_again(cluster: Cluster, seen: Manifest) -> Manifest | None:
    """A new object under the same name does not count."""
    live = cluster.get(identify(seen))
    return live if live and live["metadata"]["uid"] == seen["metadata"]["uid"] else None
