"""The Keeper deletes a component's Kubernetes objects in the place of Pulumi's Kubernetes provider.

That provider deletes by name, whatever has the name now and whatever it holds. So each object is `deleted_with` the
Keeper, which is made before all of them and deletes only what is ours and may go.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from eventstack.clients.kubernetes.cluster import Cluster, cluster_from
from eventstack.clients.kubernetes.deletion import await_deletion, delete_all
from eventstack.guard import checks
from eventstack.guard.inventory import ComponentInventory, load_component
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Diff, Handler, Props, has_unknowns
from eventstack.model.kind import Kind, Planned
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.ownership import is_ours, is_retained
from eventstack.model.loss import Loss
from eventstack.model.owner import component_owner
from eventstack.model.plan import CLUSTER, KEEPER, OWNER_INPUTS, USER_AFTER, Plan
from eventstack.model.properties import Properties, stored_as
from eventstack.objects.claim import CLAIM, claim_loss
from eventstack.objects.kind import ObjectKind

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


def with_keeper(plan: Plan) -> Plan:
    outlasting = [entry for entry in plan.resources if entry.kind.outlasts_objects]
    planned = [entry for entry in plan.resources if isinstance(entry.kind, ObjectKind)]
    objects = [entry for entry in planned if not entry.kind.is_retained]
    if not (planned or outlasting):
        return plan
    inputs = {
        "context": {**OWNER_INPUTS, "cluster": CLUSTER, "expendable": plan.context.get("expendable", False)},
        "items": {
            entry.key: entry.inventory_item for entry in (*outlasting, *objects) if entry.inventory_item is not None
        },
        "objects": {entry.key: entry.inputs["apiVersion"] for entry in objects},
        "retained": [entry.key for entry in planned if entry.kind.is_retained],
    }
    after = [entry.key for entry in outlasting]
    if any(USER_AFTER in entry.after for entry in objects):
        after.append(USER_AFTER)
    kept = {id(entry): replace(entry, after=(*entry.after, KEEPER)) for entry in objects}
    rest = [kept.get(id(entry), entry) for entry in plan.resources if not entry.kind.outlasts_objects]
    return replace(plan, resources=[*outlasting, Planned(KIND, "keeper", inputs, tuple(after)), *rest])


class KeeperHandler(Handler[KeeperProperties]):
    properties = KeeperProperties

    def check(self, olds: KeeperProperties, news: KeeperProperties) -> Props:
        if has_unknowns(news.context):
            return news.replace(leftovers=olds.leftovers)
        was, wanted = (self._unassessed(each) for each in (olds.replace(context=news.context), news))
        checks.check_losses(self.run, {news.title: was}, {news.title: wanted})
        former, staying = {**olds.leftovers, **olds.objects}, {*news.objects, *news.retained}
        ours, theirs = self._find(news, {key: version for key, version in former.items() if key not in staying})
        checks.record_losses(self.run, news.title, (_their_loss(theirs[key]) for key in theirs if key in olds.objects))
        self._require_consent_for_claims_within(news, ours)
        return news.replace(leftovers={key: former[key] for key in ours})

    def diff(self, olds: KeeperProperties, news: KeeperProperties) -> Diff:
        # A leftover that has gone since is no reason for a step, and nor is an object that is now retained.
        objects = {key: version for key, version in olds.objects.items() if key not in news.retained}
        differs = (objects, olds.context, olds.guarded) != (news.objects, news.context, news.guarded)
        return Diff(differs or bool(checks.pending_deletions(self.run, [news.title], replacements=True)))

    def create(self, props: KeeperProperties) -> tuple[str, Props]:
        checks.carry_out_deletions(self.run, [props.title], replacements=True)
        return "keeper", props

    def delete(self, props: KeeperProperties) -> None:
        checks.check_losses_if_guard_missing(self.run)
        ours, theirs = self._find(props, {**props.leftovers, **props.objects})
        checks.check_losses(self.run, {props.title: self._inventory(props)}, {})
        self._require_consent_for_claims_within(props, ours)
        for key in theirs:
            warn(f"{key} is left where it is, because it is no longer ours")
        cluster = cluster_from(props.context["cluster"])
        delete_all(cluster, ours.values())
        checks.carry_out_deletions(self.run, [props.title])
        await_deletion(cluster, ours.values())

    def _inventory(self, props: KeeperProperties) -> ComponentInventory:
        claims: Props = {key: {"fixed": {}} for key in props.leftovers if key.startswith(f"{CLAIM} ")}
        return load_component({"context": props.context, "items": claims | props.guarded}, self.run.renames)

    def _unassessed(self, props: KeeperProperties) -> ComponentInventory:
        """The Inventory has usually come first, but it cannot for a component that another waits for."""
        listed, assessed = self._inventory(props), self.run.part(checks.GuardMemory).assessed
        contents = {key: item for key, item in listed.contents.items() if (props.title, key) not in assessed}
        return listed.replace(contents=contents)

    def _find(self, props: KeeperProperties, objects: Mapping[str, str]) -> tuple[_ByKey, _ByKey]:
        """Returns the live objects that are ours to delete, and those that are someone else's."""
        cluster, owner = cluster_from(props.context["cluster"]), component_owner(self._inventory(props).context)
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

    def _require_consent_for_claims_within(self, props: KeeperProperties, going: _ByKey) -> None:
        losses = _claims_within(cluster_from(props.context["cluster"]), going)
        checks.require_consent(self.run, props.title, losses, is_ephemeral=props.context.get("expendable", False))


def _their_loss(live: Manifest) -> Loss:
    identity = identify(live)
    effect = f"deletes {identity}, which someone else has put in the place of ours"
    return Loss("/".join(filter(None, identity[1:])), effect, "object", advice=_HOW_TO_KEEP)


def _claims_within(cluster: Cluster, going: _ByKey) -> Iterator[Loss]:
    """Finds the claims that would go with one of these objects, because it is their owner or their namespace."""
    containers = [
        live for live in going.values() if live["kind"] in ("Namespace", "StatefulSet") or "." in live["apiVersion"]
    ]
    uids = {live["metadata"]["uid"] for live in containers}
    emptied = {live["metadata"]["name"] for live in containers if live["kind"] == "Namespace"}
    for namespace in sorted({live["metadata"].get("namespace", "") for live in containers} - {""} | emptied):
        for claim in cluster.select("v1", CLAIM, namespace, metadata_only=True):
            owners = {owner["uid"] for owner in claim["metadata"].get("ownerReferences") or ()}
            if namespace in emptied or (owners and owners <= uids):
                yield claim_loss(f"{namespace}/{claim['metadata']['name']}")
