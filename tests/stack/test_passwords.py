"""A password that a stack's own text has in clear reaches the program unchanged, and nothing else that is printed."""

import base64
import json

import pytest

from eventstack.model.kubernetes.workloads import containers_of, pod_spec
from eventstack.model.opaque import with_labels
from eventstack.program.offline import check_text
from eventstack.review.compare import compare
from eventstack.review.explain import review_of
from eventstack.review.formats import to_json, to_terminal
from eventstack.review.preview import read_events
from tests.stack.planning import NATS, POSTGRES, Planned, effective_env, errors, expand, module

ENV = {
    "HOST": "db",
    "DB_PASSWORD": "hush$$-1",
    "QUEUE": "amqp://app:hush2@rabbit",
    "SLASH": "postgres://app:hush/3@db",
    "MYSQL": "app:hush4@tcp(db:3306)/app",
    "LATE": "postgres://app:hush5@$(HOST)/x",
    "FOLLOWS": "$(QUEUE)/vhost",
    "TOKEN": "hush$(HOST)hush$(no)",
    "REDIS_PASS": "hush-6789",
}
ARGS = ["--token=hush", "--password", "hush", "-a", "hush-6789", "-u", "me:hush", "$(DB_PASSWORD)"]
ARGS += ["x=$(login --password=hush $$) $$(HOST) $( $$ password=hush $"]
PROGRAM = {"env": ENV, "args": ARGS}
CLEAR = {"notSecret": [*ENV, "--token", "--password", "-a", "-u", "args"]}


def workload(kind, container, **metadata):
    spec = {"template": {"spec": {"containers": [{"name": "app", "image": "app", **container}]}}}
    api_version = "batch/v1" if "Job" in kind else "apps/v1"
    spec = {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "own", **metadata}, "spec": spec}


def listed(env):
    return [{"name": name, "value": value} for name, value in env.items()]


def as_started(planned):
    """What each container of the plan gets."""
    for manifest in (
        each for each in planned.manifests if each["kind"] in ("Deployment", "DaemonSet", "Job", "CronJob")
    ):
        secrets = [
            each for each in planned.manifests if each["metadata"].get("namespace") == manifest["metadata"]["namespace"]
        ]
        for container in containers_of(pod_spec(manifest)):
            env = effective_env(container, secrets)
            args = [expand(each, env) for each in container.get("args", ())]
            yield {name: value for name, value in env.items() if not name.startswith("EVENTSTACK_SECRET_")}, args


def printed(planned):
    """All that Pulumi does not get as a secret."""
    return str([with_labels(entry.inputs) for entry in planned.plan.resources]) + str(planned.warnings)


def web(**settings):
    return {"modules": {"web": module(**settings)}}


OWN = {"env": listed(ENV), "args": ARGS}
PLACES = {
    "module": web(**PROGRAM),
    "light": web(**PROGRAM) | {"light": True},
    "defaults": web() | {"workloads": {"env": ENV}},
    "init container": web(initContainers=[PROGRAM]),
    "hook": web(preUpgrade=[{"name": "a", **PROGRAM}], postUpgrade=[{"name": "a", **PROGRAM}]),
    "cron job": web(cronJobs={"a": {"schedule": "@daily", **PROGRAM}}),
    "sidecar of each Job": web(database={"migrate": PROGRAM, "role": "own"}, sidecars={"proxy": PROGRAM})
    | {"postgres": POSTGRES, "ephemeral": True},
    "patch": web()
    | {
        "patches": [
            {"kind": "Deployment", "patch": {"spec": {"template": {"spec": {"containers": [OWN | {"name": "web"}]}}}}}
        ]
    },
    **{kind: {"objects": [workload(kind, OWN, namespace="other")]} for kind in ("DaemonSet", "Job", "CronJob")},
}


@pytest.mark.parametrize("config", PLACES.values(), ids=list(PLACES))
def test_a_containers_password_goes_through_a_secret_and_arrives_unchanged(config):
    planned, in_clear = Planned(config), Planned(config | CLEAR)
    assert ("hush" in printed(planned), planned.warnings) == (False, [])
    assert "hush" not in str([each for each in planned.manifests if each["kind"] != "Secret"])
    assert not any("literals" in name for name in in_clear.names("Secret"))
    assert list(as_started(planned)) == list(as_started(in_clear))
    [secret] = [key for key in planned.steps if key.endswith("literals")]
    readers = [
        key
        for key, entry in planned.steps.items()
        if "-literals'" in str(with_labels(entry.inputs)) or "'eventstack-literals'" in str(with_labels(entry.inputs))
    ]
    assert all(secret in planned.waits_for(key) for key in readers if key != secret)
    once_for = [[with_labels(each.inputs.get("onceFor")) for each in one.plan.of("Run")] for one in (planned, in_clear)]
    assert once_for[0] == once_for[1], "a Job would run again"


@pytest.mark.parametrize("kind", ["module", "DaemonSet", "Job"])
def test_a_new_password_still_rolls_the_pods(kind):
    def template(password):
        env = {"PASSWORD": password}
        config = web(env=env) if kind == "module" else {"objects": [workload(kind, {"env": listed(env)})]}
        return next(
            each["spec"]["template"] for each in Planned(config).manifests if "template" in each.get("spec", {})
        )

    assert template("one") == template("one") != template("two")


def test_what_eventstack_writes_and_what_only_speaks_of_a_password_stay():
    env = {"PASSWORD_FILE": "/run/pw", "URL": "http://token:8080/a/@b", "TOKENIZER": "bert", "AUTH": "Bearer $(URL)"}
    config = web(env=env, database={"role": "own", "migrate": {}}, publishes=True, image="example.com/auth-token")
    planned = Planned(config | {"postgres": POSTGRES, "broker": NATS, "ephemeral": True})
    assert [name for name in planned.names("Secret") if "literals" in name] == []
    assert not any("password" in warning for warning in planned.warnings)


@pytest.mark.parametrize(
    ("name", "value", "is_moved"),
    [
        *(
            ("DB_PASSWORD", value, True)
            for value in ("$ECRET1", "$(uperS3cret", "${x}y9Zq", "/k9xw2/Qm3Zt8LpA", "1234")
        ),
        *(
            ("DB", value, True)
            for value in ("u:s3cr@/db", "u:s3cr@nats:4222", "jdbc:oracle:thin:scott/tiger@db:1521:x")
        ),
        ("DBPW", "s3cr", True),
        *(("TLS_KEY", value, False) for value in ("/etc/tls/tls.key", "${TLS_KEY}", "$(STACK)-$(DEV)")),
        *(("OTHER", value, False) for value in ("app:v1@sha256:0123", "postgres://app@db:5432", "password=$(cat f)")),
        ("MAX_TOKENS", "4096", False),
    ],
)
def test_what_counts_as_a_password(name, value, is_moved):
    assert bool(Planned(web(env={name: value})).names("Secret")) == is_moved


def test_a_config_with_a_password_becomes_a_secret_for_all_its_readers():
    data = {"app.yaml": "db:\n  password: hush\n", "LEVEL": "info"}
    env = {"LEVEL": {"configMap": "web-app", "key": "LEVEL"}}
    config = web(configs={"app": {"mount": True, "data": data}}, env=env, preUpgrade=[{"name": "a"}])
    planned = Planned(config)
    assert ("hush" in printed(planned), planned.names("ConfigMap"), planned.warnings) == (False, [], [])
    stored = planned.get("Secret", "web-app-eventstack-config")["data"]
    assert {key: base64.b64decode(value).decode() for key, value in stored.items()} == data
    for pod in (planned.pod("web"), pod_spec(planned.job("web/pre-upgrade-a"))):
        assert {"name": "config-app", "secret": {"secretName": "web-app-eventstack-config"}} in pod["volumes"]
    assert planned.env("web")["LEVEL"] == "info"
    assert Planned(config | {"disabled": True}).names("ConfigMap") == []
    assert Planned(config | {"notSecret": ["app.yaml"]}).names("ConfigMap") == ["web-app"]


def test_a_dapr_components_password_is_a_reference():
    metadata = {"redisHost": "redis:6379", "redisPassword": "hush"}
    planned = Planned(web(dapr={}) | {"dapr": {"components": {"state": {"type": "state.redis", "metadata": metadata}}}})
    host, password = planned.get("Component", "state")["spec"]["metadata"]
    reference = password["secretKeyRef"]
    assert (host["value"], "hush" in printed(planned)) == ("redis:6379", False)
    assert base64.b64decode(planned.get("Secret", reference["name"])["data"][reference["key"]]) == b"hush"


def test_a_literal_secret_is_a_secret_to_pulumi():
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"a": "hush"}}
    planned = Planned({"objects": [secret | {"data": {"b": "aHVzaA=="}}]})
    assert planned.get("Secret", "a")["data"] == {"a": "aHVzaA==", "b": "aHVzaA=="}
    assert "aHVzaA" not in printed(planned)


@pytest.mark.parametrize(
    "config",
    [
        web(podAnnotations={"example.com/hook": "https://example.com/in?token=hush"}),
        web(env={"PASSWORD": "hush"}, liveness={"exec": {"command": ["ping", "$(PASSWORD)"]}}),
        web(configs={"for-others": {"data": {"SMTP_PASSWORD": "hush"}}}),
        {"objects": [{"apiVersion": "a.io/v1", "kind": "A", "metadata": {"name": "a"}, "spec": {"password": "hush"}}]},
    ],
)
def test_where_no_secret_can_stand_only_the_cluster_gets_the_text(config):
    planned = Planned(config)
    [warning] = planned.warnings
    assert ("notSecret" in warning, "hush" in printed(planned), "hush" in str(planned.manifests)) == (True, False, True)


def test_an_error_does_not_repeat_one():
    [error] = errors(web(image="app:hush@https://u:hush@example.com"))
    assert "hush" not in error


def review_text(preview):
    review = review_of(preview, "project", "dev")
    return to_json(review) + to_terminal(review, colour=False)


def test_a_review_of_two_commits_tells_of_a_new_password_and_shows_neither():
    def checked(password):
        return check_text(json.dumps({"config": {"eventstack:stacks": {"acme": web(env={"PASSWORD": password})}}}))

    text = review_text(compare(checked("hush1"), checked("hush2")))
    assert ("restarts web: a secret changed" in text, "hush" in text) == (True, False)


def test_a_review_hides_what_an_earlier_release_stored_in_clear():
    old, new = (Planned(web(**PROGRAM) | each).get("Deployment", "web") for each in (CLEAR, {}))
    step = {"op": "update", "urn": "urn:pulumi:dev::p::t::acme/web", "type": "kubernetes:apps/v1:Deployment"}
    step |= {"old": {"custom": True, "inputs": old}, "new": {"custom": True, "inputs": new}}
    text = review_text(read_events([{"resourcePreEvent": {"metadata": step}}]))
    assert ("restarts web" in text, "hush" in text) == (True, False)
