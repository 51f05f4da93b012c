"""Keeps a consumer's messages and its position while the consumer is deleted and created again.

A second consumer, the placeholder, covers the same subjects meanwhile. It stops an interest stream from dropping
messages, and its start remembers the position even if the run is cut short.

A replacement needs this, and so may a new deliver subject: NATS changes that in place only while nothing, not even a
stream, is subscribed to the old one.
"""

import hashlib
from collections.abc import Iterator

from eventstack.broker.nats.fields import CONSUMER, Config
from eventstack.clients.nats.jetstream import TOO_MANY_CONSUMERS, JetStream, Message, RefusedError
from eventstack.clients.nats.live import RESUMED_AT, LiveAsset
from eventstack.model.loss import Container, Loss
from eventstack.model.problems import EventstackError, counted
from eventstack.model.units import SECOND

_PLACEHOLDER_LIFETIME = 7 * 86400 * SECOND


def create_placeholder(
    jetstream: JetStream, live: LiveAsset, stream: LiveAsset | None, start: int | None = None
) -> bool:
    """Returns False if the stream has no room for another consumer."""
    delete_placeholder(jetstream, live.key)  # an earlier run may have been cut short before it deleted the consumer
    limit = inactivity_limit(stream.config) if stream else 0
    config: Config = {
        "description": "Keeps messages while Eventstack replaces a consumer",
        "ack_policy": "explicit",
        "filter_subjects": live.filters,
        # It expires in case the run is cut short and never repeated.
        "inactive_threshold": min(_PLACEHOLDER_LIFETIME, limit or _PLACEHOLDER_LIFETIME),
    }
    if start:
        config |= {"deliver_policy": "by_start_sequence", "opt_start_seq": start}
    try:
        jetstream.write(live.stream, _placeholder_name(live.key), config, None, is_new=True)
    except RefusedError as error:
        if error.code != TOO_MANY_CONSUMERS:
            raise
        return False
    return True


def delete_placeholder(jetstream: JetStream, key: str) -> None:
    if placeholder := _find_placeholder(jetstream, key):
        jetstream.delete(placeholder)


def delete_keeping_position(jetstream: JetStream, live: LiveAsset) -> None:
    """Deletes a consumer so that `with_saved_position` can start its successor where it left off."""
    stream = jetstream.stream(live.stream)
    # A work queue keeps just what is unacknowledged, and takes no second consumer on the same subjects.
    is_queue = stream is not None and stream.retention == "workqueue"
    if not is_queue and not create_placeholder(jetstream, live, stream, _first_unacknowledged(live)):
        raise EventstackError(
            f"the consumer {live.key} has to be made again for its new deliver subject, and its stream has no room for "
            "the placeholder that keeps its position. Raise `maxConsumers`, or the account's limit, by one"
        )
    jetstream.delete(live)


def with_saved_position(jetstream: JetStream, key: str, target: Config) -> Config:
    """Returns the config for a new consumer. It starts at its placeholder's position, if there is one."""
    as_declared = {field: value for field, value in target.items() if field != RESUMED_AT}
    placeholder = _find_placeholder(jetstream, key)
    if placeholder is None or not placeholder.config.get("opt_start_seq"):
        return as_declared
    start, stream = placeholder.config["opt_start_seq"], jetstream.stream(placeholder.stream)
    if stream is None:
        return as_declared
    # A client may insist on the policy that it knows, so the declared one stays if it starts at the same message.
    if CONSUMER.effective(target, "deliver_policy") == "all" and start <= max(stream.first_sequence, 1):
        return as_declared
    return as_declared | {RESUMED_AT: start}


def deliver_subject_losses(live: LiveAsset, stream: LiveAsset | None) -> Iterator[Loss]:
    """A new deliver subject may recreate the consumer, and an interest stream then drops what it had given up on.

    Those messages cannot be told from the ones that the stream keeps for other consumers, so all earlier ones count.
    """
    if stream and stream.retention == "interest" and live.config.get("max_deliver", -1) > 0:
        earlier = min(_first_unacknowledged(live) - stream.first_sequence, stream.messages)
        if earlier > 0:
            effect = f"changes deliverSubject on consumer {live.key}, dropping any that it gave up on"
            yield Loss(
                live.key,
                f"{effect} among {counted(earlier, 'earlier message')}",
                "consumer",
                Container("stream", live.stream),
            )


def oldest_waiting_message(jetstream: JetStream, live: LiveAsset) -> Message | None:
    """Returns the oldest message that the consumer may not have acknowledged yet."""
    if not live.messages:
        return None
    start = _first_unacknowledged(live) if live.unacknowledged else live.last_delivered + 1
    return jetstream.next_message(live.stream, start, live.filters)


def inactivity_limit(stream: Config) -> int:
    """Returns the longest `inactive_threshold` that a stream allows its consumers, or 0 if it allows any."""
    return int((stream.get("consumer_limits") or {}).get("inactive_threshold", 0))


def _first_unacknowledged(live: LiveAsset) -> int:
    if not live.info["delivered"]["consumer_seq"]:
        return live.last_delivered + 1
    # NATS 2.9 has no floor before the first acknowledgement, wherever the consumer started.
    started_at = live.config.get(RESUMED_AT) or live.config.get("opt_start_seq", 0)
    return int(max(live.info["ack_floor"]["stream_seq"] + 1, started_at))


def _find_placeholder(jetstream: JetStream, key: str) -> LiveAsset | None:
    return jetstream.consumer(key.partition("/")[0], _placeholder_name(key))


def _placeholder_name(key: str) -> str:
    return f"eventstack-placeholder-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
