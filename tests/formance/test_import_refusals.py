"""What the importer refuses or notes, and what holds for any input."""

import contextlib
import re
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from eventstack.importer.formance.settings import IMPORTED_KEYS
from eventstack.model.problems import EventstackError
from tests.formance.operator_input import (
    BASE,
    GATEWAY,
    STACK,
    config_of,
    has_note,
    imported,
    planned,
    refusal,
    resource,
    setting,
    settings,
)


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        (setting("ledger.logs.max-batch-size", "hush"), "(ledger.logs.max-batch-size): this setting has no equivalent"),
        (setting("clear-database", "true"), "ephemeral"),
        (setting("deployments.*.containers.*.resource-requirements.claims", "gpu"), "no equivalent"),
        (setting("deployments.ledger.replicas", "hush"), "not a whole number"),
        (setting("namespace.labels", "hush"), "not of the form"),
        (setting("ledger.worker.pipelines", "speed=hush"), "`speed`"),
        (setting("broker.dsn", "nats://n:4222?speed=hush"), "`speed`"),
        (setting("broker.dsn", "kafka://k:9092?saslEnabled=true&saslPassword=a&hush=b"), "one of its parameters"),
        (setting("broker.dsn", "amqp://u:hush@n"), "not a URI"),
        (setting("temporal.dsn", "temporal://u:hu/sh@t:7233/n"), "percent-encoded"),
        (resource("Search"), "retired"),
        (resource("OtelExporterEndpoint"), "runs no collector"),
        (resource("GatewayGRPCAPI"), "no gRPC routes"),
        (resource("LedgerConfiguration"), "ledger v3"),
        (resource("Connectivity"), "does not have this module"),
        (resource("Ledgers"), "Did you mean `Ledger`?"),
        (resource("Ledger", locking={"redis": "hush"}), "`spec.locking`"),
        (resource("Gateway", ingress={"host": "a.example", "path": "/"}), "`spec.ingress.path`"),
        (resource("Ledger", auth={"check_scopes": True}), "`spec.auth.check_scopes`"),
        (resource("Ledger", "second"), "has the ledger acme too"),
        (resource("Ledger", "x", stack="acmee"), "Did you mean `acme`?"),
        (resource("Ledger", version="v3.0.0"), "Raft"),
        (resource("Wallets"), "needs gateway"),
        (resource("AuthClient", "c", id="c", secret="hush"), "no Auth"),
        (resource("BrokerConsumer", "c", queriedBy="c", services=["mine"]), "`mine`"),
        (resource("Database", "d", service="mine"), "`mine`"),
        (resource("Stack", "old") | {"apiVersion": "stack.formance.com/v1beta3"}, "only formance.com/v1beta1"),
    ],
)
def test_what_has_no_equivalent_fails_the_import_until_it_is_skipped(extra, words):
    message = refusal(extra)
    assert words in message
    assert re.match(r"in\.yaml:\d+: \w+/", message)
    assert "hush" not in message
    result = imported(extra, skips=re.findall(r"--skip '([^']+)'", message))
    assert "ledger" in config_of(result)["modules"]
    assert has_note(result, "skipped")


def test_a_field_that_the_user_never_chose_is_noted():
    result = imported(resource("Stack", stack="acme", versionsFromFile="v3.2"), resource("Ledger", locking={}))
    assert config_of(result) == config_of(imported())
    assert has_note(result, "`spec.stack` is left out") and has_note(result, "`spec.locking` is left out")


def test_what_an_older_crd_filled_in_is_left_out_and_a_choice_is_not():
    locking = {"strategy": "memory", "redis": {"tls": False}}
    result = imported(resource("Ledger", deploymentStrategy="single", locking=locking))
    assert config_of(result) == config_of(imported()) and has_note(result, "`spec.deploymentStrategy` is left out")
    assert "`spec.deploymentStrategy`" in refusal(resource("Ledger", deploymentStrategy="single-writer"))


def test_a_gateway_that_stops_with_no_delay_is_noted():
    assert has_note(imported(resource("Gateway")), "a request may fail")
    assert not has_note(imported(), "a request may fail")


def test_what_had_no_effect_under_the_operator_is_noted():
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}}
    idle = [setting("deployments.ledger-worker.replicas", "2"), setting("unknown", "1", ["other"]), pod]
    result = imported(*idle, setting("logging.json", "yes"), setting("clear-database", "false"), skips=["typo"])
    assert config_of(result) == config_of(imported())
    for words in ("ledger-worker.replicas): left out", "for no stack", "1 Pod", "taken as false", "--skip typo"):
        assert has_note(result, words)


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([], "there is nothing to import"),
        ([resource("Ledger")], "there is no Stack"),
        ([STACK, "text"], "not a Kubernetes object"),
        ([STACK | {"metadata": {}}], "Stack: metadata.name: this key is required"),
        ([STACK, resource("Ledger", debug="maybe")], "Ledger/acme: spec.debug: expected true or false"),
        ([STACK, resource("Settings", key="a", value={"hush": 1}, stacks="acme")], "spec.stacks: expected a list"),
        ([resource("Stack"), resource("Ledger")], "no version"),
    ],
)
def test_a_mistake_in_the_input_is_named(objects, words):
    assert words in refusal(*objects, base=[])


@given(st.text(st.characters(codec="utf-8"), min_size=1, max_size=20))
@hypothesis_settings(max_examples=20)
def test_any_password_reaches_the_pods_and_never_the_config(password):
    uri = setting("postgres.*.uri", f"postgresql://app:{quote(password, safe='')}@db:5432")
    assert imported(uri).text == imported(setting("postgres.*.uri", "postgresql://app:x@db:5432")).text
    assert planned(uri).env("ledger")["POSTGRES_PASSWORD"] == password


@given(
    st.permutations([*BASE, GATEWAY, *settings({"deployments.*.replicas": "2", "deployments.ledger.replicas": "3"})])
)
@hypothesis_settings(max_examples=10)
def test_the_order_of_the_input_does_not_matter(objects):
    assert imported(*objects, base=[]).text == imported(*sorted(objects, key=str), base=[]).text


@given(
    st.sampled_from(IMPORTED_KEYS),
    st.text('a1=,"?&:/@%[ $*.-', max_size=12),
    st.sampled_from(["", "nats://", "grpc://"]),
)
@hypothesis_settings(max_examples=50)
def test_no_value_of_a_setting_crashes_it(key, value, start):
    with contextlib.suppress(EventstackError):
        assert planned(GATEWAY, setting(key, start + value)).names("Deployment") == [
            "gateway",
            "ledger",
            "ledger-worker",
        ]
