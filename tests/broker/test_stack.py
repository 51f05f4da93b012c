"""A stack's broker: the mode, the names and the variables."""

import pytest

from eventstack.broker.layout import Layout
from eventstack.broker.nats.publishing_handlers import detect_mode
from eventstack.broker.plan import ObservedBroker, choose_broker, destination_of
from eventstack.broker.spec import BY_SERVICE, BY_STACK, ConsumerSettings, StackBrokerSpec, StreamsAndBuckets
from eventstack.broker.wiring import MessagingConfig, Subscription
from eventstack.clients.nats.access import jetstream_for
from eventstack.model.broker_url import parse_url
from eventstack.model.opaque import evaluate, holds_secret
from eventstack.model.owner import Owner
from eventstack.model.plan import Plan
from eventstack.model.problems import Findings
from tests.broker.support import Driver, Nats, refusal


def wire(url="nats://nats.infra.svc:4222", *, observed=None, versions=(), findings=None, **keys):
    spec = StackBrokerSpec.model_validate({"url": url, **keys})
    return choose_broker("acme", spec, observed, versions, findings or Findings())


def reading(*sources, group=None, **settings):
    return Subscription(sources, ConsumerSettings(**settings), Findings(), group)


def resolve(broker, publishers=("orders", "ledger"), streams=None, **subscriptions):
    findings = Findings()
    config = MessagingConfig(StreamsAndBuckets(streams=streams), findings, publishers, subscriptions)
    wiring = broker.resolve(destination_of("acme", broker.spec, None, None, False), config)
    findings.raise_errors()
    return wiring


def plan(broker, publishers=("orders", "ledger"), **subscriptions):
    wiring = resolve(broker, publishers, **subscriptions)
    planned = broker.plan(Plan("StackComponent", "acme"), wiring, Layout())
    for resource in wiring.resources:
        resource.findings.raise_errors()
    return planned


def revealed(variables, **environment):
    return evaluate(variables, lambda reference: environment[reference.env])


@pytest.mark.parametrize(
    ("versions", "existing", "chosen", "mode"),
    [
        ((), None, None, BY_STACK),
        (("v2.0.0-rc.27", "latest", "1.0.0"), None, None, BY_STACK),
        (("v2.4.0", "v2.0.0-rc.9"), None, None, BY_SERVICE),
        (("v2.4.0",), BY_SERVICE, None, BY_SERVICE),
        (("v1.0.0",), BY_STACK, None, BY_STACK),
        (("v2.4.0",), BY_STACK, BY_SERVICE, BY_SERVICE),
    ],
)
def test_the_mode(versions, existing, chosen, mode):
    assert wire(observed=ObservedBroker(mode=existing, reached=True), versions=versions, mode=chosen).mode == mode


def test_by_stack():
    planned = plan(wire("nats://n?replicas=3", stream={"maxAge": "7d"}), hooks=reading("orders", "ledger"))
    ((stream,), (consumer,)) = planned.of("Stream"), planned.of("Consumer")
    assert (stream.name, consumer.name) == ("acme", "acme/hooks")
    assert stream.inputs["config"] == {
        "subjects": ["acme.*"],
        "retention": "interest",
        "allow_direct": False,
        "num_replicas": 3,
        "max_age": "7d",
    }
    assert consumer.inputs["config"] == {
        "filter_subjects": ["acme.ledger", "acme.orders"],
        "deliver_subject": "acme-hooks",
        "deliver_group": "hooks",
        "deliver_policy": "all",
        "ack_policy": "explicit",
        "replay_policy": "instant",
        "max_ack_pending": 1024,
    }
    assert planned.outputs["url"] == "nats://n:4222"
    assert plan(wire({"env": "URL"}, observed=ObservedBroker(parse_url("nats://n")))).outputs["url"] is None
    assert planned.outputs["subjects"] == {"ledger": "acme.ledger", "orders": "acme.orders"}


def test_by_service():
    planned = plan(wire(mode=BY_SERVICE), hooks=reading("orders", "ledger"))
    assert planned.outputs["streams"] == {name: {"subjects": [name]} for name in ("acme-ledger", "acme-orders")}
    consumers = planned.outputs["consumers"]
    assert [(key, *each["filterSubjects"], each["deliverSubject"]) for key, each in consumers.items()] == [
        ("acme-ledger/hooks", "acme-ledger", "acme-hooks"),
        ("acme-orders/hooks", "acme-orders", "acme-hooks"),
    ]


@pytest.mark.parametrize(
    ("mode", "stream", "stored", "topic"),
    [(BY_STACK, "acme", "acme.*", "acme.ledger"), (BY_SERVICE, "acme-ledger", "acme-ledger", "acme-ledger")],
)
def test_the_short_forms_plan_what_their_long_form_does(mode, stream, stored, topic):
    short = plan(wire(mode=mode), ["ledger"], hooks=reading("ledger", dead_letters=True))
    consumer = {
        "filterSubjects": [topic],
        "deliverSubject": "acme-hooks",
        "deliverGroup": "hooks",
        "deliverPolicy": "all",
        "replayPolicy": "instant",
        "maxAckPending": 1024,
        "deadLetters": True,
    }
    settings = {"subjects": [stored], "retention": "interest", "allowDirect": False, "consumers": {"hooks": consumer}}
    long = plan(wire(mode=mode), (), streams={stream: settings})
    record, *entries = short.resources
    assert (record.name, len(entries)) == ("mode", 4)
    assert [(each.key, each.inputs) for each in entries] == [(each.key, each.inputs) for each in long.resources]


def test_publishers_wait_for_the_readers_of_their_stream_and_of_its_dead_letters():
    planned = plan(wire(), hooks=reading("ledger", dead_letters=True))
    streams = ("acme", "acme_dead-letters_hooks")
    assert planned.reader_groups == tuple(map(planned.usage.account.readers_group, streams))


def test_a_consumers_settings_and_group_can_be_overridden():
    pulled = reading("ledger", pull=True, ack_wait="1m", max_deliver=5)
    planned = plan(wire(), a=pulled, audit_eu=reading("ledger", group="audit"), idle=reading())
    first, second = (each.inputs["config"] for each in planned.of("Consumer"))
    assert (first["deliver_subject"], first["ack_wait"], first["max_deliver"]) == ("", "1m", 5)
    assert (second["deliver_subject"], second["deliver_group"]) == ("acme-audit_eu", "audit")


def test_no_publisher_means_no_stream():
    assert not plan(wire(), ()).resources


def test_nats_variables():
    assert wire().variables("orders", publishes=True, consumes=["payments", "ledger"]) == {
        "BROKER": "nats",
        "PUBLISHER_NATS_ENABLED": "true",
        "PUBLISHER_NATS_URL": "nats.infra.svc:4222",
        "PUBLISHER_NATS_CLIENT_ID": "acme-orders",
        "PUBLISHER_NATS_AUTO_PROVISION": "false",
        "PUBLISHER_TOPIC_MAPPING": "*:acme.orders",
        "PUBLISHER_QUEUE_GROUP": "orders",
        "TOPICS": "acme.ledger acme.payments",
    }


def test_pods_get_the_credentials_as_secrets():
    wiring = wire("nats://a,b:1?replicas=3", username="app", password={"env": "P"}, tls={"ca": {"env": "CA"}})
    variables = wiring.variables("orders", publishes=True, consumes=())
    assert holds_secret(variables["PUBLISHER_NATS_URL"])
    assert revealed(variables, P="p@/,")["PUBLISHER_NATS_URL"] == "tls://app:p%40%2F%2C@a:4222,tls://app:p%40%2F%2C@b:1"
    assert revealed(wiring.files, CA="pem") == {variables["NATS_CA"]: "pem"}

    wiring = wire(nkey={"env": "K"})
    path = wiring.variables("orders", publishes=True, consumes=())["PUBLISHER_NATS_NKEY_FILE"]
    assert revealed(wiring.files, K="SU") == {path: "SU"}


def test_kafka_variables_from_a_referenced_url():
    url = (
        "kafka://k1:9092,k2?tls=1&saslEnabled=TRUE&saslUsername=acme&saslPassword=a+b%26c"
        "&saslMechanism=SCRAM-SHA-512&circuitBreakerEnabled=true&circuitBreakerOpenInterval=10s"
    )
    wiring = wire({"env": "URL"}, observed=ObservedBroker(parse_url(url).without_credentials()))
    variables = wiring.variables("ledger", publishes=True, consumes=(), aws_iam=True)
    assert holds_secret(variables["PUBLISHER_KAFKA_SASL_PASSWORD"])
    assert revealed(variables, URL=url) == {
        "BROKER": "kafka",
        "PUBLISHER_CIRCUIT_BREAKER_ENABLED": "true",
        "PUBLISHER_CIRCUIT_BREAKER_OPEN_INTERVAL_DURATION": "10s",
        "PUBLISHER_KAFKA_ENABLED": "true",
        "PUBLISHER_KAFKA_BROKER": "k1:9092,k2:9092",
        "PUBLISHER_KAFKA_TLS_ENABLED": "true",
        "PUBLISHER_KAFKA_SASL_ENABLED": "true",
        "PUBLISHER_KAFKA_SASL_IAM_ENABLED": "true",
        "PUBLISHER_KAFKA_SASL_USERNAME": "acme",
        "PUBLISHER_KAFKA_SASL_PASSWORD": "a+b&c",
        "PUBLISHER_KAFKA_SASL_MECHANISM": "SCRAM-SHA-512",
        "PUBLISHER_KAFKA_SASL_SCRAM_SHA_SIZE": "512",
        "PUBLISHER_TOPIC_MAPPING": "*:acme.ledger",
    }


@pytest.mark.parametrize(
    ("url", "keys", "expected"),
    [
        ("tls://n", {}, "url: a stack's broker has no scheme `tls`"),
        ("kafka://k", {"domain": "hub"}, "domain: this is for NATS"),
    ],
)
def test_what_does_not_suit_the_scheme(url, keys, expected):
    findings = Findings()
    wire(url, findings=findings, **keys)
    assert expected in str(findings.errors[0])


@pytest.mark.parametrize("mode", [BY_STACK, BY_SERVICE])
def test_similar_names_are_never_touched(start_nats, mode):
    url = start_nats().url
    neighbours = {"dev2": "dev2.*", "devops": "devops.*", "acme-dev": "acme-dev.*", "acme-prod": "acme-prod.*"}
    neighbours |= {name: name for name in ("dev2-ledger", "acme-dev-ledger", "acme-prod-ledger")}
    with Nats(url) as server:
        for name, subject in neighbours.items():
            server.add(name, subjects=[subject])
        before = {name: server.config(name) for name in neighbours}
        for name in ("dev", "acme"):
            assert detect_mode(jetstream_for({"url": url}), name, ["ledger", "prod", "dev"], Owner("shop/test")) is None
            driver = Driver(url)
            driver.up({}, stack={"name": name, "mode": mode, "publishers": ["ledger"]})
            assert detect_mode(jetstream_for({"url": url}), name, ["ledger"], Owner("shop/test")) == mode
            assert detect_mode(jetstream_for({"url": url}), name, ["ledger"], Owner("shop/other")) is None
            driver.destroy()
        assert {name: server.config(name) for name in server.api("STREAM.NAMES")["streams"]} == before


def test_per_service_streams_decide_only_until_we_have(url, driver, server, name):
    server.add(name, subjects=[f"{name}.*"])
    assert detect_mode(jetstream_for({"url": url}), name, ["ledger"], Owner("shop/test")) == BY_STACK
    server.add(f"{name}-ledger")
    assert detect_mode(jetstream_for({"url": url}), name, ["ledger"], Owner("shop/test")) == BY_SERVICE
    driver.up({}, stack={"name": name, "mode": BY_STACK, "publishers": ["ledger"]}, adopt=True)
    assert detect_mode(jetstream_for({"url": url}), name, ["ledger"], Owner("shop/test")) == BY_STACK


@pytest.mark.parametrize("mode", [BY_STACK, BY_SERVICE])
def test_events_reach_their_consumers_and_a_removed_modules_consumer_goes(driver, server, name, mode):
    consumers = {"orders": ["ledger", "orders"], "audit": {"from": ["ledger"], "pull": True}}
    stack = {"name": name, "mode": mode, "publishers": ["ledger", "orders"], "consumers": consumers}
    driver.up({}, stack=stack)
    stream, topic = (name, f"{name}.ledger") if mode == BY_STACK else (f"{name}-ledger",) * 2
    receive = server.subscribe(f"{name}-orders{'.deliver' * (mode == BY_SERVICE)}", "orders")
    server.publish(topic)
    assert receive().subject == server.pull(f"{stream}/audit").subject == topic

    del consumers["audit"]
    assert driver.up({}, stack=stack) == {f"{stream}/audit": "delete"}
    assert server.consumers(stream) == ["orders"]


def test_a_first_run_needs_consent_to_leave_the_streams_of_another_mode():
    broker = wire(observed=ObservedBroker(mode=BY_SERVICE, reached=True), mode=BY_STACK)
    [record] = plan(broker).of("BrokerMode")
    driver, news = Driver("nats://nats.infra.svc"), record.inputs | {"component": "StackComponent/acme"}
    assert "loss refused: acme.mode" in refusal(driver.call, "BrokerMode", "check", {}, news)
    stored = {"stack": "acme", "mode": BY_STACK}
    assert driver.call("BrokerMode", "check", stored, news) == stored
