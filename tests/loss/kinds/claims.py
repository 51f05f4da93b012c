"""PersistentVolumeClaims under a stack's `objects`, and those of a service's `storage`. A claim's data is its uid."""

from dataclasses import replace

from sandbox.processes import wait_until
from tests.loss import manifests
from tests.loss.kinds.kind import Kind, edit, event, toggle
from tests.loss.manifests import DEFAULT_CLASS, OTHER_CLASS
from tests.loss.oracle import Name, Thing
from tests.loss.world import is_going, owner_of
from tests.support.volumes import volume

# `<stack>/mail` is a consumer's name too.
_NAMES = ("data", "data", "data", "cache", "mail")
_STATEFUL_SET = "orders-cache"


def _objects(config):
    return {
        Name(name, "claim", f"{config.namespace(name)}/{claim['metadata']['name']}"): claim
        for name, stack in config.stacks.items()
        for claim in stack["objects"]
        if claim["kind"] == "PersistentVolumeClaim"
    }


def _stateful(config):
    """By stack, the service with `storage`."""
    services = {name: stack["modules"]["orders"]["services"].get("cache") for name, stack in config.stacks.items()}
    return {name: service for name, service in services.items() if service and service["storage"]}


def _claims(config):
    return _objects(config) | {
        Name(name, "claim", f"{config.namespace(name)}/{key}-{_STATEFUL_SET}-{number}"): {"spec": storage}
        for name, service in _stateful(config).items()
        for key, storage in service["storage"].items()
        for number in range(max(service["replicas"], storage.get("claims", 1)))
    }


def _storage(key):
    return {"mountPath": f"/{key}", "size": "1Gi"}


class Claims(Kind):
    nouns = ("claim",)

    def furnish_stack(self, name, stack):
        stack["objects"] = [manifests.claim(self.world.pick(_NAMES))]
        storage = {"data": _storage("data")} if self.is_theme or self.world.chance(0.3) else {}
        stack["modules"]["orders"]["services"]["cache"] = {"http": False, "replicas": 2, "storage": storage}
        self._stock_volumes()

    def note_run(self, config, succeeded):
        self._stock_volumes()

    def _stock_volumes(self):
        """A StatefulSet's pods wait for theirs. Only a pod's claim takes one of these."""
        volumes = self.world.api.items("/api/v1/persistentvolumes")
        free = [each["spec"].get("storageClassName") for each in volumes if "claimRef" not in each["spec"]]
        if wanted := [volume(name) for name in (DEFAULT_CLASS, OTHER_CLASS) for _ in range(10 - free.count(name))]:
            self.world.cluster.apply(*wanted)

    def _stateful_sets(self):
        return self.world.objects("statefulsets", "/apis/apps/v1")

    def is_changing(self):
        claims, sets = self.world.objects("persistentvolumeclaims"), self._stateful_sets()
        owners = [owner["kind"] for each in claims for owner in each["metadata"].get("ownerReferences", ())]
        is_shrinking = any(each["status"]["replicas"] > each["spec"]["replicas"] for each in sets)
        return is_shrinking or "Pod" in owners or any(map(is_going, [*claims, *sets]))

    def _scale(self, namespace, replicas):
        is_there = namespace in [each["metadata"]["namespace"] for each in self._stateful_sets()]
        if is_there:
            self.world.cluster.kubectl(
                "scale", f"statefulset/{_STATEFUL_SET}", f"--replicas={replicas}", namespace=namespace
            )

    def declared(self, config):
        return _claims(config)

    def observe(self):
        for claim in self.world.objects("persistentvolumeclaims"):
            metadata = claim["metadata"]
            namespace, is_ours = metadata["namespace"], manifests.THEIRS not in metadata.get("labels", {})
            name = Name(owner_of(namespace), "claim", f"{namespace}/{metadata['name']}")
            yield Thing(name, namespace, frozenset([metadata["uid"]]), is_ours=is_ours, facts=claim)

    def endangered(self, config):
        classes = {name: each["spec"].get("storageClassName", DEFAULT_CLASS) for name, each in _claims(config).items()}
        live = self.world.live("claim")
        return [thing for thing in live if classes.get(thing.name) != thing.facts["spec"]["storageClassName"]]

    def obstacles(self, config):
        names = {name for each in (config, *self.world.recorded) for name in _claims(each)}
        theirs = [thing for thing in self.world.things if thing.name.noun == "claim" and not thing.is_ours]
        return [
            replace(thing, part_of=Name(thing.name.owner, "object", f"PersistentVolumeClaim/{thing.name.short}"))
            for thing in theirs
            if thing.name in names and thing.name.owner in config.stacks
        ]

    def leftovers(self, config):
        return [thing for thing in self.world.live("claim") if thing.name not in _claims(config)]

    def remove(self, thing):
        if _STATEFUL_SET in thing.name.short:  # or its pod would keep the claim
            self._scale(thing.place, 0)
        name = thing.facts["metadata"]["name"]
        self.world.cluster.kubectl("delete", "persistentvolumeclaim", name, "--ignore-not-found", namespace=thing.place)

    @edit(5)
    def add_or_remove_a_claim(self):
        if not (stack := self.world.pick(self.world.config.stacks)):
            return None
        objects, name = self.world.config.stacks[stack]["objects"], self.world.pick(_NAMES)
        others = [each for each in objects if each["metadata"]["name"] != name]
        is_new = others == objects
        objects[:] = [*others, manifests.claim(name)] if is_new else others
        return f"{stack}: {'add' if is_new else 'remove'} the claim {name}"

    @edit(4)
    def name_a_class(self):
        claims = _claims(self.world.config)
        name, class_ = self.world.pick(claims), self.world.pick([DEFAULT_CLASS, OTHER_CLASS])
        return name and f"claim {name.short}: {toggle(claims[name]['spec'], 'storageClassName', class_)}"

    @edit(3)
    def add_or_remove_storage(self):
        if not (stack := self.world.pick(self.world.config.stacks)):
            return None
        service, key = (
            self.world.config.stacks[stack]["modules"]["orders"]["services"]["cache"],
            self.world.pick(["data", "data", "logs"]),
        )
        return f"{stack}: storage {toggle(service['storage'], key, _storage(key))}"

    @edit(4)
    def scale_a_stateful_service(self):
        services = _stateful(self.world.config)
        if not (stack := self.world.pick(services)):
            return None
        services[stack]["replicas"] = self.world.other(services[stack]["replicas"], 0, 1, 2)
        return f"{stack}: replicas: {services[stack]['replicas']}"

    @edit(2)
    def keep_spare_claims(self):
        services = _stateful(self.world.config)
        if not (stack := self.world.pick(services)):
            return None
        key = self.world.pick(services[stack]["storage"])
        return f"{stack}: storage {key}: {toggle(services[stack]['storage'][key], 'claims', 2)}"

    @edit(2)
    def let_kubernetes_delete_spare_claims(self):
        services = _stateful(self.world.config)
        if not (stack := self.world.pick(services)):
            return None
        for storage in services[stack]["storage"].values():
            storage["claims"] = 2
        services[stack]["replicas"] = 1
        patch = {"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}}
        done = toggle(self.world.config.stacks[stack], "patches", [{"kind": "StatefulSet", "patch": patch}])
        return f"{stack}: replicas: 1, claims: 2, {done}"

    @event(2)
    def someone_scales_a_stateful_set_up(self):
        if not (found := self.world.pick(self._stateful_sets())):
            return None
        namespace, cluster = found["metadata"]["namespace"], self.world.cluster
        self._scale(namespace, 3)
        wait_until(lambda: cluster.get("pod", f"{_STATEFUL_SET}-2", namespace), "its third pod")
        return f"someone scales the StatefulSet in {namespace} to 3"

    @edit(1)
    def label_a_claim(self):
        claims = _objects(self.world.config)
        name = self.world.pick(claims)
        return name and f"claim {name.short}: {toggle(claims[name]['metadata'], 'labels', {'backup': 'daily'})}"

    @event(3)
    def a_volume_is_bound(self):
        if thing := self.world.pick(
            each for each in self.world.live("claim") if "volumeName" not in each.facts["spec"]
        ):
            self.world.cluster.apply(manifests.volume_for(thing.facts))
            return f"the claim {thing.name.short} gets a volume"
        return None

    @event(2)
    def an_operator_adds_its_claim(self):
        if not (namespace := self.world.pick(each for each in self.world.namespaces if each[-1] in "abd")):
            return None
        [owner] = self.world.cluster.apply(manifests.outside_owner(self.world.prefix))
        self.world.cluster.apply(manifests.their_claim("theirs", owner), namespace=namespace)
        return f"someone adds the claim {namespace}/theirs, which a cluster-scoped object owns"

    @event(0.5)
    def someone_takes_the_place_of_a_claim(self):
        if not (thing := self.world.pick(self.world.live("claim"))):
            return None
        self.remove(thing)
        self.world.cluster.apply(manifests.their_claim(thing.facts["metadata"]["name"]), namespace=thing.place)
        return f"someone puts their claim in the place of {thing.name.short}"
