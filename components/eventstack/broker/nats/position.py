"""Keeps a consumer's messages, and its position, while it is deleted and made again.

A new deliver subject may need that too: NATS changes it in place only while nothing is subscribed to the old one, not
even a stream.
"""

import hashlib
from collections.abc import Iterator

from eventstack.broker.nats.fields import CONSUMER, Config
from eventstack.clients.nats.jetstream import TOO_MANY_CONSUMERS, JetStream, Message, RefusedError, next_message
from eventstack.clients.nats.live import RESUMED_AT, Live
from eventstack.model.loss import Loss
from eventstack.model.problems import EventstackError
from eventstack.model.units import SECOND
from eventstack.model.wording import counted

_PLACEHOLDER_LIFE = 7 * 86400 * SECOND


def placeholder(jetstream: JetStream, key: str) -> Live | None:
    return jetstream.consumer(key.partition("/")[0], _placeholder_name(key))


def hold(jetstream: JetStream, live: Live, stream: Live | None, start: int | None = None) -> bool:
    """Puts a placeholder beside it. False if the stream has no room for one."""
    if earlier := placeholder(jetstream, live.key):
        jetstream.delete(earlier)  # of a run that was cut short while the consumer was still there
    limit = longest_inactivity(stream.config) if stream else 0
    config = {
        "description": "Keeps messages while Eventstack replaces a consumer",
        "ack_policy": "explicit",
        "filter_subjects": live.config["filter_subjects"],
        # In case the run is cut short and never repeated.
        "inactive_threshold": min(_PLACEHOLDER_LIFE, limit or _PLACEHOLDER_LIFE),
        **({"deliver_policy": "by_start_sequence", "opt_start_seq": start} if start else {}),
    }
    try:
        jetstream.write(live.stream, _placeholder_name(live.key), config, None, is_new=True)
    except RefusedError as error:
        if error.code != TOO_MANY_CONSUMERS:
            raise
        return False
    return True


def vacate(jetstream: JetStream, live: Live, target: Config) -> Config:
    """Deletes it, and gives the config by which its successor goes on from there."""
    stream = jetstream.stream(live.stream)
    # A work queue keeps just what is unacknowledged, and takes no second consumer on the same subjects.
    is_queue = stream is not None and stream.config["retention"] == "workqueue"
    if not is_queue and not hold(jetstream, live, stream, _first_unacknowledged(live)):
        raise EventstackError(
            f"the consumer {live.key} has to be made again for its new deliver subject, and its stream has no room for "
            "the placeholder that keeps its position. Raise `maxConsumers`, or the account's limit, by one"
        )
    jetstream.delete(live)
    return taken_up(jetstream, live.key, target)


def taken_up(jetstream: JetStream, key: str, target: Config) -> Config:
    """The target, from the position that a placeholder holds for it, if there is one."""
    plain = {field: value for field, value in target.items() if field != RESUMED_AT}
    held = placeholder(jetstream, key)
    if held is None or not (start := held.config.get("opt_start_seq")) or not (stream := jetstream.stream(held.stream)):
        return plain
    # Where a plain start comes to the same it is kept, since a client may insist on the policy that it knows.
    is_same = CONSUMER.effective(target, "deliver_policy") == "all" and start <= max(_first_stored(stream), 1)
    return plain if is_same else plain | {RESUMED_AT: start}


def given_up(live: Live, stream: Live | None) -> Iterator[Loss]:
    """Before its position, what it gave up on cannot be told from what the stream keeps for other consumers."""
    if stream and stream.config["retention"] == "interest" and live.config.get("max_deliver", -1) > 0:
        earlier = min(_first_unacknowledged(live) - _first_stored(stream), stream.messages)
        if earlier > 0:
            effect = f"changes deliverSubject on consumer {live.key}, dropping any that it gave up on"
            yield Loss(live.key, f"{effect} among {counted(earlier, 'earlier message')}", "consumer", live.stream)


def first_waiting(jetstream: JetStream, live: Live) -> Message | None:
    """The oldest message that it may be yet to acknowledge."""
    if not live.messages:
        return None
    start = _first_unacknowledged(live) if live.info["num_ack_pending"] else live.info["delivered"]["stream_seq"] + 1
    return next_message(jetstream, live.stream, start, live.config["filter_subjects"])


def longest_inactivity(stream: Config) -> int:
    return int((stream.get("consumer_limits") or {}).get("inactive_threshold", 0))


def _first_unacknowledged(live: Live) -> int:
    if not live.info["delivered"]["consumer_seq"]:
        return int(live.info["delivered"]["stream_seq"] + 1)
    # NATS 2.9 has no floor before the first acknowledgement, wherever the consumer started.
    started_at = live.config.get(RESUMED_AT) or live.config.get("opt_start_seq", 0)
    return int(max(live.info["ack_floor"]["stream_seq"] + 1, started_at))


def _first_stored(stream: Live) -> int:
    return int(stream.info["state"]["first_seq"])


def _placeholder_name(key: str) -> str:
    return f"eventstack-placeholder-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
