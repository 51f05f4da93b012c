"""The Keeper deletes a component's Kubernetes objects in the place of Pulumi's Kubernetes provider.

That provider deletes by name, whatever has the name now and whatever it holds. So each object is `deleted_with` the
Keeper, which is made before all of them and deletes only what is ours and may go.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from eventstack.clients.kubernetes.cluster import cluster_address, cluster_from
from eventstack.clients.kubernetes.deletion import await_deletion, delete_all, is_terminating, retain_marked_claims
from eventstack.engine.state import kept_components
from eventstack.guard import checks
from eventstack.guard.inventory import ComponentInventory, load_component
from eventstack.guard.narrowing import NarrowingMemory
from eventstack.model.diagnostics import warn
from eventstack.model.differences import dig
from eventstack.model.handler import Diff, Handler, Props, has_unknowns
from eventstack.model.kind import Kind, Planned
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.ownership import is_ours, is_retained, owner_of
from eventstack.model.loss import Loss
from eventstack.model.owner import Owner, component_owner, is_same_owner, split_mark, with_title
from eventstack.model.plan import CLUSTER, KEEPER, OWNER_INPUTS, USER_AFTER, Plan, inventory_items_of
from eventstack.model.problems import EventstackError
from eventstack.model.properties import Properties, stored_as
from eventstack.objects.cascade import bound_claim, deletion_losses
from eventstack.objects.claim import CLAIM
from eventstack.objects.holders import VOLUME, consent_name, is_built_in, with_holder_item
from eventstack.objects.kind import ObjectKind
from eventstack.objects.retention import plan_claim_retentions

_ByKey = dict[str, Manifest]
_HOW_TO_KEEP = (
    "To keep such an object, first run `pulumi state delete --target-dependents` on it, and then allow its name."
)


class KeeperKind(Kind):
    takes_consent = True


KIND = KeeperKind("Keeper")


class KeeperProperties(Properties):
    context: Props = {}
    guarded: Props = stored_as("items", {})
    """The component's items of the inventory that are on the cluster."""
    objects: Mapping[str, str] = {}
    """The API version of each object, by its key."""
    retained: Sequence[str] = ()
    """The keys of the planned objects that are never deleted."""
    leftovers: Mapping[str, str] = {}
    """The objects that are no longer planned, but were still there at the last check."""

    @property
    def title(self) -> str:
        return str(self.context["component"])


@dataclass
class _Succession:
    objects: set[tuple[str, str, str]] = field(default_factory=set)
    """What the Keepers that this run has written keep. Under `--replace`, Pulumi deletes the old Keeper afterwards."""


def with_keeper(plan: Plan) -> Plan:
    outlasting = [entry for entry in plan.resources if entry.kind.outlasts_objects]
    planned = [entry for entry in plan.resources if isinstance(entry.kind, ObjectKind)]
    autoscalers = plan.autoscalers
    kept = {
        id(entry): replace(
            with_holder_item(entry, autoscalers.get(entry.kind.name_of(entry.inputs), ())), after=(*entry.after, KEEPER)
        )
        for entry in planned
        if not entry.kind.is_retained
    }
    objects = list(kept.values())
    if not (planned or outlasting):
        return plan
    inputs = {
        "context": {**OWNER_INPUTS, "cluster": CLUSTER, "expendable": plan.context.get("expendable", False)},
        "items": inventory_items_of([*outlasting, *objects]),
        "objects": {entry.key: entry.inputs["apiVersion"] for entry in objects},
        "retained": [entry.key for entry in planned if entry.kind.is_retained],
    }
    after = [entry.key for entry in outlasting]
    if any(USER_AFTER in entry.after for entry in objects):
        after.append(USER_AFTER)
    rest = [kept.get(id(entry), entry) for entry in plan.resources if not entry.kind.outlasts_objects]
    rest += plan_claim_retentions(objects)
    return replace(plan, resources=[*outlasting, Planned(KIND, "keeper", inputs, tuple(after)), *rest])


class KeeperHandler(Handler[KeeperProperties]):
    properties = KeeperProperties

    def check(self, olds: KeeperProperties, news: KeeperProperties) -> Props:
        kept = dig(kept_components(), news.title, "keys") or ()
        news = news.replace(objects={key: olds.objects[key] for key in kept if key in olds.objects} | {**news.objects})
        if has_unknowns(news.context):
            return news.replace(leftovers=olds.leftovers)
        was, wanted = (self._unassessed(each) for each in (olds.replace(context=news.context), news))
        checks.check_losses(self.run, {news.title: was}, {news.title: wanted})
        former, staying = {**olds.leftovers, **olds.objects}, {*news.objects, *news.retained}
        ours, theirs = self._find(news, {key: version for key, version in former.items() if key not in staying})
        ours = _without_staying(ours, staying)
        checks.record_losses(self.run, news.title, (_their_loss(theirs[key]) for key in theirs if key in olds.objects))
        self._check_deletion(news, ours, staying)
        self.run.part(NarrowingMemory).removed_objects[news.title] = list(ours.values())
        return news.replace(leftovers={key: former[key] for key in ours})

    def diff(self, olds: KeeperProperties, news: KeeperProperties) -> Diff:
        # A leftover that has gone since is no reason for a step, and nor is an object that is now retained.
        objects = {key: version for key, version in olds.objects.items() if key not in news.retained}
        differs = (objects, olds.context, olds.guarded) != (news.objects, news.context, news.guarded)
        return Diff(differs or bool(checks.pending_deletions(self.run, [news.title], replacements=True)))

    def create(self, props: KeeperProperties) -> tuple[str, Props]:
        checks.carry_out_deletions(self.run, [props.title], replacements=True)
        cluster, leaving = cluster_from(props.context["cluster"]), self._find(props, props.leftovers)[0]
        retain_marked_claims(cluster, leaving.values(), self._owner(props))
        self.run.part(_Succession).objects.update(_located_objects(props))
        return "keeper", props

    def delete(self, props: KeeperProperties) -> None:
        if not self.run.part(_Succession).objects.isdisjoint(_located_objects(props)):
            return
        checks.check_losses_if_guard_missing(self.run)
        ours, theirs = self._find(props, {**props.leftovers, **props.objects})
        checks.check_losses(self.run, {props.title: self._inventory(props)}, {})
        self._check_deletion(props, ours)
        for key in theirs:
            warn(f"{key} is left where it is, because it is no longer ours")
        cluster = cluster_from(props.context["cluster"])
        retain_marked_claims(cluster, ours.values(), self._owner(props))
        delete_all(cluster, ours.values())
        checks.carry_out_deletions(self.run, [props.title])
        await_deletion(cluster, ours.values())

    def _inventory(self, props: KeeperProperties) -> ComponentInventory:
        claims: Props = {key: {"fixed": {}} for key in props.leftovers if key.startswith(f"{CLAIM} ")}
        return load_component({"context": props.context, "items": claims | props.guarded}, self.run.renames)

    def _owner(self, props: KeeperProperties) -> Owner:
        return component_owner(self._inventory(props).context)

    def _unassessed(self, props: KeeperProperties) -> ComponentInventory:
        """The Inventory has usually come first, but it cannot for a component that another waits for."""
        listed, assessed = self._inventory(props), self.run.part(checks.GuardMemory).assessed
        contents = {key: item for key, item in listed.contents.items() if (props.title, key) not in assessed}
        return listed.replace(contents=contents)

    def _find(self, props: KeeperProperties, objects: Mapping[str, str]) -> tuple[_ByKey, _ByKey]:
        """Returns the live objects that are ours to delete, and those that are someone else's."""
        cluster, owner = cluster_from(props.context["cluster"]), self._owner(props)
        ours, theirs = _ByKey(), _ByKey()
        for key, api_version in objects.items():
            kind, _, place = key.partition(" ")
            namespace, _, name = place.partition("/")
            live = cluster.get(ObjectId(api_version, kind, namespace, name))
            if live and not is_ours(live, owner):
                theirs[key] = live
            elif live and not is_retained(live):
                ours[key] = live
        return ours, theirs

    def _check_deletion(self, props: KeeperProperties, going: _ByKey, staying: Set[str] = frozenset()) -> None:
        """The inventory has each holder by itself. This also finds what goes only with several, or with any object."""
        cluster, owner = cluster_from(props.context["cluster"]), self._owner(props)
        losses = deletion_losses(cluster, owner, going.values())
        checks.require_consent(self.run, props.title, losses, is_ephemeral=props.context.get("expendable", False))
        if self.run.part(checks.GuardMemory).refused:  # A preview goes on, to show all that needs consent.
            return
        for volume in (live for live in going.values() if is_built_in(live, VOLUME)):
            if claim := bound_claim(cluster, volume):
                identity = identify(claim)
                # Another component of this environment may remove its claim in the same run.
                may_go = is_same_owner(split_mark(owner_of(claim) or "")[0], with_title(owner, ""))
                is_lost = f"{identity.namespace}/{identity.name}" in {loss.name for loss in losses}
                if str(identity) in staying or not (may_go or is_lost or is_terminating(claim)):
                    raise EventstackError(
                        f"Kubernetes would not delete {identify(volume)}, because it is the volume of {identity}. "
                        "Remove that claim too, or keep the volume"
                    )


def _their_loss(live: Manifest) -> Loss:
    identity = identify(live)
    effect = f"deletes {identity}, which someone else has put in the place of ours"
    return Loss(consent_name(identity), effect, "object", advice=_HOW_TO_KEEP)


def _without_staying(found: _ByKey, staying: Set[str]) -> _ByKey:
    """An object of the whole cluster has the stack's namespace in its key, and stays as it is when that changes."""
    names = {(key.partition(" ")[0], key.rpartition("/")[2]) for key in staying}
    return {
        key: live
        for key, live in found.items()
        if "namespace" in live["metadata"] or (live["kind"], live["metadata"]["name"]) not in names
    }


def _located_objects(props: KeeperProperties) -> list[tuple[str, str, str]]:
    address = cluster_address(props.context["cluster"])
    return [(address, props.title, key) for key in props.objects]
