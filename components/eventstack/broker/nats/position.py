"""Keeps a consumer's messages and its position while the consumer is deleted and created again.

A second consumer, the placeholder, covers the same subjects meanwhile. It stops an interest stream from dropping
messages, and its start remembers the position even if the run is cut short.

NATS tells only up to where a consumer has acknowledged everything, and a new one starts at a single number. So the
position is exact once no message is in flight, and the old consumer is paused until then.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from eventstack.broker.nats.fields import CONSUMER, Config
from eventstack.clients.access import DeniedError
from eventstack.clients.nats.jetstream import TOO_MANY_CONSUMERS, JetStream, Message, RefusedError
from eventstack.clients.nats.live import RESUMED_AT, AssetMark, LiveAsset
from eventstack.guard.narrowing import PATIENCE_VARIABLE
from eventstack.model.loss import Container, Loss
from eventstack.model.problems import EventstackError, counted
from eventstack.model.units import SECOND
from eventstack.model.waiting import attempts

NO_ROOM = (
    "its stream has no room for the placeholder that keeps its position while it is made again. Raise `maxConsumers`, "
    "or the account's limit, by one."
)
RESET_SINCE = (2, 14)
_PAUSE_SINCE = (2, 11)
_PLACEHOLDER = "eventstack-placeholder-"
_PLACEHOLDER_LIFETIME = 7 * 86400 * SECOND
_STUCK_SECONDS = 10
_DRAIN_SECONDS = 30
# A new consumer is paused until this time while it is not yet at its position. The next run knows it by that.
_UNFINISHED = "2199-01-01T00:00:00Z"
# The old one's pause ends at this microsecond, which tells it from a user's.
_OUR_MICROSECOND = 424242


def recreate(jetstream: JetStream, live: LiveAsset, mark: AssetMark | None, start: int) -> None:
    """Makes a consumer again at the sequence number `start`. If this is cut short, the next `up` finishes it."""
    _create_placeholder(jetstream, live, start)
    jetstream.delete(live)
    create(jetstream, live.key, live.config, mark)
    delete_placeholder(jetstream, live.key)


def delete_keeping_position(jetstream: JetStream, live: LiveAsset) -> None:
    """Deletes a consumer so that `create` can start its successor where it left off."""
    if not is_unfinished(live):
        live = drained(jetstream, live)
        stream = jetstream.stream(live.stream)
        # A work queue keeps just what is unacknowledged, and takes no second consumer on the same subjects.
        if stream and stream.retention != "workqueue":
            _create_placeholder(jetstream, live, first_unacknowledged(live))
    jetstream.delete(live)


def create(jetstream: JetStream, key: str, target: Config, mark: AssetMark | None) -> LiveAsset:
    """Creates a consumer at its placeholder's position, if there is one.

    A client may insist on the deliver policy that it knows, so the declared one stays wherever the server allows.
    """
    stream, _, name = key.partition("/")
    config = {field: value for field, value in target.items() if field != RESUMED_AT}
    placeholder = _find_placeholder(jetstream, key)
    if start := placeholder and placeholder.config.get("opt_start_seq"):
        if (left := jetstream.consumer(stream, name)) and is_unfinished(left):
            jetstream.delete(left)
        policy = CONSUMER.effective(config, "deliver_policy")
        if policy != "all" or _has_message_between(jetstream, stream, config, 1, start):
            # With `last_per_subject` a consumer skips messages after its start too.
            may_keep_policy = jetstream.version >= _PAUSE_SINCE and policy != "last_per_subject"
            if may_keep_policy and (moved := _create_and_move(jetstream, key, config, mark, start)):
                return moved
            config[RESUMED_AT] = start
    return jetstream.write(stream, name, config, mark, is_new=True)


def _create_and_move(
    jetstream: JetStream, key: str, config: Config, mark: AssetMark | None, start: int
) -> LiveAsset | None:
    """Returns None, and leaves no consumer, if one with this deliver policy cannot be brought to `start`."""
    stream, _, name = key.partition("/")
    live = jetstream.write(stream, name, config | {"pause_until": _UNFINISHED}, mark, is_new=True)
    is_there = not _has_message_between(jetstream, stream, config, live.last_delivered + 1, start)
    if not is_there and jetstream.version >= RESET_SINCE:
        with suppress(RefusedError, DeniedError):
            is_there = jetstream.reset(live, start)
    if not is_there:
        jetstream.delete(live)
        return None
    jetstream.pause(live, config.get("pause_until"))
    return replace(live, config=live.config | {"pause_until": config.get("pause_until")})


def is_unfinished(live: LiveAsset) -> bool:
    """Tells whether a run was cut short before it had brought this new consumer to its position."""
    return live.config.get("pause_until") == _UNFINISHED


def is_draining(live: LiveAsset) -> bool:
    """Tells whether a run was cut short after it had paused this consumer."""
    return (
        bool(live.info.get("paused")) and CONSUMER.effective(live.config, "pause_until").microsecond == _OUR_MICROSECOND
    )


def is_saved(jetstream: JetStream, key: str) -> bool:
    """Tells whether the consumer has a placeholder. A listing that has the consumer saves the request."""
    stream, _, name = key.partition("/")
    if jetstream.listings.find(stream, name) and not jetstream.listings.find(stream, _placeholder_name(key)):
        return False
    return _find_placeholder(jetstream, key) is not None


def delete_placeholder(jetstream: JetStream, key: str) -> None:
    if placeholder := _find_placeholder(jetstream, key):
        jetstream.delete(placeholder)


def consumer_limit(jetstream: JetStream, stream: Config) -> int:
    """Returns the most consumers that a stream may have, or 0 if there is no limit."""
    limits = (each.get("max_consumers", 0) for each in (stream, jetstream.account_limits))
    return min((limit for limit in limits if limit > 0), default=0)


def has_room(jetstream: JetStream, stream: str, config: Config) -> bool:
    """Tells whether a stream with this config takes a placeholder. Those that are there are about to go."""
    limit = consumer_limit(jetstream, config)
    others = (each for each in jetstream.consumers(stream) if not each.feeds_a_stream) if limit else ()
    return not limit or sum(not str(each.consumer).startswith(_PLACEHOLDER) for each in others) < limit


def losses(jetstream: JetStream, live: LiveAsset) -> Iterator[Loss]:
    """Yields the parts of its position that a consumer cannot pass on to its successor."""
    stream = jetstream.stream(live.stream)
    if stream is None or stream.retention == "workqueue" or is_unfinished(live):
        return
    title, container = f"makes consumer {live.key} again", Container("stream", live.stream)
    if repeated := _handled_behind_stuck_message(jetstream, live):
        effect = f"{title} at an unacknowledged message, repeating up to {counted(repeated, 'handled message')}"
        yield Loss(live.key, effect, "consumer", container)
    # What it gave up on cannot be told from what the stream keeps for other consumers, so all earlier messages count.
    start = first_unacknowledged(live)
    may_drop = stream.retention == "interest" and _may_have_given_up(jetstream, live)
    if may_drop and _has_message_between(jetstream, live.stream, live.config, 1, start):
        earlier = counted(min(start - stream.first_sequence, stream.messages), "earlier message")
        yield Loss(live.key, f"{title}, dropping any that it gave up on among {earlier}", "consumer", container)


def would_read_again(jetstream: JetStream, live: LiveAsset) -> bool:
    """Tells whether a consumer that is deleted, and later declared again, would get what this one has handled."""
    starts_anew = CONSUMER.effective(live.config, "deliver_policy") == "new" or live.config.get("inactive_threshold")
    stream = None if starts_anew else jetstream.stream(live.stream)
    if stream is None or stream.retention != "limits":
        return False
    declared_start = live.config.get("opt_start_seq", 1)
    return _has_message_between(jetstream, live.stream, live.config, declared_start, first_unacknowledged(live))


def oldest_waiting_message(jetstream: JetStream, live: LiveAsset) -> Message | None:
    """Returns the oldest message that the consumer may not have acknowledged yet."""
    if not live.messages:
        return None
    return jetstream.next_message(live.stream, first_unacknowledged(live), live.filters)


def inactivity_limit(stream: Config) -> int:
    """Returns the longest `inactive_threshold` that a stream allows its consumers, or 0 if it allows any."""
    return int((stream.get("consumer_limits") or {}).get("inactive_threshold", 0))


def _may_have_given_up(jetstream: JetStream, live: LiveAsset) -> bool:
    """Newer servers go on counting such a message as redelivered, unless it had only one delivery."""
    limit = CONSUMER.effective(live.config, "max_deliver")
    return bool(limit > 0 and (limit == 1 or live.redelivered or jetstream.version < RESET_SINCE))


def _handled_behind_stuck_message(jetstream: JetStream, live: LiveAsset) -> int:
    """Readers that work side by side acknowledge out of order all the time, so they get a moment to catch up."""
    delivered = live.last_delivered
    for _ in attempts(_patience(live, _STUCK_SECONDS)):
        if first_unacknowledged(live) > delivered or not _has_handled_out_of_order(jetstream, live):
            return 0
        live = _current(jetstream, live)
    return live.last_delivered - first_unacknowledged(live) + 1 - live.unacknowledged


def _has_handled_out_of_order(jetstream: JetStream, live: LiveAsset) -> bool:
    """Tells whether the stream has more messages from the position to the last delivery than are unacknowledged."""
    start = first_unacknowledged(live)
    if live.last_delivered - start < live.unacknowledged:
        return False
    for _ in range(live.unacknowledged + 1):
        message = jetstream.next_message(live.stream, start, live.filters)
        if message is None or message.sequence > live.last_delivered:
            return False
        start = message.sequence + 1
    return True


def drained(jetstream: JetStream, live: LiveAsset, pause_seconds: float = _DRAIN_SECONDS) -> LiveAsset:
    """Stops the deliveries, and waits for the readers' answers. The pause ends by itself if the run is cut short."""
    live, patience = _current(jetstream, live), _patience(live, _DRAIN_SECONDS)
    if jetstream.version >= _PAUSE_SINCE and (is_draining(live) or not live.info.get("paused")):
        until = datetime.fromisoformat(live.info["ts"]) + timedelta(seconds=patience + pause_seconds)
        jetstream.pause(live, until.replace(microsecond=_OUR_MICROSECOND).isoformat())
    for _ in attempts(patience):
        if not (live := _current(jetstream, live)).unacknowledged:
            break
    return live


def _patience(live: LiveAsset, most: float) -> float:
    chosen = os.environ.get(PATIENCE_VARIABLE, "")
    return min(float(CONSUMER.effective(live.config, "ack_wait") / SECOND), int(chosen) if chosen.isdecimal() else most)


def _current(jetstream: JetStream, live: LiveAsset) -> LiveAsset:
    return jetstream.find(live.stream, live.consumer) or live


def _has_message_between(jetstream: JetStream, stream: str, config: Config, one: int, other: int) -> bool:
    """Tells whether it matters to a consumer with this config at which of two numbers it starts."""
    message = jetstream.next_message(stream, min(one, other), config["filter_subjects"])
    return message is not None and message.sequence < max(one, other)


def first_unacknowledged(live: LiveAsset) -> int:
    if not live.unacknowledged:
        return live.last_delivered + 1
    # NATS 2.9 has no floor before the first acknowledgement, wherever the consumer started.
    started_at = live.config.get(RESUMED_AT) or live.config.get("opt_start_seq", 0)
    return int(max(live.info["ack_floor"]["stream_seq"] + 1, started_at))


def _create_placeholder(jetstream: JetStream, live: LiveAsset, start: int) -> None:
    delete_placeholder(jetstream, live.key)  # An earlier run may have been cut short before it deleted the consumer.
    stream = jetstream.stream(live.stream)
    limit = inactivity_limit(stream.config) if stream else 0
    config: Config = {
        "description": "Keeps messages while Eventstack replaces a consumer",
        "ack_policy": "explicit",
        "filter_subjects": live.filters,
        "deliver_policy": "by_start_sequence",
        "opt_start_seq": start,
        # It expires in case the run is cut short and never repeated.
        "inactive_threshold": min(_PLACEHOLDER_LIFETIME, limit or _PLACEHOLDER_LIFETIME),
    }
    try:
        jetstream.write(live.stream, _placeholder_name(live.key), config, None, is_new=True)
    except RefusedError as error:
        if error.code != TOO_MANY_CONSUMERS:
            raise
        raise EventstackError(f"the consumer {live.key}: {NO_ROOM}") from None


def _find_placeholder(jetstream: JetStream, key: str) -> LiveAsset | None:
    return jetstream.consumer(key.partition("/")[0], _placeholder_name(key))


def _placeholder_name(key: str) -> str:
    return f"{_PLACEHOLDER}{hashlib.sha256(key.encode()).hexdigest()[:12]}"
