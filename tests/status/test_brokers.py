"""`eventstack status` of streams and consumers, against real servers."""

import contextlib
import json
import os
import pty
import re
import socket
import subprocess
import sys

import pytest

from eventstack.cli.display import escaped
from tests.broker.support import on_both, on_old, refusal
from tests.support import wait_until

AT_ONCE = ("--max-lag", "1ms")


@on_both
def test_each_consumer_shows_its_backlog_and_why_it_is_behind(configured, deploy, server, name):
    consumers = {
        each: {"filterSubjects": [f"{name}.{each}"], "ackWait": "100ms"} for each in ("idle", "unread", "stuck")
    }
    consumers["deaf"] = {"filterSubjects": [f"{name}.deaf"], "ackWait": "100ms", "deliverSubject": f"to.{name}"}
    deploy({name: {"subjects": [f"{name}.>"], "consumers": consumers}})
    assert configured("status").out.startswith("test: all is well\n")

    server.publish(f"{name}.unread", 3)
    assert configured.causes(severity="note") == {"unread": "messages wait, and nobody reads it at the moment"}
    assert configured.status()["isWell"]
    server.publish(f"{name}.deaf")
    server.subscribe(f"to.{name}")
    wait_until(lambda: server.info(f"{name}/deaf")["num_redelivered"], "a second delivery")
    causes = configured.causes(*AT_ONCE)
    assert causes.keys() == {"unread", "deaf"}
    assert causes["unread"].startswith("nobody reads it: 3 messages waiting, the oldest for ")
    assert causes["deaf"].startswith("its reader keeps failing on 1 message, from number 4 on")
    rows = {row["name"]: row for row in configured.status()["consumers"]}
    figures = {key: (row["backlog"], row["redelivered"], row["isRead"]) for key, row in rows.items()}
    assert figures == {"idle": (0, 0, False), "stuck": (0, 0, False), "unread": (3, 0, False), "deaf": (1, 1, True)}
    assert rows["idle"]["oldestSeconds"] is None
    assert [rows["deaf"][key] for key in ("position", "readers")] == [0, 1] and rows["deaf"]["deliveries"] > 1


def test_limits_absence_and_a_rival(configured, deploy, server, name):
    limited = {"maxMsgs": 10}
    streams = {f"{name}-ring": limited, f"{name}-full": limited | {"discard": "new"}, f"{name}-gone": {}, name: {}}
    streams[f"{name}-queue"] = limited | {"retention": "workqueue"}
    deploy(streams, buckets={name: {"maxBytes": "1Ki"}})
    for stream in ("ring", "full", "queue"):
        server.publish(f"{name}-{stream}", 9)
    server.request(f"$KV.{name}.key", b"x" * 900)
    server.delete(f"{name}-gone")
    server.edit(name, metadata={"eventstack.dev/owner": "shop/other"})
    found = {
        (thing["kind"], thing["name"].removeprefix(name)): each["cause"]
        for each in configured.status()["findings"]
        for thing in each["about"]
    }
    assert found.pop(("bucket", "")).endswith("of its `maxBytes`, and at that limit it refuses what is written")
    assert found == {
        ("stream", "-full"): "it is at 90% of its `maxMsgs`, and at that limit it refuses what is written",
        ("stream", "-queue"): "it is at 90% of its `maxMsgs`, and at that limit it drops messages that nobody has read",
        ("stream", "-gone"): "not found",
        ("stream", ""): "marked as belonging to shop/other",
    }
    assert [f"b/{name}-ring", "ok", "9", "of", "10"] in [
        line.split()[:5] for line in configured("status").out.split("\n")
    ]


def test_a_source_that_is_down_or_silent_is_unknown_and_hides_no_other(configured, deploy, url, name, monkeypatch):
    deploy({name: {}})
    monkeypatch.setenv("PASSWORD", "s3cret")
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        brokers = {"b": {"url": url, "streams": {name: {}}}}
        for key, each in (("silent", silent), ("down", closed)):
            login = {"username": "app", "password": {"env": "PASSWORD"}}
            address = f"nats://127.0.0.1:{each.getsockname()[1]}"
            brokers[key] = {"url": address, **login, "streams": {f"{key}{number}": {} for number in range(20)}}
        configured.write(brokers=brokers)
        report = configured.status("--timeout", "1s")
    assert "s3cret" not in json.dumps(report)
    assert [(row["name"], row["state"]) for row in report["streams"]] == [(name, "ok")]
    down, quiet = report["findings"]
    assert [(each["severity"], len(each["about"])) for each in (down, quiet)] == [("unknown", 20)] * 2
    assert ("refused" in down["cause"], "no answer came within 1 s" in quiet["cause"]) == (True, True)
    assert configured.status("b")["isWell"]
    assert "Did you mean `silent`?" in configured("status", "silnet").err


def test_a_stack_whose_streams_are_in_the_older_mode_is_read_in_that_mode(configured, driver, url, name):
    stack = {"name": name, "publishers": ["ledger"], "consumers": {"search": {"from": ["ledger"]}}}
    driver.up({}, stack=stack | {"mode": "OneStreamByService"})
    configured.write(brokers={"b": {"url": url, "stack": stack}})
    report = configured.status()
    assert (report["isWell"], [row["name"] for row in report["streams"]]) == (True, [f"{name}-ledger"])


def test_paused_holds_a_consumer_until_the_config_lets_it_go(configured, deploy, driver, server, url, name):
    def stream(**settings):
        return {name: {"consumers": {"c": settings}}}

    deploy(stream())
    server.publish(name, 2)
    server.pull(f"{name}/c")
    configured.write(brokers={"b": {"url": url, "streams": stream(paused=True)}})
    assert configured.causes() == {"c": "the config pauses it, but it is not paused"}
    assert deploy(stream(paused=True)) == {f"{name}/c": "update"}
    assert server.info(f"{name}/c")["paused"]
    assert (deploy(stream(paused=True)), configured.status(*AT_ONCE)["isWell"]) == ({}, True)
    server.api(f"CONSUMER.PAUSE.{name}.c")
    assert deploy(stream(paused=True)) == {f"{name}/c": "update"}
    assert deploy(stream()) == {f"{name}/c": "update"}
    assert server.pull(f"{name}/c").data == b"1"

    server.api(f"CONSUMER.PAUSE.{name}.c", {"pause_until": "2100-01-01T00:00:00Z"})
    assert (deploy(stream()), configured.causes()) == ({}, {"c": "it is paused, though not in the config"})


def test_a_review_says_that_a_consumer_is_paused_or_resumed(configured):
    def change(paused):
        streams = {"audit": {"consumers": {"c": {"paused": paused}}}}
        configured.write(brokers={"b": {"url": "nats://nats.infra.svc:4222", "streams": streams}})
        said = configured("review", "--base", "HEAD", "--format", "terminal").out
        commit = "git init -q && git add -A && git -c user.name=t -c user.email=t@example.com commit -qm ."
        subprocess.run(commit, shell=True, check=True)
        return said

    _, paused, resumed = map(change, (False, True, False))
    assert ("pauses consumer audit/c" in paused, "resumes consumer audit/c" in resumed) == (True, True)
    assert "pauseUntil" not in paused + resumed


@on_old
def test_an_older_server_refuses_paused(driver, name):
    assert "`paused` needs NATS 2.11" in refusal(driver.preview, {name: {"consumers": {"c": {"paused": True}}}})


def test_a_terminal_gets_colour_and_redraws_but_no_markup_or_control_of_a_readers(deploy, server, name):
    deploy({name: {"consumers": {"c": {"deadLetters": True}}}})
    server.publish(name)
    server.request(server.pull(f"{name}/c", ack=False).reply, b"+TERM [/bold] \x1b]0;title\x07")
    wait_until(lambda: server.messages(f"{name}_dead-letters_c"), "the advisory")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", "from eventstack.cli.main import main; exit(main())"]
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "200", "NO_COLOR": ""}
    with subprocess.Popen([*command, "status", "--watch", "--interval=50ms"], stdout=theirs, env=env) as watching:
        os.close(theirs)
        seen = b""
        with contextlib.closing(os.fdopen(ours, "rb", 0)) as terminal:
            try:
                while len(re.findall(rb"[0-9] problem", seen)) < 2:
                    seen += terminal.read(65536)
            finally:
                watching.terminate()
    assert b"1 problem" in seen
    assert rb"([/bold] \x1b]0;title\x07)" in seen
    assert (b"\x1b[1;31m" in seen, b"\x1b[1A" in seen, b"\x1b]0" in seen) == (True, True, False)


@pytest.mark.parametrize("text", ["\r", "\x9b", "\u202e", "\udc80"])
def test_what_a_terminal_would_obey_is_written_out(text):
    assert escaped(f"é {text}") == f"é {ascii(text)[1:-1]}"
