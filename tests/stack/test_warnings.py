"""What `pulumi preview` says of a module's database and scale, from the handlers themselves."""

import json

import pytest

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.model.owner import Owner
from eventstack.stack.rollout.handlers import ResumeHandler, RunHandler
from eventstack.stack.rollout.resume import KIND as RESUME
from eventstack.stack.rollout.resume import ResumeProperties
from eventstack.stack.rollout.run import RunProperties
from eventstack.stack.rollout.stopping import stop_workloads
from tests.stack.planning import check, module

RUN = RunProperties(namespace="shop", module="orders", step="migrate")


def migration(version, name="one"):
    database = {"id": f"{name}-0123abcd", "name": name, "server": "db:5432"}
    return RUN.replace(job={}, version=version, once_for=f"{version} in {database['id']}", database=database)


@pytest.mark.parametrize(
    ("ran", "wanted", "schema"),
    [
        (["v1.0.0", "v1.2.0"], "v1.0.0", "v1.2.0"),
        (["v1.0.0", "v1.10.0", "v1.2.0"], "v1.3.0", "v1.10.0"),
        (["v1.0.0", "v1.2.0"], "v1.3.0", None),
        (["abc1234", "def5678"], "abc1234", "def5678"),
        (["abc1234", "def5678"], "0123abc", None),
    ],
)
def test_a_version_behind_its_schema_is_told(caplog, ran, wanted, schema):
    done = [migration("v9.0.0", "another")["onceFor"], *(migration(each)["onceFor"] for each in ran)]
    RunHandler().diff(migration(ran[-1]).replace(done=done), migration(wanted))
    assert caplog.messages == (
        [f"shop: the schema of orders stays at {schema}, and {wanted} has to work with it"] * bool(schema)
    )


def test_a_disabled_modules_scale_returns_unless_the_config_sets_one(kube_env, namespace):
    def resume(**settings):
        modules = {name: module(**settings) for name in ("manual", "stopped", "declared", "pinned")}
        [entry] = [each for each in check({"modules": modules})[0].resources if each.kind is RESUME]
        return ResumeProperties(entry.inputs, cluster={}, namespace=namespace)

    def deploy(name, **spec):
        pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
        metadata = {"name": name, "labels": {"app": name}, "annotations": {"eventstack.dev/owner": "us"}}
        spec |= {"selector": {"matchLabels": {"app": name}}, "template": pod}
        manifest = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
        options = ["--server-side", "--field-manager=eventstack", "--filename=-"]
        kube_env.kubectl("apply", *options, namespace=namespace, stdin=json.dumps(manifest))

    handler = ResumeHandler()
    for name in ("manual", "stopped", "pinned"):
        deploy(name)
        kube_env.kubectl("scale", f"deployment/{name}", "--replicas=2", namespace=namespace)
    deploy("declared", replicas=2)
    stop_workloads(cluster_from({}), namespace, Owner("us"), "app=stopped", 60)
    disabled = handler.check(resume(), resume(disabled=True))
    assert disabled["counts"] == {"manual": 2, "stopped": 2, "pinned": 2}

    kube_env.kubectl("delete", "deployments", "--all", namespace=namespace)
    assert handler.check(disabled, resume(disabled=True)) == disabled
    for name in ("manual", "stopped", "declared"):
        deploy(name)
    deploy("pinned", replicas=1)
    handler.update(disabled, handler.check(disabled, resume()))
    counts = {each["metadata"]["name"]: each["spec"]["replicas"] for each in kube_env.items("deployments", namespace)}
    assert counts == {"manual": 2, "stopped": 2, "declared": 1, "pinned": 1}


def test_a_stopped_deployment_does_not_wait_for_the_pods_of_its_stateful_set(kube_env, namespace):
    pod = {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
    for kind in ("Deployment", "StatefulSet"):
        metadata = {"name": "a", "labels": {"kind": kind}, "annotations": {"eventstack.dev/owner": "us"}}
        spec = {"selector": {"matchLabels": {"app": "a"}}, "template": pod}
        kube_env.apply({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}, namespace=namespace)
    kube_env.kubectl("rollout", "status", "statefulset/a", "--timeout=2m", namespace=namespace)
    assert stop_workloads(cluster_from({}), namespace, Owner("us"), "kind=Deployment", 60)
    assert "a-0" in kube_env.names("pods", namespace)
