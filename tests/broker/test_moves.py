"""A broker's `url` or login changes. The guard counts what would stay behind, against real servers."""

import pytest

from tests.broker.support import Driver, Nats, on_both, refusal, reported_losses


@pytest.fixture
def other(url, nats_url, start_nats):
    """Another server of the same version as `server`."""
    with Nats(start_nats(version="2.15" if url == nats_url else "2.9").url) as client:
        yield client


def refused(attempt, *arguments, **keys):
    return {loss.name: loss.effect for loss in reported_losses(refusal(attempt, *arguments, **keys))}


@on_both
def test_another_address_of_the_same_server_only_updates(url, driver, server, name):
    streams = {name: {"retention": "interest", "consumers": {"a": {}}}}
    driver.up(streams)
    server.publish(name, 3)
    server.pull(f"{name}/a")
    driver.server["url"] = url.replace("127.0.0.1", "localhost")
    assert set(driver.up(streams, while_pods_roll=lambda: server.publish(name, 2)).values()) == {"update"}
    assert server.info(f"{name}/a")["num_pending"] == 4


def test_a_move_needs_consent_and_deletes_nothing(driver, server, other, name, caplog):
    streams = {name: {"consumers": {"a": {}}}}
    driver.up(streams)
    server.publish(name, 3)
    driver.server["url"] = other.url
    assert "behind on another server, with 3 messages" in refusal(driver.preview, streams)
    driver.up(streams, allow=[name])
    assert [loss.name for loss in reported_losses(caplog.text)] == [name]
    assert driver.up(streams) == {}
    driver.destroy()
    assert server.messages(name) == 3


@on_both
@pytest.mark.parametrize("written_to_the_copy", [0, 70])
def test_what_came_after_a_snapshot_is_counted(driver, server, other, name, written_to_the_copy):
    streams = {name: {"consumers": {"a": {}}}}
    driver.up(streams)
    server.publish(name, 20)
    other.restore(server.snapshot(name))
    server.publish(name, 50)
    other.publish(name, written_to_the_copy)
    driver.server["url"] = other.url
    for wanted in (streams, {}):
        [effect] = refused(driver.preview, wanted).values()
        assert effect.startswith(f"leaves stream {name} behind on another server, with 50 messages on ")


@on_both
def test_a_complete_copy_needs_no_consent_although_the_new_pods_empty_it(driver, server, other, name):
    streams = {name: {"retention": "interest", "consumers": {"a": {}}}}
    driver.up(streams)
    server.publish(name, 2)
    other.restore(server.snapshot(name))
    driver.server["url"] = other.url
    driver.up(streams, while_pods_roll=lambda: [other.pull(f"{name}/a") for _ in range(2)])
    assert driver.up(streams) == {}


@on_both
@pytest.mark.parametrize("retention", ["limits", "interest"])
def test_a_position_that_the_copy_lacks_is_a_loss(driver, server, other, name, retention):
    streams = {name: {"retention": retention, "consumers": {"a": {}, "idle": {}}}}
    driver.up(streams)
    server.publish(name, 5)
    other.restore(server.snapshot(name))
    for _ in range(3):
        server.pull(f"{name}/a")
    driver.server["url"] = other.url
    [(lost, effect)] = refused(driver.preview, streams).items()
    assert (lost, "up to 3 messages that it has handled" in effect) == (f"{name}/a", True)


def test_a_move_while_empty_is_guarded_on_its_way_back(url, driver, server, other, name):
    streams = {name: {"retention": "interest", "consumers": {"a": {}}}}
    driver.up(streams)
    driver.server["url"] = other.url
    driver.up(streams)
    other.publish(name, 2)
    driver.server["url"] = url
    assert "with 2 messages" in refused(driver.preview, streams)[name]
    for _ in range(2):
        other.pull(f"{name}/a")
    driver.up(streams)


def test_the_way_back_from_a_server_that_is_down_needs_consent(url, driver, start_nats, name):
    second = start_nats()
    driver.up({name: {}})
    driver.server["url"] = second.url
    driver.up({name: {}})
    second.stop()
    driver.server["url"] = url
    assert "any messages" in refused(driver.preview, {name: {}})[name]


def test_what_old_pods_publish_during_the_move_stops_every_run_until_it_is_read(driver, server, other, name):
    streams = {name: {"retention": "interest", "consumers": {"a": {}}}}
    driver.up(streams)
    driver.server["url"] = other.url
    assert "with 2 messages" in refused(driver.up, streams, while_pods_roll=lambda: server.publish(name, 2))[name]
    other.publish(name)
    assert list(refused(driver.preview, streams)) == [name]
    for _ in range(2):
        server.pull(f"{name}/a")
    driver.up(streams)


@on_both
@pytest.mark.parametrize("is_external", [False, True])
def test_a_variable_that_leads_to_a_copy_needs_consent(url, server, other, name, monkeypatch, is_external):
    driver, streams = Driver({"env": "NATS_URL"}), {name: {"external": is_external, "consumers": {"a": {}}}}
    monkeypatch.setenv("NATS_URL", url)
    if is_external:
        server.add(name)
    driver.up(streams)
    other.restore(server.snapshot(name))
    monkeypatch.setenv("NATS_URL", other.url)
    assert "any messages" in refused(driver.preview, streams)[f"{name}/a" if is_external else name]


def test_a_variable_that_leads_to_the_same_server_needs_none(start_nats, monkeypatch, caplog):
    nats, driver = start_nats(), Driver({"env": "NATS_URL"})
    monkeypatch.setenv("NATS_URL", nats.url)
    for limit in (1, 2):
        streams = {"orders": {"maxAge": f"{limit}h", "consumers": {"a": {"ackWait": f"{limit}m"}}}}
        driver.up(streams)
        nats.restart()
    monkeypatch.setenv("NATS_URL", nats.url.replace("127.0.0.1", "localhost"))
    assert driver.up(streams) == {}
    assert "did not keep" not in caplog.text


def test_a_login_to_another_account_is_a_move(start_nats, monkeypatch):
    accounts = "A: {jetstream: {}, users: [{user: a, password: x}, {user: a2, password: x}]}"
    url = start_nats(f"accounts {{{accounts}, B: {{jetstream: {{}}, users: [{{user: b, password: x}}]}}}}").url
    monkeypatch.setenv("PASSWORD", "x")
    driver = Driver(url, username="a", password={"env": "PASSWORD"})
    driver.up({"orders": {}})
    with Nats(url, user="a", password="x") as server:
        server.publish("orders", 3)
    driver.server["username"] = "a2"
    driver.up({"orders": {}})
    driver.server["username"] = "b"
    assert "in another account, with 3 messages" in refused(driver.preview, {"orders": {}})["orders"]
