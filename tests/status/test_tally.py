"""`eventstack status` tells of messages that a consumer never handled, even once they are gone."""

import pytest

from tests.broker.support import Nats, on_both
from tests.status.conftest import TallyingDriver
from tests.support import wait_until


def streams(name, limits=None, **consumers):
    return {name: {"subjects": [f"{name}.>"], "consumers": consumers, **(limits or {})}}


def reading(name, *subjects):
    return {"filterSubjects": [f"{name}.{each}" for each in subjects]}


def publish(server, name, subject, count, counted_by=()):
    """Waits for the counts that copy each message, since they may miss one that is dropped at once."""
    for _ in range(count):
        tallies = {each: server.info(f"{name}_tally_{each}")["state"]["last_seq"] for each in counted_by}
        server.publish(f"{name}.{subject}")
        for each, last in tallies.items():
            wait_until(lambda: server.info(f"{name}_tally_{each}")["state"]["last_seq"] > last, "the count")  # noqa: B023


def read_all(server, key):
    for _ in range(server.info(key)["num_pending"]):
        server.pull(key)


def dropped(configured):
    return {row["name"]: row["dropped"] for row in configured.status()["consumers"]}


@on_both
@pytest.mark.parametrize("retention", ["limits", "interest"])
def test_what_a_limit_drops_unread_is_a_problem_until_it_is_dismissed(configured, deploy, server, name, retention):
    config = streams(name, {"maxMsgs": 3, "retention": retention}, all={}, a=reading(name, "a"), b=reading(name, "b"))
    deploy(config)
    publish(server, name, "b", 2, ["b"])
    read_all(server, f"{name}/b")
    publish(server, name, "a", 8, ["a"])
    assert dropped(configured) == {"all": 7, "a": 5, "b": 0}
    for each in ("all", "a"):
        read_all(server, f"{name}/{each}")
    wait_until(lambda: retention == "limits" or server.messages(name) < 3, "the read messages to go")
    assert deploy(config) == {}
    cause = f"{name} dropped at least {{}} messages that it had not read"
    assert configured.causes() == {"all": cause.format(7), "a": cause.format(5)}

    for each, count in (("all", 7), ("a", 5)):
        assert f"Dismissed {count} dropped messages" in configured("dead-letters", f"b/{each}", "--dismiss", "-y").out
    assert (configured.status()["isWell"], deploy(config)) == (True, {})
    publish(server, name, "a", 4, ["a"])
    assert dropped(configured) == {"all": 1, "a": 1, "b": 0}


@pytest.mark.parametrize("limit", [{"maxAge": "1s"}, {"maxBytes": 200}, {"maxMsgsPerSubject": 1}, {"maxAge": "1d"}])
def test_each_limit_counts_and_so_does_a_purge(configured, deploy, server, name, limit):
    deploy(streams(name, limit, all={}, some=reading(name, "a", "c"), b=reading(name, "b")))
    publish(server, name, "a", 9, ["some"])
    if limit == {"maxAge": "1d"}:
        server.api(f"STREAM.PURGE.{name}")
    if "maxAge" in limit:
        wait_until(lambda: server.info(f"{name}/all")["num_pending"] == 0, "the messages to go")
    lost = 9 - server.messages(name)
    assert (dropped(configured), lost > 0) == ({"all": lost, "some": lost, "b": 0}, True)


def test_redeliveries_do_not_hide_a_drop_that_the_consumer_has_yet_to_pass(configured, deploy, server, name):
    deploy(streams(name, {"maxMsgs": 1}, all={}, a=reading(name, "a")))
    publish(server, name, "a", 1, ["a"])
    for each in ("all", "a"):
        for answer in (b"-NAK", b"-NAK", b"-NAK", b"+ACK"):
            server.request(server.pull(f"{name}/{each}", ack=False).reply, answer)
    publish(server, name, "a", 1, ["a"])
    publish(server, name, "b", 1)
    assert dropped(configured) == {"all": 1, "a": 1}


def test_a_replay_and_a_new_consumer_neither_raise_nor_end_the_alarm(configured, deploy, server, name):
    deploy(streams(name, {"maxMsgs": 3}, a=reading(name, "a")))
    publish(server, name, "a", 5, ["a"])
    read_all(server, f"{name}/a")
    assert configured("replay", "b/a", "--from-sequence=5", "-y").code == 0
    config = streams(name, {"maxMsgs": 3}, a=reading(name, "a", "b"), late={})
    deploy(config)
    assert (dropped(configured), deploy(config)) == ({"a": 2, "late": 0}, {})
    config[name]["consumers"]["a"]["maxWaiting"] = 9
    deploy(config)
    assert (dropped(configured), deploy(config)) == ({"a": 2, "late": 0}, {})


@pytest.mark.parametrize("version", ["2.15", "2.9"])
def test_a_count_survives_a_restart(configured, start_nats, name, version):
    nats, config = start_nats(version=version), streams(name, {"maxMsgs": 3}, a=reading(name, "a"))
    configured.write(brokers={"b": {"url": nats.url, "streams": config}})
    TallyingDriver(nats.url).up(config)
    for expected in (1, 5):
        with Nats(nats.url) as server:
            publish(server, name, "a", 4, ["a"])
        assert dropped(configured) == {"a": expected}
        nats.restart()


@on_both
def test_what_is_given_up_on_is_listed_without_dead_letters(configured, deploy, driver, server, name):
    def config(**settings):
        return streams(name, c={"maxDeliver": 1, **settings})

    deploy(config())
    server.publish(f"{name}.a", 2)
    server.request(server.pull(f"{name}/c", ack=False).reply, b"-NAK")
    server.pull(f"{name}/c")
    wait_until(lambda: server.messages(f"{name}_dead-letters_c"), "the advisory")
    server.api(f"STREAM.PURGE.{name}")
    for settings in ({}, {"deadLetters": True}, {}):
        configured.write(brokers={"b": {**driver.server, "streams": config(**settings)}})
        driver.up(config(**settings), [f"{name}_dead-letters_c"])
        assert configured.causes() == {"c": "it gave up on 1 message. The first, number 1, reached `maxDeliver` (1)"}
        assert driver.up(config(**settings)) == {}
    configured("dead-letters", "b/c", "--dismiss", "-y")
    assert configured.status()["isWell"]
    deploy(config(reportLosses=False))
    assert server.info(f"{name}_dead-letters_c") is None


def test_removing_the_limits_does_not_end_the_alarm(configured, deploy, server, name):
    deploy(streams(name, {"maxMsgs": 1}, listed={}, counted={}))
    server.publish(f"{name}.a")
    server.request(server.pull(f"{name}/listed", ack=False).reply, b"+TERM")
    wait_until(lambda: server.messages(f"{name}_dead-letters_listed"), "the advisory")
    server.publish(f"{name}.a")
    deploy(streams(name, listed={}, counted={}))
    assert configured.causes().keys() == {"listed", "counted"}
    for each in ("listed", "counted"):
        configured("dead-letters", f"b/{each}", "--dismiss", "-y")
    assert [each for each in server.api("STREAM.NAMES")["streams"] if each.startswith(name)] == [name]


def test_the_streams_come_back_and_go_with_their_consumer(deploy, driver, server, name):
    config, own = streams(name, {"maxAge": "1d"}, c={}, d={}), [f"{name}_tally_c", f"{name}_dead-letters_c"]
    deploy(config)
    server.delete(own[0])
    assert (deploy(config), all(map(server.info, own))) == ({"tally": "update"}, True)
    deploy(streams(name, {"maxAge": "1d"}, d={}))
    assert not any(map(server.info, own))
    driver.destroy()
    assert server.info(f"{name}_tally_d") is None


def test_someone_elses_stream_of_advisories_is_no_obstacle(configured, deploy, server, name, caplog):
    server.add(f"{name}-audit", subjects=[f"$JS.EVENT.ADVISORY.CONSUMER.*.{name}.*"])
    config = streams(name, c={"maxDeliver": 2})
    deploy(config)
    assert (f"without the stream {name}_dead-letters_c" in caplog.text, deploy(config)) == (True, {})
    assert configured.causes(severity="note") == {"c": "what it gives up on is not listed"}


def test_an_account_that_rations_streams_gets_none_and_is_told_what_nats_itself_shows(configured, start_nats, name):
    nats = start_nats(config="accounts {A {jetstream {max_streams: 9}, users: [{user: a}]}}\nno_auth_user: a")
    config = streams(name, {"maxMsgs": 3}, all={}, b=reading(name, "b") | {"maxDeliver": 2})
    configured.write(brokers={"b": {"url": nats.url, "streams": config}})
    TallyingDriver(nats.url).up(config)
    with Nats(nats.url) as server:
        assert set(server.api("STREAM.NAMES")["streams"]) - {"EVENTSTACK_OWNERS"} == {name}
        server.publish(f"{name}.a", 4)
        server.publish(f"{name}.b", 2)
        for answer in (b"-NAK", b"-NAK", b"+ACK"):
            server.request(server.pull(f"{name}/b", ack=False).reply, answer)
    assert configured.causes() == {
        "all": f"{name} dropped at least 3 messages that it had not read",
        "b": "it gave up on at least 1 message",
    }
    assert configured.causes(severity="note")["b"].endswith("because this account rations its streams")
