"""The rules from workloads to Dapr Services."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventstack.dapr.plan import (
    compare_internal_ports,
    declared_workloads,
    plan_dapr,
    pod_annotations,
    services_for,
)
from eventstack.dapr.spec import DaprSettings, DaprSpec
from eventstack.model.opaque import Given
from eventstack.model.problems import Findings
from tests.dapr.builders import injected, rollout, workload

BY_LABEL = {"dapr.io/app-id": "cart"}


def plan(*workloads, live=None, stacks=(), **spec):
    findings, observed = Findings(), live
    declared = declared_workloads(DaprSpec(**spec), workloads, findings)
    result = plan_dapr("dapr", DaprSpec(**spec), observed, findings, declared=declared, stack_workloads=stacks)
    return list(result.manifests), " ".join(map(str, findings.errors)), " ".join(map(str, findings.warnings))


def selectors(*workloads, **options):
    services, errors, _ = plan(*workloads, **options)
    assert not errors
    return {service["metadata"]["name"]: service["spec"]["selector"] for service in services}


def with_containers(manifest, *containers):
    manifest["spec"]["template"]["spec"]["containers"] += containers
    return manifest


def test_every_upstream_case_gives_its_expected_service(shared_data):
    causes = {"app_id_empty": "cannot be empty", "app_id_characters": "lower-case", "app_id_too_long": "at most 58"}
    cases = json.loads((shared_data / "dapr" / "cases.json").read_text())["cases"]
    assert cases
    for case in cases:
        services, errors, warnings = plan(case["input"]["workload"], **case["input"].get("options", {}))
        expected = case["expected"]
        assert services == ([expected["service"]] if expected.get("service") else []), case["id"]
        assert causes[expected["error"]] in errors if "error" in expected else not errors, case["id"]
        assert warnings or not case.get("silent_fallback"), case["id"]


@pytest.mark.parametrize("value", ["y", " YES ", "True", "t", "on", "1", True, 1])
def test_truthy_values_turn_dapr_on(value):
    assert selectors(workload("cart", "cart", enabled=value)) == {"cart-dapr": {"app": "cart"}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"app_id": "9lives"}, '`dapr.io/app-id: "9lives"`'),
        ({"app_id": "cart-"}, '`dapr.io/app-id: "cart-"`'),
        ({"app_id": "cart\n"}, r'`dapr.io/app-id: "cart\n"`'),
        ({"app_id": None, "enabled": "true"}, "`dapr.io/app-id` is missing"),
        ({"metrics_port": "0"}, '`dapr.io/metrics-port: "0"` is not a port'),
        ({"grpc_port": "70000"}, '`dapr.io/grpc-port: "70000"` is not a port'),
        ({"metrics_port": "80"}, '`dapr.io/metrics-port: "80"` and the Service\'s `dapr-http`'),
        ({"metrics_port": "3500"}, "the sidecar's HTTP API both use port 3500"),
        ({"grpc_port": "50002"}, '`dapr.io/grpc-port: "50002"` and `dapr.io/internal-grpc-port` (by default 50002)'),
        ({"app_port": "9090"}, '`dapr.io/app-port: "9090"` both use port 9090'),
        ({"app_port": "9090", "enable_metrics": "false", "metrics_port": "9091"}, "it still runs"),
        ({"sidecar_svc_annotations": "no spaces=1"}, '"no spaces=1" in `dapr.io/sidecar-svc-annotations`'),
    ],
)
def test_an_error_names_workload_annotation_and_value(settings, message):
    services, errors, _ = plan(workload("cart", **{"app_id": "cart", **settings}))
    assert not services
    assert errors.startswith("Deployment shop/cart: ")
    assert message in errors


def declaring(name, *ports, **annotations):
    return plan(with_containers(workload("cart", "cart", **annotations), {"name": name, "ports": list(ports)}))


def test_a_container_may_list_the_sidecars_ports_beside_its_own():
    ports = ({"containerPort": number} for number in (8080, 3500, 50001))
    services, errors, warnings = declaring("web", *ports, app_port="8080")
    assert (len(services), errors, warnings) == (1, "", "")


def test_a_declared_port_that_the_container_may_bind_gets_a_warning_and_the_service():
    services, errors, warnings = declaring("exporter", {"containerPort": 9090}, app_port="80")
    assert (len(services), errors) == (1, "")
    assert "the container `exporter` declares port 9090, which `dapr.io/metrics-port`" in warnings
    assert "declares port 3500" in declaring("web", {"containerPort": 3500})[2]
    assert not declaring("exporter", {"containerPort": 9090, "protocol": "UDP"})[2]
    assert not declaring("daprd", {"containerPort": 9090})[2]


def misplaced():
    manifest = workload("cart")
    manifest["metadata"]["annotations"] = {"dapr.io/enabled": "true"}
    return manifest


@pytest.mark.parametrize(
    ("workloads", "message"),
    [
        ([workload("cart", "cart", enabled="ture")], '`dapr.io/enabled: "ture"` as false'),
        ([workload("cart", "cart", metrics_port=" 9091")], "is not a number, so Dapr uses 9090"),
        ([workload("cart", "cart", metrics_port="9_091")], "is not a number"),
        ([workload("cart", "cart", enable_metrics="false", metrics_port="9091")], "has no effect on the sidecar"),
        ([workload("cart", "cart", sidecar_svc_annotations="pulumi.com/waitFor=x")], "that key is taken"),
        (
            [workload("cart", "cart"), workload("seed", "cart", {"app": "cart"}, kind="Job")],
            "receives that app's calls",
        ),
        ([misplaced()], "on itself, where Dapr does not look"),
        ([workload("seed", "seed", kind="Job")], "gets a sidecar but no Service"),
        ([workload("a", "a"), workload("b", "b", internal_grpc_port="50003")], "cannot call each other"),
        ([workload(name, "cart", sidecar_svc_annotations=f"team={name}") for name in "ab"], "wants `team=b`"),
    ],
)
def test_what_upstream_passes_over_gets_a_warning(workloads, message):
    _, errors, warnings = plan(*workloads)
    assert not errors
    assert message in warnings


def expressions(operator, *values):
    return {"matchExpressions": [{"key": "app", "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("workloads", "expected"),
    [
        ([workload("cart", "cart", selector=expressions("In", "cart"))], {"app": "cart"}),
        ([workload("cart", "cart", selector=expressions("In", "cart", "basket"))], BY_LABEL),
        ([workload("cart", "cart", selector={"matchLabels": {"a": "b"}, **expressions("NotIn", "x")})], BY_LABEL),
        ([workload("cart", "cart", selector={})], BY_LABEL),
        ([workload(track, "cart", {"app": "cart", "track": track}) for track in ("stable", "canary")], BY_LABEL),
        ([workload("cart", "cart"), workload("cache", None, {"app": "cart", "role": "cache"})], BY_LABEL),
        ([workload("cart", "cart"), workload("seed", "cart", {"app": "seed"}, kind="Job")], {"app": "cart"}),
        ([workload("cart", "cart"), workload("cart", None, namespace="other")], {"app": "cart"}),
        ([workload("cart", "cart"), workload("canary", "cart", {"app": "cart", "track": "canary"})], {"app": "cart"}),
        ([workload("cart", "cart"), rollout("cart", "cart")], {"app": "cart"}),
        ([workload("cart", "cart", kind="ReplicaSet"), rollout("cart", "cart", "ReplicaSet")], {"app": "cart"}),
    ],
)
def test_the_selector_is_upstreams_only_where_that_is_exact(workloads, expected):
    assert selectors(*workloads) == {"cart-dapr": expected}


label_sets = st.dictionaries(st.sampled_from(["app", "track", "tier"]), st.sampled_from("ab"), min_size=1)


@given(st.lists(st.tuples(st.sampled_from(["cart", "shop", None]), label_sets, label_sets), max_size=5), st.randoms())
def test_a_service_selects_all_of_its_apps_pods_and_no_others(rows, random):
    workloads = [
        workload(f"w{index}", app_id, extra | own, selector={"matchLabels": own})
        for index, (app_id, own, extra) in enumerate(rows)
    ]
    found = selectors(*workloads)
    assert found.keys() == {f"{app_id}-dapr" for app_id, *_ in rows if app_id}
    for app_id, own, extra in rows:
        on_pod = extra | own | ({"dapr.io/app-id": app_id} if app_id else {})
        matching = [name for name, selector in found.items() if selector.items() <= on_pod.items()]
        assert matching == ([f"{app_id}-dapr"] if app_id else [])
    assert plan(*random.sample(workloads, len(workloads))) == plan(*workloads)


def test_a_shared_id_that_one_service_cannot_cover_is_an_error():
    stable = workload("stable", "cart")
    assert "share the app id `cart`" in plan(stable, workload("canary", "cart", grpc_port="50005"))[1]
    assert "Add the label" in plan(stable, with_containers(workload("canary", "cart"), {"name": "daprd"}))[1]
    lookalike = injected(workload("old", "cart", {"app": "stable"}, enabled="false"))
    assert "without those of Deployment shop/old" in plan(stable, lookalike)[1]


def test_live_workloads_are_sources_only_in_listed_namespaces_but_always_count_for_the_selector():
    live = [workload("canary", "cart"), workload("search", "search")]
    assert selectors(workload("cart", "cart"), live=live) == {"cart-dapr": BY_LABEL}
    assert selectors(live=live, namespaces=["shop"], exclude=["cart"]) == {"search-dapr": {"app": "search"}}
    assert selectors(workload("search", "search", enabled="false"), live=live[1:], namespaces=["shop"]) == {}


def test_a_workload_that_is_being_deleted_is_skipped():
    leaving = workload("cart", "cart")
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert selectors(live=[leaving], namespaces=["shop"]) == {}
    assert selectors(workload("cart", "cart"), live=[leaving]) == {"cart-dapr": {"app": "cart"}}


def test_a_missing_workload_ref_is_assumed_offline_and_an_error_live():
    assert plan(rollout("cart", "gone")) == ([], "", "")
    assert "from the Deployment gone, which does not exist" in plan(rollout("cart", "gone"), live=[])[1]


def test_an_app_of_a_stack_gets_no_second_service():
    of_stack = injected(workload("cart", "cart"))
    of_stack["metadata"]["annotations"] = {"eventstack.dev/owner": "shop/prod/StackComponent/shop"}
    assert plan(live=[of_stack], namespaces=["shop"]) == ([], "", "")
    for options in ({"live": [of_stack]}, {"stacks": [injected(workload("cart", "cart"))]}):
        services, errors, warnings = plan(workload("canary", "cart"), **options)
        assert (services, errors) == ([], "")
        assert "shares the app id `cart` with a stack's Deployment shop/cart" in warnings
    assert services_for([of_stack], Findings())[0]["spec"]["selector"] == BY_LABEL


def test_an_unknown_value_matters_only_where_dapr_reads_it():
    manifest = workload("cart", "cart")
    manifest["spec"]["template"]["metadata"]["annotations"]["checksum"] = Given(None)
    assert selectors(manifest) == {"cart-dapr": {"app": "cart"}}
    assert "dapr.io/app-id]` is not known yet" in plan(workload("cart", Given(None)))[1]


def test_a_stack_services_settings_become_annotations_and_a_service():
    settings = DaprSettings(
        protocol="grpc", metrics_port=9091, service_annotations={"team": "a=b"}, annotations={"dapr.io/log-level": "x"}
    )
    annotations = pod_annotations(settings, default_app_id="orders", app_port=8080)
    assert annotations == {
        "dapr.io/enabled": "true",
        "dapr.io/app-id": "orders",
        "dapr.io/app-port": "8080",
        "dapr.io/app-protocol": "grpc",
        "dapr.io/metrics-port": "9091",
        "dapr.io/sidecar-svc-annotations": "team=a=b",
        "dapr.io/log-level": "x",
    }
    manifest = workload("orders")
    manifest["spec"]["template"]["metadata"]["annotations"] = annotations
    (service,) = services_for([manifest], Findings(), DaprSpec(labels={"tier": "api"}, app_protocol=True))
    assert service["metadata"]["labels"] == {"tier": "api", "dapr.io/enabled": "true"}
    assert service["metadata"]["annotations"]["team"] == "a=b"
    assert [port["appProtocol"] for port in service["spec"]["ports"]] == ["http", "grpc", "tls", "http"]


def test_a_stacks_apps_are_compared_for_their_internal_port_alone():
    findings = Findings()
    compare_internal_ports(
        [workload("a", "a", enable_metrics="?"), workload("b", "b", internal_grpc_port="7")], findings
    )
    (warning,) = findings.warnings
    assert "cannot call each other" in str(warning)
