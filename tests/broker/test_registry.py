"""Owners are recorded in a stream of their own, so that programs can go on declaring theirs."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from nats.js.errors import BadRequestError

from eventstack.broker.nats.streams import STREAM_KIND
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import AssetMark
from eventstack.model.problems import EventstackError
from tests.broker.credentials import operator_setup
from tests.broker.support import REGISTRY, Driver, Nats, on_both, on_old, refusal


def start_application(server, name, **consumer):
    """Declares its stream, its consumer and its buckets with the official client, as many programs do at each start."""

    async def declare():
        await server.jetstream.add_stream(name=name, subjects=[f"{name}.>"])
        await server.jetstream.add_consumer(name, durable_name="reader", **consumer)
        await server.jetstream.create_key_value(bucket=name)
        await server.jetstream.create_object_store(f"{name}-files")

    server.wait(declare())


@on_both
@pytest.mark.parametrize("is_adopted", [False, True])
def test_a_program_that_declares_its_own_starts_and_causes_no_change(url, nats_url, driver, server, name, is_adopted):
    streams = {name: {"subjects": [f"{name}.>"], "consumers": {"reader": {}}}}
    # These are the client's own defaults. NATS 2.9 ignores the second.
    carts = {"allowDirect": False} | ({"allowMsgTtl": True} if url == nats_url else {})
    buckets = {name: carts, f"{name}-files": {"type": "objectStore"}}
    if is_adopted:
        start_application(server, name)
    driver.up(streams, buckets=buckets, adopt=is_adopted)
    start_application(server, name)
    assert driver.up(streams, buckets=buckets, adopt=is_adopted) == {}
    assert "belongs to the Pulumi stack shop/test" in refusal(Driver(server.url, "shop/other").preview, streams)


@on_both
def test_a_program_that_keeps_writing_other_settings_is_named(driver, server, name, caplog):
    streams = {name: {"subjects": [f"{name}.>"], "consumers": {"reader": {"maxDeliver": 5}}}}
    driver.up(streams)
    for is_named in (False, True):
        start_application(server, name, max_deliver=9)
        assert driver.up(streams) == {f"{name}/reader": "update"}
        assert ("has a second writer, which has set `maxDeliver: 9` again" in caplog.text) == is_named


@pytest.mark.parametrize(
    ("url", "mark"),
    [
        ("2.15", {"metadata": {"eventstack.dev/owner": "shop/test", "eventstack.dev/claim": "CLAIM"}}),
        ("2.9", {"description": "[eventstack owner=shop/test claim=CLAIM]"}),
    ],
    indirect=["url"],
)
def test_the_next_up_moves_a_mark_out_of_the_config(driver, server, name, mark):
    streams, keys = {name: {"consumers": {"reader": {}}}}, (name, f"{name}/reader")
    driver.up(streams)
    server.publish(name, 3)
    server.pull(f"{name}/reader")
    for key in keys:
        server.erase_mark(key)
        server.edit(key, **json.loads(json.dumps(mark).replace("CLAIM", driver.state[key]["claim"])))
    assert driver.preview(streams) == dict.fromkeys(keys, "update")
    assert server.mark(name) is None
    driver.up(streams)
    assert [("eventstack" in str(server.config(key)), server.mark(key)["owner"]) for key in keys] == [
        (False, "shop/test")
    ] * 2
    assert (driver.up(streams), server.info(f"{name}/reader")["num_pending"]) == ({}, 2)


@on_both
def test_of_many_that_create_at_once_one_is_the_owner(url, server, name):
    def create(owner):
        try:
            return jetstream_for({"url": url}).write(name, None, {}, AssetMark(owner, "a"), is_new=True).owner
        except EventstackError:
            return None

    with ThreadPoolExecutor(8) as pool:
        winners = list(filter(None, pool.map(create, [f"shop/pr-{number}" for number in range(8)])))
    assert winners == [server.mark(name)["owner"]]


@pytest.mark.parametrize("is_created", [False, True])
def test_a_run_that_is_killed_between_the_two_writes_is_finished(url, driver, server, name, is_created):
    put = JetStream.write

    def killed(self, stream, *rest, **keys):
        written = put(self, stream, *rest, **keys) if is_created or stream == REGISTRY else None
        if stream == name:
            raise KeyboardInterrupt
        return written

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(JetStream, "write", killed)
        driver.up({name: {}})
    assert driver.up({name: {}}) == {name: "create"}
    assert server.mark(name)["created"] == server.info(name)["created"]


@on_both
def test_a_restored_stream_stays_ours_and_the_registry_goes_with_the_last_one(url, nats_url, start_nats):
    nats = start_nats(version="2.15" if url == nats_url else "2.9")
    driver, streams = Driver(nats.url), {"orders": {"consumers": {"reader": {}}}}
    with Nats(nats.url) as server:
        driver.preview(streams, ephemeral=True)
        assert server.info(REGISTRY) is None
        driver.up(streams, ephemeral=True)
        server.publish("orders", 2)
        snapshot = server.snapshot("orders")
        server.delete("orders")
        server.restore(snapshot)
        driver.up(streams, ephemeral=True)
        for limit in ("1h", "2h"):  # This changes an older server's times of creation.
            nats.restart()
            streams["orders"]["maxAge"] = limit
            driver.up(streams, ephemeral=True)
    assert driver.up(streams, ephemeral=True) == {}
    driver.destroy()
    assert nats.monitor("jsz")["streams"] == 0


def test_an_account_with_tiers_that_require_a_size(start_nats, monkeypatch):
    config, creds = operator_setup(tiers=["R1", "R3"], max_bytes_required=True)
    monkeypatch.setenv("CREDS", creds)
    driver = Driver(start_nats(config, nodes=3).url, creds={"env": "CREDS"})
    assert "Set `maxBytes`" in refusal(driver.preview, {"a": {}})
    driver.up({"a": {"maxBytes": "1Mi", "consumers": {"c": {}}}})
    assert driver.up({"a": {"maxBytes": "1Mi", "consumers": {"c": {}}}}) == {}
    assert jetstream_for(driver.state["a"]["server"]).stream(REGISTRY).config["num_replicas"] == 3


def account(start_nats, limits="", permissions=""):
    settings = f"jetstream: {{{limits}}}, users: [{{user: a, permissions: {{{permissions}}}}}]"
    return start_nats(f"accounts {{A: {{{settings}}}}}\nno_auth_user: a").url


def test_the_preview_counts_the_registry_among_an_accounts_streams(start_nats):
    driver = Driver(account(start_nats, limits="max_streams: 2"))
    assert "needs at least 3, counting EVENTSTACK_OWNERS" in refusal(driver.preview, {"a": {}, "b": {}})
    driver.up({"a": {}})
    assert driver.up({"a": {"storage": "memory"}}, ["a"]) == {"a": "replace"}
    assert "room for 0 more streams" in refusal(driver.preview, {"b": {}})


@pytest.mark.parametrize(
    ("permissions", "step"),
    [('publish: "$JS.API.>"', "up"), ('publish: {deny: "$JS.API.STREAM.MSG.GET.>"}', "preview")],
)
def test_a_login_that_cannot_use_the_registry_is_told_what_it_needs(start_nats, permissions, step):
    url = account(start_nats, permissions=permissions)
    assert "`_EVENTSTACK.owners.>`" in refusal(getattr(Driver(url), step), {"a": {}})
    assert jetstream_for({"url": url}).streams_on("a") == []


@on_old
def test_a_consumer_that_is_made_again_at_its_position_has_no_note_of_ours(driver, server, name):
    driver.up({name: {"consumers": {"reader": {}}}})
    server.publish(name, 3)
    server.pull(f"{name}/reader")
    streams = {name: {"consumers": {"reader": {"maxWaiting": 9}}}}
    driver.up(streams)
    config = server.config(f"{name}/reader")
    assert (config["opt_start_seq"], "eventstack" in str(config), driver.up(streams)) == (2, False, {})


def test_the_error_of_a_program_that_wants_other_settings_gets_the_keys_to_set(driver, server, name):
    driver.up({name: {"subjects": [f"{name}.>"], "retention": "interest"}})
    with pytest.raises(BadRequestError) as crash:
        start_application(server, name)
    assert "`replicas: 1`" in STREAM_KIND.advise_on_crash(f"The end of its log:\n  {crash.value}")
    assert STREAM_KIND.advise_on_crash("It wrote no log.") is None


def test_an_older_server_that_forgets_a_consumers_time_leaves_it_ours(start_nats):
    nats = start_nats(version="2.9")
    driver = Driver(nats.url)
    for wait in ("1m", "2m"):
        driver.up({"orders": {"consumers": {"reader": {"ackWait": wait}}}})
    time.sleep(1)  # A record allows for a difference of less.
    nats.restart()
    assert jetstream_for({"url": nats.url}).consumer("orders", "reader").owner == "shop/test"
