"""`eventstack status` of what is in the cluster. The plan's objects are applied directly, which is quick."""

import pytest

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.model.kubernetes.manifests import annotated
from eventstack.model.kubernetes.names import OWNER
from eventstack.model.owner import Owner
from eventstack.stack.rollout.live_jobs import ONCE_FOR
from eventstack.stack.rollout.stopping import stop_workloads
from sandbox.emqx import DEFAULT_LISTENERS
from tests.dapr.builders import injected, workload
from tests.stack.live import secret
from tests.stack.planning import Planned, module
from tests.support import wait_until

POSTGRES = {"url": "postgresql://app@db.data.svc:5432", "password": {"env": "DB"}}


@pytest.fixture
def apply(configured, kube_env):
    """Writes a stack's config, and applies all but its Jobs."""

    def apply_stack(name, stack):
        configured.write(stacks={name: stack})
        plan = Planned(stack, name=name)
        mark = {OWNER: f"shop/test/StackComponent/{name}"}
        kube_env.apply(*(annotated(each, mark) for each in plan.manifests if each["kind"] != "Job"))
        wait_until(lambda: configured.status()["isWell"], "all to be well", 60)
        return plan, mark

    return apply_stack


def modules(configured):
    return {row["name"]: (row["wanted"], row["running"], row["ready"]) for row in configured.status()["modules"]}


def test_versions_pods_and_migrations(configured, apply, cluster, jobs, monkeypatch):
    name = jobs.held_namespace()
    orders = module(database={"migrate": {"backoffLimit": 0}}, services={"api": {}, "worker": {"replicas": 2}})
    stack = {"postgres": POSTGRES, "modules": {"orders": orders, "web": module(dapr={})}}
    configured.write(stacks={name: stack})
    assert set(configured.causes().values()) == {"not found"}
    _, mark = apply(name, stack)
    assert modules(configured) == {"orders": (["v1.0.0"], ["v1.0.0"], 3), "web": (["v1.0.0"], ["v1.0.0"], 1)}

    def problems():
        return [each for each in configured.status()["findings"] if each["severity"] == "problem"]

    orders["version"] = "v1.1.0"
    configured.write(stacks={name: stack})
    assert modules(configured)["orders"] == (["v1.1.0"], ["v1.0.0"], 3)
    assert problems()[0]["cause"] == "v1.1.0 is not deployed: orders-api has v1.0.0"
    job = annotated(Planned(stack, name=name).job("orders/migrate"), mark | {ONCE_FOR: "v1.1.0 in orders"})
    cluster.apply(job)
    jobs.wait(name)
    assert problems()[0]["cause"] == f"the Job {job['metadata']['name']} is running"
    jobs.fail(name, message="no column for <env DB>")
    wait_until(lambda: "failed" in problems()[0]["cause"], "the failure", 60)
    assert problems()[0]["detail"].endswith("no column for [secret]")
    assert "v1.1.0 failed" in configured("status").out

    # Without the variable nobody knows what is wanted, so no version is amiss, but the Job still is.
    orders["version"] = {"env": "NOT_SET"}
    configured.write(stacks={name: stack})
    assert (modules(configured)["orders"][0], len(problems())) == ([], 1)
    monkeypatch.setenv("NOT_SET", "v1.0.0")
    assert problems() == []

    cluster.patch("deployment", "web", {"spec": {"template": {"spec": {"nodeSelector": {"no": "node"}}}}}, name)
    wait_until(
        lambda: "no node takes the pod web-" in configured.causes().get("web", ""), "the scheduler's verdict", 60
    )
    stop_workloads(cluster_from(None), name, Owner(mark[OWNER]), "eventstack.dev/module=web", 60)
    assert configured.causes()["web"].startswith("web is down: an `up` stopped the pods")
    cluster.kubectl("scale", "deployment/orders-worker", "--replicas=0", namespace=name)
    assert configured.causes()["orders"] == "orders-worker was scaled to 0 outside the config"


def test_light_mode_has_a_row_for_each_module_and_a_failed_cron_job_shows(configured, apply, cluster, jobs):
    name, tidy = jobs.held_namespace(), {"schedule": "0 3 1 1 *", "backoffLimit": 0}
    apply(
        name, {"light": True, "modules": {"a": module(port=81, cronJobs={"tidy": tidy}), "b": module(version="v2.0.0")}}
    )
    assert modules(configured) == {"a": (["v1.0.0"], ["v1.0.0"], 1), "b": (["v2.0.0"], ["v2.0.0"], 1)}
    cluster.kubectl("create", "job", "once", "--from=cronjob/a-tidy", namespace=name)
    jobs.fail(name)
    assert wait_until(configured.causes, "the failure", 60) == {
        "a-tidy": "its latest run, once, failed. It ended with code 1 (Error)"
    }


def test_a_new_listener_and_a_new_dapr_app_are_missed_in_the_cluster(
    configured, kube_env, namespace, emqx, monkeypatch
):
    monkeypatch.setenv("KEY", "sandbox")
    api = {"url": emqx.url, "username": "sandbox", "password": {"env": "KEY"}}
    edge = {"namespace": namespace, "selector": {"app": "till"}, "api": api}
    configured.write(emqx={"edge": edge}, dapr={"namespaces": [namespace]})
    ports = [{"name": f"p{port}", "port": port} for port in DEFAULT_LISTENERS.values()]
    metadata = {"name": "edge", "annotations": {OWNER: "shop/test/EmqxListener/edge"}}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": metadata}
    kube_env.apply(injected(workload("till", "till", namespace=namespace)), namespace=namespace)
    kube_env.apply(service | {"spec": {"selector": {"app": "till"}, "ports": ports}}, namespace=namespace)
    wait_until(lambda: configured.status("edge")["isWell"], "all to be well", 60)

    emqx.serve_listeners({"tcp:default": 1883, "ssl:default": 8883, "ws:default": 8083, "tcp:new": 1884})
    assert configured.causes() == {
        "edge": "its port 8084/TCP leads to no listener that is to be exposed",
        "tcp:new": "it runs in EMQX, but the Service has no port for it",
        f"{namespace}/till-dapr": "not found",
    }
    emqx.api_keys.clear()
    assert "credentials refused" in configured.causes("edge", severity="unknown")["edge"]


def test_without_a_cluster_its_objects_are_one_unknown(configured):
    configured.write("nowhere", stacks={name: {"modules": {"web": module()}} for name in ("a", "b")})
    (finding,) = configured.status()["findings"]
    assert (finding["severity"], "kubeconfig" in finding["cause"]) == ("unknown", True)
    assert {each["component"] for each in finding["about"]} == {"a", "b"}


def test_a_brokers_login_is_read_from_the_stacks_own_secret(configured, kube_env, namespace, start_nats):
    nats = start_nats("authorization {token: s3cret}")
    kube_env.apply(secret("nats", token="s3cret"), namespace=namespace)
    broker = {"url": nats.url, "token": {"secret": "nats", "key": "token"}}
    configured.write(stacks={namespace: {"broker": broker, "modules": {"web": module(publishes=True)}}})
    report = configured.status()
    assert [(row["name"], row["state"]) for row in report["streams"]] == [(namespace, "problem")]
    assert {each["cause"] for each in report["findings"]} == {"not found"}
