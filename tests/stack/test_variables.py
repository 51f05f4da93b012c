"""What a program finds in its environment, and when it is restarted."""

from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventstack.model.kubernetes.used_keys import VALUES_HASH
from eventstack.model.kubernetes.workloads import pod_spec
from eventstack.stack.plan import ObservedStack
from eventstack.stack.pods.variables import escape
from tests.stack.planning import NATS, POSTGRES, Planned, effective_env, errors, expand, module

PASSWORD = "p@ss/w#r d$(X)"


def with_database(server=None, values=None, **settings):
    config = {"postgres": POSTGRES | (server or {}), "modules": {"orders": module(database={}, **settings)}}
    return Planned(config, {"config db": PASSWORD, **(values or {})})


def test_the_password_reaches_the_program_intact():
    env = with_database(env={"X": "oops", "DSN": "$(POSTGRES_URI)"}).env("orders")
    assert env["POSTGRES_PASSWORD"] == unquote(urlsplit(env["DSN"]).password) == PASSWORD
    assert env["DSN"] == "postgresql://app:p%40ss%2Fw%23r%20d%24%28X%29@db.data.svc:5432/acme-orders"


def test_a_url_by_reference_brings_its_own_login():
    url = "postgres://me:a%2Fb@[::1]/?sslmode=require"
    env = with_database({"url": {"env": "URL"}, "password": None}, {"env URL": url}).env("orders")
    assert (env["POSTGRES_HOST"], env["POSTGRES_USERNAME"], env["POSTGRES_PASSWORD"]) == ("::1", "me", "a/b")
    assert env["POSTGRES_URI"] == "postgresql://me:a%2Fb@[::1]:5432/acme-orders?sslmode=require"


def test_pods_use_the_users_own_secret_and_can_do_without_a_copy():
    own = {"secretKeyRef": {"name": "db", "key": "password"}}
    server = {"password": {"secret": "db", "key": "password"}}
    assert with_database(server).env("orders")["POSTGRES_PASSWORD"] == own
    planned = with_database(server | {"passwordInUri": False})
    assert planned.env("orders")["PGPASSWORD"] == own
    assert planned.names("Secret") == []


def test_a_private_ca_is_mounted_and_verified():
    planned = with_database({"ca": {"secret": "tls", "key": "ca.pem"}})
    assert planned.env("orders")["POSTGRES_URI"].endswith(
        "sslmode=verify-full&sslrootcert=/etc/eventstack/postgres/ca.crt"
    )
    for pod in (planned.pod("orders"), pod_spec(planned.job("orders/create-database"))):
        [mount] = [m for m in pod["containers"][0]["volumeMounts"] if m["mountPath"] == "/etc/eventstack/postgres"]
        [volume] = [volume for volume in pod["volumes"] if volume["name"] == mount["name"]]
        source = {"name": "tls", "items": [{"key": "ca.pem", "path": "ca.crt"}]}
        assert volume["projected"]["sources"] == [{"secret": source}]


def test_aws_iam_uses_the_service_account_and_no_job():
    server = {"url": POSTGRES["url"], "awsIam": True}
    config = {"postgres": server, "modules": {"orders": module(database={"migrate": {}})}}
    assert "needs a service account" in errors(config)[0]
    planned = Planned(config | {"awsServiceAccount": "aws"})
    assert planned.env("orders")["POSTGRES_AWS_ENABLE_IAM"] == "true"
    assert (
        planned.pod("orders")["serviceAccountName"]
        == pod_spec(planned.job("orders/migrate"))["serviceAccountName"]
        == "aws"
    )
    assert "job" not in planned.steps["orders/create-database"].inputs


def test_a_module_may_name_another_server_and_database():
    orders = module(database={"name": "legacy"}, postgres={"url": "postgresql://other@elsewhere:6432"})
    env = Planned({"postgres": POSTGRES, "modules": {"orders": orders}}, {"config db": "pw"}).env("orders")
    assert env["POSTGRES_URI"] == "postgresql://other:pw@elsewhere:6432/legacy"


@pytest.mark.parametrize(
    "url", ["postgresql://app:hunter2@db", "postgresql://db?password=hunter2", "pg://a:hunter2@db"]
)
def test_a_password_in_a_url_is_refused_without_being_repeated(url):
    [error] = errors({"postgres": {"url": url}})
    assert error.startswith("postgres.url: ")
    assert "hunter2" not in error


def test_each_name_stands_once_after_all_that_it_refers_to():
    env = {"A": "$(B)-$(STACK)", "B": "$(Z)", "Z": "z", "DEBUG": "mine", "DEV": None, "TYPO": "$(STAK)"}
    planned = Planned({"modules": {"app": module(env=env)}})
    names = [entry["name"] for entry in planned.container("app")["env"]]
    assert sorted(names) == ["A", "B", "DEBUG", "PORT", "STACK", "TYPO", "Z"]
    assert (planned.env("app")["A"], planned.env("app")["DEBUG"]) == ("z-acme", "mine")
    assert ["Did you mean `STACK`?" in warning for warning in planned.warnings] == [True]


def test_the_prefix_goes_on_every_name_but_stack():
    planned = with_database(envPrefix="APP_", listen="BIND", env={"DSN": "$(APP_POSTGRES_URI)"})
    env = planned.env("orders")
    assert [name for name in env if not name.startswith("APP_")] == ["STACK"]
    assert (env["APP_BIND"], env["APP_DSN"]) == (":8080", env["APP_POSTGRES_URI"])


@given(st.text("$()A x"))
def test_escaped_text_survives_expansion(text):
    assert expand(escape(text), {"A": "expanded"}) == text


def test_text_from_the_config_is_not_expanded():
    planned = with_database({"username": "$(STACK)$$"}, env={"LITERAL": {"text": "$(STACK)"}})
    assert planned.env("orders")["POSTGRES_USERNAME"] == "$(STACK)$$"
    assert planned.env("orders")["LITERAL"] == "$(STACK)"
    job = pod_spec(planned.job("orders/create-database"))["containers"][0]
    assert "STACK" not in " ".join(job["args"])
    assert "%24%28STACK%29" in effective_env(job, planned.manifests)["MAINTENANCE_URI"]


def test_metrics_alone_refer_to_nothing_of_traces():
    telemetry = {"metrics": {"url": "grpc://collector", "insecure": True}, "resourceAttributes": {"team": "a,b"}}
    env = Planned({"telemetry": telemetry, "modules": {"app": module()}}).env("app")
    assert not [name for name in env if "TRACES" in name]
    assert env["OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"] == "http://collector:4317"
    assert env["OTEL_RESOURCE_ATTRIBUTES"] == "team=a%2Cb"


def test_the_urls_have_their_scheme_and_can_come_from_a_module():
    config = {
        "host": "acme.example.com",
        "ingress": {"tls": {}},
        "modules": {"app": module(provides={"issuer": "/id"})},
    }
    env = Planned(config).env("app")
    assert env["STACK_URL"] == env["STACK_PUBLIC_URL"] == "https://acme.example.com"
    assert env["AUTH_ISSUER"] == "https://acme.example.com/id"
    assert Planned(config | {"urls": {"stack": "http://in"}}).env("app")["AUTH_ISSUER"] == "http://in/id"


def test_publishers_consumers_and_clients_get_their_groups():
    modules = {"orders": module(publishes=True, oauthClient={}), "mail": module(consumes=["orders"]), "plain": module()}
    planned = Planned({"broker": NATS, "modules": modules}, {"generated auth-client-acme-orders/secret": "s3cret"})
    orders = planned.env("orders")
    assert (orders["PUBLISHER_TOPIC_MAPPING"], planned.env("mail")["TOPICS"]) == ("*:acme.orders", "acme.orders")
    assert (orders["STACK_CLIENT_ID"], orders["STACK_CLIENT_SECRET"]) == ("orders", "s3cret")
    assert not {"BROKER", "STACK_CLIENT_ID"} & planned.env("plain").keys()


USES_MANY = module(
    configs={"app": {"mount": True, "data": {"ab": "c"}}, "spare": {"data": {"a": "b"}}},
    secrets={"app": {"data": {"used": {"config": "used"}, "unused": {"config": "unused"}}}},
    env={"USED": {"secret": "app-app", "key": "used"}, "OWN": {"secret": "own", "key": "k"}},
)


def values_hash(values=None, light=False, **changes):
    app = USES_MANY | {key: USES_MANY[key] | change for key, change in changes.items()}
    planned = Planned({"light": light, "modules": {"app": app, "last": module()}}, values)
    return planned.get("Deployment", "acme" if light else "app")["spec"]["template"]["metadata"]["annotations"][
        VALUES_HASH
    ]


@pytest.mark.parametrize("light", [False, True])
@pytest.mark.parametrize(
    ("change", "restarts"),
    [
        ({"values": {"config used": "new"}}, True),
        ({"values": {"secret own": {"k": "new"}}}, True),
        ({"values": {"generated salt": "another"}}, True),
        ({"configs": {"app": {"mount": True, "data": {"a": "bc"}}}}, True),
        ({"values": {"config unused": "new"}}, False),
        ({"configs": {"spare": {"data": {"a": "new"}}}}, False),
        ({"secrets": {"more": {"data": {"k": {"generate": "uuid"}}}}}, False),
    ],
)
def test_pods_restart_exactly_when_a_value_in_use_changes(change, restarts, light):
    assert (values_hash(light=light, **change) != values_hash(light=light)) == restarts


def source(namespace, name, rename=None):
    annotations = {"stacks.formance.cloud/referenced-by-name": rename} if rename else {"note": "dropped"}
    return {"metadata": {"namespace": namespace, "name": name, "annotations": annotations}, "data": {"k": "dg=="}}


def test_secrets_are_copied_under_their_own_or_their_chosen_name():
    observed = ObservedStack(
        secrets_to_copy=[source("vault", "db"), source("vault", "long", "short"), source("acme", "here")]
    )
    planned = Planned({"secretCopy": {"namespaces": ["vault", "acme"]}}, observed=observed)
    assert planned.names("Secret") == ["db", "short"]
    assert planned.get("Secret", "short")["metadata"]["annotations"] == {
        "stack.formance.cloud/original-secret-namespace": "vault",
        "stack.formance.cloud/original-secret-name": "long",
    }


def test_two_sources_for_one_name_are_an_error():
    observed = ObservedStack(secrets_to_copy=[source("a", "db"), source("b", "other", "db")])
    [error] = errors({"secretCopy": {"namespaces": ["a", "b"]}}, observed=observed)
    assert "a/db and b/other would both be copied as `db`" in error
