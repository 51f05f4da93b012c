"""What `destroy`, and the removal of a stack, must leave, through the real CLI."""

import copy

import pytest

from tests.loss import manifests
from tests.loss.manifests import claim, encrypting, module
from tests.loss.runs import consenting, errors, refusal

pytestmark = pytest.mark.usefixtures("storage_classes")


def uid(manifest):
    """None for what is gone or going."""
    return manifest["metadata"]["uid"] if manifest and "deletionTimestamp" not in manifest["metadata"] else None


def test_what_a_failed_first_up_made_is_guarded(project, cluster, unique):
    name = unique("shop")
    modules = {
        "payments": module(secrets={"keys": {"data": {"vault": encrypting()}}}, services={"worker": {}}),
        "gate": manifests.failing_module() | {"dependsOn": ["payments"]},
    }
    deployment = project({"stacks": {name: {"objects": [claim("data")], "modules": modules}}})
    assert "simulated failure" in deployment.up(check=False).text

    def held():
        return [
            uid(cluster.get("persistentvolumeclaim", "data", name)),
            uid(cluster.get("secret", "payments-keys", name)),
        ]

    before, names = held(), ["payments-keys/vault", f"{name}/data"]
    assert refusal(deployment.destroy(check=False)) == names
    assert held() == before
    assert None not in before
    deployment.destroy(env=consenting(*names))
    assert held() == [None, None]


def test_a_namespace_that_holds_a_claim_with_a_living_outside_owner_is_kept(project, cluster, unique):
    lasting, ephemeral = unique("shop"), unique("pr")
    stacks = {lasting: {"modules": {"app": module()}}, ephemeral: {"ephemeral": True, "modules": {"app": module()}}}
    deployment = project({"stacks": stacks})
    deployment.up()
    [owner] = cluster.apply(manifests.outside_owner(lasting))
    theirs = {name: uid(*cluster.apply(manifests.their_claim("data", owner), namespace=name)) for name in stacks}

    deployment.destroy()
    assert {name: uid(cluster.get("persistentvolumeclaim", "data", name)) for name in stacks} == theirs
    assert None not in [uid(cluster.get("namespace", name)) for name in stacks]


def test_someones_object_in_the_place_of_ours_is_never_deleted(project, cluster, unique):
    removed, destroyed = unique("removed"), unique("destroyed")
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"a": "1"}}
    stack = {"objects": [settings, claim("data")], "modules": {"app": module()}}
    deployment = project({"stacks": {removed: copy.deepcopy(stack), destroyed: stack}})
    stacks = deployment.config["stacks"]
    deployment.up()

    def replace_ours(namespace):
        cluster.kubectl("delete", "configmap/settings", "persistentvolumeclaim/data", namespace=namespace)
        return {*map(uid, cluster.apply(settings, manifests.their_claim("data"), namespace=namespace))}

    def live(namespace):
        return {*map(uid, cluster.items("configmaps,persistentvolumeclaims", namespace))}

    theirs = replace_ours(removed)
    stacks[removed]["objects"] = []
    for command in (deployment.preview, deployment.up):
        result = command(check=False, env=consenting(f"{removed}/data"))
        assert (result.code != 0, "settings" in errors(result), "Traceback" in result.text) == (True, True, False)
    assert theirs <= live(removed)

    del stacks[removed]
    deployment.up()
    assert theirs <= live(removed)

    theirs = replace_ours(destroyed)
    deployment.destroy()
    assert theirs <= live(destroyed)
