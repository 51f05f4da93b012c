"""The live side of the objects that hold data: what their removal, a lower scale or a changed volume would lose."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from eventstack.clients.kubernetes.cluster import Cluster, cluster_address, cluster_from
from eventstack.clients.kubernetes.deletion import is_terminating
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.differences import dig
from eventstack.model.handler import Assessment, GuardedChange, Handler, Props, has_unknowns
from eventstack.model.kubernetes.fields import our_fields
from eventstack.model.kubernetes.manifests import Manifest, controlled_by, identify
from eventstack.model.kubernetes.names import STATEFUL
from eventstack.model.kubernetes.ownership import is_ours, is_partly_adopted, is_retained, other_owner_of
from eventstack.model.kubernetes.workloads import RETENTION_POLICY
from eventstack.model.loss import Loss
from eventstack.model.owner import Owner, component_owner
from eventstack.model.problems import EventstackError
from eventstack.objects.cascade import bound_claim, deletion_losses, is_volume_foreign, object_loss
from eventstack.objects.claim import CLAIM
from eventstack.objects.holders import AUTOSCALER, HolderItem, ScaleItem, VolumeItem, autoscalers_of, consent_name


class HolderHandler(Handler):
    def assets(self, name: str, item: Props) -> Iterable[tuple[str, str]]:
        """Only the cluster knows whether the kind has namespaces."""
        identity = HolderItem(item).identity
        return [("object", consent_name(each)) for each in (identity, identity._replace(namespace=None))]

    def address(self, context: Props) -> str:
        return cluster_address(context["cluster"])

    def assess(self, change: GuardedChange) -> Assessment:
        owner, wanted = component_owner(change.context), HolderItem(change.wanted or {})
        losses = _removal_losses(change, owner)
        if wanted and (wanted.volume is not None or wanted.scale is not None):
            cluster = cluster_from(change.context["cluster"])
            live = cluster.get(wanted.identity)
            # One without a mark may be adopted in this run.
            if live and not (other_owner_of(live, owner) or is_terminating(live)):
                if wanted.volume is not None:
                    losses += _volume_losses(cluster, owner, live, wanted.volume)
                elif wanted.scale is not None:
                    losses += _scale_losses(cluster, owner, live, wanted.scale)
        return Assessment(losses)


def _removal_losses(change: GuardedChange, owner: Owner) -> list[Loss]:
    """Pulumi also deletes the old object after a move to another namespace, or to another cluster."""
    identity = HolderItem(change.was).identity
    stays = change.wanted is not None and not change.has_moved
    if stays and HolderItem(change.wanted or {}).identity.namespace == identity.namespace:
        return []
    try:
        cluster = cluster_from(change.was["cluster"])
        live = cluster.get(identity)
    except ClusterError:
        if not change.has_moved:
            raise
        effect = f"may delete {identity} on the former cluster, which does not say what would go with it"
        return [Loss(consent_name(identity), effect, "object")]
    if live is None or not is_ours(live, owner) or is_retained(live) or (stays and not identify(live).namespace):
        return []
    return deletion_losses(cluster, owner, [live])


def _volume_losses(cluster: Cluster, owner: Owner, live: Manifest, wanted: VolumeItem) -> Iterator[Loss]:
    identity, spec, effect = identify(live), live["spec"], ""
    reference, policy = spec.get("claimRef") or {}, wanted.reclaim_policy
    if not has_unknowns(wanted.source) and _has_other_source(live, owner, wanted.source):
        if claim := bound_claim(cluster, live):
            raise EventstackError(
                f"{identity} has to be replaced for its source, but it is the volume of {identify(claim)}. "
                "Undo the change, or add a volume and a claim under other names"
            )
        effect = f"replaces {identity} for its source, which deletes its data or leaves it behind"
    elif spec["persistentVolumeReclaimPolicy"] == "Retain" and policy in ("Delete", "Recycle"):
        when = "at once" if dig(live, "status", "phase") == "Released" else "with its claim"
        effect = f"sets the reclaim policy of {identity} to {policy}, so its data is deleted {when}"
    elif "uid" in reference and not has_unknowns(wanted.claim) and _differs(wanted.claim, reference):
        effect = f"takes {identity} from the claim {reference['namespace']}/{reference['name']}, which may delete it"
    if effect:
        yield object_loss(live, effect, is_foreign=is_volume_foreign(cluster, owner, live))


def _has_other_source(live: Manifest, owner: Owner, source: Mapping[str, Any]) -> bool:
    """The provider replaces a volume for any difference from the last apply, even a default that is written out."""
    applied = {} if is_partly_adopted(live, owner) else our_fields(live).get("f:spec", {})
    for key, wanted in source.items():
        if not isinstance(wanted, Mapping):  # the API server refuses it
            continue
        fields = {name.removeprefix("f:") for name in applied.get(f"f:{key}", ())} - {"."}
        if key not in live["spec"] or _differs(wanted, live["spec"][key]) or fields not in (set(), set(wanted)):
            return True
    return False


def _differs(wanted: Any, live: Manifest) -> bool:
    return isinstance(wanted, Mapping) and any(
        (value or None) != (live.get(key) or None) for key, value in wanted.items()
    )


def _scale_losses(cluster: Cluster, owner: Owner, live: Manifest, wanted: ScaleItem) -> Iterator[Loss]:
    """Under `whenScaled: Delete`, a claim goes with its pod. One that has no pod now is left alone."""

    def after_apply(value: Any, default: Any, *path: str) -> Any:
        """An apply resets a field that it no longer sets, and so does an adoption, except for `replicas`."""
        is_applied = dig(our_fields(live), "f:spec", *(f"f:{key}" for key in path)) is not None
        is_reset = is_applied or (path != ("replicas",) and not is_ours(live, owner))
        found = None if is_reset else dig(live, "spec", *path)
        return next(each for each in (value, found, default) if each is not None)

    first, count = (
        after_apply(wanted.first_ordinal, 0, "ordinals", "start"),
        after_apply(wanted.replicas, 1, "replicas"),
    )
    if after_apply(wanted.when_scaled, "Retain", RETENTION_POLICY, "whenScaled") != "Delete":
        return
    if not (isinstance(first, int) and isinstance(count, int)):  # `up` checks what a preview cannot know
        return
    _, _, namespace, name = identify(live)
    staying, may_stay = range(first, first + count), _new_minimum(cluster, live, wanted)
    leaving = sorted(
        each
        for each in _ordinals(cluster, live)
        if each not in staying or (may_stay is not None and each >= first + may_stay)
    )
    listed = cluster.select("v1", CLAIM, namespace, metadata_only=True) if leaving else ()
    claims = {each["metadata"]["name"]: each for each in listed if not is_terminating(each)}
    for ordinal in leaving:
        for template in live["spec"].get("volumeClaimTemplates", ()):
            if claim := claims.get(f"{template['metadata']['name']}-{name}-{ordinal}"):
                cause = "lets an autoscaler remove" if ordinal in staying else "removes"
                effect = f"{cause} the pod {name}-{ordinal}, and `whenScaled: Delete` deletes {identify(claim)} with it"
                is_declared = is_ours(claim, owner) and not dig(live, "metadata", "labels", STATEFUL)
                advice = "Also take such a claim out of `objects`, or the next `up` makes it again." * is_declared
                is_foreign = bool(other_owner_of(claim, owner))
                yield Loss(f"{namespace}/{identify(claim).name}", effect, "claim", None, advice, is_foreign)


def _ordinals(cluster: Cluster, live: Manifest) -> set[int]:
    """A pod may be missing for the moment, and one beyond the count may still be ending."""
    first = dig(live, "spec", "ordinals", "start") or 0
    pods = controlled_by([live], cluster.select("v1", "Pod", live["metadata"]["namespace"], metadata_only=True))
    suffixes = (pod["metadata"]["name"].rpartition("-")[2] for pod in pods)
    return {*range(first, first + live["spec"]["replicas"]), *(int(each) for each in suffixes if each.isdecimal())}


def _new_minimum(cluster: Cluster, live: Manifest, wanted: ScaleItem) -> int | None:
    """Returns the fewest pods that an autoscaler may leave, unless it could delete as many claims before this run."""
    was_deleting = dig(live, "spec", RETENTION_POLICY, "whenScaled") == "Delete"
    planned = [each["least"] for each in wanted.autoscalers if isinstance(each["least"], int)]
    if was_deleting and not planned:
        return None
    types = {("autoscaling/v2", AUTOSCALER), *((each["apiVersion"], each["kind"]) for each in wanted.autoscalers)}
    found = [each for type_ in sorted(types) for each in cluster.select(*type_, live["metadata"]["namespace"])]
    present = [each["least"] for each in autoscalers_of(live, found)]
    least: int | None = min(planned or present, default=None)
    return None if was_deleting and present and min(present) <= min(planned) else least
