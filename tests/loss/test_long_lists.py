"""A long list of what holds data is stored as text, and guards as a short one does."""

import pulumi

from eventstack.guard.inventory import PACKED_FROM, GuardProperties, packed
from eventstack.guard.resources import GuardHandler, InventoryHandler
from tests.broker.support import Nats

ITEMS = {f"Stream s{n}": {"stream": f"s{n}"} for n in range(PACKED_FROM)}


def test_the_tree_of_an_earlier_release_is_no_change():
    olds, news = (GuardProperties(components={"b": each}) for each in ({"items": ITEMS}, packed({"items": ITEMS})))
    assert olds != news
    assert not any(handler.diff(olds, news).changes for handler in (InventoryHandler(), GuardHandler()))


def test_a_list_with_an_output_stays_a_tree():
    component = {"items": ITEMS | {"Stream x": {"stream": object.__new__(pulumi.Output)}}}
    assert packed(component) is component


def test_a_removal_and_a_destroy_are_refused(project, start_nats):
    url = start_nats().url
    streams = {f"s{n}": {"storage": "memory"} for n in range(PACKED_FROM + 1)}
    deployment = project({"brokers": {"b": {"url": url, "streams": streams}}})
    deployment.up()
    [inventory] = (each for each in deployment.resources() if each["type"].endswith(":Inventory"))
    assert isinstance(inventory["outputs"]["components"]["BrokerComponent/b"]["items"], str)
    with Nats(url) as server:
        server.publish(server.config("s7")["subjects"][0].replace(">", "x"), 3)
        del deployment.config["brokers"]["b"]["streams"]["s7"]
        for refused in (deployment.preview(check=False), deployment.destroy(check=False)):
            assert "deletes stream s7, 3 messages" in refused.text
        assert len(set(server.api("STREAM.NAMES")["streams"]) - {"EVENTSTACK_OWNERS"}) == PACKED_FROM + 1
