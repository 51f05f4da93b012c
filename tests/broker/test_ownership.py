"""Whose a stream, a bucket or a consumer is, against real servers."""

import pytest

from tests.broker.support import Driver, on_both, refusal, reported_losses
from tests.stack.test_subjects import checked, effects, mall, said


@on_both
@pytest.mark.parametrize("is_ephemeral", [False, True])
def test_nothing_made_by_hand_is_taken_without_adopt_or_deleted_after_the_refusal(driver, server, name, is_ephemeral):
    bucket, keys = f"KV_{name}", {"ephemeral": is_ephemeral}
    server.add(name)
    server.add(f"{name}/reader")
    server.add(bucket, subjects=[f"$KV.{name}.>"])
    server.publish(name, 4)
    before = [server.config(key) for key in (name, f"{name}/reader", bucket)]
    driver.up({}, **keys)

    for streams, buckets in (
        ({name: {}}, {}),
        ({}, {name: {}}),
        ({name: {"external": True, "consumers": {"reader": {}}}}, {}),
    ):
        for attempt in (driver.preview, driver.up):
            message = refusal(attempt, streams, buckets=buckets, **keys)
            assert "Eventstack did not make it" in message
            assert ("set `adopt: true`" in message) != is_ephemeral
        assert driver.up({}, **keys) == {}  # The refused run has put it on the guard's list.
    refusal(driver.up, {name: {}}, **keys)
    driver.destroy()
    assert [server.config(key) for key in (name, f"{name}/reader", bucket)] == before


@pytest.mark.parametrize(
    "keys",
    [
        {"streams": {"a": {}}, "adopt": True},
        {"streams": {"a": {"adopt": "shop/prod"}}},
        {"streams": {"a": {"external": True, "consumers": {"c": {"adopt": True}}}}},
        {"streams": {}, "buckets": {"a": {"adopt": True}}},
    ],
)
def test_an_ephemeral_broker_cannot_adopt(keys):
    assert "it adopts nothing" in refusal(Driver("nats://nats.infra.svc").plan, ephemeral=True, **keys)


def test_what_can_still_be_handed_back_does_not_become_ephemeral(driver, server, name):
    server.add(name)
    driver.up({name: {"adopt": True}})
    assert "takeover of the stream" in refusal(driver.preview, {name: {}}, ephemeral=True)
    driver.call("Stream", "keep_adopted", driver.state[name])
    driver.up({name: {}}, ephemeral=True)


@on_both
@pytest.mark.parametrize("is_ephemeral", [False, True])
def test_what_the_state_has_stays_ours_without_its_mark(url, driver, server, name, is_ephemeral):
    streams, keys = {name: {"consumers": {"reader": {}}}}, (name, f"{name}/reader")
    driver.up(streams, ephemeral=is_ephemeral)
    for address in (url, url.replace("127.0.0.1", "localhost")):
        for key in keys:
            server.erase_mark(key)
        driver.server["url"] = address
        assert driver.up(streams, ephemeral=is_ephemeral) == dict.fromkeys(keys, "update")
    for key in keys:
        server.erase_mark(key)
    driver.up({}, ephemeral=is_ephemeral)
    assert server.info(name) is None


@pytest.mark.parametrize(("url", "is_ephemeral"), [("2.15", False), ("2.9", True)], indirect=["url"])
def test_a_namesake_that_took_our_streams_place_is_left_alone(driver, server, name, is_ephemeral):
    driver.up({name: {}}, ephemeral=is_ephemeral)
    server.delete(name)
    server.add(name)
    news = driver.plan({name: {}}, ephemeral=is_ephemeral)[0][name]
    assert "Eventstack did not make it" in refusal(driver.call, "Stream", "diff", driver.state[name], news)
    assert "Eventstack did not make it" in refusal(driver.up, {name: {}}, ephemeral=is_ephemeral)
    driver.destroy()
    assert server.info(name)


def test_our_stream_goes_although_the_state_has_lost_it(driver, server, name):
    driver.up({name: {}})
    server.publish(name, 2)
    driver.state.clear()
    assert "2 messages" in refusal(driver.up, {})
    driver.up({}, [name])
    assert server.info(name) is None


@pytest.mark.parametrize("consumers", [{}, {"a": {}}])
def test_a_stream_that_becomes_external_is_released(driver, server, name, consumers):
    driver.up({name: {"consumers": consumers}})
    driver.up({name: {"external": True, "consumers": consumers}})
    assert server.consumers(name) == list(consumers)
    assert "Eventstack did not make it" in refusal(Driver(driver.server["url"], "shop/other").preview, {name: {}})
    driver.up({name: {"consumers": consumers}})  # A revert needs no `adopt`.


@pytest.mark.parametrize(("change", "verb"), [(None, "deletes"), ({"storage": "memory"}, "replaces")])
def test_an_empty_stream_that_others_read_is_a_loss(url, driver, server, name, change, verb):
    driver.up({name: {"consumers": {"ours": {}}}}, ephemeral=True)
    server.erase_mark(f"{name}/ours")
    server.add(f"{name}/theirs")
    server.api(f"CONSUMER.CREATE.{name}", {"stream_name": name, "config": {"inactive_threshold": 600 * 10**9}})
    Driver(url, owner="shop/staging").up({name: {"external": True, "consumers": {"audit": {}}}})
    streams = {name: change} if change else {}
    [loss] = reported_losses(refusal(driver.up, streams, ephemeral=True))
    assert loss.effect.startswith(f"{verb} stream {name}, 0 messages, and consumers that are not ours: audit of")
    assert loss.effect.endswith("shop/staging, theirs")
    assert driver.up(streams, [name], ephemeral=True)


def test_a_consumer_is_not_handed_back_with_our_pause(driver, server, name):
    until = "2100-06-01T00:00:00Z"
    server.add(name)
    server.add(f"{name}/running")
    server.add(f"{name}/resting", pause_until=until)
    driver.up({name: {"consumers": {"running": {"paused": True}, "resting": {}}}}, adopt=True)
    assert server.info(f"{name}/running")["paused"]
    for consumer in ("running", "resting"):
        driver.call("Consumer", "hand_back", driver.state[f"{name}/{consumer}"])
    assert not server.info(f"{name}/running").get("paused")
    assert server.config(f"{name}/resting")["pause_until"] == until


def test_a_review_says_that_a_stream_stays_if_modules_only_publish_to_it():
    base = [mall("{modules: {orders: null}}")]
    [effect] = effects(mall("{streams: {mall: {external: true}}}"), base=base)
    assert effect.startswith("stops managing stream mall, which stays on the server")


def test_an_ephemeral_stack_cannot_adopt_a_single_stream_either():
    [error] = said(checked(mall("{ephemeral: true, streams: {mall: {adopt: true}}}")), "error")
    assert "it adopts nothing" in error
