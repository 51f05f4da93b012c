"""A stack's Dapr Components, Subscriptions and Configurations."""

import copy

import pytest

from eventstack.model.kubernetes.used_keys import DAPR_HASH
from tests.stack.planning import NATS, Planned, errors, module

SHOP = {
    "broker": NATS | {"username": "shop", "password": {"config": "nats"}},
    "dapr": {
        "components": {
            "pubsub": {"from": "broker"},
            "carts": {
                "type": "state.redis",
                "metadata": {"redisPassword": {"secret": "cache", "key": "password"}, "redisDB": 2, "enableTLS": True},
                "scopes": ["baskets"],
            },
        },
        "subscriptions": {
            "paid": {"pubsub": "pubsub", "topic": "acme.baskets", "route": "/paid", "scopes": ["orders"]},
        },
        "configurations": {"traced": {"tracing": {"samplingRate": "1"}}},
    },
    "modules": {
        "baskets": module(dapr={}, publishes=True),
        "orders": module(dapr={"configuration": "traced"}),
        "plain": module(),
    },
}


def shop(path="", value=None):
    config = copy.deepcopy(SHOP)
    if path:
        *outer, last = path.split(".")
        holder = config
        for key in outer:
            holder = holder[key]
        holder[last] = value
    return config


def settings(component):
    return {each["name"]: each.get("value") or each["secretKeyRef"] for each in component["spec"]["metadata"]}


def test_components_are_scoped_to_the_apps_and_hold_no_secret():
    planned = Planned(shop(), {"config nats": "hunter2"})
    pubsub, carts = planned.get("Component", "pubsub"), planned.get("Component", "carts")
    assert (pubsub["scopes"], carts["scopes"], planned.warnings) == (["baskets", "orders"], ["baskets"], [])
    assert settings(carts) == {
        "enableTLS": "true",
        "redisDB": "2",
        "redisPassword": {"name": "cache", "key": "password"},
    }
    assert settings(pubsub)["natsURL"] == {"name": "eventstack", "key": "dapr.pubsub.natsURL"}
    assert "hunter2" not in str(planned.manifests)
    needed = {
        "Component acme/pubsub-paid",
        "Subscription acme/paid",
        "Configuration acme/traced",
        "Secret acme/eventstack",
    }
    assert needed | {"Stream acme"} <= planned.waits_for("Deployment acme/orders")
    assert needed.isdisjoint(planned.waits_for("Deployment acme/plain"))


def test_each_topic_of_an_app_has_a_durable_consumer_of_its_own():
    other = SHOP["dapr"]["subscriptions"]["paid"] | {"topic": "elsewhere"}
    planned = Planned(shop("dapr.subscriptions.other", other))
    used = [planned.get("Subscription", name)["spec"]["pubsubname"] for name in ("paid", "other")]
    readers = [settings(planned.get("Component", name)) for name in ("pubsub", *used)]
    assert len({each["durableName"] for each in readers}) == 3
    assert all(each["durableName"] == each["queueGroupName"] and "." not in each["durableName"] for each in readers)
    [warning] = planned.warnings
    assert warning.startswith("dapr.subscriptions.other.topic: none of this environment's streams takes `elsewhere`")


def consumers(planned):
    return {entry.name: entry.inputs["config"] for entry in planned.plan.of("Consumer")}


def test_a_subscriptions_consumer_is_ours_and_has_the_tuning():
    config = shop("dapr.components.pubsub.metadata", {"MaxDeliver": 5, "backOff": "2, 1m", "concurrency": "single"})
    config["dapr"]["subscriptions"]["paid"]["consumer"] = {"maxDeliver": 3, "deadLetters": True}
    config["modules"]["orders"]["autoscaler"] = {"maxReplicas": 3, "lag": 10}
    planned = Planned(config)
    [(key, consumer)] = consumers(planned).items()
    bound = settings(planned.get("Component", "pubsub-paid"))
    assert key == f"acme/{bound['durableName'].replace('{appID}', 'orders')}" == f"acme/{consumer['deliver_group']}"
    assert (consumer["max_deliver"], consumer["backoff"], consumer["max_ack_pending"]) == (3, ["2s", "1m"], 20)
    assert (bound["ackWait"], {"MaxDeliver", "backOff"} & bound.keys(), bound["concurrency"]) == ("2s", set(), "single")
    assert f"Consumer {key}" in planned.waits_for("Deployment acme/orders")
    assert planned.get("ScaledObject", "orders")["spec"]["triggers"][0]["metadata"]["consumer"] == key[5:]
    assert not any(name.startswith(("NATS", "PUBLISHER")) for name in planned.env("orders"))


def test_a_disabled_app_keeps_its_consumer():
    assert consumers(Planned(shop("modules.orders.disabled", True))) == consumers(Planned(shop())) != {}


def test_two_dead_letter_topics_for_one_event_need_two_streams():
    config = shop("streams", {"dead": {"subjects": ["dead.*"]}})
    paid = config["dapr"]["subscriptions"]["paid"]
    paid["deadLetterTopic"] = "dead.orders"
    assert errors(config) == []
    config["dapr"]["subscriptions"]["seen"] = paid | {"scopes": ["baskets"], "deadLetterTopic": "dead.baskets"}
    [error] = errors(config)
    assert "seen.deadLetterTopic: `dead.orders` is on the same stream" in error


def test_a_resource_whose_apps_are_disabled_is_not_opened_to_all():
    planned = Planned(shop("modules.baskets.disabled", True))
    assert {name: planned.get("Component", name)["scopes"] for name in planned.names("Component")} == {
        "pubsub": ["orders"],
        "pubsub-paid": ["orders"],
    }


def test_kafka_takes_the_same_line():
    broker = {"url": "kafka://k:9092?tls=true&saslMechanism=SCRAM-SHA-512", "username": "u", "password": {"env": "P"}}
    planned = Planned(shop("broker", broker))
    assert planned.get("Subscription", "paid")["spec"]["pubsubname"] == "pubsub"
    assert settings(planned.get("Component", "pubsub")) == {
        "authType": "password",
        "brokers": "k:9092",
        "disableTls": "false",
        "initialOffset": "oldest",
        "saslMechanism": "SHA-512",
        "saslPassword": {"name": "eventstack", "key": "dapr.pubsub.saslPassword"},
        "saslUsername": "u",
    }


@pytest.mark.parametrize(
    ("config", "values", "restarted"),
    [
        (shop("dapr.components.carts.metadata.redisDB", 3), {}, ["baskets"]),
        (shop(), {"secret cache": "rotated"}, ["baskets"]),
        (shop(), {"config nats": "rotated"}, ["baskets", "orders"]),
        (shop("dapr.subscriptions.paid.route", "/v2/paid"), {}, ["orders"]),
        (shop("dapr.configurations.traced.tracing.samplingRate", "0"), {}, ["orders"]),
        (shop("modules.new", module(dapr={})), {}, []),
    ],
)
def test_only_the_apps_that_read_a_change_restart(config, values, restarted):
    before, after = Planned(shop()), Planned(config, values)
    assert [
        name for name in SHOP["modules"] if before.get("Deployment", name) != after.get("Deployment", name)
    ] == restarted


def test_in_light_mode_the_one_pod_restarts():
    config = shop("modules.baskets.dapr", None) | {"light": True}
    del config["dapr"]["components"]["carts"]
    assert DAPR_HASH in Planned(config).get("Deployment", "acme")["spec"]["template"]["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("dapr.components.carts.scopes", ["basket"], "carts.scopes: the stack has no Dapr app `basket`. Did you mean"),
        ("dapr.components.carts.scopes", [], "carts.scopes: "),
        ("dapr.components.carts.type", None, "carts: this component has no type"),
        ("dapr.components.pubsub.scopes", ["baskets"], "paid.scopes: `pubsub` is not open to `orders`"),
        ("dapr.subscriptions.paid.route", None, "paid: its events have nowhere to go"),
        ("dapr.components.pubsub", {"type": "state.redis"}, "paid.pubsub: `pubsub` is not a pub/sub component"),
        ("dapr.subscriptions.paid.deadLetterTopic", "acme.dead", "paid.deadLetterTopic: the stream acme has the event"),
        ("dapr.subscriptions.twice", SHOP["dapr"]["subscriptions"]["paid"], "twice: `orders` subscribes to"),
        ("dapr.subscriptions.paid.consumer", {"maxWaiting": 1}, "paid.consumer.maxWaiting: a push consumer cannot"),
        ("dapr.components.pubsub.metadata", {"ackWait": "soon"}, "pubsub.metadata.ackWait: "),
        ("modules.orders.http", False, "paid.scopes: `orders` has no port to take events on"),
        ("broker", NATS | {"creds": {"env": "C"}}, "pubsub.from: `from: broker` passes on only a password or token"),
    ],
)
def test_mistakes(path, value, message):
    [error] = errors(shop(path, value))
    assert message in error
