"""The importer's rules, on inputs that the recorded cases do not cover."""

import pytest

from eventstack.importer.convert import ImportOptions, convert
from eventstack.importer.formance.settings import IMPORTED_KEYS, split_key, split_pairs
from eventstack.importer.inputs import read_files
from eventstack.importer.output import Vault
from eventstack.model.documents import read_documents
from eventstack.model.problems import EventstackError
from tests.formance.operator_input import (
    GATEWAY,
    OTHERS,
    config_of,
    has_note,
    imported,
    planned,
    refusal,
    resource,
    setting,
    settings,
)
from tests.formance.stacks import caddyfile
from tests.stack.planning import effective_env


def test_live_objects_give_the_config_of_their_input_with_what_the_operator_chose_pinned(shared_data):
    folder = shared_data / "formance-operator" / "full-v3.2"
    written, live = (
        convert(list(read_files([folder / name])), ImportOptions(), Vault()) for name in ("input.yaml", "live.yaml")
    )
    expected = config_of(written)
    expected["broker"]["mode"] = "OneStreamByStack"
    expected["modules"]["auth"]["options"] = {"publishedSigningKey": True}
    for each in next(iter(read_documents(folder / "live.yaml"))).data["items"]:
        if each["kind"] == "AuthClient":
            expected["modules"][each["metadata"]["name"].removeprefix("acme-")]["oauthClient"] = {
                "id": each["spec"]["id"]
            }
    assert (config_of(live), live.secrets) == (expected, written.secrets)
    assert len(written.text.splitlines()) <= 30


@pytest.mark.parametrize(
    ("winner", "loser"),
    [
        (("deployments.*.replicas", ["acme"]), ("deployments.ledger.replicas", ["*"])),
        (("deployments.ledger.replicas", ["acme"]), ("deployments.*.replicas", ["acme"])),
        (("deployments.ledger.*", ["acme"]), ("deployments.*.replicas", ["acme"])),
        (("deployments.*.replicas", ["other", "*"]), ("deployments.ledger.replicas", ["*"])),
        (("deployments.*.replicas", ["*"]), ("deployments.ledger.replicas", ["acme2"])),
    ],
)
def test_which_setting_wins(winner, loser):
    pair = [setting(winner[0], "2", winner[1]), setting(loser[0], "7", loser[1])]
    others = settings({f"deployments.ledger.{name}": "" for name in ("pod-disruption-budget",)})
    for objects in (pair, pair[::-1]):
        assert planned(*objects, *others).get("Deployment", "ledger")["spec"]["replicas"] == 2


def test_two_settings_of_one_rank_must_agree():
    conflicting = [setting("logging.json", "true"), setting("logging.json", "false", ["acme", "other"])]
    assert "--skip acme-other-logging-json" in refusal(*conflicting)
    assert config_of(imported(*conflicting, skips=["acme-other-logging-json"]))["catalogs"]["formance"]["jsonLogs"]


def test_keys_and_maps_are_split_as_the_operator_splits_them():
    assert split_key('registries."ghcr.io".images.a/b.rewrite') == ("registries", "ghcr.io", "images", "a/b", "rewrite")
    assert split_pairs('a=1, b="x, y",c=k=v,d=,') == {"a": "1", "b": "x, y", "c": "k=v", "d": ""}
    assert [split_pairs(text) for text in ("a", 'a="x', 'a="x"y', "a=1,b")] == [None] * 4


def test_a_version_is_the_modules_then_the_stacks_then_that_of_its_versions():
    listed = resource("Versions", "mine", ledger="v2.3.22", gateway="v2.3.1", auth="v2.4.99")
    modules = [listed, resource("Auth"), resource("Gateway", version="v2.1.0")]
    config = config_of(imported(*modules, resource("Stack", versionsFromFile="mine")))
    assert config["versionSet"] == "v3.1"
    assert [each.get("version") for each in config["modules"].values()] == ["v2.1.0", "v2.4.99", None]
    plan = planned(*modules, resource("Stack", version="v2.2.1", versionsFromFile="mine")).plan
    assert {name: each.version for name, each in plan.modules.items()} == {
        "auth": "v2.2.1",
        "gateway": "v2.1.0",
        "ledger": "v2.2.1",
    }
    assert "Versions `mine` with `wallets`" in refusal(
        listed, resource("Stack", versionsFromFile="mine"), resource("Wallets")
    )


@pytest.mark.parametrize(
    ("objects", "mode"),
    [
        ([], None),
        ([resource("Broker", status={"mode": "OneStreamByService"})], "OneStreamByService"),
        ([resource("Stack", version="v2.0.0-rc.26")], "OneStreamByService"),
        (
            [resource("Stack", version="v2.0.0-rc.26"), resource("Broker", status={"mode": "OneStreamByStack"})],
            "OneStreamByStack",
        ),
        ([resource("Versions", "v3.2", ledger="v2.4.12", wallets="v2.0.0-rc.9")], "OneStreamByService"),
        ([resource("Versions", "v3.2", ledger="v2.4.12", transactionplane="v0.11.1")], None),
        ([resource("Ledger", version="v2.0.0-rc.9"), setting("broker.dsn", "kafka://k:9092")], "OneStreamByStack"),
    ],
)
def test_the_broker_mode_is_kept(objects, mode):
    assert config_of(imported(*objects))["broker"].get("mode") == mode


EVERY_SETTING = {
    "auth.*.check-scopes": "true",
    "auth.issuers": "https://a.example, https://b.example",
    "broker.dsn": "nats://user:p%40ss@n1:4222,n2:4222?circuitBreakerEnabled=true",
    "deployments.*.containers.*.env-vars": 'TEAM=pay,API_TOKEN=env-hush,WORKER=false,OF="$(STACK), eu"',
    "deployments.*.pod-disruption-budget": "maxUnavailable=25%",
    "deployments.auth.semconv-metrics-names": "true",
    "deployments.gateway.spec.template.spec.termination-grace-period-seconds": "3",
    "gateway.caddyfile.grace-period": "20s",
    "gateway.caddyfile.shutdown-delay": "5s",
    "gateway.caddyfile.trusted-proxies": "10.0.0.0/8,192.168.0.0/16",
    "gateway.caddyfile.trusted-proxies-strict": "true",
    "gateway.dns.public.enabled": "true",
    "gateway.dns.public.dns-names": "{stack}.example.org",
    "gateway.dns.public.targets": "lb.example.org",
    "gateway.ingress.annotations": "a=1e3,empty=",
    "gateway.ingress.class": "nginx",
    "gateway.ingress.tls.enabled": "true",
    "jobs.*.spec.template.annotations": "sidecar.istio.io/inject=false",
    "jobs.database.containers.*.run-as": "user=70",
    "jobs.ledger.containers.migrate.env-vars": "BATCH=10",
    "jobs.nodeSelector": "pool=jobs",
    "ledger.api.default-page-size": "30",
    "ledger.experimental-numscript-flags": "a,b",
    "ledger.worker.bucket-cleanup": "retention-period=720h",
    "modules.transactionPlane.grace-period": "7s",
    "opentelemetry.*.dsn": "http://collector:4318/otlp",
    "orchestration.max-parallel-activities": "3",
    "payments.encryption-key": "key-hush$$",
    "payments.worker.temporal-max-slots-per-poller": "20",
    "services.ledger.traffic-distribution": "PreferClose",
    "temporal.tls.crt": "cert-hush\nline\n",
    "temporal.tls.key": "tls-hush\nline\n",
    "transactionplane.worker-enabled": "true",
}


def test_the_settings_that_no_recorded_case_has():
    result, made = imported(*OTHERS, *settings(EVERY_SETTING)), planned(*OTHERS, *settings(EVERY_SETTING))
    assert "hush" not in result.text + "".join(result.notes)
    assert not any("Settings/acme-" in note and "left out" in note for note in result.notes)
    expected = {
        "ledger": {
            "AUTH_ISSUERS": "https://a.example,https://b.example",
            "AUTH_SERVICE": "ledger",
            "PUBLISHER_NATS_URL": "nats://user:p%40ss@n1:4222,nats://user:p%40ss@n2:4222",
            "PUBLISHER_CIRCUIT_BREAKER_ENABLED": "true",
            "API_TOKEN": "env-hush",
            "DEFAULT_PAGE_SIZE": "30",
            "EXPERIMENTAL_NUMSCRIPT_INTERPRETER_FLAGS": "a b",
            "OTEL_METRICS_EXPORTER_OTLP_ENDPOINT": "http://collector:4318/otlp",
        },
        "ledger-worker": {"WORKER_BUCKET_CLEANUP_RETENTION_PERIOD": "720h", "TEAM": "pay", "OF": "acme, eu"},
        "auth": {"SEMCONV_METRICS_NAME": "true", "BASE_URL": "https://acme.example.com/api/auth"},
        "orchestration": {"WORKER": "false", "TEMPORAL_MAX_PARALLEL_ACTIVITIES": "3", "GRACE_PERIOD": None},
        "payments": {
            "CONFIG_ENCRYPTION_KEY": "key-hush$",
            "TEMPORAL_MAX_SLOTS_PER_POLLER": "20",
            "TEMPORAL_SSL_CLIENT_KEY": "tls-hush\nline\n",
        },
        "transactionplane": {"WORKER_ENABLED": "true", "GRACE_PERIOD": "7s"},
    }
    assert {name: {key: made.env(name).get(key) for key in env} for name, env in expected.items()} == expected
    assert set(made.names("PodDisruptionBudget")) == set(made.names("Deployment")) - {"ledger-worker"}
    for line in ("trusted_proxies static 10.0.0.0/8 192.168.0.0/16", "shutdown_delay 5s", "grace_period 20s"):
        assert f"\t{line}\n" in caddyfile(made)
    ingress = made.get("Ingress", "gateway")
    assert ingress["metadata"]["annotations"] == {"a": "1e3", "empty": ""}
    assert (ingress["spec"]["ingressClassName"], ingress["spec"]["tls"][0]["secretName"]) == ("nginx", "acme-tls")
    assert made.get("DNSEndpoint", "acme-public")["spec"]["endpoints"][0]["dnsName"] == "acme.example.org"
    assert made.get("Service", "ledger")["spec"]["trafficDistribution"] == "PreferClose"
    migration, creation = (made.job(f"ledger/{step}")["spec"]["template"] for step in ("migrate", "create-database"))
    env = effective_env(migration["spec"]["containers"][0], made.manifests)
    assert (env["BATCH"], env.get("TEAM"), creation["spec"]["securityContext"]["runAsUser"]) == ("10", None, 70)
    for template in (migration, creation):
        assert template["metadata"]["annotations"] == {"sidecar.istio.io/inject": "false"}
        assert template["spec"]["nodeSelector"] == {"pool": "jobs"}


@pytest.mark.parametrize("key", [key for key in IMPORTED_KEYS if "init-containers" not in key])
def test_each_key_that_is_called_imported_is_read(key):
    needed = {"opentelemetry.traces.dsn": "grpc://c:1", "gateway.dns.private.enabled": "true"}
    needed |= {"gateway.dns.private.dns-names": "a.example", "gateway.dns.private.targets": "b.example"}
    objects = [*OTHERS, resource("Payments", version="v2.0.33"), *(setting(*each, ["*"]) for each in needed.items())]
    try:
        result = imported(*objects, setting(key, ""), skips=["check"])
    except EventstackError as error:
        assert "needs `dns-names` and `targets`" in str(error)
    else:
        assert not has_note(result, f"/{setting(key, '')['metadata']['name']} ")


def test_images_follow_the_operators_rule_for_docker_hub():
    values = {
        'registries."docker.io".endpoint': "hub.example:5000?pullSecret=a,pullSecret=b",
        "caddy.image": "caddy:2.8",
    }
    made = planned(resource("Payments", version="v2.0.33"), *settings(values))
    assert made.container("payments")["image"] == "hub.example:5000/caddy:2.8"
    assert made.container("payments-read")["image"] == "ghcr.io/formancehq/payments:v2.0.33"
    assert made.pod("payments")["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]


def test_a_users_own_api_consumer_and_topic():
    rules = [{"path": "/daily", "methods": ["GET"], "secured": True}]
    made = planned(
        *(GATEWAY, resource("Payments"), resource("GatewayHTTPAPI", "a", name="reports", rules=rules)),
        resource("BrokerConsumer", "b", queriedBy="bi", name="nightly", services=["ledger"]),
        resource("BrokerTopic", "c", service="payments"),
    )
    assert "path /api/reports/daily /api/reports/daily/*\n\t\t\t\tmethod GET\n" in caddyfile(made)
    assert made.get("Service", "reports")["spec"]["selector"] == {"app.kubernetes.io/name": "reports"}
    (consumer,) = (entry.inputs for entry in made.plan.of("Consumer"))
    settings = (consumer["config"][key] for key in ("deliver_group", "deliver_subject", "filter_subjects"))
    found = (consumer["consumer"], *settings)
    assert found == ("bi_nightly", "bi", "acme-bi_nightly", ["acme.ledger"])
    assert made.env("payments")["PUBLISHER_TOPIC_MAPPING"] == "*:acme.payments"


def test_shared_secrets_and_service_accounts_are_found_by_label_and_by_their_other_name():
    def shared(kind, name, stack, **annotations):
        metadata = {"name": name, "namespace": "system", "labels": {"formance.com/stack": stack}}
        return {"apiVersion": "v1", "kind": kind, "metadata": metadata | {"annotations": annotations}}

    renamed = {"formance.com/referenced-by-name": "db"}
    objects = [shared("Secret", "db-acme", "acme", **renamed), shared("Secret", "db-other", "other", **renamed)]
    objects += [shared("ServiceAccount", "aws", "any", role="arn"), setting("aws.service-account", "aws")]
    objects += settings({"postgres.*.uri": "postgresql://db?secret=db", "temporal.dsn": "temporal://t:1/n?secret=tls"})
    result = imported(*objects)
    config = config_of(result)
    assert config["postgres"]["password"] == {"secret": "db-acme", "key": "password", "namespace": "system"}
    assert (config["postgres"]["awsIam"], config["serviceAccounts"]) == (
        True,
        {"aws": {"annotations": {"role": "arn"}}},
    )
    assert has_note(result, "where the Secret `tls` is")
    tls = config_of(imported(*objects, secret_namespace="elsewhere"))["catalogs"]["formance"]["temporal"]["tls"]
    assert tls["key"] == {"secret": "tls", "key": "tls.key", "namespace": "elsewhere"}


def test_a_module_without_a_password_does_not_inherit_one():
    made = planned(resource("Auth"), resource("Payments"), setting("postgres.auth.uri", "postgresql://open:5432"))
    assert (made.env("auth")["POSTGRES_URI"], made.env("ledger")["POSTGRES_PASSWORD"]) == (
        "postgresql://open:5432/acme-auth",
        "db-hush",
    )


def test_the_server_that_holds_the_data_wins_over_a_setting_that_the_operator_did_not_follow():
    database = resource("Database", "acme-ledger", service="ledger", status={"uri": "postgresql://app:old@old:5432"})
    assert planned(database).env("ledger")["POSTGRES_URI"] == "postgresql://app:old@old:5432/acme-ledger"
    assert has_note(imported(database), "the data is on old:5432")


def test_the_encryption_key_is_never_left_to_be_generated():
    result = imported(resource("Payments"))
    assert config_of(result)["modules"]["payments"]["options"] == {
        "encryptionKey": {"env": "ACME_PAYMENTS_ENCRYPTION_KEY"}
    }
    assert "ACME_PAYMENTS_ENCRYPTION_KEY" not in result.secrets
    assert has_note(result, "Supply it as ACME_PAYMENTS_ENCRYPTION_KEY")
    own = planned(resource("Payments", encryptionKey="own"), setting("payments.encryption-key", "shared"))
    assert own.env("payments")["CONFIG_ENCRYPTION_KEY"] == "own"


def test_several_stacks_share_defaults_and_keep_their_own_secrets():
    objects = []
    for name in ("a-b", "a"):
        client = resource("AuthClient", f"{name}-c", stack=name, id="b client c" if name == "a" else "c", secret=name)
        objects += [resource("Stack", name, versionsFromFile="v3.2"), resource("Auth", name, stack=name), client]
    result = imported(*objects)
    assert list(result.config["eventstack:defaults"]) == ["versionSet", "postgres", "broker", "catalogs"]
    for name in ("a-b", "a"):
        (client,) = config_of(result, name)["modules"]["auth"]["options"]["clients"].values()
        assert result.secrets[client["secret"]["env"]] == name
