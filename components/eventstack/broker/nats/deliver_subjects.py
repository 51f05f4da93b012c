"""Finds, on the server, push consumers whose messages would reach the wrong reader.

A conflict that this run would bring about is refused. One that exists already is only a warning, because a refusal
would not end it.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from eventstack.broker.nats.conflicts import OWN_SUBJECT_FIX
from eventstack.broker.nats.kind import AssetProperties
from eventstack.broker.nats.subjects import covers
from eventstack.clients.access import DeniedError
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import LiveAsset
from eventstack.model.diagnostics import warn
from eventstack.model.handler import RunMemory
from eventstack.model.owner import Owner, is_same_owner
from eventstack.model.problems import EventstackError

_REQUESTS_IN_FLIGHT = 16


class _PushConsumer(NamedTuple):
    stream: str
    group: str
    owner: str | None


@dataclass
class _PushConsumers:
    """An account's push consumers. They are listed once in a run, and then updated with what the run declares."""

    by_subject: dict[str, dict[str, _PushConsumer]] = field(default_factory=lambda: defaultdict(dict))
    """The inner keys are `stream/consumer`."""
    error: str = ""
    """Says why the list is incomplete."""


@dataclass
class _PushMemory:
    by_server: dict[JetStream, _PushConsumers] = field(default_factory=dict)


def conflicts_of_push_consumer(
    run: RunMemory, jetstream: JetStream, props: AssetProperties, live: LiveAsset | None
) -> Iterator[str]:
    subject, group = props.config["deliver_subject"], props.config["deliver_group"]
    if not subject:
        return
    known = _push_consumers(run, jetstream)
    conflicts = [
        f"it is pushed to on `{subject}`, and so is the consumer {key} of {other.owner or 'someone else'}: "
        f"each reader gets the other's events. {OWN_SUBJECT_FIX}"
        for key, other in known.by_subject[subject].items()
        if other.stream != props.stream and other.group != group
    ]
    if group and not known.error:  # A consumer without a group may feed a stream on purpose.
        conflicts += (
            f"it is pushed to on `{subject}`, which the stream {stream.stream} of {stream.owner or 'someone else'} "
            "stores: each side gets the other's events. Set another `deliverSubject`."
            for stream in map(jetstream.stream, jetstream.streams_on(subject))
            if stream and not stream.is_ours(props.owner)  # Ours may be leaving, and planning checks those that stay.
        )
    live_subject = live.config.get("deliver_subject", "") if live else ""
    known.by_subject[live_subject].pop(props.key, None)
    known.by_subject[subject][props.key] = _PushConsumer(props.stream, group, props.owner)
    if live_subject == subject:
        for conflict in conflicts:
            warn(f"the consumer {props.key}: {conflict}")
        return
    if known.error:
        warn(f"cannot tell whether others use the deliver subject `{subject}`: {known.error}")
    yield from conflicts


def conflicts_of_stream_subject(run: RunMemory, jetstream: JetStream, owner: Owner, new_subject: str) -> Iterator[str]:
    # Other threads add to these while we read, hence the copies.
    for subject, consumers in list(_push_consumers(run, jetstream).by_subject.items()):
        for key, consumer in list(consumers.items()):
            is_foreign = consumer.owner is not None and not is_same_owner(consumer.owner, owner)
            if consumer.group and is_foreign and covers(new_subject, subject):
                yield (
                    f"`{new_subject}` would store what is pushed to the consumer {key} of {consumer.owner}, on "
                    f"`{subject}`. Choose other subjects, or give that consumer another `deliverSubject`."
                )


def _push_consumers(run: RunMemory, jetstream: JetStream) -> _PushConsumers:
    by_server = run.part(_PushMemory).by_server
    return by_server.get(jetstream) or by_server.setdefault(jetstream, _list_push_consumers(jetstream))


def _list_push_consumers(jetstream: JetStream) -> _PushConsumers:
    """Other people's streams may be closed to us, or broken. That must not stop our own deployment."""
    found, has_failed = _PushConsumers(), threading.Event()

    def consumers_of(stream: str) -> list[LiveAsset]:
        try:
            return [] if has_failed.is_set() else jetstream.consumers(stream)
        except EventstackError as error:
            found.error = str(error)
            if not isinstance(error, DeniedError):  # Each further failure could take as long again.
                has_failed.set()
            return []

    try:
        streams = jetstream.streams_on("")
    except EventstackError as error:
        return _PushConsumers(error=str(error))
    with ThreadPoolExecutor(_REQUESTS_IN_FLIGHT) as pool:
        for consumers in pool.map(consumers_of, streams):
            for live in consumers:
                if subject := live.config.get("deliver_subject"):
                    group = live.config.get("deliver_group", "")
                    found.by_subject[subject][live.key] = _PushConsumer(live.stream, group, live.owner)
    return found
