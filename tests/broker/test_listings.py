"""Many streams or consumers are read from one listing, which decides no write."""

from collections import Counter

import pytest

from eventstack.clients.nats.connection import Connection
from eventstack.clients.nats.listings import FEWEST_NAMES_TO_LIST
from tests.broker.support import Driver, on_both, refusal

MANY = 3 * FEWEST_NAMES_TO_LIST


@pytest.fixture
def requests(monkeypatch):
    counts, usual = Counter(), Connection.request

    def request(self, subject, *rest):
        counts[".".join(subject.split(".")[2:4])] += 1
        return usual(self, subject, *rest)

    monkeypatch.setattr(Connection, "request", request)
    return counts


def many(name):
    return {f"{name}-{n}": {"subjects": [f"{name}.{n}"], "storage": "memory"} for n in range(MANY)}


@on_both
def test_a_preview_lists_them_and_still_finds_each_change(driver, server, name, requests):
    streams, last = many(name), f"{name}-{MANY - 1}"
    streams[last] |= {"maxMsgs": 9, "consumers": {f"c{n}": {} for n in range(MANY)}}
    driver.up(streams)
    server.edit(last, max_msgs=7)
    server.delete(f"{last}/c{MANY - 1}")
    requests.clear()
    assert driver.preview(streams) == {last: "update", f"{last}/c{MANY - 1}": "create"}
    assert requests["STREAM.LIST"]
    assert max(requests["STREAM.INFO"], requests["CONSUMER.INFO"]) < MANY
    driver.up(streams)
    assert server.config(last)["max_msgs"] == 9
    assert driver.preview(streams) == {}
    driver.destroy()


def test_what_came_after_the_listing_is_neither_lost_nor_overwritten(driver, server, name):
    streams, first = many(name), f"{name}-0"
    driver.up(streams)
    driver.preview(streams)
    server.publish(f"{name}.0", 3)
    server.edit(first, max_consumers=-1, description="by hand")
    olds = driver.state[first]
    assert "2 messages" in refusal(
        driver.call, "Stream", "check", olds, olds | {"config": olds["config"] | {"max_msgs": 1}}
    )
    driver.call("Stream", "update", olds | {"claim": "another"}, olds)
    assert server.config(first)["description"] == "by hand"


def test_a_user_who_may_not_list_streams_is_refused_once(start_nats, name, requests, monkeypatch):
    monkeypatch.setenv("NATS_PASSWORD", "p")
    user = '{user: u, password: p, permissions: {publish: {deny: "$JS.API.STREAM.LIST"}}}'
    driver = Driver(
        start_nats(f"authorization {{users: [{user}]}}").url, username="u", password={"env": "NATS_PASSWORD"}
    )
    driver.up(many(name))
    assert driver.preview(many(name)) == {}
    assert requests["STREAM.LIST"] == 1
