"""Takes objects over, and guards them until a run has deployed all of their component."""

from collections.abc import Iterable
from functools import partial

from eventstack.adoption import originals
from eventstack.adoption.former import helm_release_of
from eventstack.adoption.owners import helm
from eventstack.adoption.taking import taking_patch
from eventstack.clients.kubernetes.cluster import Cluster, cluster_from, retry_on_conflict
from eventstack.guard.checks import require_consent
from eventstack.model.adoption import HANDED_BACK, handed_back_error
from eventstack.model.handler import (
    Assessment,
    Diff,
    GuardedChange,
    Handler,
    Props,
    has_unknowns,
)
from eventstack.model.kubernetes.manifests import ObjectId
from eventstack.model.kubernetes.ownership import is_half_taken, rival
from eventstack.model.loss import Loss
from eventstack.model.problems import EventstackError

_NAME = "adoption"
_ADVICE = "Run `pulumi up` to finish the adoption, or `eventstack takeover undo` to hand the objects back."


class AdoptionHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        # The Inventory refuses sooner, but it does not list an EmqxListener or a DaprService.
        if olds.get(HANDED_BACK) and news["takes"]:
            raise handed_back_error(news["component"])
        losses = (Loss(name, effect, "object", advice=advice) for name, effect, advice in news["losses"])
        require_consent(self.run, news["component"], losses)
        return news

    def diff(self, olds: Props, news: Props) -> Diff:
        # A refresh passes the stored inputs, which in formats 1 and 2 only name a Dapr Service.
        return Diff(changes=bool(news.get("takes")))

    def create(self, props: Props) -> tuple[str, Props]:
        if props["takes"]:
            cluster = cluster_from(props.get("cluster"))
            # First, because a take removes the mark that names the release.
            found = filter(None, (cluster.get(ObjectId(*each["object"])) for each in props["takes"]))
            for release in filter(None, dict.fromkeys(map(helm_release_of, found))):
                retry_on_conflict(partial(helm.disarm, cluster, release))
            for each in props["takes"]:
                retry_on_conflict(partial(_take, cluster, each, props["owner"]))
        return _NAME, props

    def assets(self, name: str, item: Props) -> Iterable[tuple[str, str]]:
        return [(_NAME, _NAME)]

    def assess(self, change: GuardedChange) -> Assessment:
        was, staying = change.was, change.wanted["objects"] if change.wanted else ()
        leaving = [ObjectId(*each) for each in was["objects"] if each not in staying]
        settings = change.context.get("cluster", was.get("cluster"))
        for identity in () if has_unknowns(settings) else leaving:
            if (live := cluster_from(settings).get(identity)) and is_half_taken(live, was["owner"]):
                effect = f"deletes what an unfinished adoption has taken over, such as {identity}"
                return Assessment([Loss(_NAME, effect, _NAME, advice=_ADVICE)])
        return Assessment()


def _take(cluster: Cluster, take: Props, owner: str) -> None:
    if (live := cluster.get(identity := ObjectId(*take["object"]))) is None:
        return
    if other := rival(live, owner):
        raise EventstackError(f"{identity} was taken over by {other} meanwhile. Remove it from one of the two configs")
    # A patch whose answer was lost is sent again, and meets a conflict.
    if not is_half_taken(live, owner) or live["metadata"].get("ownerReferences"):
        originals.save(cluster, live, owner)
        cluster.patch(identity, taking_patch(live, owner, take["labels"], is_applied=take["isApplied"]))
