"""`eventstack dead-letters` and `eventstack replay`, against real servers."""

import io
import json
from datetime import UTC, datetime

import pytest

from tests.broker.support import Driver, Nats, on_both
from tests.support import wait_until

POISON = b"\x1b[2Jpoison\n\xff"


def stream(name, retention="limits", **settings):
    own = {"filterSubjects": [f"{name}.a"], "maxDeliver": 1, "deadLetters": True, **settings}
    return {name: {"subjects": [f"{name}.>"], "retention": retention, "consumers": {"c": own, "other": {}}}}


def live_through(server, name, *fates):
    """Publishes a message for each, with one for others after it, and has `c` answer so. They get the odd numbers."""
    for index, fate in enumerate(fates):
        server.request(f"{name}.a", b"%d" % index if fate == "+ACK" else POISON)
        server.publish(f"{name}.b")
    for fate in filter(None, fates):
        server.request(server.pull(f"{name}/c", ack=False).reply, fate.encode())
    dead = sum(fate in ("+TERM", "-NAK") for fate in fates)
    wait_until(lambda: server.messages(f"{name}_dead-letters_c") == dead, "the advisories")
    for _ in range(2 * len(fates)):
        server.pull(f"{name}/other")


def unread(server, name, consumer="c"):
    count = server.info(f"{name}/{consumer}")["num_pending"]
    return [server.pull(f"{name}/{consumer}").metadata.sequence.stream for _ in range(count)]


@on_both
def test_a_dead_letter_is_shown_and_replayed_to_its_consumer_alone(configured, deploy, server, name):
    deploy(stream(name))
    live_through(server, name, "+ACK", "+TERM", "+ACK", None)
    assert configured.causes() == {"c": "it gave up on 1 message. The first, number 3, was terminated by its reader"}
    assert f"{name}.a 12B was terminated by its reader" in " ".join(configured("dead-letters", "b/c").out.split())
    assert configured("dead-letters", "b/c", 3).out.endswith("\n\\x1b[2Jpoison\n\\xff\n")
    assert json.loads(configured("dead-letters", f"b/{name}/c", 3, "--json").out)["bodyBase64"] == "G1sySnBvaXNvbgr/"

    is_old = "metadata" not in server.config(name)
    if is_old:
        assert "NATS 2.9.10 cannot move a consumer back" in configured("replay", "b/c", "--yes").err
    replay = ["replay", "b/c", *(["--recreate"] if is_old else [])]
    asked = configured(*replay)
    assert "will read 2 messages again, with 1 dead letter, from number 3" in asked.out
    assert (asked.code, "`--yes`" in asked.err, server.info(f"{name}/c")["num_pending"]) == (1, True, 1)
    assert configured(*replay, "--yes").code == 0
    assert (deploy(stream(name)), server.consumers(name)) == ({}, ["c", "other"])
    assert (unread(server, name), unread(server, name, "other")) == ([3, 5, 7], [])
    assert configured.status()["isWell"]
    assert "has no dead letters" in configured("replay", "b/c").err


def test_a_replay_from_a_time_or_a_number_skips_nothing_and_leaves_earlier_dead_letters(
    configured, deploy, server, name, monkeypatch
):
    deploy(stream(name, maxDeliver=5))
    live_through(server, name, "+TERM", "+ACK", "+TERM", "+WPI", "+ACK", None)
    assert "would skip number 7" in configured("replay", "b/c", "--from-sequence=9", "-y").err
    for late in ("--from-sequence=11", f"--from-time={datetime.now(UTC).isoformat()}"):
        assert "has read only as far as number" in configured("replay", "b/c", late, "-y").err
    since = server.api(f"STREAM.MSG.GET.{name}", {"seq": 2})["message"]["time"]
    for answer, code in (("\n", 1), ("y\n", 0)):
        monkeypatch.setattr("sys.stdin", type("Terminal", (io.StringIO,), {"isatty": lambda _: True})(answer))
        assert configured("replay", "b/c", f"--from-time={since}").code == code
    assert unread(server, name) == [3, 5, 7, 9, 11]
    assert [each["number"] for each in json.loads(configured("dead-letters", "b/c", "--json").out)["deadLetters"]] == [
        1
    ]

    server.api(f"STREAM.PURGE.{name}", {"seq": 9})
    assert "no longer holds 1 dead letter (number 1): it now starts at number 9" in configured("replay", "b/c").err
    said = configured("replay", "b/c", "--from-time=1h", "-y").out
    assert "will read 2 messages again, from number 9" in said
    assert "no longer holds anything before number 9" in said
    assert "(no longer held)" in configured("dead-letters", "b/c").out
    assert configured("dead-letters", "b/c", "--dismiss").code == 1
    assert configured("dead-letters", "b/c", 1, "--dismiss", "-y").out.endswith("Dismissed 1 dead letter.\n")
    assert configured.status()["isWell"]


def test_an_interest_stream_loses_nothing_unasked(configured, deploy, server, name, monkeypatch):
    deploy(stream(name, "interest"))
    live_through(server, name, "-NAK", "-NAK", "+TERM", "+ACK")
    wait_until(lambda: server.messages(name) == 2, "the stream to keep only what was given up on")
    assert "poison" in configured("dead-letters", "b/c", 5).out
    assert "no longer holds any message" in configured("replay", "b/c", "--from-sequence=5", "-y").err
    assert f"EVENTSTACK_ALLOW_LOSS={name}/c" in configured("replay", "b/c", "--from-sequence=3", "-y").err
    said = configured("replay", "b/c", "-y").out
    assert "will read up to 2 messages again, with 2 dead letters" in said
    assert "no longer holds 1 dead letter (number 5)" in said
    assert (server.messages(name), server.info(f"{name}/c")["num_pending"]) == (2, 2)

    for _ in range(2):
        server.request(server.pull(f"{name}/c", ack=False).reply, b"-NAK")
    server.publish(f"{name}.a")
    for consumer in ("c", "other"):  # NATS gives up on a message when it is next asked for one
        server.pull(f"{name}/{consumer}")
    wait_until(lambda: server.messages(f"{name}_dead-letters_c") == 3, "both to be dead letters again", 20)
    wait_until(lambda: server.messages(name) == 2, "the mirror to let go of the good one", 20)
    monkeypatch.setenv("EVENTSTACK_ALLOW_LOSS", f"{name}/c")
    assert configured("replay", "b/c", "--from-sequence=3", "-y").code == 0
    assert unread(server, name) == [3]


def test_a_consumer_that_the_server_cannot_move_is_made_again_only_on_request(configured, deploy, server, name):
    deploy(stream(name, deliverPolicy="new"))
    live_through(server, name, "+ACK", "+TERM")
    assert "with `deliverPolicy: new`" in configured("replay", "b/c", "-y").err
    deploy(stream(name, deliverPolicy="new", paused=True))
    assert "It is paused" in configured("replay", "b/c", "--recreate", "-y").out
    assert server.info(f"{name}/c")["paused"]
    assert deploy(stream(name, deliverPolicy="new", paused=True)) == {}
    deploy(stream(name, deliverPolicy="new"))
    assert unread(server, name) == [3]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["replay", "c"], "is not STACK/CONSUMER"),
        (["replay", "b/othr"], "Did you mean `other`?"),
        (["replay", "b/c", "--from-time", "2026-01-31T08:00"], "with its zone"),
        (["replay", "b/c", "--from-sequence", "0"], "not a whole number"),
        (["dead-letters", "b/other"], "set `deadLetters: true`"),
        (["dead-letters", "b/c", "4"], "number 4 is no dead letter"),
        (["dead-letters", "b/c", "--raw"], "Give a NUMBER"),
        (["status", "--max-lag", "5"], "this is not a duration"),
    ],
)
def test_bad_input_says_what_to_do(configured, deploy, name, arguments, said):
    deploy(stream(name))
    ended = configured(*arguments)
    assert (ended.code, said in ended.err) == (1, True)


def test_another_environments_consumer_is_left_alone(configured, driver, url, name):
    driver.owner = "shop/prod"
    driver.up(stream(name))
    configured.write(brokers={"b": {"url": url, "streams": stream(name)}})
    assert "belongs to the Pulumi stack shop/prod" in configured("replay", "b/c", "--from-sequence=1", "-y").err


def test_a_cluster_pauses_and_replays_too(configured, start_nats, name):
    cluster = start_nats(nodes=3)
    driver = Driver(f"{cluster.url}?replicas=3")
    configured.write(brokers={"b": {**driver.server, "streams": stream(name)}})
    driver.up(stream(name))
    with Nats(cluster.leader().url) as server:
        live_through(server, name, "+TERM", "+ACK")
        driver.up(stream(name, paused=True))
        wait_until(lambda: server.info(f"{name}/c").get("paused"), "the pause", 20)
        driver.up(stream(name))
        assert "will read 2 messages again" in configured("replay", "b/c", "-y").out
        assert (unread(server, name), unread(server, name, "other")) == ([1, 3], [])
        assert (driver.up(stream(name)), configured.causes()) == ({}, {})
