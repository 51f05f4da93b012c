"""A subject changes or moves. What `while_pods_roll` does is what old and new pods do during the deploy."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from eventstack.broker.nats.subjects import common_wildcard, union
from eventstack.clients.nats.jetstream import JetStream
from eventstack.guard.narrowing import PATIENCE_VARIABLE, NarrowingMemory
from tests.broker.support import Driver, Nats, on_both, on_old, refusal, reported_losses
from tests.support import wait_until


class KilledError(Exception):
    pass


def kill():
    raise KilledError


@pytest.fixture(autouse=True)
def _no_patience(monkeypatch):
    monkeypatch.setenv(PATIENCE_VARIABLE, "0")


@pytest.fixture
def stream(name):
    """Builds a stream from the ends of its subjects, and its consumers from the ends of their filters."""

    def build(subjects=">", retention="interest", **consumers):
        def full(ends):
            return [f"{name}.{end}" for end in ends.split()]

        filters = {key: {"filterSubjects": full(ends)} for key, ends in consumers.items()}
        return {"subjects": full(subjects), "retention": retention, "consumers": filters}

    return build


@pytest.fixture
def ends(server, name):
    """The ends of a live stream's subjects, or of a live consumer's filters."""

    def read(key):
        config = server.config(key)
        found = config.get("subjects") or config.get("filter_subjects") or config.get("filter_subject", "").split()
        return " ".join(sorted(each.removeprefix(f"{name}.") for each in found))

    return read


def read_all(server, key):
    """Asks the stream what is left, because `num_pending` can lag behind a publish that was just acknowledged."""

    def has_more():
        info = server.info(key)
        filters = info["config"].get("filter_subjects") or [info["config"].get("filter_subject") or ">"]
        subject, start = f"$JS.API.STREAM.MSG.GET.{info['stream_name']}", info["delivered"]["stream_seq"] + 1
        requests = (json.dumps({"seq": start, "next_by_subj": each}).encode() for each in filters)
        return any("message" in json.loads(server.request(subject, each).data) for each in requests)

    return [server.pull(key).subject.rpartition(".")[2] for _ in iter(has_more, False)]


def announced(driver):
    return sorted(each.effect for each in driver.run.part(NarrowingMemory).pending.values())


@pytest.mark.parametrize(
    ("new", "old", "both"),
    [
        ("a.v2", "a.v1", "a.v2 a.v1"),
        ("a.v2", "a.*", "a.*"),
        ("a.>", "a.v1 b", "a.> b"),
        ("a.*.x b.y.z", "a.b.*", "b.y.z a.*.*"),
        ("a.*.x *.c.y", "a.b.*", "*.*.*"),
    ],
)
def test_a_union_has_no_overlap(new, old, both):
    assert union(new.split(), old.split()) == both.split()


@pytest.mark.parametrize(("subjects", "wide"), [("a.b a.c", "a.*"), ("a.b a.b.c", "a.>"), ("a.> b.c.d", "*.>")])
def test_a_common_wildcard(subjects, wide):
    assert common_wildcard(subjects.split()) == wide


@on_both
def test_a_subject_changes_and_changes_back_under_traffic(driver, server, name, stream, ends):
    driver.up({name: stream("v1", c="v1")})
    for old, new in (("v1", "v2"), ("v2", "v1")):
        read = []

        def roll(old=old, new=new, read=read):
            server.publish(f"{name}.{new}")
            server.publish(f"{name}.{old}")
            read += read_all(server, f"{name}/c")

        server.publish(f"{name}.{old}")
        streams = {name: stream(new, c=new)}
        assert driver.preview(streams) == {name: "update", f"{name}/c": "update"}
        shown = announced(driver)
        driver.up(streams, while_pods_roll=roll)
        assert (
            shown
            == announced(driver)
            == [
                f"consumer {name}/c stops reading {name}.{old} once the old pods' events are read",
                f"stream {name} stops storing {name}.{old} once the old pods have gone",
            ]
        )
        assert (read, ends(name), ends(f"{name}/c")) == ([old, new, old], new, new)
        assert (driver.up(streams), announced(driver)) == ({}, [])


def test_the_wide_form_stays_until_its_events_are_read(driver, server, name, stream, ends, caplog):
    key, streams = f"{name}/c", {name: stream(c="v2")}
    driver.up({name: stream(c="v1")})
    with pytest.raises(KilledError):
        driver.up(streams, while_pods_roll=kill)
    server.publish(f"{name}.v1", 2)
    assert driver.up(streams) == {}
    assert ends(key) == "v1 v2"
    assert f"left for the next `pulumi up`, because {key} may not have handled message 1" in caplog.text
    assert driver.call("Consumer", "read", driver.state[key]).inputs["config"]["filter_subjects"] == [f"{name}.v2"]
    assert read_all(server, key) == ["v1", "v1"]
    server.publish(f"{name}.v2")
    driver.up(streams)
    assert (ends(key), read_all(server, key)) == ("v2", ["v2"])


def test_consent_narrows_at_once(driver, server, name, stream, ends, caplog):
    driver.up({name: stream(c="v1")})
    server.publish(f"{name}.v1", 2)
    driver.up({name: stream(c="v2")})
    driver.up({name: stream(c="v2")}, allow=[f"{name}/c"])
    assert (ends(f"{name}/c"), server.messages(name), announced(driver)) == ("v2", 0, [])
    assert "dropping up to 2 pending messages" in caplog.text


def test_consent_narrows_a_stream_at_once_unless_the_subject_moves(driver, name, stream, ends, caplog):
    seen = []
    driver.up({name: stream("v1 a")})
    driver.up({name: stream("v2 a")}, allow=[name], while_pods_roll=lambda: seen.append(ends(name)))
    assert seen == ["a v2"]
    assert f"loss allowed: {name}: narrows subjects on stream {name} at once" in caplog.text
    driver.up({name: stream("v2"), f"{name}-2": stream("a", c="a")}, allow=[name])
    assert any("takes" in effect for effect in announced(driver))


def test_a_message_that_was_given_up_on_keeps_its_subject(driver, server, name, stream, ends):
    def streams(filters):
        built = stream(c=filters)
        built["consumers"]["c"]["maxDeliver"] = 1
        return {name: built}

    driver.up(streams("v1"))
    server.publish(f"{name}.v1")
    server.request(server.pull(f"{name}/c", ack=False).reply, b"-NAK")
    driver.up(streams("v2"))
    assert (ends(f"{name}/c"), server.messages(name)) == ("v1 v2", 1)


def test_a_client_that_names_its_subject_can_bind_to_the_wide_form(driver, server, name, stream):
    """Go's client compares its subject with `filter_subject`, unless that is empty."""
    driver.up({name: stream(c="*")})
    seen = []
    server.publish(f"{name}.v2")
    driver.up({name: stream(c="v2")}, while_pods_roll=lambda: seen.append(server.config(f"{name}/c")))
    assert (seen[0].get("filter_subject"), seen[0]["filter_subjects"]) == (None, [f"{name}.*"])
    assert server.config(f"{name}/c")["filter_subject"] == f"{name}.v2"


@on_old
def test_one_filter_is_not_widened_over_a_third_subject(driver, name, stream):
    driver.up({name: stream(c="v1", other="refunds")})
    message = refusal(driver.preview, {name: stream(c="v2", other="refunds")})
    assert [loss.name for loss in reported_losses(message)] == [f"{name}/c"]
    assert "NATS 2.9 takes only one" in message


@on_both
@pytest.mark.parametrize("retention", ["interest", "workqueue"])
def test_a_renamed_consumer_passes_its_waiting_events_on(driver, server, name, stream, retention):
    driver.up({name: stream(">", retention, one="a")})
    for new in ("two", "one"):
        server.publish(f"{name}.a", 2)
        streams = {name: stream(">", retention, **{new: "a"})}
        assert driver.preview(streams) == driver.up(streams, while_pods_roll=lambda: server.publish(f"{name}.a"))
        assert (server.consumers(name), len(read_all(server, f"{name}/{new}"))) == ([new], 3)
        wait_until(lambda: server.messages(name) == 0, "the read messages to go")
        assert (driver.up(streams), announced(driver)) == ({}, [])


def test_a_renamed_consumer_is_told_how_not_to_read_the_history_again(driver, server, name, stream, caplog):
    driver.up({name: stream(">", "limits", one="a")})
    server.publish(f"{name}.a", 2)
    read_all(server, f"{name}/one")
    streams = {name: stream(">", "limits", two="a")}
    driver.preview(streams)
    assert f"also gets what {name}/one has handled" in caplog.text
    streams[name]["consumers"]["two"]["deliverPolicy"] = "new"
    driver.up(streams, while_pods_roll=lambda: server.publish(f"{name}.a"))
    assert (server.consumers(name), read_all(server, f"{name}/two")) == (["two"], ["a"])


def test_a_consumer_outlasts_its_removal_while_its_successor_is_past_its_events(driver, server, name, stream):
    driver.up({name: stream(one="a", two="b")})
    server.publish(f"{name}.a", 2)
    server.publish(f"{name}.b")
    read_all(server, f"{name}/two")
    streams = {name: stream(two="a b")}
    for _ in range(2):
        driver.up(streams)
        assert (server.consumers(name), f"{name}/one" in driver.state) == (["one", "two"], False)
    assert read_all(server, f"{name}/one") == ["a", "a"]
    server.publish(f"{name}.a")
    driver.up(streams)
    assert (server.consumers(name), read_all(server, f"{name}/two")) == (["two"], ["a"])


def test_another_reader_of_the_same_subject_is_no_successor(driver, server, name, stream):
    driver.up({name: stream(one="a", two="a")})
    server.publish(f"{name}.a")
    assert f"deletes consumer {name}/one" in refusal(driver.preview, {name: stream(two="a")})


def test_consumers_of_a_work_queue_swap_their_subjects(driver, server, name, stream):
    driver.up({name: stream(">", "workqueue", one="a x", two="b y")})
    for end in ("a", "b", "x", "y"):
        server.publish(f"{name}.{end}")
    swapped = {name: stream(">", "workqueue", one="b x", two="a y")}
    assert driver.preview(swapped) == driver.up(swapped)
    assert [read_all(server, f"{name}/{each}") for each in ("one", "two")] == [["b", "x"], ["a", "y"]]


@pytest.fixture
def publish_after_each_write(server, name, monkeypatch):
    """Returns the list of the events that were acknowledged."""
    write, acknowledged = JetStream.write, []

    def write_and_publish(*args, **options):
        live = write(*args, **options)
        if server.api("STREAM.NAMES", {"subject": f"{name}.a"})["streams"]:
            acknowledged.append(json.loads(server.request(f"{name}.a").data)["stream"])
        return live

    monkeypatch.setattr(JetStream, "write", write_and_publish)
    return acknowledged


def test_a_subject_moves_to_another_stream_and_back(driver, server, name, stream, ends, publish_after_each_write):
    one, two, acknowledged = f"{name}-1", f"{name}-2", publish_after_each_write
    before, after = {one: stream("a b", c="a b")}, {one: stream("b", c="b"), two: stream("a", d="a", e="a")}
    driver.up(before)
    read_all(server, f"{one}/c")
    acknowledged.clear()
    assert driver.preview(after) == driver.up(after)
    assert set(acknowledged) == {one, two}
    assert [len(read_all(server, key)) for key in (f"{one}/c", f"{two}/d", f"{two}/e")] == [
        acknowledged.count(each) for each in (one, two, two)
    ]
    driver.up(after)
    assert (ends(one), ends(f"{one}/c"), ends(two)) == ("b", "b", "a")

    server.publish(f"{name}.a")
    driver.up(before)
    assert (ends(one), ends(two)) == ("a b", f"_EVENTSTACK.parked.{two}")
    for key in (f"{two}/d", f"{two}/e"):
        assert read_all(server, key)
    driver.up(before)
    assert server.info(two) is None


def test_the_old_pods_read_the_former_stream_before_they_go(driver, server, url, name, stream, monkeypatch):
    one, two = f"{name}-1", f"{name}-2"
    driver.up({one: stream(c="a")})
    server.publish(f"{name}.a", 3)
    monkeypatch.setenv(PATIENCE_VARIABLE, "60")

    def old_pod():
        with Nats(url) as client:
            wait_until(lambda: client.api("STREAM.NAMES", {"subject": f"{name}.a"})["streams"] == [two])
            return read_all(client, f"{one}/c")

    left = []
    with ThreadPoolExecutor() as pool:
        read = pool.submit(old_pod)
        driver.up({two: stream(c="a")}, while_pods_roll=lambda: left.append(server.info(f"{one}/c")["num_pending"]))
    assert (read.result(), left, server.info(one)) == (["a"] * 3, [0], None)


def test_a_move_is_finished_after_a_kill_at_any_write(url, server, unique, monkeypatch):
    write = JetStream.write
    for last in itertools.count():
        name, driver, writes, published = unique("s"), Driver(url), itertools.count(), []

        def streams(home, name=name):
            return {home: {"subjects": [name], "retention": "interest", "consumers": {"c": {}, "d": {}}}}

        def write_and_publish(*args, name=name, writes=writes, last=last, published=published, **options):
            live = write(*args, **options)
            if server.api("STREAM.NAMES", {"subject": name})["streams"]:
                server.publish(name)
                published.append(name)
            return kill() if next(writes) == last else live

        homes = (f"{name}-1", f"{name}-2")
        driver.up(streams(homes[0]))
        with monkeypatch.context() as patch:
            patch.setattr(JetStream, "write", write_and_publish)
            with suppress(KilledError):
                driver.up(streams(homes[1]))
                break
            driver.up(streams(homes[1]))
        for consumer in "cd":
            keys = filter(server.info, (f"{home}/{consumer}" for home in homes))
            assert sum(len(read_all(server, key)) for key in keys) == len(published)
        driver.up(streams(homes[1]))
        assert (server.info(homes[0]), server.config(homes[1])["subjects"]) == (None, [name])
    assert last >= 5


def test_a_renamed_stream_goes_once_it_is_empty_or_with_destroy(driver, server, name, stream):
    one, two = f"{name}-1", f"{name}-2"
    driver.up({one: stream(c="a")})
    driver.up({two: stream(c="a")})
    assert server.info(one) is None
    server.publish(f"{name}.a")
    driver.up({one: stream(c="a")})
    assert f"deletes stream {two}, 1 message" in refusal(driver.destroy)
    read_all(server, f"{two}/c")
    driver.destroy()
    assert (server.info(one), server.info(two)) == (None, None)


def test_a_renamed_streams_history_needs_consent(driver, server, name, stream, ends):
    one, two = f"{name}-1", f"{name}-2"
    driver.up({one: stream("a", "limits")})
    server.publish(f"{name}.a", 3)
    assert f"deletes stream {one}, 3 messages" in refusal(driver.preview, {two: stream("a", "limits")})
    driver.up({two: stream("a", "limits")}, allow=[one])
    assert (server.info(one), ends(two)) == (None, "a")
