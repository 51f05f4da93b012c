"""The stream provider against real servers."""

import time

import pytest

from eventstack.clients.nats.jetstream import JetStream
from eventstack.guard.decision import ALLOW_LOSS_VARIABLE
from eventstack.model.loss import Loss
from tests.broker.support import Driver, Nats, new_provider_process, on_both, on_old, refusal, reported_losses
from tests.support import wait_until

HOUR = 3600 * 10**9


@on_both
def test_life_cycle(driver, server, name):
    streams = {name: {"subjects": [f"{name}.>"], "maxAge": "72h", "maxBytes": "10Mi", "description": "Readings"}}
    assert driver.preview(streams) == {name: "create"}
    assert server.info(name) is None
    driver.up(streams)
    assert (server.config(name)["max_age"], server.config(name)["max_bytes"]) == (72 * HOUR, 10 * 2**20)
    assert driver.up(streams) == {}
    driver.destroy()
    assert server.info(name) is None


def test_every_typed_field_settles(driver, server, name):
    origin = {"subjects": [f"{name}.b", f"{name}.a"], "maxAge": "1000d", "maxMsgs": 0, "maxBytes": -1}
    everything = {
        "subjects": [f"{name}-all.*"],
        "description": "é",
        "retention": "limits",
        "storage": "file",
        "replicas": 1,
        "maxAge": "4.1s",
        "maxBytes": "1.5Mi",
        "maxMsgs": 9,
        "maxMsgsPerSubject": 3,
        "maxMsgSize": "1k",
        "maxConsumers": 4,
        "discard": "new",
        "discardNewPerSubject": True,
        "duplicateWindow": 0,
        "compression": "s2",
        "allowDirect": True,
        "allowRollupHdrs": True,
        "allowMsgTtl": True,
        "denyDelete": True,
        "denyPurge": False,
        "noAck": False,
        "placement": {"tags": ["ssd"]},
        "metadata": {"team": "iot", "empty": ""},
        "republish": {"src": f"{name}-all.>", "dest": f"{name}-out.>", "headersOnly": False},
        "subjectTransform": {"src": f"{name}-all.*", "dest": f"{name}-all.x.{{{{wildcard(1)}}}}"},
        "extra": {"consumer_limits": {"max_ack_pending": 50}, "subject_delete_marker_ttl": HOUR, "allow_atomic": False},
    }
    since = {"name": name, "optStartTime": "2020-01-31T08:00:00.50-05:00", "filterSubject": f"{name}.a"}
    far = {"name": "far", "optStartSeq": 5, "external": {"api": "$JS.hub.API"}}
    renamed = {"name": name, "subjectTransforms": [{"src": f"{name}.b", "dest": "renamed"}]}
    streams = {
        name: origin,
        f"{name}-all": everything,
        f"{name}-mirror": {"mirror": {"name": name}},
        f"{name}-sum": {"sources": [since, far, renamed]},
    }
    driver.up(streams)
    assert driver.up(streams) == {}
    assert server.config(f"{name}-all")["max_age"] == 4_100_000_000
    assert server.config(f"{name}-all")["consumer_limits"] == {"max_ack_pending": 50}
    server.publish(f"{name}.a", 2)
    wait_until(lambda: server.messages(f"{name}-mirror") == server.messages(f"{name}-sum") == 2, "the copies")


def test_unmanaged_fields_survive_and_removed_ones_return_to_their_defaults(driver, server, name):
    driver.up({name: {"maxMsgs": 10, "maxAge": "1m", "discard": "new", "metadata": {"a": "1", "b": "2"}}})
    server.edit(name, max_msg_size=999, metadata={**server.config(name)["metadata"], "theirs": "x"})
    assert (
        driver.preview({name: {"maxMsgs": 10, "maxAge": "1m", "discard": "new", "metadata": {"a": "1", "b": "2"}}})
        == {}
    )

    assert driver.up({name: {"maxMsgs": 20, "metadata": {"a": "1"}}}) == {name: "update"}
    config = server.config(name)
    assert (config["max_msgs"], config["max_msg_size"], config["max_age"], config["discard"]) == (20, 999, 0, "old")
    assert config["duplicate_window"] == 120 * 10**9
    assert {"a", "b", "theirs"} & config["metadata"].keys() == {"a", "theirs"}


@on_both
def test_max_age_can_go_below_the_default_duplicate_window(driver, server, name):
    driver.up({name: {}})
    driver.up({name: {"maxAge": "30s"}})
    assert server.config(name)["duplicate_window"] == 30 * 10**9


@on_both
def test_drift_is_shown_and_repaired(driver, server, name):
    streams = {name: {"subjects": [f"{name}.a"], "maxAge": "72h"}}
    driver.up(streams)
    server.api(f"STREAM.UPDATE.{name}", {"name": name, "subjects": [f"{name}.b"], "max_age": 99 * HOUR})
    seen = driver.call("Stream", "read", driver.state[name]).inputs
    assert seen["config"] == {"subjects": [f"{name}.b"], "max_age": "99h"}
    assert driver.up(streams) == {name: "update"}
    assert (server.config(name)["subjects"], server.config(name)["max_age"]) == ([f"{name}.a"], 72 * HOUR)

    server.delete(name)
    assert driver.up(streams) == {name: "create"}


def test_a_memory_stream_is_made_again_after_a_restart(start_nats):
    nats = start_nats()
    driver, streams = Driver(nats.url), {"cache": {"storage": "memory", "consumers": {"reader": {}}}}
    driver.up(streams)
    nats.restart()
    assert driver.up(streams) == {"cache": "create", "cache/reader": "create"}
    with Nats(nats.url) as server:
        assert server.consumers("cache") == ["reader"]


@pytest.mark.parametrize(
    ("change", "effect", "left"),
    [
        ({"maxMsgs": 3}, "lowers maxMsgs to 3 on stream NAME, dropping 7 messages", 3),
        ({"maxBytes": 130}, "lowers maxBytes to 130 on stream NAME, dropping about 7 messages", 3),
        ({"maxMsgsPerSubject": 2}, "lowers maxMsgsPerSubject to 2 on stream NAME, dropping 6 messages", 4),
        ({"maxAge": "100ms"}, "lowers maxAge to 100ms on stream NAME, dropping 10 messages", 0),
        ({"retention": "interest"}, "sets retention to interest on stream NAME, dropping up to 10 messages", 0),
        ({"storage": "memory"}, "replaces stream NAME, 10 messages", 0),
        ({"retention": "workqueue"}, "replaces stream NAME, 10 messages", 0),
        (None, "deletes stream NAME, 10 messages", None),
    ],
)
def test_a_loss_needs_consent_by_name(driver, server, name, caplog, change, effect, left):
    driver.up({name: {"subjects": [f"{name}.*"]}})
    server.publish(f"{name}.a", 5)
    server.publish(f"{name}.b", 5)
    time.sleep(0.15)
    streams = {name: {"subjects": [f"{name}.*"], **change}} if change else {}
    loss = Loss(name, effect.replace("NAME", name))

    for attempt in (driver.preview, driver.up):
        message = refusal(attempt, streams, allow=[name[:-1], f"{name}2"])
        assert reported_losses(message) == {loss: False}
        assert f'`eventstack:allowLoss: ["{name}"]`' in message
    assert server.messages(name) == 10

    driver.up(streams, allow=[name])
    assert reported_losses(caplog.text) == {loss: True}
    wait_until(lambda: (server.info(name) and server.messages(name)) == left, "the messages to go")


def test_changes_that_drop_nothing_need_no_consent(driver, server, name):
    driver.up({name: {"maxMsgs": 100}})
    server.publish(name, 10)
    tighter = {"maxMsgs": 10, "maxAge": "1h", "maxBytes": "1Mi", "maxMsgsPerSubject": 10, "maxMsgSize": 1}
    assert driver.up({name: {**tighter, "subjects": [f"{name}-other"]}}) == {name: "update"}
    assert server.messages(name) == 10


def test_delete_looks_again_and_destroy_takes_consent_from_the_environment(driver, server, name, monkeypatch):
    driver.up({name: {}})
    assert driver.preview({}) == {name: "delete"}
    server.publish(name)
    driver.run = new_provider_process()
    assert f"deletes stream {name}, 1 message\n" in refusal(driver.call, "Stream", "delete", driver.state[name])
    assert f"{ALLOW_LOSS_VARIABLE}={name}" in refusal(driver.destroy)
    monkeypatch.setenv(ALLOW_LOSS_VARIABLE, f"other, {name}")
    driver.destroy()
    assert server.info(name) is None


@pytest.mark.parametrize(
    ("url", "before", "after", "field"),
    [
        ("2.15", {"storage": "memory"}, {}, "storage"),
        ("2.15", {"denyPurge": True}, {"denyPurge": False}, "denyPurge"),
        ("2.15", {"allowMsgTtl": True}, {}, "allowMsgTtl"),
        ("2.15", {"mirror": {"name": "a"}}, {"mirror": {"name": "b"}}, "mirror"),
        ("2.9", {}, {"retention": "interest"}, "retention"),
        ("2.9", {}, {"maxConsumers": 3}, "maxConsumers"),
        ("2.9", {}, {"republish": {"src": ">", "dest": "out.>"}}, "republish"),
    ],
    indirect=["url"],
)
def test_a_fixed_field_is_refused_until_replacement_is_allowed(driver, server, name, before, after, field):
    driver.up({name: {**before, "consumers": {"reader": {}}}})
    streams = {name: {**after, "consumers": {"reader": {}}}}
    assert f"NATS cannot change `{field}` in place" in refusal(driver.preview, streams)
    assert driver.up(streams, allow=[name]) == {name: "replace", f"{name}/reader": "update"}
    assert server.consumers(name) == ["reader"]
    assert driver.up(streams) == {}


@pytest.mark.parametrize(
    ("before", "after"),
    [({}, {"retention": "interest"}), ({}, {"maxConsumers": 3}), ({"mirror": {"name": "a"}}, {})],
)
def test_a_new_server_changes_more_in_place(driver, name, before, after):
    driver.up({name: before})
    assert driver.up({name: after}) == {name: "update"}
    assert driver.up({name: after}) == {}


@on_old
@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        ({"compression": "s2"}, "`compression` needs NATS 2.10, and the server runs 2.9.10"),
        ({"metadata": {"a": "b"}}, "`metadata` needs NATS 2.10"),
        ({"extra": {"allow_atomic": True}}, "needs NATS 2.12"),
        ({"extra": {"mirror_drect": True}}, "Did you mean `mirror_direct`?"),
        ({"sources": [{"name": "a", "subjectTransforms": [{"src": "a", "dest": "b"}]}]}, "`subjectTransforms` needs"),
        ({"subjects": ["a", "b"], "consumers": {"c": {"filterSubjects": ["a", "b"]}}}, "more than one filter subject"),
        ({"consumers": {"c": {"backoff": ["1s"]}}}, "`backoff` without a larger `maxDeliver` needs NATS 2.10"),
        ({"consumers": {"c": {"filterSubjects": ["elsewhere"]}}}, "matches none of the stream's subjects"),
    ],
)
def test_what_an_old_server_would_drop_or_refuse_fails_the_preview(driver, name, stream, expected):
    assert expected in refusal(driver.preview, {name: stream})


@on_both
def test_replicas_on_a_lone_server_are_refused(driver, server, name):
    assert "3 replicas need a cluster" in refusal(driver.preview, {name: {"replicas": 3}})
    driver.up({name: {}})
    assert "3 replicas need a cluster" in refusal(driver.up, {name: {"replicas": 3}})
    assert server.config(name)["num_replicas"] == 1


def test_an_account_that_requires_a_size(start_nats):
    nats = start_nats("accounts {A: {jetstream: {max_bytes_required: true}, users: [{user: a}]}}\nno_auth_user: a")
    assert "Set `maxBytes`" in refusal(Driver(nats.url).preview, {"a": {}})
    assert Driver(nats.url).up({"a": {"maxBytes": "1Mi"}}) == {"a": "create"}


@on_both
def test_an_overlap_names_the_other_stream(driver, server, name):
    server.add(f"{name}-theirs", subjects=[f"{name}.*.eu"])
    message = refusal(driver.preview, {name: {"subjects": [f"{name}.orders.>"]}})
    assert f"overlaps the stream {name}-theirs ({name}.*.eu), which belongs to someone else" in message


@on_both
def test_another_stacks_stream_is_refused_and_never_deleted(url, driver, server, name):
    other = Driver(url, owner="shop/test2")
    other.up({name: {}})
    for adopt in (False, True, "shop/test22"):
        assert "belongs to the Pulumi stack shop/test2." in refusal(driver.preview, {name: {"adopt": adopt}})

    driver.up({name: {"adopt": "shop/test2"}})
    other.destroy()
    assert driver.up({name: {"adopt": "shop/test2"}}) == {}


def test_a_renamed_pulumi_stack_keeps_its_streams(driver, server, name):
    driver.up({name: {}})
    driver.owner = "shop/renamed"
    assert driver.up({name: {}}) == {name: "update"}
    assert server.mark(name)["owner"] == "shop/renamed"


@on_both
def test_a_create_whose_answer_was_lost_is_safe_to_repeat(url, driver, server, name):
    streams = {name: {"consumers": {"reader": {}}}}
    Driver(url).up(streams)
    server.publish(name, 2)
    assert driver.up(streams) == {name: "create", f"{name}/reader": "create"}
    assert server.info(f"{name}/reader")["num_pending"] == 2


def test_of_two_stacks_that_create_at_once_the_later_is_refused(url, driver, name, monkeypatch):
    Driver(url, owner="shop/other").up({name: {}})
    props = driver.plan({name: {}})[0][name]
    find, blind = JetStream.find, iter([True])
    monkeypatch.setattr(JetStream, "find", lambda *args: None if next(blind, False) else find(*args))
    assert "belongs to the Pulumi stack shop/other" in refusal(driver.call, "Stream", "create", props)


@on_both
def test_a_kept_stream_stays_with_its_consumers_and_is_released(url, driver, server, name):
    driver.up({name: {"keepOnDelete": True, "consumers": {"a": {}, "b": {}}}})
    driver.up({name: {"keepOnDelete": True, "consumers": {"a": {}}}})
    server.publish(name, 3)
    assert driver.up({}) == {name: "delete", f"{name}/a": "delete"}
    assert (server.messages(name), server.consumers(name)) == (3, ["a"])
    Driver(url, owner="shop/other").up({name: {"consumers": {"a": {}}}}, adopt=True)
    assert server.info(f"{name}/a")["num_pending"] == 3


def test_two_components_cannot_share_a_stream_or_a_subject(driver, name):
    props = driver.plan({name: {}})[0][name]
    driver.call("Stream", "check", {}, props)
    other = {**props, "component": "StackComponent/acme"}
    assert "declared by both BrokerComponent/b and StackComponent/acme" in refusal(
        driver.call, "Stream", "check", {}, other
    )
    assert f"overlaps `{name}` of the stream {name}" in refusal(
        driver.call, "Stream", "check", {}, {**other, "stream": "other"}
    )


@pytest.mark.parametrize("odd", ["é:$@%", "__proto__", "a'b\"c"])
def test_odd_names(driver, server, name, odd):
    streams = {odd + name: {"subjects": [name], "consumers": {odd: {}}}}
    driver.up(streams)
    assert server.consumers(odd + name) == [odd]
    assert driver.up(streams) == {}
