"""One rule at every level: mappings merge, lists replace, and `null` removes."""

import itertools

import pytest

from eventstack.formance.catalog import CATALOG
from eventstack.model.kubernetes.workloads import pod_spec
from eventstack.model.merge import merge
from eventstack.model.opaque import Given, derive
from eventstack.model.problems import Findings
from eventstack.model.sensitive import FromEnv, Sensitive
from eventstack.model.spec import Spec, to_data
from eventstack.program.config import load_environment
from eventstack.stack.definition import ANY_VERSION, Catalog, ModuleDefinition
from tests.stack.planning import POSTGRES, Planned, errors, module

# From the farthest to the nearest. A definition's module lies under the config's, and `defaults` under the stack.
LEVELS = ("defaults", "workloads", "deployments", "definition", "module", "versions", "service")
PAIRS = [*itertools.combinations(LEVELS, 2), ("defined service", "module"), ("defined service", "service")]


def stack_with(defaults, own):
    findings = Findings()
    loaded = load_environment("dev", {"eventstack:defaults": defaults, "eventstack:stacks": {"acme": own}}, findings)
    assert findings.errors == []
    return loaded.stacks[0].spec


def layered(levels):
    at = {level: levels.get(level, {}) for level in (*LEVELS, "defined service")}
    defined = {"resources": {"requests": {"cpu": "1"}}, "services": {"app": at["defined service"]}, **at["definition"]}
    app = module(definition=lambda _: defined, versions={"v1.0.0": at["versions"]}, services={"app": at["service"]})
    own = {"workloads": at["workloads"], "deployments": at["deployments"], "modules": {"app": app | at["module"]}}
    return Planned(stack_with({"workloads": at["defaults"]}, own))


@pytest.mark.parametrize(("far", "near"), PAIRS)
def test_mappings_merge_and_null_removes_between_any_two_levels(far, near):
    below = {
        "autoscaler": {"minReplicas": 3, "maxReplicas": 10, "cpu": 50},
        "rollingUpdate": {"maxSurge": 4},
        "disruptionBudget": {"minAvailable": 1},
        "nodeSelector": {"pool": "a", "zone": "b"},
        "labels": {"env": "prod"},
        "priorityClassName": "high",
        "env": {"A": {"secret": "s", "key": "k"}, "B": {"secret": "s", "key": "k"}},
    }
    above = {
        "autoscaler": {"maxReplicas": 20},
        "rollingUpdate": {"maxUnavailable": 2},
        "disruptionBudget": None,
        "nodeSelector": {"pool": None},
        "labels": {"config": "blue"},
        "priorityClassName": None,
        "env": {"A": {"field": "status.hostIP"}},
    }
    planned = layered({far: below, near: above})
    scaler, deployment = planned.get("HorizontalPodAutoscaler", "app")["spec"], planned.get("Deployment", "app")
    assert (scaler["minReplicas"], scaler["maxReplicas"]) == (3, 20)
    assert scaler["metrics"][0]["resource"]["target"]["averageUtilization"] == 50
    assert deployment["spec"]["strategy"]["rollingUpdate"] == {"maxSurge": 4, "maxUnavailable": 2}
    assert planned.names("PodDisruptionBudget") == []
    assert planned.pod("app")["nodeSelector"] == {"zone": "b"}
    assert "priorityClassName" not in planned.pod("app")
    assert deployment["metadata"]["labels"].items() >= {("env", "prod"), ("config", "blue")}
    assert planned.env("app")["A"] == {"fieldRef": {"fieldPath": "status.hostIP"}}
    assert planned.env("app")["B"] == {"secretKeyRef": {"name": "s", "key": "k"}}


@pytest.mark.parametrize(("far", "near"), PAIRS)
def test_of_two_keys_that_exclude_each_other_the_nearer_wins(far, near):
    below = {"autoscaler": {"maxReplicas": 5}, "disruptionBudget": {"minAvailable": 1}}
    planned = layered({far: below, near: {"replicas": 2, "disruptionBudget": {"maxUnavailable": 2}}})
    assert planned.names("HorizontalPodAutoscaler") == []
    assert planned.get("Deployment", "app")["spec"]["replicas"] == 2
    assert planned.get("PodDisruptionBudget", "app")["spec"].keys() == {"selector", "maxUnavailable"}


def test_an_autoscalers_range_is_checked_after_the_merge():
    def mistakes(shared, own):
        workloads = {"autoscaler": shared, "resources": {"requests": {"cpu": "1"}}}
        return " ".join(errors({"workloads": workloads, "modules": {"app": module(autoscaler=own)}}))

    assert mistakes({"maxReplicas": 5}, {"minReplicas": 3}) == ""
    assert "app.autoscaler: `maxReplicas` is below" in mistakes({"minReplicas": 3}, {"maxReplicas": 2})
    assert "app.autoscaler: `maxReplicas` is missing" in mistakes({"minReplicas": 3}, {})


def test_jobs_and_init_containers_remove_what_they_inherit():
    shared = {"nodeSelector": {"pool": "a", "zone": "b"}, "resources": {"limits": {"cpu": "1"}}, "env": {"A": "1"}}
    app = module(
        initContainers=[{"resources": None, "env": None}],
        preUpgrade=[{"name": "warm", "nodeSelector": {"pool": None}}],
        versions={"v1.0.0": {"debug": True}},
    )
    planned = Planned({"workloads": shared, "jobs": {"resources": {"limits": None}}, "modules": {"app": app}})
    (init,), job = planned.pod("app")["initContainers"], pod_spec(planned.get("Job", planned.names("Job")[0]))
    assert planned.container("app")["resources"] == {"limits": {"cpu": "1"}}
    assert "resources" not in init
    assert "A" not in [each["name"] for each in init["env"]]
    assert job["nodeSelector"] == {"zone": "b"}
    assert "resources" not in job["containers"][0]


def test_a_modules_server_and_ingress_merge_over_the_stacks():
    ingress = {"tls": {}, "labels": {"env": "prod"}}
    own = {"path": "/", "ingress": {"tls": None, "labels": {"config": "blue"}}}
    app = module(database={}, postgres={"password": None, "username": "own"}, http=own)
    planned = Planned({"host": "a.example.com", "postgres": POSTGRES, "ingress": ingress, "modules": {"app": app}})
    assert planned.env("app")["POSTGRES_URI"] == "postgresql://own@db.data.svc:5432/acme-app"
    assert "tls" not in planned.get("Ingress", "app")["spec"]
    assert planned.get("Ingress", "app")["metadata"]["labels"].items() >= {("env", "prod"), ("config", "blue")}


class ShopOptions(Spec):
    tags: dict[str, str] = {}  # noqa: RUF012
    token: Sensitive | None = None


SHOP = Catalog(
    "shop", {"cart": ModuleDefinition({ANY_VERSION: lambda _: {"image": "cart"}}, ShopOptions)}, options=ShopOptions
)


def test_options_merge_by_the_types_of_their_catalog():
    def config(options):
        return {
            "catalogs": {"shop": options},
            "modules": {"cart": {"from": "shop", "version": "v1", "options": options}},
        }

    below = config({"tags": {"env": "prod"}, "token": {"secret": "s", "key": "k"}})
    spec = stack_with(below, config({"tags": {"config": "blue"}, "token": {"env": "TOKEN"}}))
    stack = Planned(spec, catalogs=[SHOP]).plan.stack
    for options in (stack.catalog_options["shop"], stack.declarations["cart"].options):
        assert to_data(options) == {"tags": {"env": "prod", "config": "blue"}, "token": FromEnv(env="TOKEN")}


def test_part_of_a_reference_changes_the_one_below():
    below = {"password": {"secret": "s", "key": "a"}}
    assert merge(below, {"password": {"key": "b"}}) == {"password": {"secret": "s", "key": "b"}}


def test_a_version_set_of_one_catalog_does_not_excuse_a_module_of_another():
    modules = {"ledger": {"from": "formance"}, "cart": {"from": "shop"}}
    config = {"versionSet": "v3.2", "postgres": POSTGRES, "modules": modules}
    for each in (config, config | {"modules": {"cart": modules["cart"]}}):
        (error,) = errors(each, catalogs=[CATALOG, SHOP])
        assert error.startswith("modules.cart: the module has no version")


def test_the_catalog_removes_no_setting_of_the_stack_by_accident():
    payments = {"from": "formance", "options": {"proxyImage": "caddy:latest"}}
    config = {"versionSet": "v2.2", "postgres": POSTGRES, "workloads": {"imagePullPolicy": "Never"}}
    planned = Planned(config | {"modules": {"payments": payments}}, catalogs=[CATALOG])
    assert planned.container("payments")["imagePullPolicy"] == "Never"


def calling(other):
    def define(context):
        url = context.modules[other].services[0].url
        return {"env": {"PEER": url, "FRESH": derive(lambda text: text + url, Given("x"))}}

    return module(definition=define)


def test_definitions_read_each_other_by_name():
    modules = {"cart": calling("orders"), "orders": calling("cart"), "self": calling("self")}
    planned = Planned({"light": True, "modules": modules})
    peers = [next(e["value"] for e in each["env"] if e["name"] == "PEER") for each in planned.pod("acme")["containers"]]
    assert peers == ["http://orders:10002", "http://cart:10001", "http://self:10003"]


def test_a_value_passes_along_a_chain_of_definitions():
    def copying(other):
        return module(definition=lambda context: {"env": {"A": context.modules[other].spec.env["A"]}})

    modules = {f"m{index}": copying(f"m{index + 1}") for index in range(5)} | {"m5": module(env={"A": "far"})}
    assert Planned({"modules": modules}).env("m0")["A"] == "far"


def test_a_definition_that_reads_no_module_or_never_settles_is_an_error():
    (error,) = errors({"modules": {"cart": calling("order"), "orders": module()}})
    assert error.endswith("reads the module `order`, which the stack does not run. Did you mean `orders`?")
    growing = module(definition=lambda context: {"args": [*context.modules["app"].spec.args, "more"]})
    (error,) = errors({"modules": {"app": growing}})
    assert error.startswith("modules.app: the definition still gives something new")
    with pytest.raises(ZeroDivisionError):
        errors({"modules": {"app": module(definition=lambda context: {"replicas": len(context.modules) // 0})}})


def test_an_app_id_given_as_an_annotation_names_the_service_and_the_output():
    app = module(dapr={"annotations": {"dapr.io/app-id": "shop"}})
    planned = Planned({"modules": {"blue": app, "green": app}})
    assert planned.names("Service").count("shop-dapr") == 1
    assert planned.plan.outputs["services"]["green"]["dapr"] == {"appId": "shop", "host": "shop-dapr.acme.svc"}
