"""Gets messages out of and into memory on a server whose snapshots are only copies of files.

A mirror keeps each message's number and time, and may have another storage than its origin. Consumers cannot be copied
that way, so they are made again at their positions.
"""

import json
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby

from eventstack.broker.nats import position
from eventstack.broker.nats.transfer.closing import discard, filling_subject, unfinished_config
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import RESUMED_AT, Json, LiveAsset
from eventstack.model.problems import EventstackError
from eventstack.model.units import SECOND
from eventstack.model.waiting import attempts

_HELPER = "eventstack-filling"
_BATCH = 256
_STALL_SECONDS = 20


def scratch_name(stream: str) -> str:
    return f"{stream}_eventstack-scratch"


def scratch_config(jetstream: JetStream, name: str, **settings: object) -> Json:
    config = {"name": name, "storage": "file", "retention": "limits", "num_replicas": 1, "allow_rollup_hdrs": True}
    return unfinished_config(jetstream, config | settings)


def existing(jetstream: JetStream, stream: str) -> LiveAsset:
    if (live := jetstream.stream(stream)) is None:
        raise EventstackError(f"the stream {stream} has gone from {jetstream.name} meanwhile. Run this again.")
    return live


@contextmanager
def mirrored(jetstream: JetStream, origin: str, name: str) -> Iterator[None]:
    """Provides a mirror on disk that has all that `origin` had at the start."""
    live = existing(jetstream, origin)
    discard(jetstream, name)
    try:
        jetstream.write(name, None, scratch_config(jetstream, name, mirror={"name": origin}), None, is_new=True)
        _await_arrival(jetstream, origin, name, live.last_sequence)
        yield
    finally:
        discard(jetstream, name)


def _await_arrival(jetstream: JetStream, origin: str, copy: str, last: int) -> None:
    reached, since = -1, time.monotonic()
    for _ in attempts(float("inf")):
        if (now := existing(jetstream, copy).last_sequence) > reached:
            reached, since = now, time.monotonic()
        waiting = jetstream.next_message(origin, reached + 1) if reached < last else None
        if waiting is None or waiting.sequence > last:
            return
        if time.monotonic() - since > _STALL_SECONDS:
            raise EventstackError(
                f"{jetstream.name} does not copy message {waiting.sequence} of {origin}. It may have no room, or "
                "refuse the message for its `Nats-…` headers. NATS 2.15 needs no such copy."
            )


def hold_messages(jetstream: JetStream, stream: str, config: Json) -> None:
    """An interest stream keeps only what a consumer waits for. `make_consumers` removes this one."""
    if config["retention"] == "interest":
        jetstream.write(stream, _HELPER, {"ack_policy": "explicit"}, None, is_new=True)


def pour(jetstream: JetStream, origin: str, stream: str) -> None:
    """Has a consumer deliver to the stream, which stores each message under its own subject, with a new time."""
    live, gaps = existing(jetstream, origin), jetstream.gaps(origin)
    settings = {"ack_policy": "explicit", "max_ack_pending": -1, "ack_wait": 86400 * SECOND}
    jetstream.write(origin, _HELPER, settings, None, is_new=True)
    numbers = range(live.first_sequence, live.last_sequence + 1) if live.messages else ()
    for _, batch in groupby(numbers, lambda number: (number in gaps, number // _BATCH)):
        if (run := list(batch))[0] not in gaps:
            skip_to(jetstream, stream, run[0] - 1)
            api = jetstream.api_subject(f"CONSUMER.MSG.NEXT.{origin}.{_HELPER}")
            jetstream.connection.publish(api, json.dumps({"batch": len(run)}).encode(), filling_subject(stream))
            _await_arrival(jetstream, origin, stream, run[-1])


def skip_to(jetstream: JetStream, stream: str, last: int) -> None:
    """Uses up the numbers to `last`, since positions, dead letters and a bucket's revisions go by them."""
    live = existing(jetstream, stream)
    if live.last_sequence < last and not live.messages:
        jetstream.purge_before(stream, last + 1)
    for number in range(existing(jetstream, stream).last_sequence + 1, last + 1) if live.subjects else ():
        headers = {"Nats-Expected-Stream": stream, "Nats-Msg-Id": secrets.token_hex(8)}
        jetstream.store(lambda: filling_subject(stream), b"", headers)
        jetstream.delete_message(stream, number)


def make_consumers(jetstream: JetStream, stream: LiveAsset, originals: list[LiveAsset]) -> None:
    for each in originals:
        start = position.first_unacknowledged(each)
        config = {key: value for key, value in each.config.items() if key != RESUMED_AT}
        first = jetstream.next_message(stream.stream, 1, each.filters)
        # A client may insist on the deliver policy that it knows, and a work queue holds nothing that was handled.
        starts_there = config["deliver_policy"] == "all" and not (first and first.sequence < start)
        if not (starts_there or stream.retention == "workqueue"):
            config[RESUMED_AT] = start
        jetstream.write(stream.stream, each.consumer, config, None, is_new=True)
    if helper := jetstream.consumer(stream.stream, _HELPER):
        jetstream.delete(helper)
