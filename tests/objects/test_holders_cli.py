"""Objects that hold data or take others along, through the real CLI."""

from tests.loss import runs
from tests.loss.manifests import claim, storage_class
from tests.objects.holders import custom, deleting, owned, stateful_set, two_version_crd
from tests.stack.live import changed
from tests.stack.planning import module
from tests.support import wait_until
from tests.support.volumes import volume


def test_nothing_goes_along_without_its_name(project, cluster, namespace, unique):
    name, policy = unique("holder"), deleting("whenDeleted", "whenScaled")
    cluster.apply(storage_class(name), *(volume(name) for _ in range(4)))
    definition = two_version_crd(f"{name}.example.com", "Ledger")
    cache = module(replicas=2, storage={"data": {"mountPath": "/data", "size": "1Gi", "storageClassName": name}})
    objects = [definition, custom(definition, "books"), stateful_set(name, replicas=2, **policy)]
    patches = [{"kind": "StatefulSet", "patch": {"spec": policy}}]
    deployment = project({"stacks": {name: {"objects": objects, "patches": patches, "modules": {"cache": cache}}}})
    stack = deployment.config["stacks"][name]
    _, books, db = stack["objects"]

    def uids(kinds):
        found = [each["metadata"] for each in cluster.items(kinds, name)]
        return {each["name"]: each["uid"] for each in found if "deletionTimestamp" not in each}

    def await_owners(count):
        def owned_claims():
            return [each for each in cluster.items("pvc", name) if each["metadata"].get("ownerReferences")]

        wait_until(lambda: len(owned_claims()) == count, "the StatefulSets to own their claims")

    deployment.up()
    await_owners(4)
    [theirs] = cluster.apply(custom(definition, "theirs"), namespace=namespace)
    cluster.apply(owned(claim("data"), theirs), namespace=namespace)
    data, former_sets = uids("pvc,ledgers"), uids("statefulsets")
    of_the_crd = [f"CustomResourceDefinition/{definition['metadata']['name']}", f"{namespace}/data"]

    stack["objects"], db["spec"]["replicas"] = [books, db], 1
    assert runs.refusal(deployment.up(check=False)) == sorted([*of_the_crd, f"{name}/data-db-1"])

    # None of these three is meant to lose anything.
    stack["objects"], db["spec"]["replicas"] = [definition, books, db], 2
    books["apiVersion"] = f"{name}.example.com/v2"
    stack["modules"]["cache"]["disabled"] = True
    result = deployment.up("--replace", f"**:StatefulSet::{name}/db", preview=True)
    assert {"replace StatefulSet db", "delete StatefulSet cache"} <= changed(result)
    await_owners(2)
    assert (uids("pvc,ledgers"), list(uids("statefulsets"))) == (data, ["db"])
    assert uids("statefulsets")["db"] != former_sets["db"]
    assert not runs.changes(deployment.preview())

    lost = sorted([*of_the_crd, *(f"{name}/data-{each}-{number}" for each in ("cache", "db") for number in (0, 1))])
    assert runs.refusal(deployment.destroy(check=False)) == lost
    assert (uids("pvc,ledgers"), cluster.names("pvc", namespace)) == (data, ["data"])
    deployment.destroy(env=runs.consenting(*lost))
    assert cluster.get("crd", definition["metadata"]["name"]) is None
