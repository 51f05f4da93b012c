"""The catalog's rules, as plans."""

import pytest

from eventstack import ModuleDefinition
from eventstack.program.offline import check_text
from sandbox import REPOSITORY
from tests.formance.stacks import EVERY_V2_MODULE, caddyfile, clients, errors, plan, stack
from tests.stack.planning import effective_env, module


def consumers(planned):
    return {each.inputs["consumer"]: each.inputs["config"]["filter_subjects"] for each in planned.plan.of("Consumer")}


@pytest.mark.parametrize(
    ("name", "versions"),
    [
        ("v2.2", "v2.3.1 v2.4.3 v2.2.59 v2.0.33 v2.1.5 v2.4.1 v2.0.33 v2.0.33"),
        ("v3.0", "v2.3.1 v2.4.3 v2.2.59 v3.0.19 v2.1.5 v2.4.1 v2.1.1 v2.3.1"),
        ("v3.1", "v2.3.1 v2.4.3 v2.3.22 v3.0.19 v2.1.5 v2.4.1 v2.4.1 v2.3.1"),
        ("v3.2", "v2.3.1 v2.5.0 v2.4.12 v3.4.0 v2.2.0 v2.5.3 v2.6.0 v2.4.1"),
    ],
)
@pytest.mark.parametrize("light", [False, True])
def test_a_released_set_keeps_its_versions_and_plans_without_a_warning(name, versions, light):
    planned = plan(stack(*EVERY_V2_MODULE, versionSet=name, light=light))
    assert [planned.plan.modules[each].version for each in EVERY_V2_MODULE] == versions.split()
    assert planned.warnings == []


def test_the_example_is_valid():
    checked = check_text((REPOSITORY / "examples" / "formance" / "Pulumi.dev.yaml").read_text())
    assert [str(each) for each in checked.findings if each.severity != "assumed"] == []


@pytest.mark.parametrize(
    ("name", "version", "deployments"),
    [
        ("ledger", "v2.2.59", ["ledger"]),
        ("ledger", "v2.3.0-alpha", ["ledger"]),
        ("ledger", "v2.3.0-beta.1", ["ledger", "ledger-worker"]),
        ("ledger", "0123abc", ["ledger", "ledger-worker"]),
        ("payments", "v3.0.0-rc.4", ["payments", "payments-connectors", "payments-read"]),
        ("payments", "v3.0.0", ["payments", "payments-worker"]),
    ],
)
def test_a_modules_own_version_decides_its_layout(name, version, deployments):
    assert sorted(plan(stack(name, modules={name: {"version": version}})).names("Deployment")) == deployments


@pytest.mark.parametrize(
    ("config", "place", "words"),
    [
        (stack("ledger", postgres=None), "modules.ledger", "postgres: {url:"),
        (stack("ledger", "webhooks", broker=None), "modules.webhooks", "broker: {url: nats://"),
        (stack("payments", options={"temporal": None}), "modules.payments", "catalogs: {formance: {temporal:"),
        (stack("gateway", "orchestration", catalogs={}), "modules.orchestration", "needs Temporal"),
        (stack("gateway", "wallets"), "modules.wallets", "`ledger: {from: formance}`"),
        (stack("gateway", "ledger", "reconciliation"), "modules.reconciliation", "`payments: {from: formance}`"),
        (stack("transactionplane"), "modules.transactionplane", "`gateway: {from: formance}`"),
        (stack("gateway", "ledger", "wallets", modules={"ledger": {"disabled": True}}), "modules.wallets", "Enable"),
        (stack("webhooks"), "modules.webhooks", "no module publishes"),
        (stack("search"), "modules.search.from", "retired"),
        (stack("ledger", modules={"ledger": {"version": "v3.0.0-alpha.14"}}), "modules.ledger.version", "Raft"),
        (stack("ledger", modules={"ledger": {"version": "v1.10.3"}}), "modules.ledger.version", "too old"),
        (stack("ledger", versionSet=None), "modules.ledger", "versionSet"),
        (stack("gateway", "transactionplane", versionSet="v3.1"), "modules.transactionplane", "does not have"),
        (stack("gateway", modules={"gateway": {"version": "v0.2.0"}}), "modules.gateway", "`host: HOST`"),
        (stack("ledger", modules={"ledger": {"options": {"maxPagesize": 1}}}), "modules.ledger.opt", "`maxPageSize`"),
        (stack("payments", modules={"payments": {"services": {"read": {}}}}), "modules.payments.serv", "no such"),
        (stack("payments", modules={"payments": {"options": {"encryptionKey": "k"}}}), "modules.pay", "in clear"),
        (stack("ledger", options={"temporal": {"address": "temporal://t"}}), "catalogs.formance", "host and port"),
    ],
)
def test_a_mistake_names_its_place_and_its_fix(config, place, words):
    assert [error for error in errors(config) if error.startswith(place) and words in error], errors(config)


@pytest.mark.parametrize(
    ("names", "keys", "stack_url", "issuer"),
    [
        ((), {}, None, "http://auth:8080"),
        (("gateway",), {}, "http://gateway:8080", "http://gateway:8080/api/auth"),
        (("gateway",), {"host": "a.example"}, "http://gateway:8080", "http://a.example/api/auth"),
        (
            ("gateway",),
            {"host": "a.example", "scheme": "https", "modules": {"gateway": {"version": "v1.9.9"}}},
            "https://a.example",
            "https://a.example/api/auth",
        ),
        (
            ("gateway",),
            {"host": "a.example", "modules": {"gateway": {"version": "v2.0.0-alpha"}}},
            "http://gateway:8080",
            "http://a.example/api/auth",
        ),
    ],
)
def test_the_stack_url_is_the_public_one_only_below_gateway_v2(names, keys, stack_url, issuer):
    planned = plan(stack("auth", "ledger", *names, **keys))
    env = planned.env("ledger")
    assert (env.get("STACK_URL"), env["AUTH_ISSUER"], planned.env("auth")["BASE_URL"]) == (stack_url, issuer, issuer)


def test_in_light_mode_every_address_has_the_port_that_its_service_listens_on():
    planned = plan(stack(*EVERY_V2_MODULE, versionSet="v2.2", light=True))
    env = {each["name"]: effective_env(each, planned.manifests) for each in planned.pod("acme")["containers"]}
    ports = {name: planned.get("Service", name)["spec"]["ports"][0]["port"] for name in planned.names("Service")}
    assert len(set(ports.values())) == len(ports) == 10
    assert (env["ledger"]["BIND"], env["auth"]["LISTEN"]) == (f":{ports['ledger']}", f":{ports['auth']}")
    assert env["wallets"]["STACK_URL"] == f"http://gateway:{ports['gateway']}"
    assert f"\n:{ports['gateway']} {{" in caddyfile(planned)
    assert f"reverse_proxy ledger:{ports['ledger']} " in caddyfile(planned)
    assert f"reverse_proxy payments-read:{ports['payments-read']}\n" in caddyfile(planned, "payments")


def test_modules_start_after_their_issuer_and_their_migration_but_the_ledger_beside_its_migration():
    planned = plan(stack(*EVERY_V2_MODULE, "transactionplane"))

    def before(name):
        return planned.waits_for(f"Deployment acme/{name}")

    assert {"Deployment acme/auth", "Deployment acme/gateway", "ledger/create-database", "Stream acme"} <= before(
        "ledger"
    )
    assert "ledger/migrate" not in before("ledger") | before("ledger-worker")
    assert {"webhooks/migrate", "Consumer acme/webhooks"} <= before("webhooks")
    assert {"transactionplane/migrate", "Deployment acme/transactionplane-worker"} <= before("transactionplane")
    assert "Deployment acme/payments-worker" in before("payments")
    assert "payments/stop-removed-services" in before("payments-worker")
    assert "payments/migrate" in planned.waits_for("payments/stop-removed-services")
    migrations = [step.inputs for key, step in planned.steps.items() if key.endswith("/migrate")]
    assert [each["allowDowngrade"] for each in migrations] == [False] * 7


def test_an_old_ledger_is_stopped_for_its_migration_and_never_runs_twice():
    planned = plan(stack("ledger", modules={"ledger": {"version": "v2.1.7"}}, workloads={"replicas": 3}))
    assert planned.steps["ledger/migrate"].inputs["stop"]
    assert "ledger/migrate" in planned.waits_for("Deployment acme/ledger")
    assert planned.get("Deployment", "ledger")["spec"]["replicas"] == 1


@pytest.mark.parametrize(("version", "strategy"), [("v3.0.19", "RollingUpdate"), ("v3.1.0-alpha.1", "Recreate")])
def test_from_payments_v3_1_old_and_new_workers_never_run_together(version, strategy):
    planned = plan(stack("payments", modules={"payments": {"version": version, "replicas": 2}}))
    spec = planned.get("Deployment", "payments-worker")["spec"]
    assert (spec["strategy"]["type"], spec["replicas"]) == (strategy, 2)


def test_the_embedded_worker_replaces_the_separate_one_which_stops_first():
    own = {"transactionplane": {"options": {"embeddedWorker": True}}}
    planned = plan(stack("gateway", "transactionplane", modules=own))
    assert planned.names("Deployment") == ["gateway", "transactionplane"]
    assert planned.env("transactionplane")["WORKER_ENABLED"] == "true"
    assert "transactionplane/stop-removed-services" in planned.waits_for("Deployment acme/transactionplane")


def test_the_ledger_publishes_only_while_something_reads_it():
    assert "BROKER" not in plan(stack("ledger", "payments")).env("ledger")
    planned = plan(stack("ledger", "payments", consumers={"archive": ["ledger"]}))
    assert ("BROKER" in planned.env("ledger"), "BROKER" in planned.env("payments")) == (True, False)
    planned = plan(stack("ledger", "payments", "webhooks", modules={"webhooks": {"consumes": ["payments"]}}))
    assert ("BROKER" in planned.env("ledger"), planned.env("webhooks")["KAFKA_TOPICS"]) == (False, "acme.payments")


def test_a_disabled_publisher_keeps_its_place_in_the_consumer():
    planned = plan(stack("ledger", "payments", "webhooks", modules={"payments": {"disabled": True}}))
    assert consumers(planned) == {"webhooks": ["acme.ledger", "acme.payments"]}


OWN = module(oauthClient={"scopes": ["ledger:read"]}, consumes=["ledger"], publishes=True)


@pytest.mark.parametrize(
    "orders",
    [OWN, {"version": "v1.0.0", "definition": ModuleDefinition({"v1.0.0": lambda _: OWN})}],
    ids=["config", "python"],
)
def test_a_users_module_gets_a_route_a_client_and_events(orders):
    own = orders | {"groups": {"formance/protected": True}}
    planned = plan(stack("gateway", "auth", "ledger", "webhooks", modules={"orders": own}))
    env = planned.env("orders")
    assert "reverse_proxy orders:8080 " in caddyfile(planned)
    client = clients(planned)[env["STACK_CLIENT_ID"]]
    assert (client["scopes"], planned.env("auth")[client["secrets"][0][1:]]) == (
        ["ledger:read"],
        env["STACK_CLIENT_SECRET"],
    )
    assert (env["AUTH_ENABLED"], env["STACK_URL"], env["TOPICS"]) == ("true", "http://gateway:8080", "acme.ledger")
    assert consumers(planned) == {"orders": ["acme.ledger"], "webhooks": ["acme.ledger", "acme.orders"]}


def test_a_users_own_module_can_meet_a_need():
    assert errors(stack("gateway", "wallets", modules={"ledger": module()})) == []


def test_config_overrides_any_part_and_a_module_may_have_another_name():
    books = {
        "from": "formance/ledger",
        "image": "registry.example.com/ledger",
        "env": {"STORAGE_DRIVER": None, "EXTRA": "1"},
        "readiness": "/ready",
        "services": {"worker": {"args": ["worker", "--fast"]}},
        "database": {"migrate": {"allowDowngrade": True}},
    }
    planned = plan(stack("gateway", "wallets", "webhooks", modules={"books": books}))
    assert planned.container("books")["readinessProbe"]["httpGet"]["path"] == "/ready"
    assert planned.container("books-worker")["args"] == ["worker", "--fast"]
    assert planned.container("books-worker")["image"] == "registry.example.com/ledger:v2.4.12"
    assert "STORAGE_DRIVER" not in planned.env("books")
    assert planned.env("books-worker")["EXTRA"] == "1"
    assert planned.steps["books/migrate"].inputs["allowDowngrade"] is True
    assert consumers(planned) == {"webhooks": ["acme.books"]}


@pytest.mark.parametrize(
    ("version_set", "unable"),
    [
        ("v2.2", {"gateway", "ledger", "orchestration", "payments", "webhooks"}),
        ("v3.1", {"gateway", "orchestration", "payments", "webhooks"}),
        ("v3.2", {"gateway", "orchestration", "webhooks"}),
    ],
)
def test_each_module_that_cannot_log_in_by_nkey_is_named(version_set, unable):
    def named(**login):
        broker = {"url": "nats://nats:4222", **login}
        config = stack(*EVERY_V2_MODULE, versionSet=version_set, broker=broker, consumers={"audit": ["gateway"]})
        return {
            warning.split(":")[0].removeprefix("modules.") for warning in plan(config).warnings if "nkey" in warning
        }

    assert named(nkey={"env": "SEED"}) == unable
    assert named(token={"env": "TOKEN"}) == set()
