"""What `up` does about a stream or a consumer that was deleted behind its back."""

import pytest

from eventstack.guard.checks import REPAIR_VARIABLE
from tests.broker.support import on_both, refusal, reported_losses


@on_both
@pytest.mark.parametrize("policy", ["all", "new"])
def test_a_lost_position_needs_consent_while_its_messages_are_safe(driver, server, name, policy):
    streams, key = {name: {"consumers": {"c": {"deliverPolicy": policy}}}}, f"{name}/c"
    driver.up(streams)
    server.delete(key)
    assert driver.preview(streams) == {key: "create"}
    server.publish(name, 5)
    for _ in range(2):  # The first run's refresh must not make the second forget it.
        [loss] = reported_losses(refusal(driver.up, streams))
        assert (loss.name, "repeats or skips up to 5 messages" in loss.effect) == (key, True)
    driver.up(streams, allow=[key])
    assert (server.info(key)["num_pending"], driver.up(streams)) == (5 if policy == "all" else 0, {})


def test_a_missing_consumer_can_leave_the_config(driver, server, name):
    driver.up({name: {"consumers": {"c": {}}}})
    server.publish(name)
    server.delete(f"{name}/c")
    assert driver.up({name: {}}) == {f"{name}/c": "delete"}


@pytest.mark.parametrize(
    ("stream", "consumer", "deleted", "is_told"),
    [
        ({}, {}, "", True),
        ({"storage": "memory"}, {}, "", False),
        ({"retention": "interest"}, {}, "/c", True),
        ({"retention": "workqueue"}, {}, "/c", False),
        ({}, {"inactiveThreshold": "1h"}, "/c", True),
    ],
)
def test_the_rest_is_made_again(driver, server, name, stream, consumer, deleted, is_told, caplog, monkeypatch):
    streams = {name: stream | {"consumers": {"c": consumer}}}
    driver.up(streams)
    server.publish(name)
    server.delete(name + deleted)
    with monkeypatch.context() as patch:
        patch.setenv(REPAIR_VARIABLE, "[]")
        assert (
            "a repair does not make it again" in refusal(driver.preview, streams)
            if is_told
            else driver.preview(streams)
        )
    assert driver.up(streams)[name + deleted] == "create"
    assert (f"{name}{deleted} is missing on" in caplog.text) == is_told


def test_a_snapshot_is_restored_over_a_stream_that_was_made_again(driver, server, name):
    streams = {name: {"consumers": {"c": {}}}}
    driver.up(streams)
    server.publish(name, 3)
    server.pull(f"{name}/c")
    snapshot = server.snapshot(name)
    server.delete(name)
    driver.up(streams)
    server.delete(name)
    server.restore(snapshot)
    driver.up(streams)
    assert (server.messages(name), server.info(f"{name}/c")["num_pending"], driver.up(streams)) == (3, 2, {})
