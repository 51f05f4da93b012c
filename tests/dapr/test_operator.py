"""Beside Dapr's real Service reconciler, on and off."""

import pytest

from eventstack.dapr.operator import reconciler_of
from eventstack.dapr.plan import services_for
from eventstack.model.problems import Findings
from tests.dapr.builders import workload
from tests.stack.live import changed
from tests.stack.planning import module
from tests.support import wait_until

OWNER = "eventstack.dev/owner"
OTHERS = {"cart": "Deployment", "agent": "DaemonSet"}


def taken(cluster, name, namespace):
    """The Service, once the reconciler has made it its own."""

    def look():
        live = cluster.get("service", name, namespace)
        return live if live and live["metadata"].get("ownerReferences") else None

    return wait_until(look, f"the reconciler to take {name}")


def test_our_services_equal_the_reconcilers(cluster, namespace, unique, reconciler):
    cases = [
        {},
        {"kind": "StatefulSet", "enabled": " Yes"},
        {"enable_metrics": "false"},
        {"metrics_port": "9091", "grpc_port": "50011", "internal_grpc_port": "+50012"},
        {"metrics_port": "nine"},
        {"sidecar_svc_annotations": " team = a=b ,skipped,=x,team=second,prometheus.io/port=1"},
        {"enable_metrics": "off", "sidecar_svc_annotations": "prometheus.io/port=1"},
    ]
    workloads = [workload(f"app{n}", f"app{n}", namespace=namespace, **case) for n, case in enumerate(cases)]
    reconciler(namespace)
    cluster.apply(*workloads)
    elsewhere = cluster.create_namespace(unique("ours"))
    planned = services_for(workloads, Findings())
    assert len(planned) == len(cases)
    for ours in cluster.apply(*(each | {"metadata": each["metadata"] | {"namespace": elsewhere}} for each in planned)):
        theirs = taken(cluster, ours["metadata"]["name"], namespace)
        assert ours["spec"] == theirs["spec"]
        assert [ours["metadata"][key] for key in ("labels", "annotations")] == [
            theirs["metadata"][key] for key in ("labels", "annotations")
        ]


def test_a_reconciler_that_turns_up_keeps_the_service_until_it_is_off_and_we_adopt(
    project, cluster, namespace, reconciler, dapr_operator
):
    running = reconciler(namespace)
    p = project({"stacks": {namespace: {"modules": {"orders": module(dapr={})}}}})
    orders = p.config["stacks"][namespace]["modules"]["orders"]
    p.up()
    before = taken(cluster, "orders-dapr", namespace)["metadata"]
    assert OWNER not in before["annotations"]

    again = p.up()
    assert not again.changes
    assert f"Dapr's operator keeps the Services {namespace}/orders-dapr" in again.text
    assert cluster.get("service", "orders-dapr", namespace)["metadata"]["resourceVersion"] == before["resourceVersion"]

    running.kill()
    dapr_operator("--disable-service-reconciler")
    assert "set `dapr.adopt: true`" in p.preview(check=False).text
    orders["dapr"] |= {"adopt": True, "metricsPort": 9091}
    assert f"Eventstack keeps the Services {namespace}/orders-dapr" in p.up().text
    ours = cluster.get("service", "orders-dapr", namespace)
    assert (ours["metadata"]["uid"], ours["metadata"].get("ownerReferences")) == (before["uid"], None)
    assert (ours["spec"]["ports"][3]["port"], OWNER in ours["metadata"]["annotations"]) == (9091, True)
    assert not p.preview().changes


def test_on_a_default_install_we_make_only_the_services_that_the_operator_does_not(
    project, cluster, namespace, reconciler, dapr_operator
):
    dapr_operator()
    reconciler(namespace)
    cluster.apply(*(workload(name, name, kind=kind, namespace=namespace) for name, kind in OTHERS.items()))
    stack = {"modules": {"orders": module(dapr={"labels": {"team": "shop"}})}}
    p = project({"stacks": {namespace: stack}, "dapr": {"namespaces": [namespace]}})

    first = p.up()
    assert {each for each in changed(first) if "-dapr" in each} == {f"create Service {namespace}/agent-dapr"}
    assert f"Dapr's operator keeps the Services {namespace}/orders-dapr" in first.text
    assert any("so it gets no `labels`" in warning for warning in first.warnings)
    for name in ("orders-dapr", "cart-dapr"):
        taken(cluster, name, namespace)
    assert not p.up().changes

    p.destroy()
    wait_until(lambda: cluster.names("services", namespace) == ["cart-dapr"], "only the other app's Service to be left")


@pytest.mark.parametrize(
    ("flags", "replicas", "kind", "serves"),
    [
        ([], 1, "StatefulSet", True),
        ([], 0, "Deployment", False),
        ([], 1, "Rollout", False),
        (["--enable-argo-rollout-service-reconciler", "--log-level", "info"], 1, "Rollout", True),
        (["--disable-service-reconciler=false"], 1, "Deployment", True),
        (["--watch-namespace", "shop"], 1, "Deployment", True),
        (["--watch-namespace=shop2"], 1, "Deployment", False),
    ],
)
def test_the_operators_flags_tell_what_it_serves(flags, replicas, kind, serves):
    pod = {"containers": [{"name": "proxy"}, {"name": "dapr-operator", "args": flags}]}
    assert reconciler_of({"spec": {"replicas": replicas, "template": {"spec": pod}}}).serves("shop", [kind]) == serves
