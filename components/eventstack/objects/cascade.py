"""Finds what Kubernetes would delete along with some objects: by their kind, their namespace, or a chain of owners."""

from collections.abc import Iterable, Iterator, Sequence

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.deletion import is_terminating, marked_claims_of
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.ownership import is_ours, owner_of
from eventstack.model.loss import Loss
from eventstack.model.owner import Owner
from eventstack.model.problems import EventstackError, counted, listed
from eventstack.objects.claim import CLAIM, claim_loss
from eventstack.objects.holders import CRD, STATEFUL_SET, VOLUME, consent_name, is_built_in, is_custom_resource

_LEFT_BY_CONTROLLERS = ("Event", "Endpoints", "EndpointSlice", "Lease", "PodMetrics")
_IN_EVERY_NAMESPACE = (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"))


def deletion_losses(cluster: Cluster, owner: Owner, going: Iterable[Manifest]) -> list[Loss]:
    """`going` are live objects of ours. A claim among them has its own item in the inventory, and is left to that."""
    objects = [live for live in going if not is_terminating(live) and live["kind"] != CLAIM]
    try:
        return list(_Cascade(cluster, owner, objects).losses())
    except ClusterError as error:
        raise EventstackError(f"cannot tell what would go with {_some(objects)}: {error}") from None


def object_loss(live: Manifest, effect: str, *, is_foreign: bool = False) -> Loss:
    return Loss(consent_name(identify(live)), effect, "object", is_foreign=is_foreign)


def bound_claim(cluster: Cluster, volume: Manifest) -> Manifest | None:
    if not (reference := volume["spec"].get("claimRef")):
        return None
    claim = cluster.get(ObjectId("v1", CLAIM, reference.get("namespace"), reference.get("name", "")))
    return claim if claim and claim["metadata"].get("uid") == reference.get("uid") else None


def is_volume_foreign(cluster: Cluster, owner: Owner, volume: Manifest) -> bool:
    """A volume's data belongs to whoever has its claim. If that is gone, only its namespace can tell."""
    if not (reference := volume["spec"].get("claimRef")) or "uid" not in reference:
        return False
    user = bound_claim(cluster, volume) or cluster.get(ObjectId("v1", "Namespace", None, reference["namespace"]))
    return user is None or not _Cascade(cluster, owner, ()).is_ours(user)


def contents_of(cluster: Cluster, namespace: str, *, skip_forbidden: bool = False) -> Iterator[Manifest]:
    """A claim that may not be listed is an error even with `skip_forbidden`, because it may hold data."""
    groups = cluster.request("GET", "/apis")["groups"]
    for api_version in ("v1", *(group["preferredVersion"]["groupVersion"] for group in groups)):
        for kind, resource in cluster.resources(api_version).items():
            if resource["namespaced"] and "list" in resource["verbs"] and kind not in _LEFT_BY_CONTROLLERS:
                try:
                    yield from cluster.select(api_version, kind, namespace, metadata_only=True)
                except ClusterError as error:
                    if not (skip_forbidden and error.status == 403 and kind != CLAIM):
                        raise


def is_in_every_namespace(live: Manifest) -> bool:
    return (live["kind"], live["metadata"]["name"]) in _IN_EVERY_NAMESPACE


class _Cascade:
    """It walks up from each claim, so it reads only the kinds that own one. It lists them, as the roles allow."""

    def __init__(self, cluster: Cluster, owner: Owner, going: Sequence[Manifest]) -> None:
        self._cluster, self._owner, self._going = cluster, owner, going
        self._listings: dict[tuple[str, str, str | None], dict[str, Manifest]] = {}

    def losses(self) -> Iterator[Loss]:
        gone = {_uid(live): live for live in self._going}
        for live in self._going:
            if is_built_in(live, CRD):
                instances = self._instances(live)
                gone |= {_uid(each): each for each in instances or ()}
                yield from self._definition_losses(live, instances)
            elif is_built_in(live, "Namespace"):
                yield from self._namespace_losses(live)
            elif is_built_in(live, VOLUME):
                yield self._volume_loss(live)
            elif is_custom_resource(live) and (finalizers := live["metadata"].get("finalizers")):
                effect = f"deletes {identify(live)}, whose finalizer {finalizers[0]} may delete what it stands for"
                yield object_loss(live, effect)
        yield from self._claim_losses(gone)

    def is_ours(self, live: Manifest, below: tuple[str, ...] = ()) -> bool:
        """What a controller has made for an object of ours has no mark, and counts as ours."""
        if owner_of(live):
            return is_ours(live, self._owner)
        owners = [] if _uid(live) in below else self._owners(live)
        return bool(owners) and all(self.is_ours(each, (*below, _uid(live))) for each in owners)

    def _instances(self, definition: Manifest) -> list[Manifest] | None:
        """Returns None if the server serves no version of the kind. It may still have stored some."""
        spec = definition["spec"]
        for version in spec["versions"]:
            api_version, kind = f"{spec['group']}/{version['name']}", spec["names"]["kind"]
            if self._cluster.path(api_version, kind, None):
                return list(self._listing(api_version, kind, None).values())
        return None

    def _definition_losses(self, live: Manifest, instances: Sequence[Manifest] | None) -> Iterator[Loss]:
        if instances is None:
            effect = f"deletes {identify(live)}, with all objects of its kind, which the cluster does not serve"
            yield object_loss(live, effect, is_foreign=True)
        else:
            yield from self._container_losses(live, instances)

    def _namespace_losses(self, live: Manifest) -> Iterator[Loss]:
        contents = contents_of(self._cluster, live["metadata"]["name"])
        return self._container_losses(live, [each for each in contents if not is_in_every_namespace(each)])

    def _container_losses(self, live: Manifest, contents: Sequence[Manifest]) -> Iterator[Loss]:
        if contents := [each for each in contents if not is_terminating(each)]:
            theirs = [each for each in contents if not self.is_ours(each)]
            effect = f"deletes {identify(live)}, and with it {counted(len(contents), 'object')}"
            effect += f", {len(theirs):,} of someone else's: {_some(theirs)}" if theirs else f": {_some(contents)}"
            yield object_loss(live, effect, is_foreign=bool(theirs))

    def _volume_loss(self, live: Manifest) -> Loss:
        is_retained = live["spec"].get("persistentVolumeReclaimPolicy") == "Retain"
        effect = f"deletes {identify(live)}, " + ("and leaves its data behind" if is_retained else "and its data")
        if claim := bound_claim(self._cluster, live):
            effect += f"; it is the volume of {identify(claim)}"
        return object_loss(live, effect, is_foreign=is_volume_foreign(self._cluster, self._owner, live))

    def _claim_losses(self, gone: dict[str, Manifest]) -> Iterator[Loss]:
        # Only a custom resource has a controller that may put other owners between itself and a claim.
        follows_chains = any(map(is_custom_resource, self._going))
        places: set[str | None] = set()
        for live in gone.values():
            if is_built_in(live, "Namespace"):
                places.add(live["metadata"]["name"])
            elif not is_built_in(live, VOLUME):
                places.add(live["metadata"].get("namespace"))
        is_cluster_wide = None in places
        namespaces = {live["metadata"]["name"] for live in self._going if is_built_in(live, "Namespace")}

        def goes(live: Manifest, below: tuple[str, ...] = ()) -> bool:
            if _uid(live) in gone or live["metadata"].get("namespace") in namespaces:
                return True
            references = live["metadata"].get("ownerReferences") or ()
            if references and all(each["uid"] in gone for each in references):
                return True
            owners = self._owners(live) if follows_chains and _uid(live) not in below else []
            return bool(owners) and all(goes(each, (*below, _uid(live))) for each in owners)

        if is_cluster_wide and follows_chains:
            everywhere = self._listing("v1", "Namespace", None).values()
            namespaces |= {each["metadata"]["name"] for each in everywhere if goes(each)}
        for place in [None] if is_cluster_wide else sorted(filter(None, places)):
            claims = list(self._listing("v1", CLAIM, place).values())
            # The Keeper takes these from their StatefulSet first.
            sets = [live for live in self._going if is_built_in(live, STATEFUL_SET)]
            released = {_uid(each) for each in marked_claims_of(sets, claims, self._owner)}
            for claim in claims:
                if not is_terminating(claim) and _uid(claim) not in released and goes(claim):
                    name = f"{claim['metadata']['namespace']}/{claim['metadata']['name']}"
                    yield claim_loss(name, is_foreign=not self.is_ours(claim))

    def _owners(self, live: Manifest) -> list[Manifest]:
        """An owner that is gone keeps nothing alive. The garbage collector takes one of an unknown kind to be there."""
        owners = []
        for reference in live["metadata"].get("ownerReferences") or ():
            api_version, kind = self._served_version(reference), reference["kind"]
            if api_version is None:
                owners.append({**reference, "metadata": {"name": reference["name"], "uid": reference["uid"]}})
            elif found := self._listing(api_version, kind, dig(live, "metadata", "namespace")).get(reference["uid"]):
                owners.append(found)
        return owners

    def _served_version(self, reference: Manifest) -> str | None:
        """A reference keeps the version that it was written with, which the cluster may have dropped since."""
        if self._cluster.path(reference["apiVersion"], reference["kind"], None):
            return str(reference["apiVersion"])
        others = self._cluster.versions_of(reference["apiVersion"])
        return next((each for each in others if self._cluster.path(each, reference["kind"], None)), None)

    def _listing(self, api_version: str, kind: str, namespace: str | None) -> dict[str, Manifest]:
        if (key := (api_version, kind, namespace)) not in self._listings:
            self._listings[key] = {_uid(each): each for each in self._cluster.select(*key, metadata_only=True)}
        return self._listings[key]


def _uid(live: Manifest) -> str:
    return str(live["metadata"]["uid"])


def _some(objects: Sequence[Manifest]) -> str:
    return listed(sorted(str(identify(each)) for each in objects))
