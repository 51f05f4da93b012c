"""The rules from listeners, template and pods to manifests."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventstack.clients.emqx_answers import read_v5
from eventstack.emqx.listeners import select
from eventstack.emqx.plan import EmqxObserved, plan_emqx
from eventstack.emqx.spec import EmqxSpec, ListenerChoice
from eventstack.model.emqx import Listener
from eventstack.model.kubernetes.names import is_dns_label
from eventstack.model.problems import Findings
from eventstack.model.spec import parse
from sandbox.emqx import v5_listener

API = {"url": "http://emqx.iot.svc:18083", "username": "key", "password": {"config": "emqx"}}
BASE = {"namespace": "iot", "selector": {"app": "emqx"}, "api": API}
MQTT, TLS = Listener(1883, "TCP", "tcp-default"), Listener(8883, "TCP", "ssl-default")
SN = Listener(1883, "UDP", "mqttsn-udp-default")


def plan(listeners=(MQTT, SN, TLS), pods=(), **settings):
    findings = Findings()
    planned = plan_emqx("edge", EmqxSpec.model_validate(BASE | settings), EmqxObserved(listeners, pods), findings)
    services = [each.inputs for each in planned.of("Service")]
    ports = [port for each in services for port in each["spec"]["ports"]]
    result = SimpleNamespace(services=services, backends=planned.manifests[len(services) :], ports=ports)
    assert not findings.errors
    return result, " ".join(map(str, findings.warnings))


def summary(service):
    return [f"{p['name']} {p['port']}/{p['protocol']}>{p['targetPort']}" for p in service["spec"]["ports"]]


def pod(name, *addresses, ready="True", mqtts=None, **metadata):
    container = {"ports": [{"name": "mqtts", "containerPort": mqtts}] if mqtts else []}
    status = {"podIP": addresses[0], "podIPs": [{"ip": address} for address in addresses]}
    return {
        "metadata": {"name": name, "namespace": "iot", "uid": f"uid-{name}", **metadata},
        "spec": {"nodeName": "node", "containers": [container]},
        "status": {**status, "conditions": [{"type": "Ready", "status": ready}]},
    }


entries = st.builds(
    lambda kind, name, port: v5_listener(f"{kind}:{name}", port),
    st.sampled_from(["tcp", "quic", "coap:udp"]),
    st.sampled_from(["a", "A", "a_", "a-1883", "x" * 65, "x" * 66, "_"]),
    st.integers(1883, 1886),
)
templates = st.lists(
    st.fixed_dictionaries(
        {"port": st.integers(1882, 1885)}, optional={"name": st.sampled_from(["tcp-a", "tcp-a-1883", "tcp-1882"])}
    ),
    unique_by=(lambda entry: entry["port"], lambda entry: entry.get("name")),
)


@given(st.lists(entries, min_size=1, max_size=8), templates, st.randoms())
def test_ports_are_valid_unique_complete_and_independent_of_the_answers_order(answer, template, random):
    def ports(entries):
        survey = read_v5([entries], [], [], Listener(18083, "TCP", "dashboard", admin=True))
        return plan(select(survey, ListenerChoice()).exposed, service={"ports": template})[0].ports

    found = ports(answer)
    keys = [(port["port"], port["protocol"]) for port in found]
    running = {(int(entry["bind"][8:]), "TCP" if entry["type"] == "tcp" else "UDP") for entry in answer}
    assert keys == sorted(running | {(entry["port"], "TCP") for entry in template})
    assert len({port["name"] for port in found if is_dns_label(port["name"])}) == len(found)
    assert ports(random.sample(answer, len(answer))) == found


@pytest.mark.parametrize(
    ("entry", "tcp_ports", "warning"),
    [
        ({"name": "mqtt", "port": 1883}, ["mqtt 1883/TCP>1883", "ssl-default 8883/TCP>8883"], ""),
        ({"port": 1883}, ["tcp-default 1883/TCP>1883", "ssl-default 8883/TCP>8883"], ""),
        (
            {"name": "ssl-default", "port": 443, "targetPort": 8883},
            ["ssl-default 443/TCP>8883", "tcp-default 1883/TCP>1883"],
            "",
        ),
        (
            {"name": "ssl-default", "port": 443},
            ["ssl-default 443/TCP>443", "tcp-default 1883/TCP>1883", "ssl-default-8883 8883/TCP>8883"],
            "is exposed as `ssl-default-8883`",
        ),
        (
            {"name": "tls", "port": 1883, "targetPort": 8883},
            ["tls 1883/TCP>8883", "ssl-default 8883/TCP>8883"],
            "tcp-default (1883/TCP) is not exposed",
        ),
        ({"name": "gone"}, ["tcp-default 1883/TCP>1883", "ssl-default 8883/TCP>8883"], "no exposed listener is named"),
    ],
)
def test_a_declared_port_wins_and_nothing_is_lost_in_silence(entry, tcp_ports, warning):
    result, warnings = plan(service={"ports": [entry]})
    ports = summary(result.services[0])
    ports.remove("mqttsn-udp-default 1883/UDP>1883")
    assert ports == tcp_ports
    assert warning in warnings if warning else not warnings


def test_udp_moves_to_a_service_that_inherits_the_template():
    service = {
        "type": "LoadBalancer",
        "annotations": {"a": "1", "b": "1"},
        "loadBalancerSourceRanges": ["10.0.0.0/8"],
        "ports": [{"name": "mqttsn-udp-default", "nodePort": 31883}],
        "spec": {"loadBalancerIP": "192.0.2.1"},
    }
    tcp, udp = plan(service=service, udpService={"annotations": {"b": "2"}})[0].services
    assert summary(tcp) == ["tcp-default 1883/TCP>1883", "ssl-default 8883/TCP>8883"]
    assert tcp["spec"]["loadBalancerIP"] == "192.0.2.1"
    assert (udp["metadata"]["name"], udp["metadata"]["annotations"]) == ("edge-udp", {"a": "1", "b": "2"})
    assert udp["spec"] == {
        "type": "LoadBalancer",
        "selector": {"app": "emqx"},
        "loadBalancerSourceRanges": ["10.0.0.0/8"],
        "ports": [{"name": SN.name, "port": 1883, "protocol": "UDP", "targetPort": 1883, "nodePort": 31883}],
    }
    assert len(plan([MQTT], udpService={})[0].services) == 1


def test_pinned_backends_hold_the_ready_pods_in_both_families_with_target_ports():
    pods = [
        pod("b", "10.0.0.2", "FD00:0::2", mqtts=9883),
        pod("a", "10.0.0.1", "fd00::1", mqtts=8883),
        pod("unready", "10.0.0.3", ready="False", mqtts=8883),
        pod("leaving", "10.0.0.4", mqtts=8883, deletionTimestamp="2026-01-01T00:00:00Z"),
    ]
    service = {"ports": [{"name": "ssl-default", "port": 443, "targetPort": "mqtts"}], "ipFamilies": ["IPv6", "IPv4"]}
    result, _ = plan([TLS], pods, backends="pinned", service=service)
    endpoints, *slices = result.backends
    assert "selector" not in result.services[0]["spec"]
    assert endpoints["metadata"]["labels"]["endpointslice.kubernetes.io/skip-mirror"] == "true"
    assert [subset["addresses"][0]["ip"] for subset in endpoints["subsets"]] == ["fd00::1", "fd00::2"]
    assert [(s["addressType"], s["ports"][0]["port"], *(e["addresses"] for e in s["endpoints"])) for s in slices] == [
        ("IPv4", 8883, ["10.0.0.1"]),
        ("IPv4", 9883, ["10.0.0.2"]),
        ("IPv6", 8883, ["fd00::1"]),
        ("IPv6", 9883, ["fd00::2"]),
    ]


def test_pinned_slices_hold_a_hundred_pods_and_are_emptied_when_none_is_ready():
    pods = [pod(f"p{number}", f"10.0.0.{number}") for number in range(1, 151)]
    assert [len(each["endpoints"]) for each in plan(pods=pods, backends="pinned")[0].backends[1:]] == [100, 50]
    result, warnings = plan(pods=[pod("a", "10.0.0.1", ready="False")], backends="pinned")
    assert [(each.get("subsets"), each.get("endpoints")) for each in result.backends] == [(None, None)] * 2
    assert "no pod with these labels is ready" in warnings


def test_offline_it_says_what_it_assumed():
    findings = Findings()
    spec = EmqxSpec.model_validate(BASE | {"listeners": {"exclude": ["ws*"]}, "service": {"ports": [{"name": "quic"}]}})
    (service,) = plan_emqx("edge", spec, None, findings).manifests
    assert summary(service) == ["tcp-default 1883/TCP>1883", "ssl-default 8883/TCP>8883"]
    assert (findings.errors, findings.warnings, len(findings.assumptions)) == ([], [], 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"selector": {}}, "selector: an empty selector"),
        ({"api": API | {"url": "emqx:18083"}}, "api.url: this is not the address"),
        ({"api": API | {"password": "public"}}, "api.password: a sensitive value cannot be written in clear"),
        ({"api": {"url": API["url"]}}, "api: EMQX's API needs credentials"),
        ({"api": API | {"bootstrap": {"env": "A"}}}, "are both set"),
        ({"api": API | {"ca": {"file": "ca.pem"}}}, "the URL has none"),
        ({"service": {"type": "Loadbalancer"}}, "Did you mean `LoadBalancer`?"),
        ({"service": {"ports": [{"port": 1, "nodePort": 31000}]}}, "ports[0].nodePort: a ClusterIP Service has no"),
        ({"service": {"ports": [{"port": 1}, {"port": 1, "protocol": "TCP"}]}}, "ports[1]: port 1/TCP is declared"),
        ({"service": {"ports": [{"name": "a", "port": 1}, {"name": "a"}]}}, "the name `a` is declared twice"),
        ({"service": {"ports": [{"port": 1, "targetPort": "8883"}]}}, "this is no target port"),
        ({"service": {"ports": [{"nodePort": 31000}]}}, "this entry has no `port`"),
        ({"service": {"loadBalancerSourceRanges": ["10.0.0.0/8"]}}, "a ClusterIP Service has no use for this"),
        ({"service": {"spec": {"ports": []}}}, "`ports` has a key of its own"),
        ({"udpService": {"name": "edge"}}, "udpService.name: both Services have this name"),
        ({"udpService": {"ports": [{"port": 1, "protocol": "TCP"}]}}, "cannot be on the UDP Service"),
    ],
)
def test_a_mistake_is_found_offline(settings, message):
    findings = Findings()
    if spec := parse(EmqxSpec, BASE | settings, findings):
        plan_emqx("edge", spec, None, findings)
    (error,) = findings.errors
    assert message in str(error)
