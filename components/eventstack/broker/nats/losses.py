"""Which changes drop messages, and how many."""

import math
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime

from eventstack.broker.nats.fields import CONSUMER, STREAM, Config
from eventstack.broker.nats.subjects import matches_filters
from eventstack.clients.nats.live import Live
from eventstack.model.loss import Loss
from eventstack.model.units import SECOND, format_duration, format_size
from eventstack.model.wording import counted

SubjectCounts = Callable[[str], Mapping[str, int]]
"""Gives the number of stored messages on each subject that matches a filter."""


def stream_update_losses(
    live: Live, noun: str, name: str, target: Config, counts: SubjectCounts, now: datetime
) -> Iterator[Loss]:
    if live.messages:
        for change, dropped in _stream_drops(live, target, counts, now):
            yield Loss(name, f"{change} on {noun} {name}, dropping {dropped}", noun)


def _stream_drops(live: Live, target: Config, counts: SubjectCounts, now: datetime) -> Iterator[tuple[str, str]]:
    state, everything = live.info["state"], counted(live.messages)
    if STREAM.effective(target, "retention") == "interest" != live.config["retention"]:
        yield "sets retention to interest", f"up to {everything}"
    if (limit := _lowered(live, target, "max_msgs")) and limit < live.messages:
        yield f"lowers maxMsgs to {limit:,}", counted(live.messages - limit)
    if (limit := _lowered(live, target, "max_bytes")) and limit < state["bytes"]:
        excess = live.messages - live.messages * limit // state["bytes"]
        yield f"lowers maxBytes to {format_size(limit)}", f"about {counted(excess)}"
    if limit := _lowered(live, target, "max_age"):
        oldest, newest = ((now - datetime.fromisoformat(state[end])).total_seconds() for end in ("first_ts", "last_ts"))
        if oldest * SECOND > limit:
            are_all = newest * SECOND > limit
            yield f"lowers maxAge to {format_duration(limit)}", everything if are_all else f"up to {everything}"
    if limit := _lowered(live, target, "max_msgs_per_subject"):
        excess = sum(max(0, count - limit) for count in counts(">").values())
        if excess:
            yield f"lowers maxMsgsPerSubject to {limit:,}", counted(excess)


def consumer_update_losses(live: Live, target: Config, counts: SubjectCounts) -> Iterator[Loss]:
    if live.messages:
        for change, dropped in _consumer_drops(live, target, counts):
            effect = f"{change} on consumer {live.key}, dropping up to {counted(dropped, 'pending message')}"
            yield Loss(live.key, effect, "consumer", live.stream)


def _consumer_drops(live: Live, target: Config, counts: SubjectCounts) -> Iterator[tuple[str, int]]:
    filters = CONSUMER.effective(target, "filter_subjects") or ()
    narrowed = [old for old in live.config["filter_subjects"] or [">"] if not matches_filters(filters, old)]
    left_out = sum(
        count for old in narrowed for subject, count in counts(old).items() if not matches_filters(filters, subject)
    )
    if left_out:
        yield "narrows filterSubjects", min(left_out, live.messages)
    if limit := _lowered(live, target, "inactive_threshold"):
        yield f"sets inactiveThreshold to {format_duration(limit)}", live.messages
    limit = _lowered(live, target, "max_deliver")
    # A message that has been delivered once is affected only by a limit of one.
    if limit and (spent := live.info["num_ack_pending" if limit == 1 else "num_redelivered"]):
        yield f"lowers maxDeliver to {limit:,}", spent


def _lowered(live: Live, target: Config, field: str) -> int | None:
    """The new limit, if it is tighter. Zero and -1 mean none."""
    old, new = (config[field] if config.get(field, 0) > 0 else math.inf for config in (live.config, target))
    return int(new) if new < old else None
