"""What KEDA is told of NATS, from a real server and real Services. KEDA itself does not run."""

import pytest

from eventstack.broker.nats.monitoring import MonitoringPort, checked_account, find_monitoring_url
from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.engine.observer import LiveComponent
from eventstack.engine.status import StatusContext
from eventstack.model.owner import Owner
from eventstack.model.problems import Findings
from eventstack.stack.lag import scaled_object_status, with_lag_source
from tests.stack.planning import check, module

ACCOUNTS = """
accounts {
  SHOP: {jetstream: enabled, users: [{user: shop, password: shop}]}
  OTHER: {jetstream: enabled, users: [{user: other, password: other}]}
}
"""
MAIL = module(http=False, consumers={"mail": {"stream": "events"}}, autoscaler={"maxReplicas": 2, "lag": 5})


def planned(broker):
    plan, findings = check({"broker": broker, "streams": {"events": {}}, "modules": {"mail": MAIL}})
    assert findings.errors == []
    return plan


def told(broker):
    """The trigger's metadata, and what the preview says."""
    observer = LiveComponent(plan := planned(broker), Owner("us"), dict)
    [scaler] = with_lag_source(observer, None, plan).of("ScaledObject")
    said = [[str(each) for each in problems] for problems in (observer.findings.errors, observer.findings.warnings)]
    return scaler.inputs["spec"]["triggers"][0]["metadata"], *said


def test_the_account_is_that_of_the_login_and_a_wrong_one_is_refused(start_nats, monkeypatch):
    monkeypatch.setenv("PASSWORD", "shop")
    server = start_nats(ACCOUNTS)
    broker = {"url": server.url, "username": "shop", "password": {"env": "PASSWORD"}}
    url = f"http://127.0.0.1:{server._monitor_port}"
    for monitoring in ({}, {"url": url}):
        metadata, errors, warnings = told(broker | {"monitoring": monitoring})
        assert (metadata["account"], errors, warnings) == ("SHOP", [], [])
    _, [error], _ = told(broker | {"monitoring": {"url": url, "account": "SHOPS"}})
    assert ("no account `SHOPS`" in error, "Did you mean `SHOP`?" in error) == (True, True)
    _, errors, [warning] = told(broker | {"monitoring": {"url": server.url.replace("nats:", "http:")}})
    assert (errors, "cannot be asked from here" in warning) == ([], True)


def test_a_server_that_does_not_tell_the_account_is_asked_by_its_monitoring_port(start_nats):
    server = start_nats(version="2.9")
    metadata, errors, _ = told({"url": server.url, "monitoring": {"url": f"http://127.0.0.1:{server._monitor_port}"}})
    assert (metadata["account"], errors) == ("$G", [])


@pytest.fixture
def services(kube_env, namespace):
    """They are as NATS' Helm chart makes them. Nothing dials them."""

    def add(name, ports, pod="nats-0", **spec):
        ports = [{"name": key, "port": number} for key, number in ports.items()]
        service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": ports, **spec}}
        endpoint = {"addresses": ["192.0.2.1"], "targetRef": {"kind": "Pod", "name": pod}}
        metadata = {"name": name, "labels": {"kubernetes.io/service-name": name}}
        listed = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata}
        kube_env.apply(service, listed | {"addressType": "IPv4", "endpoints": [endpoint]}, namespace=namespace)

    return add


def test_the_monitoring_port_is_found_among_the_services_of_the_same_pods(services, namespace):
    def found():
        return find_monitoring_url(cluster_from({}), "nats", namespace)

    services("nats", {"nats": 4222})
    services("another", {"monitor": 8222}, pod="another-0", clusterIP="None")
    assert found() is None
    services("metrics", {"monitor": 80})
    assert found() == f"http://metrics.{namespace}.svc:80"
    services("nats-headless", {"nats": 4222, "monitor": 8222}, clusterIP="None")
    assert found() == f"http://nats-headless.{namespace}.svc:8222"


@pytest.mark.parametrize(
    ("service", "name", "said"),
    [
        ("nats-headless", "nats-0", ""),
        ("nats", "nats-0", "a headless Service"),
        ("nats-headless", "eu-nats-0", "prefix"),
    ],
)
def test_a_cluster_that_advertises_nothing_must_be_reachable_by_name(
    services, namespace, monkeypatch, service, name, said
):
    services(service, {"monitor": 8222}, **({"clusterIP": "None"} if "headless" in service else {}))
    routes = [f"nats-{number}.nats-headless:6222" for number in range(3)]
    pages = {"/varz": {"server_id": "a", "server_name": name, "cluster": {"urls": routes}}, "/jsz": {}}
    monkeypatch.setattr(MonitoringPort, "get", lambda _, path, **__: pages[path])
    port, findings = MonitoringPort(f"http://{service}.{namespace}.svc:8222", None), Findings()
    checked_account(port, cluster_from({}), "$G", set(), findings)
    assert [said in error.fix for error in findings.errors] == [True] * bool(said)


@pytest.mark.parametrize(
    ("ready", "said"),
    [
        ({"status": "True"}, ""),
        ({"status": "False", "message": "leader node not found"}, "leader node"),
        ({}, "not reported"),
    ],
)
def test_status_tells_of_a_scaler_that_is_not_ready(monkeypatch, ready, said):
    component = LiveComponent(plan := planned({"url": "nats://nats.infra.svc"}), Owner("us"), dict)
    [entry] = plan.of("ScaledObject")
    marks = {"annotations": {"eventstack.dev/owner": component.owner}, "creationTimestamp": "2020-01-01T00:00:00Z"}
    live = entry.inputs | {
        "metadata": entry.inputs["metadata"] | marks,
        "status": {"conditions": [{"type": "Ready", **ready}]},
    }
    monkeypatch.setattr(StatusContext, "get_object", lambda *_, **__: live)
    [status] = scaled_object_status(entry, StatusContext(component))
    assert [(said in each.cause, each.severity) for each in status.issues] == [(True, "problem")] * bool(said)
