"""PersistentVolumeClaims under a stack's `objects`, and those of a service's `storage`. A claim's data is its uid."""

from dataclasses import replace

from sandbox.processes import wait_until
from tests.loss import manifests
from tests.loss.kinds.kind import Kind, edit, event, toggle
from tests.loss.manifests import DEFAULT_CLASS, OTHER_CLASS
from tests.loss.oracle import Name, Thing
from tests.loss.world import owner_of
from tests.support.volumes import volume

# `<stack>/mail` is a consumer's name too.
_NAMES = ("data", "data", "data", "cache", "mail")
_STATEFUL_SET = "orders-cache"


def _objects(config):
    return {
        Name(name, "claim", f"{config.namespace(name)}/{claim['metadata']['name']}"): claim
        for name, stack in config.stacks.items()
        for claim in stack["objects"]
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
    noun = "claim"
    resources = ("persistentvolumeclaims", "statefulsets")

    def furnish_stack(self, name, stack):
        stack["objects"] = [manifests.claim(self.world.pick(_NAMES))]
        stack["modules"]["orders"]["services"]["cache"] = {"replicas": 2, "storage": {"data": _storage("data")}}
        self._stock_volumes()

    def note_run(self, config, succeeded):
        self._stock_volumes()

    def _stock_volumes(self):
        """A StatefulSet's pods wait for theirs. Only a pod's claim takes one of these."""
        self.world.cluster.apply(*(volume(name) for name in (DEFAULT_CLASS, OTHER_CLASS) for _ in range(8)))

    def _scale(self, namespace, replicas):
        is_there = namespace in [each["metadata"]["namespace"] for each in self.world.objects("StatefulSet")]
        if is_there:
            self.world.cluster.kubectl(
                "scale", f"statefulset/{_STATEFUL_SET}", f"--replicas={replicas}", namespace=namespace
            )

    def declared(self, config):
        return _claims(config)

    def observe(self):
        for claim in self.world.objects("PersistentVolumeClaim"):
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
        self.world.cluster.delete("persistentvolumeclaim", thing.facts["metadata"]["name"], thing.place)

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

    @event(2)
    def someone_scales_a_stateful_set_up(self):
        if not (found := self.world.pick(self.world.objects("StatefulSet"))):
            return None
        namespace, cluster = found["metadata"]["namespace"], self.world.cluster
        self._scale(namespace, 3)
        wait_until(
            lambda: len(cluster.names("pods", namespace, f"app.kubernetes.io/name={_STATEFUL_SET}")) == 3, "pods"
        )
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
        if not (namespace := self.world.pick(each["metadata"]["name"] for each in self.world.objects("Namespace"))):
            return None
        [owner] = self.world.cluster.apply(manifests.outside_owner(self.world.prefix))
        self.world.cluster.apply(manifests.their_claim("theirs", owner), namespace=namespace)
        return f"someone adds the claim {namespace}/theirs, which a cluster-scoped object owns"

    @event(2)
    def someone_takes_the_place_of_a_claim(self):
        if not (thing := self.world.pick(self.world.live("claim"))):
            return None
        self.remove(thing)
        self.world.cluster.apply(manifests.their_claim(thing.facts["metadata"]["name"]), namespace=thing.place)
        return f"someone puts their claim in the place of {thing.name.short}"
