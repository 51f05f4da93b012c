"""Which modules run, from which definition, on which ports and in what order."""

import pytest

from eventstack.model.spec import Spec
from eventstack.stack.definition import ANY_VERSION, Catalog, ModuleDefinition
from tests.stack.planning import NATS, POSTGRES, Planned, errors, module

MIGRATING = {"database": {"migrate": {}}}


def deployment(name):
    return f"Deployment acme/{name}"


def test_a_module_waits_for_its_dependencies_and_for_no_other():
    planned = Planned({"modules": {"a": module(dependsOn=["b"]), "b": module(), "c": module()}})
    assert deployment("b") in planned.waits_for(deployment("a"))
    assert deployment("c") not in planned.waits_for(deployment("a"))
    assert not {deployment("a"), deployment("b")} & planned.waits_for(deployment("c"))


def test_a_disabled_dependency_passes_its_own_dependencies_on():
    modules = {"a": module(dependsOn=["b"]), "b": module(dependsOn=["c"], disabled=True), "c": module()}
    planned = Planned({"modules": modules})
    assert planned.names("Deployment") == ["c", "a"]
    assert deployment("c") in planned.waits_for(deployment("a"))


def test_a_cycle_and_an_unknown_dependency_are_both_reported():
    modules = {"a": module(dependsOn=["b"]), "b": module(dependsOn=["a", "ledgr"]), "ledger": module()}
    assert errors({"modules": modules}) == [
        "modules.b.dependsOn[1]: there is no module `ledgr`. Did you mean `ledger`?",
        "modules.b.dependsOn: circular dependencies detected: a -> b -> a. Remove one of these dependencies.",
    ]


def test_a_long_chain_of_dependencies_needs_no_recursion():
    modules = {f"m{n}": module(dependsOn=[f"m{n + 1}"] if n < 499 else [], disabled=n > 0) for n in range(500)}
    assert Planned({"modules": modules}).names("Deployment") == ["m0"]


def test_the_steps_of_an_upgrade_follow_each_other():
    hooks = [{"name": "always"}, {"name": "late", "since": "v1.0.0"}, {"name": "early", "since": "v0.9.0"}]
    orders = module(**MIGRATING, preUpgrade=[*hooks, {"name": "future", "since": "v2"}], postUpgrade=[{"name": "seed"}])
    planned = Planned({"postgres": POSTGRES, "modules": {"orders": orders, "other": module()}})
    order = [
        "orders/create-database",
        "orders/pre-upgrade-v0-9-0-early",
        "orders/pre-upgrade-v1-0-0-late",
        "orders/pre-upgrade-always",
        "orders/migrate",
        deployment("orders"),
        "orders/post-upgrade-seed",
    ]
    assert all(set(order[:index]) <= planned.waits_for(step) for index, step in enumerate(order))
    assert deployment("other") in planned.waits_for("orders/post-upgrade-seed")
    assert "job" not in planned.steps["orders/pre-upgrade-v2-future"].inputs


def test_a_concurrent_migration_holds_up_only_the_post_upgrade_hooks():
    orders = module(database={"migrate": {"concurrent": True}}, postUpgrade=[{"name": "seed"}])
    planned = Planned({"postgres": POSTGRES, "modules": {"orders": orders}})
    assert "orders/migrate" not in planned.waits_for(deployment("orders"))
    assert "orders/migrate" in planned.waits_for("orders/post-upgrade-seed")


def test_dependants_of_a_shutdown_migration_wait_until_the_pods_are_back():
    modules = {"orders": module(database={"migrate": {"shutdown": True}}), "web": module(dependsOn=["orders"])}
    assert "orders/resume" in Planned({"postgres": POSTGRES, "modules": modules}).waits_for(deployment("web"))


def test_consumers_exist_before_a_publisher_or_its_jobs_start():
    modules = {"orders": module(publishes=True, **MIGRATING), "mail": module(consumes=["orders"])}
    planned = Planned({"broker": NATS, "postgres": POSTGRES, "modules": modules})
    assert "Consumer acme/mail" in planned.waits_for("orders/migrate") & planned.waits_for(deployment("orders"))
    assert [consumer.inputs["consumer"] for consumer in planned.plan.of("Consumer")] == ["mail"]


def test_a_new_server_or_version_is_a_new_run_but_a_new_password_is_not():
    def once_for(version="v1.0.0", **server):
        config = {"postgres": POSTGRES | server, "modules": {"orders": module(**MIGRATING, version=version)}}
        steps = Planned(config).steps
        return steps["orders/create-database"].inputs["onceFor"], steps["orders/migrate"].inputs["onceFor"]

    create, migrate = once_for()
    assert once_for(password={"env": "OTHER"}) == (create, migrate)
    assert once_for("v1.0.1")[0] == create
    assert once_for("v1.0.1")[1] != migrate
    assert not {create, migrate} & set(once_for(url="postgresql://app@new.data.svc"))


@pytest.mark.parametrize(
    ("version", "chosen"),
    [
        ("v0.0.0-abc", "old"),
        ("v2.0.0-rc.9", "old"),
        ("v2.0.0-rc.27", "candidate"),
        ("v2.0.0-rc9", "candidate"),
        ("v2.2.0-scratch", "candidate"),
        ("v2.2", "new"),
        ("v10.0.0", "new"),
        ("v1.0.0@sha256:" + "a" * 64, "old"),
        ("latest", "new"),
        ("1.0.0", "new"),
    ],
)
def test_the_highest_threshold_that_a_version_reaches_wins(version, chosen):
    names = {ANY_VERSION: "old", "v2.2.0": "new", "v2.0.0-rc.27": "candidate"}
    in_python = ModuleDefinition({since: lambda _, name=name: {"args": [name]} for since, name in names.items()})
    modules = {
        "python": module(version=version, definition=in_python),
        "yaml": module(version=version, versions={since: {"args": [name]} for since, name in names.items()}),
    }
    planned = Planned({"modules": modules})
    assert planned.container("python")["args"] == planned.container("yaml")["args"] == [chosen]


@pytest.mark.parametrize(
    ("settings", "warns"),
    [
        ({"version": "latest"}, True),
        ({"version": "v2"}, True),
        ({"version": "latest", "digest": "sha256:" + "a" * 64}, False),
        ({"version": "v1.2.3"}, False),
        ({"version": "4f5af0f"}, False),
    ],
)
def test_a_moving_tag_gets_a_warning(settings, warns):
    assert any("can move" in warning for warning in Planned({"modules": {"a": module(**settings)}}).warnings) == warns


def test_an_opt_in_module_runs_only_when_enabled_by_name():
    modules = {"on": module(optIn=True, disabled=False), "off": module(optIn=True), "plain": module()}
    assert Planned({"modules": modules}).names("Deployment") == ["on", "plain"]


EVERYTHING = module(
    **MIGRATING,
    http={"path": "/"},
    configs={"app": {"data": {"a": "b"}}},
    secrets={"keys": {"data": {"key": {"generate": "password", "encrypts": True}}}},
    oauthClient={},
    cronJobs={"tidy": {"schedule": "@daily"}},
    disruptionBudget={},
    publishes=True,
    consumes=["orders"],
)


def test_a_disabled_module_leaves_no_object_but_keeps_its_keys_and_records():
    planned = Planned({"postgres": POSTGRES, "broker": NATS, "modules": {"orders": EVERYTHING | {"disabled": True}}})
    assert [manifest["kind"] for manifest in planned.manifests] == ["Namespace"]
    assert "orders-keys/key" in planned.generated
    assert "orders/migrate" in planned.steps


def test_a_disabled_stack_loses_only_what_makes_pods():
    config = {"postgres": POSTGRES, "broker": NATS, "modules": {"orders": EVERYTHING}}
    enabled, disabled = Planned(config), Planned(config | {"disabled": True})
    gone = {manifest["kind"] for manifest in enabled.manifests if manifest not in disabled.manifests}
    assert gone == {"Deployment", "PodDisruptionBudget", "Job", "CronJob"}
    assert disabled.get("CronJob", "orders-tidy")["spec"]["suspend"] is True
    assert disabled.plan.outputs["broker"] == enabled.plan.outputs["broker"]
    assert disabled.generated == enabled.generated


def test_modules_see_each_other_whatever_their_order():
    def lists_the_others(context):
        urls = [each.url for other in context.modules.values() for each in other.services if other.name != context.name]
        return {"args": sorted(urls)}

    modules = {name: module(definition=lists_the_others) for name in "ab"} | {"c": module(), "d": module(disabled=True)}
    planned = Planned({"light": True, "modules": modules})
    args = {container["name"]: container.get("args") for container in planned.pod("acme")["containers"]}
    assert args == {"a": ["http://b:10002", "http://c:10003"], "b": ["http://a:10001", "http://c:10003"], "c": None}


def test_light_mode_ports_do_not_move_when_a_module_is_toggled():
    def ports(**changes):
        modules = {"a": module(), "b": module(optIn=True), "c": module(port=10002), "d": module()}
        planned = Planned({"light": True, "modules": {name: modules[name] | changes.get(name, {}) for name in modules}})
        return {name: planned.get("Service", name)["spec"]["ports"][0]["port"] for name in planned.names("Service")}

    assert ports() == {"a": 10001, "c": 10002, "d": 10003}
    assert ports(a={"disabled": True}, b={"disabled": False}) == {"b": 10004, "c": 10002, "d": 10003}


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ({"port": 80}, {"ports": {"web": {"port": 80}}}, "both use port 80"),
        ({"dapr": {}}, {"dapr": {}}, "a pod has one Dapr sidecar"),
        ({"serviceAccountName": "x"}, {"serviceAccountName": "y"}, "differ in `serviceAccountName`"),
        ({"nodeSelector": {"zone": "x"}}, {"nodeSelector": {"zone": "y"}}, "differ in `nodeSelector.zone`"),
    ],
)
def test_light_mode_refuses_what_cannot_share_a_pod(a, b, message):
    modules = {"a": module(**a), "b": module(**b)}
    assert errors({"modules": modules}) == []
    [error] = errors({"light": True, "modules": modules})
    assert message in error


class Sizes(Spec):
    page_size: int = 15


def ledger(context):
    api = {"http": {}, "env": {"PAGE": str(context.options.page_size), "MODE": "api", "GONE": "x"}, "replicas": 2}
    return {"image": "example.com/ledger", "services": {"ledger": api, "worker": {"single": True}, "extra": {}}}


CATALOG = Catalog(
    "bank",
    {"ledger": ModuleDefinition({"v2.0.0": ledger}, options=Sizes)},
    version_sets={"v3": {"ledger": "v2.4.0"}},
    groups={"licence": lambda context: {"LICENCE": context.module.name}},
    unavailable={"search": "it is retired"},
)


def test_config_overrides_any_part_of_a_definition():
    own = {
        "from": "bank/ledger",
        "options": {"pageSize": 50},
        "replicas": 3,
        "env": {"MODE": "mine", "GONE": None},
        "groups": {"bank/licence": True},
        "services": {"extra": None, "worker": {"args": ["work"]}},
    }
    planned = Planned({"versionSet": "v3", "modules": {"ledger": own}}, catalogs=[CATALOG])
    assert {name: planned.get("Deployment", name)["spec"]["replicas"] for name in planned.names("Deployment")} == {
        "ledger": 3,
        "ledger-worker": 1,
    }
    env = planned.env("ledger")
    assert (env["PAGE"], env["MODE"], env["LICENCE"], "GONE" in env) == ("50", "mine", "ledger", False)
    assert planned.container("ledger-worker")["image"] == "example.com/ledger:v2.4.0"


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ({"ledger": {"from": "bnk"}}, "modules.ledger.from: there is no catalog `bnk`. Did you mean `bank`?"),
        ({"ledgr": {"from": "bank"}}, "the catalog has no module `ledgr`. Did you mean `ledger`?"),
        ({"search": {"from": "bank"}}, "it is retired"),
        ({"ledger": {"from": "bank"}}, "give the stack a `versionSet` (v3)"),
        ({"ledger": {"from": "bank", "version": "v1.0.0"}}, "too old for this module. Use v2.0.0 or later."),
        ({"ledger": {"from": "bank", "version": "v2", "options": {"pagesize": 1}}}, "Did you mean `pageSize`?"),
        ({"a": {"version": "v1.0.0"}}, "modules.a: the module has no image"),
        ({"a": {"image": "app"}}, "modules.a: the module has no version"),
        ({"a": module(version=1.10)}, "modules.a.version: expected text, but YAML read the number 1.1"),
        ({"a": module(image="app:v2")}, "the image's tag is v2, but the module's version is v1.0.0"),
        ({"a": module(database={})}, "modules.a: the module needs a PostgreSQL server"),
        ({"a": module(publishes=True)}, "modules.a: this needs a broker"),
        ({"a": module(args=["x"], services={"b": {}})}, "modules.a.args: this key is for one service"),
        ({"a": module(services={"b": {}}), "a-b": module(services={"a-b": {}})}, "would be the Deployment acme/a-b"),
        ({"a": module(resources={"limits": {"memory": "1GB"}})}, "limits.memory: '1GB' is not a quantity"),
        ({"a": module(liveness="http://x:port/")}, "modules.a.liveness: the URL's port is not valid"),
        ({"a": module(autoscaler={"maxReplicas": 3})}, "a share of the CPU request, and there is none"),
        ({"a": module(env={"A": "$(B)", "B": "$(A)"})}, "variables refer to each other: A -> B -> A"),
        ({"a": module(secrets={"s": {"data": {"k": "text"}}})}, "a sensitive value cannot be written in clear"),
        ({"a": module(http={"path": "/"}), "b": module(http={"path": "/"})}, "a has the same path and host"),
    ],
)
def test_a_mistake_gives_one_error(modules, message):
    [error] = errors({"modules": modules}, catalogs=[CATALOG])
    assert message in error


def test_only_a_publisher_can_be_consumed():
    assert errors({"broker": NATS, "modules": {"a": module(consumes=["b", "bb"]), "b": module()}}) == [
        "modules.a.consumes: `b` publishes nothing. Add `publishes: true` to the module `b`.",
        "modules.a.consumes: there is no module `bb`. Did you mean `b`?",
    ]
