"""Objects that are replaced for an immutable field, through the real CLI and API server."""

import pytest

from eventstack.model.kubernetes.replacement import may_be_replaced
from tests.loss.manifests import storage_class
from tests.stack.live import changed, secret
from tests.stack.planning import module
from tests.support import wait_until
from tests.support.volumes import volume

RBAC = "rbac.authorization.k8s.io"
REPLACED = {
    "Deployment": "web",
    "StatefulSet": "store",
    "Job": "seed",
    "ConfigMap": "frozen",
    "Secret": "sealed",
    "RoleBinding": "readers",
    "Service": "peers",
}


def manifest(api_version, kind, **body):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": REPLACED[kind]}, **body}


def pod(name, **spec):
    containers = [{"name": "app", "image": "registry.example.com/app:v1.0.0"}]
    return {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers, **spec}}


def stack(class_name, *, is_changed):
    """The two variants differ in an immutable field of each object."""
    claim = {"accessModes": ["ReadWriteOnce"], "storageClassName": class_name}
    claim["resources"] = {"requests": {"storage": "1Gi"}}
    store = {
        "selector": {"matchLabels": {"app": "store"}},
        "serviceName": "peers",
        "template": pod("store"),
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    }
    seed, peers = pod("seed", restartPolicy="Never"), {"ports": [{"port": 80}]}
    web, typed = module(), secret("typed", username="app")
    if is_changed:  # going back removes these fields, which only `managedFields` tells from a default
        store["podManagementPolicy"] = "Parallel"
        seed["spec"]["hostname"] = "seed"
        peers["clusterIP"] = "None"
        web["selector"] = {"app": "web"}
        typed["type"] = "kubernetes.io/basic-auth"
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit" if is_changed else "view"}
    objects = [
        manifest("apps/v1", "StatefulSet", spec=store),
        manifest("batch/v1", "Job", spec={"template": seed}),
        manifest("v1", "ConfigMap", immutable=True, data={"changed": str(is_changed)}),
        manifest("v1", "Secret", immutable=True, stringData={"key": {"env": "SEALED"}}),
        manifest(f"{RBAC}/v1", "RoleBinding", roleRef=role),
        manifest("v1", "Service", spec=peers),
        typed,
    ]
    return {"objects": objects, "modules": {"web": web}}


def test_the_preview_passes_exactly_when_up_would_and_no_claim_goes_along(project, cluster, namespace):
    cluster.apply(storage_class(namespace), volume(namespace))
    deployment = project()

    def configure(*, is_changed):
        deployment.config["stacks"] = {namespace: stack(namespace, is_changed=is_changed)}
        deployment.env["SEALED"] = f"sealed-value-{is_changed}"
        return deployment.config["stacks"][namespace]["objects"][0]["spec"]

    def metadata(kind, name):
        return cluster.get(kind, name, namespace)["metadata"]

    def await_owned_claim():
        def is_owned():
            owners = metadata("pvc", "data-store-0").get("ownerReferences", ())
            return [owner["uid"] for owner in owners] == [metadata("statefulset", "store")["uid"]]

        wait_until(is_owned, "the StatefulSet to own its claim")
        assert "deletionTimestamp" not in metadata("pvc", "data-store-0")
        return metadata("pvc", "data-store-0")["uid"]

    empty_state = deployment.state_text()
    configure(is_changed=False)
    deployment.up()
    claim = await_owned_claim()

    expected = {f"replace {kind} {name}" for kind, name in (*REPLACED.items(), ("Secret", "typed"))}
    for is_changed in (True, False):
        configure(is_changed=is_changed)
        result = deployment.up(preview=True)
        assert {each for each in changed(result) if each.startswith("replace")} == expected
        assert "sealed-value" not in result.text + deployment.state_text()
        assert await_owned_claim() == claim
    assert not deployment.preview().changes

    # The API server would accept this as an update, but the provider replaces the StatefulSet all the same.
    store = configure(is_changed=False)
    store["volumeClaimTemplates"][0]["spec"]["volumeMode"] = "Filesystem"
    assert "replace StatefulSet store" in changed(deployment.up())
    assert await_owned_claim() == claim

    before = metadata("statefulset", "store")
    store["podManagementPolicy"] = "Paralel"
    for refused in (deployment.preview(check=False), deployment.up(check=False)):
        assert (refused.code != 0, "Traceback" in refused.text) == (True, False)
        assert f"the API server refuses StatefulSet {namespace}/store: spec.podManagementPolicy" in refused.text
    assert metadata("statefulset", "store") == before

    # Without a state Pulumi knows of nothing to replace, so `up` would fail, and the preview has to as well.
    store["podManagementPolicy"] = "Parallel"
    deployment.state_file.write_text(empty_state)
    assert "Forbidden" in deployment.preview(check=False).text


@pytest.mark.parametrize(
    ("wanted", "is_ours", "expected"),
    [
        ({}, False, False),
        ({}, True, True),
        ({"clusterIP": "10.0.0.1"}, True, False),
        ({"clusterIP": "None"}, False, True),
    ],
)
def test_a_field_that_the_server_filled_in_is_no_reason_to_ask_it(wanted, is_ours, expected):
    live = manifest("v1", "Service", spec={"clusterIP": "10.0.0.1"})
    fields = {"f:spec": {"f:clusterIP": {}} if is_ours else {}}
    live["metadata"]["managedFields"] = [{"manager": "eventstack", "fieldsV1": fields}]
    assert may_be_replaced(manifest("v1", "Service", spec=wanted), live) is expected
