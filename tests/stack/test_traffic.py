"""Service types and ports, and several paths and hosts."""

import pytest

from tests.stack.planning import Planned, errors, module

PATHS = [
    "/shop",
    {"path": "/robots.txt", "pathType": "Exact"},
    {"path": "/", "hosts": ["admin.example.com"]},
    {"path": "/api", "hosts": ["admin.example.com"]},
    {"path": "/up(load)?", "pathType": "ImplementationSpecific", "annotations": {"size": "50m"}},
]


def web(stack=None, **settings):
    return Planned({"host": "example.com", **(stack or {}), "modules": {"web": module(**settings)}})


@pytest.mark.parametrize(("light", "target"), [(False, "http"), (True, 10001)])
def test_callers_get_the_services_port_and_the_pod_keeps_its_own(light, target):
    planned = web(
        {"light": light, "ingress": {"parentRefs": [{"name": "edge"}]}}, http={"path": "/", "servicePort": 80}
    )
    [port] = planned.get("Service", "web")["spec"]["ports"]
    assert (port["port"], port["targetPort"]) == (80, target)
    assert planned.get("HTTPRoute", "web")["spec"]["rules"][0]["backendRefs"][0]["port"] == 80
    assert planned.plan.outputs["services"]["web"]["url"] == "http://web.acme.svc:80"
    assert planned.plan.modules["web"].services[0].url == "http://web:80"
    assert planned.env("acme" if light else "web")["PORT"] == ("10001" if light else "8080")


def test_network_policies_admit_anyone_to_a_load_balancers_ports():
    ports = {"mqtts": {"port": 8883, "servicePort": 443}, "debug": {"port": 6060, "service": False}}
    planned = web({"networkPolicies": True}, http=False, ports=ports, serviceType="LoadBalancer")
    assert planned.get("Service", "web")["spec"]["type"] == "LoadBalancer"
    rules = planned.get("NetworkPolicy", "allow-web-ingress")["spec"]["ingress"]
    assert rules == [{"ports": [{"port": 8883, "protocol": "TCP"}]}]


def test_paths_share_an_ingress_unless_hosts_or_annotations_differ():
    planned = web({"ingress": {"tls": {}, "annotations": {"all": "1"}}}, http={"path": "/old", "paths": PATHS})
    made = [planned.get("Ingress", name) for name in planned.names("Ingress")]
    assert [
        (
            rule["host"],
            [(path["path"], path["pathType"]) for path in rule["http"]["paths"]],
            each["metadata"]["annotations"],
        )
        for each in made
        for rule in each["spec"]["rules"]
    ] == [
        ("example.com", [("/old", "Prefix"), ("/shop", "Prefix"), ("/robots.txt", "Exact")], {"all": "1"}),
        ("admin.example.com", [("/", "Prefix"), ("/api", "Prefix")], {"all": "1"}),
        ("example.com", [("/up(load)?", "ImplementationSpecific")], {"all": "1", "size": "50m"}),
    ]
    certificates = [each["spec"]["tls"][0]["secretName"] for each in made]
    assert certificates[0] == certificates[2] == "web-tls" != certificates[1]
    assert all("Service acme/web" in planned.waits_for(f"Ingress acme/{name}") for name in planned.names("Ingress"))


def test_an_http_route_has_the_same_paths():
    planned = web({"ingress": {"parentRefs": [{"name": "edge"}]}}, http={"paths": PATHS})
    routes = [planned.get("HTTPRoute", name)["spec"] for name in planned.names("HTTPRoute")]
    assert [(*each["hostnames"], *(one["path"]["type"] for one in each["rules"][0]["matches"])) for each in routes] == [
        ("example.com", "PathPrefix", "Exact"),
        ("admin.example.com", "PathPrefix", "PathPrefix"),
        ("example.com", "RegularExpression"),
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"http": {"paths": ["/taken"]}}, ".http.paths: other has the same path and host"),
        ({"http": {"paths": ["/a/*"]}}, ".http.paths[0]: '/a/*' is not a plain path"),
        ({"http": {"nodePort": 30080}}, ": only a NodePort or LoadBalancer has a `nodePort`"),
        ({"http": False, "serviceType": "NodePort"}, ".serviceType: without a port there is no Service"),
        ({"http": {"servicePort": 80}, "ports": {"a": {"port": 80}}}, ".ports: two ports have the same number"),
    ],
)
def test_mistakes(settings, message):
    [error] = errors({"modules": {"other": module(http={"path": "/taken"}), "web": module(**settings)}})
    assert error.startswith(f"modules.web{message}")
