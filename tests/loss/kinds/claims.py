"""PersistentVolumeClaims under a stack's `objects`. A claim's data is its uid."""

from dataclasses import replace

from tests.loss import manifests
from tests.loss.kinds.kind import Kind, edit, event, toggle
from tests.loss.manifests import DEFAULT_CLASS, OTHER_CLASS
from tests.loss.oracle import Name, Thing
from tests.loss.world import owner_of

# `<stack>/mail` is a consumer's name too.
_NAMES = ("data", "data", "data", "cache", "mail")


def _claims(config):
    return {
        Name(name, "claim", f"{config.namespace(name)}/{claim['metadata']['name']}"): claim
        for name, stack in config.stacks.items()
        for claim in stack["objects"]
    }


class Claims(Kind):
    noun = "claim"
    resources = ("persistentvolumeclaims",)

    def furnish_stack(self, name, stack):
        stack["objects"] = [manifests.claim(self.world.pick(_NAMES))]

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

    @edit(1)
    def label_a_claim(self):
        claims = _claims(self.world.config)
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
