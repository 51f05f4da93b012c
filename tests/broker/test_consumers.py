"""The consumer provider against real servers."""

import pytest

from eventstack.model.loss import Loss
from tests.broker.support import Driver, on_both, refusal, reported_losses


@pytest.fixture
def with_consumer(name):
    return lambda stream=None, **consumer: {
        name: {"subjects": [f"{name}.>"], **(stream or {}), "consumers": {"c": consumer}}
    }


@pytest.fixture
def key(name):
    return f"{name}/c"


@on_both
def test_push_and_pull_consumers_settle_and_deliver(driver, server, name):
    consumers = {
        "plain": {},
        "wildcard": {"filterSubjects": [f"{name}.*.eu"]},
        "pulled": {
            "description": "d",
            "ackPolicy": "all",
            "backoff": ["1s", "1m"],
            "maxDeliver": 5,
            "maxAckPending": -1,
            "maxWaiting": 3,
            "maxBatch": 7,
            "maxExpires": "5s",
            "inactiveThreshold": "30d",
            "headersOnly": True,
            "optStartTime": "2020-01-31T08:00:00.50-05:00",
            "replayPolicy": "instant",
            "replicas": 1,
            "extra": {"max_bytes": 4096, "sample_freq": "10"},
        },
        "pushed": {"deliverSubject": f"to-{name}", "deliverGroup": "g", "ackWait": "1m30s", "optStartSeq": 1},
        "paced": {"deliverSubject": f"slow-{name}", "flowControl": True, "idleHeartbeat": "5s", "ackPolicy": "none"},
        "unacknowledged": {"ackPolicy": "none", "deliverPolicy": "new"},
    }
    streams = {name: {"subjects": [f"{name}.>"], "consumers": consumers}}
    driver.up(streams)
    assert driver.up(streams) == {}
    receive = server.subscribe(f"to-{name}", "g")
    server.publish(f"{name}.a.eu")
    assert receive().subject == server.pull(f"{name}/wildcard").subject == f"{name}.a.eu"
    assert server.config(f"{name}/plain")["ack_policy"] == "explicit"


def test_filters_change_in_place(driver, server, name, key, with_consumer):
    driver.up(with_consumer(filterSubjects=[f"{name}.a"]))
    server.publish(f"{name}.a", 3)
    server.pull(key)
    for filters in ([f"{name}.b", f"{name}.a"], [f"{name}.*"], [f"{name}.a"], []):
        assert driver.up(with_consumer(filterSubjects=filters)) == {key: "update"}
        info = server.info(key)
        assert (info["config"].get("filter_subjects") or info["config"].get("filter_subject", "").split()) == filters
        assert (info["ack_floor"]["stream_seq"], info["num_pending"]) == (1, 2)
        assert driver.preview(with_consumer(filterSubjects=filters)) == {}


@on_both
def test_unmanaged_fields_survive_and_removed_ones_return_to_their_defaults(driver, server, key, with_consumer):
    driver.up(with_consumer(backoff=["1s", "2s"], maxDeliver=5, maxAckPending=5))
    server.edit(key, max_batch=7, max_deliver=9)
    assert driver.up(with_consumer(maxDeliver=5)) == {key: "update"}
    config = server.config(key)
    assert (config["max_batch"], config["max_deliver"], config["max_ack_pending"]) == (7, 5, 1000)
    assert (config["ack_wait"], config.get("backoff")) == (30 * 10**9, None)


@pytest.mark.parametrize(
    ("change", "effect"),
    [
        (
            {"inactiveThreshold": "1h"},
            "sets inactiveThreshold to 1h on consumer KEY, dropping up to 5 pending messages",
        ),
        ({"maxDeliver": 1}, "lowers maxDeliver to 1 on consumer KEY, dropping up to 1 pending message"),
        (None, "deletes consumer KEY, 5 pending messages"),
    ],
)
def test_a_loss_needs_consent(driver, server, name, key, with_consumer, change, effect):
    driver.up(with_consumer({"retention": "interest"}))
    server.publish(f"{name}.a", 3)
    server.publish(f"{name}.b", 2)
    server.pull(key, ack=False)
    streams = with_consumer({"retention": "interest"}, **(change or {}))
    if change is None:
        streams[name]["consumers"] = {}
    assert reported_losses(refusal(driver.preview, streams)) == {Loss(key, effect.replace("KEY", key)): False}
    assert driver.preview(streams, allow=[name]) == driver.up(streams, allow=[key])


def test_a_new_filter_that_can_match_nothing_is_refused(driver, server, name, with_consumer):
    assert "matches none" in refusal(driver.preview, with_consumer(filterSubjects=["misspelt"]))
    driver.up({name: {"subjects": [f"former-{name}"]}})
    server.publish(f"former-{name}")
    driver.up({name: {"subjects": [f"{name}.>"]}})
    assert driver.up(with_consumer(filterSubjects=[f"former-{name}"])) == {f"{name}/c": "create"}


def test_removing_a_stream_with_its_consumers_asks_for_one_name(driver, server, name, with_consumer):
    driver.up(with_consumer())
    server.publish(f"{name}.a", 1204)
    assert reported_losses(refusal(driver.preview, {})) == {Loss(name, f"deletes stream {name}, 1,204 messages"): False}
    driver.up({}, allow=[name])
    assert server.info(name) is None


@on_both
def test_a_consumer_on_someone_elses_stream(url, driver, server, name, key):
    streams = {name: {"external": True, "consumers": {"c": {}}}}
    assert f"has no stream {name}" in refusal(driver.preview, streams)
    Driver(url, owner="other/prod").up({name: {}})
    server.add(f"{name}/theirs")
    before = server.config(name)
    driver.up(streams)
    assert "belongs to the Pulumi stack shop/test" in refusal(Driver(url, owner="third/prod").preview, streams)
    driver.destroy()
    assert (server.config(name), server.consumers(name)) == (before, ["theirs"])


def test_a_foreign_consumer_of_our_name_needs_a_request(driver, server, name, key, with_consumer):
    server.add(name, subjects=[f"{name}.>"])
    server.add(key, filter_subject=f"{name}.theirs")
    assert f"consumer {key} already exists" in refusal(driver.preview, with_consumer({"adopt": True}))
    driver.up(with_consumer({"adopt": True}, adopt=True))
    assert "filter_subject" not in server.config(key)


def test_the_rules_of_a_live_work_queue_fail_the_preview(driver, server, name):
    server.add(name, subjects=[f"{name}.*"], retention="workqueue")
    server.add(f"{name}/theirs", filter_subject=f"{name}.a")

    def attached(**consumer):
        return {name: {"external": True, "consumers": {"c": consumer}}}

    assert "cannot share subjects with the consumer theirs" in refusal(driver.preview, attached())
    assert "needs each message acknowledged" in refusal(driver.preview, attached(ackPolicy="none"))
    assert driver.up(attached(filterSubjects=[f"{name}.b"]))
