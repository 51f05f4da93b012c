"""Streams, consumers and buckets under a broker's `adopt`, against real servers."""

from types import SimpleNamespace

import pytest

from tests.broker.support import refusal


@pytest.fixture
def theirs(server, name, driver):
    nats, stream = server, name
    nats.add(stream, subjects=[f"{stream}.>"], storage="memory")
    nats.add(f"{stream}/mail")
    nats.publish(f"{stream}.a", 100)
    config = {"subjects": [f"{stream}.*"], "storage": "memory", "consumers": {"mail": {}}}
    return SimpleNamespace(nats=nats, name=stream, config=config, driver=driver)


@pytest.mark.parametrize("url", ["2.15", "2.9"], indirect=True)
def test_a_preview_tells_the_difference_and_up_records_the_takeover(theirs, caplog):
    streams = {theirs.name: theirs.config}
    theirs.driver.preview(streams, adopt=True)
    stream, consumer = dict.fromkeys(text for text in caplog.messages if text.startswith("takes over"))
    assert stream.splitlines() == [
        f"takes over stream {theirs.name} from whoever made it",
        f"  * stream {theirs.name} has 100 messages",
        f'  - subjects: ["{theirs.name}.>"]',
        f'  + subjects: ["{theirs.name}.*"]',
    ]
    assert consumer.startswith(f"takes over consumer {theirs.name}/mail from")
    assert theirs.nats.mark(theirs.name) is None

    theirs.driver.up(streams, adopt=True)
    caplog.clear()
    theirs.driver.up({theirs.name: theirs.config | {"maxMsgs": 1000}})
    assert (theirs.nats.messages(theirs.name), theirs.nats.mark(theirs.name)["adoptedFrom"]) == (
        100,
        '{"sort":"other"}',
    )
    assert "takes over" not in caplog.text


def test_it_is_never_replaced_and_not_narrowed_without_consent(theirs):
    def refused(allow, **changes):
        return refusal(theirs.driver.up, {theirs.name: theirs.config | changes}, allow, adopt=True)

    assert "To match it, set `storage: memory`" in refused([theirs.name], storage="file")
    assert f"loss refused: {theirs.name}" in refused([], maxMsgs=10)
    assert theirs.nats.messages(theirs.name) == 100
