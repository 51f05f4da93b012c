"""Clusters of NATS servers."""

import pytest

from eventstack.clients.nats import jetstream as client
from eventstack.clients.nats.access import jetstream_for
from tests.broker.credentials import operator_setup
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
    lonely = {"lonely": {"replicas": 1}}
    first.up(lonely)
    holder = jetstream_for({"url": nodes.url}).stream("lonely").info["cluster"]["leader"]
    survivor = next(server for server in nodes.servers if server.name != holder)
    first.server["url"] = survivor.url
    first.up(lonely)
    next(server for server in nodes.servers if server.name == holder).kill()
    monkeypatch.setattr(client, "CLUSTER_RETRY_SECONDS", 1)
    assert "did not serve STREAM.INFO.lonely" in refusal(first.up, {})
    assert "lonely" in first.state


def test_the_run_goes_on_when_its_only_address_dies(nodes):
    Driver(nodes.url).up({"a": {"replicas": 3}})
    jetstream = jetstream_for({"url": nodes.url})
    nodes.servers[0].kill()
    assert jetstream.stream("a").config["num_replicas"] == 3


def test_a_new_stream_gets_three_replicas_and_an_existing_one_keeps_its_own(nodes):
    driver, keys = Driver(nodes.url), {"buckets": {"carts": {}}}
    streams = {
        "new": {"retention": "interest", "consumers": {"c": {"maxDeliver": 3, "deadLetters": True}}},
        "old": {"adopt": True},
        "single": {"replicas": 1},
    }
    with Nats(nodes.url) as server:

        def replicas():
            return {name: server.config(name)["num_replicas"] for name in server.api("STREAM.NAMES")["streams"]}

        server.add("old")
        driver.up(streams, **keys)
        assert {name for name, count in replicas().items() if count != 3} == {"old", "single"}
        assert {"new", "KV_carts", "new_copy_b", "new_dead-letters_c"} <= replicas().keys()
        assert driver.up(streams, **keys) == {}

        streams["old"] = {"maxAge": "1h"}
        driver.up(streams, **keys)
        assert replicas()["old"] == 1

        streams |= {"old": {"storage": "memory"}, "single": {}}
        assert driver.up(streams, ["old"], **keys) == {"old": "replace", "single": "update"}
        assert set(replicas().values()) == {3}
        assert driver.up(streams, **keys) == {}


def test_a_cluster_of_two_gives_what_it_can(start_nats, monkeypatch, caplog):
    monkeypatch.setattr(client, "_JOINING_SECONDS", 0)
    url = start_nats(nodes=2).url
    driver = Driver(url)
    driver.up({"a": {}})
    assert jetstream_for({"url": url}).stream("a").config["num_replicas"] == 2
    assert "cannot have 3 replicas" in caplog.text
    assert driver.up({"a": {}}) == {}


def test_an_account_with_only_a_tier_for_one_replica(start_nats, monkeypatch, caplog):
    config, creds = operator_setup(tiers=["R1"])
    monkeypatch.setenv("CREDS", creds)
    driver = Driver(start_nats(config, nodes=3).url, creds={"env": "CREDS"})
    driver.up({"a": {}})
    assert jetstream_for(driver.state["a"]["server"]).stream("a").config["num_replicas"] == 1
    assert "replicas" not in caplog.text
