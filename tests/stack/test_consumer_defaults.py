"""`consumerDefaults` reaches each kind of consumer, and a consumer's own settings win."""

import pytest
import yaml

from eventstack.program.offline import check_text

CONFIG = """
config:
  eventstack:stacks:
    mall:
      broker: {url: "nats://nats.infra.svc:4222"}
      consumerDefaults: {ackWait: 45s, maxDeliver: 5, maxWaiting: 9, idleHeartbeat: 3s, deadLetters: {maxAge: 2d}}
      streams:
        shop: {subjects: [shop.>], consumers: {audit: {}}}
      consumers: {outside: [baskets]}
      dapr:
        components: {events: {from: broker}}
        subscriptions: {paid: {pubsub: events, topic: shop.paid, route: /paid, scopes: [mail]}}
      modules:
        baskets: {image: "app:v1.0.0", publishes: true}
        mail: {image: "app:v1.0.0", dapr: {}, publishes: [shop.paid]}
        orders: {image: "app:v1.0.0", consumes: [baskets], consumers: {paid: OWN}}
"""


def consumers(**own):
    checked = check_text(
        CONFIG.replace("OWN", yaml.safe_dump({"subjects": ["shop.paid"], **own}, default_flow_style=True))
    )
    assert [str(each) for each in checked.findings if each.severity != "assumed"] == []
    return {each.inputs["consumer"]: each.inputs for each in checked.plan.stacks["mall"].of("Consumer")}


def test_each_consumer_gets_the_defaults_that_suit_it():
    found = consumers()
    assert len(found) == 5
    for each in found.values():
        config, is_push = each["config"], bool(each["config"]["deliver_subject"])
        assert (config["ack_wait"], config["max_deliver"], "deadLetters" in each) == ("45s", 5, True)
        assert ("idle_heartbeat" in config, "max_waiting" in config) == (is_push, not is_push)


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"maxDeliver": 9}, ("45s", 9, True)),
        ({"maxDeliver": None}, ("45s", None, True)),
        ({"deadLetters": False}, ("45s", 5, False)),
        ({"ackPolicy": "none"}, (None, None, False)),
        ({"backoff": ["1s", "1m"]}, (None, 5, True)),
    ],
)
def test_a_consumers_own_setting_wins(own, expected):
    paid = consumers(**own)["paid"]
    assert (paid["config"].get("ack_wait"), paid["config"].get("max_deliver"), "deadLetters" in paid) == expected
