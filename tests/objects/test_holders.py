"""What the guard finds, as the previewer on a real API server, when an object that holds data changes or leaves."""

import copy
import json

import pytest

from eventstack.guard import checks
from eventstack.guard.inventory import load_component
from eventstack.model.handler import RunMemory
from eventstack.model.kubernetes.manifests import annotated
from eventstack.model.kubernetes.names import OWNER
from eventstack.model.problems import EventstackError
from eventstack.objects.keeper import KeeperHandler, KeeperProperties, with_keeper
from tests.cli.test_review_base import review
from tests.loss.manifests import claim, storage_class
from tests.objects.holders import await_established, custom, deleting, owned, stateful_set
from tests.roles.accounts import account
from tests.stack.live import crd
from tests.stack.planning import Planned
from tests.support import wait_until
from tests.support.volumes import volume

RBAC = "rbac.authorization.k8s.io"


class Stack:
    """Applies `objects` as Pulumi would, and tells which names the guard then wants for another list of them."""

    def __init__(self, cluster, name, viewer):
        self.cluster, self.name, self.viewer, self.deployed = cluster, name, viewer, []
        self.mark = f"platform/test/StackComponent/{name}"

    def deploy(self, *objects):
        self.deployed = copy.deepcopy(list(objects))
        listing = {"apiVersion": "v1", "kind": "List", "items": [annotated(o, {OWNER: self.mark}) for o in objects]}
        options = ["--server-side", "--force-conflicts", "--field-manager=eventstack", "--output=json", "--filename=-"]
        applied = json.loads(self.cluster.kubectl("apply", *options, namespace=self.name, stdin=json.dumps(listing)))
        return applied.get("items", [applied])

    def refused(self, *objects, ephemeral=False, **changes):
        run = RunMemory(is_preview=True)
        was = self._inventory(run, self.deployed, {"ephemeral": ephemeral})
        wanted = self._inventory(run, objects, {"ephemeral": ephemeral, **changes})
        checks.check_losses(run, was, wanted)
        verdicts = run.part(checks.GuardMemory).refused.get(None, ())
        self.effects = " ".join(verdict.loss.effect for verdict in verdicts)
        return sorted({verdict.loss.name for verdict in verdicts})

    def context(self, *, ephemeral):
        cluster, title = {"kubeconfig": str(self.viewer.kubeconfig)}, f"StackComponent/{self.name}"
        return {"owner": "platform/test", "component": title, "cluster": cluster, "expendable": ephemeral}

    def _inventory(self, run, objects, settings):
        plan = with_keeper(Planned({"objects": list(objects), **settings}, name=self.name).plan)
        context = self.context(ephemeral=plan.context["expendable"])
        items = {key: item for key, item in plan.inventory_items.items() if key.startswith("Object ")}
        return {context["component"]: load_component({"context": context, "items": items}, run.renames)}


def grant(cluster, name, subject, verbs, groups, resources):
    rules = [{"apiGroups": groups, "resources": resources, "verbs": verbs}]
    cluster.apply({"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
    cluster.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", f"--serviceaccount={subject}")


@pytest.fixture(scope="module")
def database_crd(cluster, unique):
    """Other tests use the role too, so the rules for the further kinds are given apart."""
    definition = crd(f"{unique('db')}.example.com", "Database")
    groups = ["", "apiextensions.k8s.io", definition["spec"]["group"]]
    resources = ["persistentvolumes", "customresourcedefinitions", "databases"]
    grant(cluster, unique("further"), "eventstack:previewer", ["get"], groups, resources)
    return definition


@pytest.fixture
def stack(cluster, namespace, database_crd):
    return Stack(cluster, namespace, account(cluster, "previewer"))


@pytest.fixture
def installed(cluster, database_crd):
    cluster.apply(database_crd)
    await_established(cluster, database_crd)
    return database_crd


def test_a_crd_takes_the_objects_of_every_namespace_along_and_their_claims(stack, cluster, unique):
    definition, elsewhere = crd(f"{unique('db')}.example.com", "Cache"), cluster.create_namespace(unique("team"))
    name = f"CustomResourceDefinition/{definition['metadata']['name']}"
    stack.deploy(definition)
    await_established(cluster, definition)
    assert stack.refused() == []

    _, ours = stack.deploy(definition, custom(definition, "ours"))
    cluster.apply(owned(claim("mine"), ours), namespace=stack.name)
    stack.deployed = [definition]
    assert stack.refused() == [name, f"{stack.name}/mine"]
    assert stack.refused(ephemeral=True) == []

    [theirs] = cluster.apply(custom(definition, "theirs"), namespace=elsewhere)
    cluster.apply(owned(claim("data"), theirs), claim("unrelated"), namespace=elsewhere)
    assert stack.refused(ephemeral=True) == [name, f"{elsewhere}/data"]
    assert f"with it 2 objects, 1 of someone else's: Cache {elsewhere}/theirs" in stack.effects
    assert stack.refused(definition) == []

    stack.deployed = [definition]
    stack.viewer = cluster.as_service_account("default", elsewhere)
    grant(cluster, elsewhere, f"{elsewhere}:default", ["get"], ["apiextensions.k8s.io"], ["customresourcedefinitions"])
    with pytest.raises(EventstackError, match=r"cannot tell what would go with CustomResourceDefinition .* forbidden"):
        stack.refused()


def test_a_custom_resource_is_guarded_for_its_finalizer_and_for_a_claim_below_it(stack, cluster, installed):
    plain, cloud = custom(installed, "plain"), custom(installed, "cloud", finalizers=["example.com/drop"])
    live, _ = stack.deploy(plain, cloud)
    assert stack.refused(cloud) == []
    assert stack.refused(plain) == [f"Database/{stack.name}/cloud"]
    assert stack.refused(ephemeral=True) == []

    links = [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}} for name in ("link", "other")]
    link, other = cluster.apply(owned(links[0], live), links[1], namespace=stack.name)
    cluster.apply(owned(claim("below"), link), owned(claim("shared"), link, other), namespace=stack.name)
    assert stack.refused(cloud) == [f"{stack.name}/below"]
    assert stack.refused(plain, cloud, namespace="moved") == [f"Database/{stack.name}/cloud", f"{stack.name}/below"]


def test_a_namespace_takes_all_that_is_in_it_along(stack, cluster, unique):
    name = unique("extra")
    extra = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    stack.deploy(extra)
    assert stack.refused() == []
    cluster.apply(claim("theirs"), namespace=name)
    assert stack.refused(ephemeral=True) == [f"Namespace/{name}", f"{name}/theirs"]
    assert stack.refused(extra, namespace="moved") == []


def test_a_volume_is_guarded_against_removal_replacement_and_reclaiming(stack, cluster, unique):
    disk = volume(unique("static"))
    name = [f"PersistentVolume/{disk['metadata']['name']}"]

    def changed(**spec):
        return disk | {"spec": disk["spec"] | spec}

    other_source = changed(csi=disk["spec"]["csi"] | {"readOnly": False})
    stack.deploy(disk)
    assert stack.refused(changed(mountOptions=["ro"], persistentVolumeReclaimPolicy="Retain")) == []
    assert stack.refused() == stack.refused(other_source) == name
    assert stack.refused(changed(persistentVolumeReclaimPolicy="Delete")) == name
    assert stack.refused(ephemeral=True) == []

    theirs = claim("theirs")
    theirs["spec"] |= {"storageClassName": disk["spec"]["storageClassName"], "volumeName": disk["metadata"]["name"]}
    cluster.apply(theirs, namespace=stack.name)
    wait_until(lambda: "claimRef" in cluster.get("pv", disk["metadata"]["name"])["spec"], "the volume to be bound")
    assert stack.refused(ephemeral=True) == name
    assert stack.refused(changed(claimRef={"namespace": stack.name, "name": "theirs"})) == []
    assert stack.refused(changed(claimRef={"namespace": stack.name, "name": "another"})) == name
    with pytest.raises(EventstackError, match="has to be replaced for its source, but it is the volume of"):
        stack.refused(other_source)

    # Consent cannot help here: the deletion would wait for the claim for ever.
    context = stack.context(ephemeral=False)
    keeper = KeeperProperties(context=context, objects={f"PersistentVolume {stack.name}/{name[0].split('/')[1]}": "v1"})
    with pytest.raises(EventstackError, match=r"Kubernetes would not delete .* Remove that claim too"):
        KeeperHandler(RunMemory(allow_loss=set(name))).check(keeper, KeeperProperties(context=context))


def test_a_stateful_set_that_deletes_when_scaled_is_guarded_by_every_route(stack, cluster, unique):
    class_name, policy = unique("disk"), deleting("whenScaled")
    cluster.apply(storage_class(class_name), *(volume(class_name) for _ in range(3)))

    def db(**spec):
        return stateful_set(class_name, **spec)

    def deploy(*objects, pods):
        stack.deploy(*objects)
        wait_until(lambda: len(cluster.names("pods", stack.name)) == pods, f"{pods} pods")

    def claims(*ordinals):
        return [f"{stack.name}/data-db-{ordinal}" for ordinal in ordinals]

    def autoscaler(least):
        target = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db"}
        spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": 3}
        return {
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": "db"},
            "spec": spec,
        }

    deploy(db(replicas=3, **policy), pods=3)
    assert stack.refused(db(replicas=3, **policy)) == stack.refused(db(replicas=1)) == stack.refused() == []
    assert stack.refused(db(replicas=2, **policy)) == claims(2)
    assert stack.refused(db(replicas=2, **policy), ephemeral=True) == []
    assert stack.refused(db(**policy)) == claims(1, 2)
    assert stack.refused(db(replicas=3, ordinals={"start": 1}, **policy)) == claims(0)
    assert stack.refused(db(replicas=3, **policy), autoscaler(2)) == claims(2)

    deploy(db(replicas=3, **policy), autoscaler(2), pods=3)
    assert stack.refused(db(replicas=3, **policy), autoscaler(2)) == []
    assert stack.refused(db(replicas=3, **policy), autoscaler(1)) == claims(1, 2)

    deploy(db(replicas=3), pods=3)
    assert stack.refused(db(replicas=3, **policy)) == claims(2)  # for the autoscaler that is still there
    cluster.delete("hpa", "db", stack.name)
    cluster.patch("statefulset", "db", {"spec": policy}, stack.name)
    assert stack.refused(db(replicas=2)) == claims(2)  # an apply leaves a policy that was set by hand

    # Kubernetes leaves a claim alone that had no pod when the policy came.
    cluster.patch("statefulset", "db", {"spec": dict.fromkeys(policy)}, stack.name)
    deploy(db(replicas=2), pods=2)
    assert stack.refused(db(replicas=1, **policy)) == claims(1)
    deploy(db(replicas=1, **policy), pods=1)
    wait_until(lambda: cluster.names("pvc", stack.name) == ["data-db-0", "data-db-2"], "one claim to go")


def test_a_review_without_a_cluster_names_what_may_go():
    def config(*objects):
        return json.dumps({"stacks": {"shop": {"objects": objects}}})

    before, after = (stateful_set("fast", replicas=count, **deleting("whenScaled")) for count in (2, 1))
    found = review(config(after), base=config(before, crd("example.com", "Ledger")))
    names = [effect.tally[2] for effect in found.destructive if effect.loses_data]
    assert sorted(names) == ["CustomResourceDefinition/ledgers.example.com", "shop/data-db-1"]
