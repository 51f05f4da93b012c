"""`eventstack dead-letters` and `eventstack replay`, against real servers."""

import asyncio
import contextlib
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial

import nats
import pytest

from eventstack.broker.nats import redelivery
from eventstack.clients.nats.access import jetstream_for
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
    deploy(stream(name, "interest", deadLetters=False))
    live_through(server, name, "-NAK", "-NAK", "+TERM", "+ACK")
    wait_until(lambda: server.messages(name) == 2, "the stream to keep only what was given up on")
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
    wait_until(lambda: server.messages(name) == 2, "the stream to let go of the good one", 20)
    monkeypatch.setenv("EVENTSTACK_ALLOW_LOSS", f"{name}/c")
    assert configured("replay", "b/c", "--from-sequence=3", "-y").code == 0
    assert unread(server, name) == [3]


@contextlib.contextmanager
def running_reader(url, key, answers, deliver_subject=None):
    """Reads with NATS' own client, as a pod would, and gives the list of what it got."""
    got, is_ready, is_done = [], threading.Event(), threading.Event()
    stream, _, consumer = key.partition("/")

    async def read(client):
        if deliver_subject:
            pushed = await client.subscribe(deliver_subject, queue="pods")
        else:
            pulled = await client.jetstream().pull_subscribe_bind(consumer, stream)
        await client.flush()
        is_ready.set()
        while not is_done.is_set():
            with contextlib.suppress(TimeoutError):
                message = await pushed.next_msg(0.1) if deliver_subject else (await pulled.fetch(1, 0.1))[0]
                got.append((message.subject, message.metadata.sequence.stream, message.data))
                await client.request(message.reply, answers.pop(0), timeout=20)

    async def connected():
        async with await nats.connect(url) as client:
            await read(client)

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(asyncio.run, connected())
        try:
            assert is_ready.wait(30)
            yield got
        finally:
            is_done.set()
        reading.result()


@on_both
@pytest.mark.parametrize("is_pushed", [True, False], ids=["push", "pull"])
def test_a_terminated_letter_of_an_interest_stream_is_handed_to_its_reader_alone(
    configured, deploy, server, url, name, is_pushed, monkeypatch
):
    to = f"to.{name}" if is_pushed else None
    streams = stream(name, "interest", **({"deliverSubject": to, "deliverGroup": "pods"} if to else {}))
    deploy(streams)
    server.publish(f"{name}.a", 4)
    for _ in range(2):  # The other consumer is behind, so the stream still has the third.
        server.pull(f"{name}/other")
    with running_reader(url, f"{name}/c", [b"+TERM", b"+ACK", b"+TERM", b"+ACK"], to) as got:
        wait_until(lambda: len(got) == 4 and server.messages(f"{name}_dead-letters_c") == 2, "the dead letters")
    wait_until(lambda: server.messages(f"{name}_copy_b") == 4, "the copy")

    with monkeypatch.context() as patch:
        patch.setattr(redelivery, "READER_SECONDS", 1)
        assert "It stays listed. Start the reader" in configured("replay", "b/c", "-y").err
    with running_reader(url, f"{name}/c", [b"+TERM", b"+ACK", b"+ACK"], to) as got:
        ended = configured("replay", "b/c", "-y")
        assert (ended.code, "Number 1: the reader terminated it again" in ended.out) == (1, True)
        assert configured.causes()["c"].startswith("it gave up on 1 message. The first, number 1,")
        assert configured("replay", "b/c", "-y").code == 0
    assert got == [(f"{name}.a", 1, b"0"), (f"{name}.a", 3, b"2"), (f"{name}.a", 1, b"0")]
    assert (unread(server, name, "other"), server.consumers(f"{name}_copy_b")) == ([3, 4], [])
    assert (configured.status()["isWell"], deploy(streams)) == (True, {})


def test_a_letter_that_a_move_leaves_behind_is_handed_over_later(configured, deploy, server, url, name):
    deploy(stream(name, "interest"))
    live_through(server, name, "-NAK", "-NAK", "+ACK")
    assert configured("replay", "b/c", "--from-sequence=3", "-y").code == 0
    assert unread(server, name)[0] == 3
    server.api(f"STREAM.PURGE.{name}")  # NATS drops the first at a time of its own.
    with running_reader(url, f"{name}/c", [b"+ACK"]) as got:
        assert configured("replay", "b/c", "-y").code == 0
    assert got == [(f"{name}.a", 1, POISON)]


def test_a_letter_that_the_filters_leave_out_stays_listed(configured, deploy, server, name):
    deploy(stream(name, filterSubjects=[f"{name}.a", f"{name}.b"]))
    for subject in "bab":
        server.publish(f"{name}.{subject}")
        server.request(server.pull(f"{name}/c", ack=False).reply, b"+TERM")
    wait_until(lambda: server.messages(f"{name}_dead-letters_c") == 3, "the advisories")
    server.edit(f"{name}/c", filter_subjects=[f"{name}.a"])
    said = configured("replay", "b/c", "-y").out
    assert "with 1 dead letter, from number 2" in said
    assert "filters no longer let 2 dead letters (number 1, 3) through" in said
    assert unread(server, name) == [2]
    listed = json.loads(configured("dead-letters", "b/c", "--json").out)["deadLetters"]
    assert [each["number"] for each in listed] == [1, 3]


def test_recreating_keeps_the_record_of_an_adoption(configured, deploy, server, name):
    deploy({name: {}})
    server.add(f"{name}/c", deliver_policy="new")
    deploy({name: {"consumers": {"c": {"deliverPolicy": "new", "adopt": True}}}})
    server.publish(name)
    server.pull(f"{name}/c")
    find = partial(jetstream_for({"url": server.url}).consumer, name, "c")
    before = find()
    assert configured("replay", "b/c", "--from-sequence=1", "--recreate", "-y").code == 0
    assert before.adopted_from
    assert (find().mark, find().adopted_from) == (before.mark, before.adopted_from)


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
