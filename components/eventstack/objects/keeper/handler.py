"""Stands between the Kubernetes provider and what it must not delete."""

from collections.abc import Iterator, Mapping

import pulumi
from pulumi import dynamic

from eventstack.clients.kubernetes.cluster import Cluster, cluster_from, component_owner_mark
from eventstack.clients.kubernetes.deletion import await_deletion, delete_all
from eventstack.engine.guard import lists
from eventstack.engine.provider import Handler, Props
from eventstack.guard import consent
from eventstack.guard.consent import Loss, warn_once
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.objects.claim import CLAIM, claim_loss
from eventstack.objects.handler import replacements

_HOW_TO_KEEP = (
    "To keep such an object, first run `pulumi state delete --target-dependents` on it, and then allow its name."
)


class KeeperHandler(Handler):
    """`objects` has the API version of each, by its key. `leftovers` are no longer planned, but were still there."""

    def check(self, olds: Props, news: Props) -> Props:
        context, staying = news["context"], {*news["objects"], *news["retained"]}
        if pulumi.contains_unknowns(context):
            return news | {"leftovers": olds.get("leftovers", {})}
        title, cluster, owner = context["component"], cluster_from(context["cluster"]), component_owner_mark(context)
        lists.weigh({title: _unweighed(olds | {"context": context})}, {title: _unweighed(news)})
        former = olds.get("leftovers", {}) | olds.get("objects", {})
        leaving = _live(cluster, {key: version for key, version in former.items() if key not in staying})
        ours = {key: live for key, live in leaving.items() if is_ours(live, owner)}
        theirs = [live for key, live in leaving.items() if key not in ours and key in olds["objects"]]
        consent.current.weigh(title, map(_their_loss, theirs))
        consent.require_consent(title, _claims_within(cluster, ours), expendable=context.get("expendable", False))
        return news | {"leftovers": {key: former[key] for key in ours}}

    def diff(self, olds: Props, news: Props) -> dynamic.DiffResult:
        # A leftover that has gone since is no reason for a step, and nor is an object that is now retained.
        objects = {key: version for key, version in olds["objects"].items() if key not in news["retained"]}
        differs = objects != news["objects"] or any(olds[key] != news[key] for key in ("context", "items"))
        return dynamic.DiffResult(
            changes=differs or any(key[0] == news["context"]["component"] for key in replacements)
        )

    def create(self, props: Props) -> tuple[str, Props]:
        for key in [key for key in replacements if key[0] == props["context"]["component"]]:
            replacements.pop(key)()
        return "keeper", props

    def delete(self, props: Props) -> None:
        lists.stand_in_for_guards()
        context = props["context"]
        title, cluster, owner = context["component"], cluster_from(context["cluster"]), component_owner_mark(context)
        found = _live(cluster, props["leftovers"] | props["objects"])
        ours = {key: live for key, live in found.items() if is_ours(live, owner)}
        lists.weigh({title: _listed(props)}, {})
        consent.require_consent(title, _claims_within(cluster, ours), expendable=context.get("expendable", False))
        for key in found.keys() - ours.keys():
            warn_once(f"{key} is left where it is, because it is no longer ours")
        delete_all(cluster, ours.values())
        lists.seen.remove(title)
        await_deletion(cluster, ours.values())


def _listed(props: Props) -> Props:
    claims: Props = {key: {"fixed": {}} for key in props.get("leftovers", ()) if key.startswith(f"{CLAIM} ")}
    return {"context": props["context"], "items": claims | props.get("items", {})}


def _unweighed(props: Props) -> Props:
    """The inventory has usually come first, but it cannot for a component that another waits for."""
    title, listed = props["context"]["component"], _listed(props)
    return listed | {
        "items": {key: item for key, item in listed["items"].items() if (title, key) not in lists.seen.weighed}
    }


def _live(cluster: Cluster, objects: Mapping[str, str]) -> dict[str, Manifest]:
    found = {}
    for key, api_version in objects.items():
        kind, _, place = key.partition(" ")
        namespace, _, name = place.partition("/")
        if live := cluster.get(ObjectId(api_version, kind, namespace, name)):
            found[key] = live
    return found


def _their_loss(live: Manifest) -> Loss:
    identity = identify(live)
    effect = f"deletes {identity}, which someone else has put in the place of ours"
    return Loss("/".join(filter(None, identity[1:])), effect, "object", advice=_HOW_TO_KEEP)


def _claims_within(cluster: Cluster, going: Mapping[str, Manifest]) -> Iterator[Loss]:
    """Those that would go with one of these objects: their owner, or their namespace."""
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
