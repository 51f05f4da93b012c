"""A consumer that has to be made again gets exactly what it has not handled yet."""

import contextlib

import pytest

from eventstack.broker.nats.broker import NatsBroker
from eventstack.broker.plan import plan_broker
from eventstack.clients.nats.jetstream import JetStream
from tests.broker import support
from tests.broker.support import on_both, refusal, reported_losses

CHANGES = [{"maxWaiting": 5}, {"replayPolicy": "original"}, {"deliverPolicy": "new"}, {"optStartSeq": 1}]


@pytest.fixture
def key(name):
    return f"{name}/c"


@pytest.fixture
def streams(name):
    """On an interest stream, a second consumer makes the stream keep what the first has handled."""

    def build(retention="limits", stream=None, **consumer):
        others = {"lagging": {}} if retention == "interest" else {}
        return {name: {"retention": retention, **(stream or {}), "consumers": {"c": consumer, **others}}}

    return build


def read_all(server, key):
    """Acknowledges all that the consumer has, and gives the sequence numbers."""
    return [server.pull(key).metadata.sequence.stream for _ in range(server.info(key)["num_pending"])]


def handle(server, name, published, handled):
    server.publish(name, published)
    for _ in range(handled):
        server.pull(f"{name}/c")


@on_both
@pytest.mark.parametrize("retention", ["limits", "interest", "workqueue"])
def test_each_change_and_its_revert_keep_the_position(driver, server, name, key, streams, retention):
    driver.up(streams(retention))
    handle(server, name, 3, 3)
    last = 3
    for change in CHANGES[: 2 if retention == "workqueue" else None]:
        for settings in (change, {}):
            server.publish(name, 2)
            assert driver.up(streams(retention, **settings)) == {key: "update"}
            assert driver.up(streams(retention, **settings)) == {}
            assert read_all(server, key) == [last + 1, last + 2]
            last += 2
    assert set(server.consumers(name)) <= {"c", "lagging"}


@on_both
def test_pull_becomes_push_and_back_with_the_fields_that_are_not_managed(driver, server, name, key, streams):
    driver.up(streams())
    server.edit(key, max_deliver=9, max_batch=7)
    handle(server, name, 3, 2)
    driver.up(streams(deliverSubject=f"to-{name}"))
    message = server.subscribe(f"to-{name}")()
    server.request(message.reply, b"+ACK")
    driver.up(streams())
    server.publish(name)
    assert (message.metadata.sequence.stream, read_all(server, key), server.config(key)["max_deliver"]) == (3, [4], 9)


@pytest.mark.parametrize(
    ("policy", "waiting", "shown"), [("all", 2, "all"), ("new", 0, "new"), ("new", 2, "by_start_sequence")]
)
def test_a_client_finds_the_declared_policy_where_nats_allows(
    driver, server, name, key, streams, policy, waiting, shown
):
    driver.up(streams(deliverPolicy=policy))
    handle(server, name, 3 + waiting, 3)
    driver.up(streams(deliverPolicy=policy, maxWaiting=5))
    info = server.info(key)
    assert (info["config"]["deliver_policy"], info["num_pending"], info.get("paused")) == (shown, waiting, None)


@on_both
@pytest.mark.parametrize("is_reverted", [False, True])
@pytest.mark.parametrize(("retention", "policy"), [("limits", "all"), ("interest", "new"), ("workqueue", "all")])
def test_a_kill_after_any_write(driver, server, name, key, streams, retention, policy, is_reverted, monkeypatch):
    driver.up(streams(retention, deliverPolicy=policy, maxWaiting=1))
    handle(server, name, 2, 2)
    call, last, is_killed, writes = JetStream._call, 2, True, []

    def call_and_die(jetstream, api, *args, **keys):
        answer = call(jetstream, api, *args, **keys)
        if api.split(".")[:2] in (["CONSUMER", each] for each in ("CREATE", "DELETE", "PAUSE", "RESET")):
            writes.append(api)
            if len(writes) == last // 2:
                raise KeyboardInterrupt
        return answer

    while is_killed:
        server.publish(name)
        changed = streams(retention, deliverPolicy=policy, maxWaiting=last)
        writes.clear()
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(JetStream, "_call", call_and_die)
            driver.up(changed)
            is_killed = False
        server.publish(name)
        wanted = streams(retention, deliverPolicy=policy, maxWaiting=1) if is_reverted else changed
        driver.up(wanted)
        assert driver.up(wanted) == {}
        assert set(server.consumers(name)) <= {"c", "lagging"}
        assert not server.info(key).get("paused"), writes
        assert read_all(server, key) == [last + 1, last + 2], writes
        last += 2
    assert last > 6


def test_it_waits_for_what_is_in_flight(driver, server, name, key, streams, monkeypatch):
    driver.up(streams())
    server.publish(name, 3)
    in_flight, pause = [server.pull(key, ack=False)], JetStream.pause

    def pause_and_answer(jetstream, *args):
        pause(jetstream, *args)
        while in_flight:
            assert server.info(key)["paused"]
            server.request(in_flight.pop().reply, b"+ACK")

    monkeypatch.setattr(JetStream, "pause", pause_and_answer)
    driver.up(streams(maxWaiting=5))
    assert read_all(server, key) == [2, 3]


@pytest.fixture
def _impatient(monkeypatch):
    monkeypatch.setenv("EVENTSTACK_DRAIN_SECONDS", "0")


@on_both
@pytest.mark.usefixtures("_impatient")
def test_only_handled_messages_behind_a_stuck_one_need_consent(driver, server, name, key, streams):
    driver.up(streams())
    handle(server, name, 5, 1)
    server.pull(key, ack=False)
    driver.up(streams(maxWaiting=5))
    assert server.pull(key, ack=False).metadata.sequence.stream == 2
    handle(server, name, 0, 2)
    [loss] = reported_losses(refusal(driver.preview, streams()))
    assert (loss.name, loss.effect.endswith("repeating up to 2 handled messages")) == (key, True)
    driver.up(streams(), allow=[key])
    assert read_all(server, key) == [2, 3, 4, 5]


@on_both
@pytest.mark.usefixtures("_impatient")
@pytest.mark.parametrize("retention", ["interest", "workqueue"])
def test_a_stream_that_drops_what_is_handled_needs_no_consent(driver, server, name, key, retention):
    driver.up({name: {"retention": retention, "consumers": {"c": {}}}})
    server.publish(name, 4)
    server.pull(key, ack=False)
    handle(server, name, 0, 2)
    driver.up({name: {"retention": retention, "consumers": {"c": {"maxWaiting": 5}}}})
    assert read_all(server, key) == [1, 4]


@on_both
@pytest.mark.parametrize("deliveries", [1, 2])
@pytest.mark.parametrize("retention", ["limits", "interest"])
@pytest.mark.usefixtures("_impatient")
def test_what_it_gave_up_on(driver, server, name, key, retention, deliveries):
    def streams(**settings):
        return {name: {"retention": retention, "consumers": {"c": {"maxDeliver": deliveries, **settings}}}}

    driver.up(streams())
    server.publish(name, 3)
    for _ in range(deliveries):
        server.request(server.pull(key, ack=False).reply, b"-NAK")
    server.pull(key)
    if server.info(key)["num_ack_pending"]:  # NATS 2.9 goes on counting it as unacknowledged.
        assert retention == "interest" or "repeating up to 1" in refusal(driver.preview, streams(maxWaiting=5))
    elif retention == "interest":
        assert "dropping any that it gave up on" in refusal(driver.preview, streams(maxWaiting=5))
    else:
        driver.up(streams(maxWaiting=5))
        assert (read_all(server, key), server.stored(name, 1)) == ([3], b"0")


@on_both
def test_a_full_stream_is_refused_in_the_preview(driver, streams):
    driver.up(streams(stream={"maxConsumers": 1}))
    assert "no room for the placeholder" in refusal(driver.preview, streams(stream={"maxConsumers": 1}, maxWaiting=5))


def test_a_lifted_threshold_returns_without_consent(driver, server, name, key, streams, monkeypatch):
    expiring = streams(inactiveThreshold="1h")
    driver.up(expiring)
    with monkeypatch.context() as patch:
        patch.setattr(
            support, "plan_broker", lambda *args: NatsBroker.with_readers_stopped(None, plan_broker(*args), {"c"})
        )
        driver.up(expiring)
    server.publish(name, 2)
    assert "inactive_threshold" not in server.config(key)
    driver.up(expiring)
    assert (server.config(key)["inactive_threshold"], read_all(server, key)) == (3600 * 10**9, [1, 2])


def test_a_removal_whose_revert_would_repeat_messages_needs_consent(driver, server, name, key, streams):
    driver.up(streams())
    assert driver.preview({name: {}})[key] == "delete"
    handle(server, name, 2, 2)
    [loss] = reported_losses(refusal(driver.preview, {name: {}}))
    assert (loss.name, "its record of the stored messages" in loss.effect) == (key, True)
    driver.up(streams(deliverPolicy="new"))
    assert driver.up({name: {}})[key] == "delete"
