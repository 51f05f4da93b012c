"""A three-node cluster."""

import pytest

from eventstack.clients.nats import jetstream as client
from eventstack.clients.nats.access import jetstream_for
from tests.broker.support import Driver, Nats, refusal
from tests.support import wait_until


@pytest.fixture
def nodes(start_nats):
    return start_nats(nodes=3)


def test_replicas_go_from_one_to_three_in_place_and_an_election_is_waited_out(nodes):
    driver = Driver(",".join(nodes.urls))
    streams = {"orders": {"retention": "interest", "replicas": 1, "consumers": {"c": {}}}}
    driver.up(streams)
    with Nats(nodes.url) as server:
        server.publish("orders", 10)
        streams["orders"]["replicas"] = 3
        assert driver.up(streams) == {"orders": "update"}

        def copies():
            groups = [server.info(key)["cluster"].get("replicas", ()) for key in ("orders", "orders/c")]
            return [replica for group in groups for replica in group if replica["current"]]

        wait_until(lambda: len(copies()) == 4, "the replicas to catch up")
        assert server.messages("orders") == 10
    assert driver.up(streams) == {}

    nodes.leader().kill()
    streams["orders"]["maxAge"] = "1h"
    assert driver.up(streams) == {"orders": "update"}
    assert "deletes stream orders, 10 messages" in refusal(driver.preview, {})


def test_a_stream_on_a_dead_node_is_never_taken_for_absent(nodes, monkeypatch):
    first = Driver(nodes.url)
    first.up({"lonely": {}})
    holder = jetstream_for({"url": nodes.url}).stream("lonely").info["cluster"]["leader"]
    survivor = next(server for server in nodes.servers if server.name != holder)
    first.server["url"] = survivor.url
    first.up({"lonely": {}})
    next(server for server in nodes.servers if server.name == holder).kill()
    monkeypatch.setattr(client, "CLUSTER_RETRY_SECONDS", 1)
    assert "did not serve STREAM.INFO.lonely" in refusal(first.up, {})
    assert "lonely" in first.state


def test_the_run_goes_on_when_its_only_address_dies(nodes):
    Driver(nodes.url).up({"a": {"replicas": 3}})
    jetstream = jetstream_for({"url": nodes.url})
    nodes.servers[0].kill()
    assert jetstream.stream("a").config["num_replicas"] == 3
