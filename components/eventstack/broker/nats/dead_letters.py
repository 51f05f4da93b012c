"""Plans a consumer together with the streams that keep its dead letters.

The server announces each message that a consumer gives up on, or that its reader terminates, by its sequence number.
One stream stores those advisories. The body is found under that number: in the stream itself if that drops nothing,
and otherwise in a mirror, which keeps the numbers.

A letter's age counts from its advisory, but its body's from the publish. So the mirror keeps a message for as long as
it can wait, and then for as long as its letter is listed.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from eventstack.broker.connection import Destination
from eventstack.broker.layout import KnownStream
from eventstack.broker.nats.consumers import plan_consumer
from eventstack.broker.nats.fields import STREAM, Config, to_wire
from eventstack.broker.nats.settings import DeadLetterSettings, StreamSettings
from eventstack.broker.nats.streams import (
    DEAD_LETTER_COPY_KIND,
    NO_DEAD_LETTERS_ON_WORK_QUEUE,
    StreamLink,
    link_to,
    plan_stream,
)
from eventstack.broker.nats.subjects import check_name
from eventstack.broker.wiring import WiredConsumer
from eventstack.model.kind import Arrow, Box, Planned
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.problems import Findings, InvalidError
from eventstack.model.units import SECOND, format_duration, nanoseconds

_USUAL_WAIT = 7 * 86400 * SECOND
"""The mirror allows for this wait if its stream has no `maxAge`."""
LONG_WAIT_SECONDS = _USUAL_WAIT / SECOND / 2
"""After this wait `up` lifts the mirror's age limit, and `status` asks for that. The other half is left to act in."""
_LONGEST_AGE = 2**63 // SECOND * SECOND


def advisory_stream_name(stream: str, consumer: str) -> str:
    return f"{stream}_dead-letters_{consumer}"


def advisory_subjects(stream: str, consumer: str) -> list[str]:
    return [f"$JS.EVENT.ADVISORY.CONSUMER.{each}.{stream}.{consumer}" for each in ("MAX_DELIVERIES", "MSG_TERMINATED")]


def drops_at_a_limit(config: Config) -> bool:
    """Tells whether a stream with this declared or wire config may drop messages that nobody has read."""
    limits = ["max_age"]
    if STREAM.effective(config, "discard") == "old":
        limits += ("max_msgs", "max_bytes")
    if not config.get("discard_new_per_subject"):
        limits.append("max_msgs_per_subject")
    return any(_limit(config, key) < math.inf for key in limits)


def plan_consumer_with_dead_letters(
    destination: Destination, stream: Planned | KnownStream, wired: WiredConsumer
) -> list[Planned]:
    """The consumer comes last. Pass all of a component's entries through `merge_copies` afterwards."""
    name, settings = wired.name, wired.settings
    consumer = plan_consumer(destination, stream, name, settings, wired.defaults, wired.findings, wired.reader)
    if not settings.report_losses:
        consumer = replace(consumer, inputs=consumer.inputs | {"reportLosses": False})
    limits = settings.dead_letters
    if limits is None:
        return [consumer]
    link, findings = link_to(destination, stream), wired.findings.at("deadLetters")
    if link.config.get("retention") == "workqueue":
        findings.error(NO_DEAD_LETTERS_ON_WORK_QUEUE, "Give the stream `retention: interest`, or remove this.")
    if settings.ack_policy == "none":
        findings.error("with `ackPolicy: none` no message is ever given up on", "Remove one of them.")

    source = {"subjects": advisory_subjects(link.name, name)}
    advisories = _plan_store(destination, link, advisory_stream_name(link.name, name), limits, source, findings)
    box = Box("stream", advisories.name, (advisories.name,))
    reader = wired.reader or Box("consumer", consumer.name, (name,))
    stores = [replace(advisories, graph_parts=(box, Arrow(reader, box, "gives up", "-.->")))]
    bodies = link.name
    if link.is_external or link.config.get("retention") == "interest" or drops_at_a_limit(link.config):
        copy = _plan_copy(destination, link, limits, findings)
        stores.append(with_reader_stopped(copy) if settings.paused else copy)
        bodies = copy.name
    inputs = consumer.inputs | {"deadLetters": {"stream": advisories.name, "bodies": bodies}}
    # Streams that were kept with `keepOnDelete` come back with their consumer.
    if settings.adopt:
        stores = [replace(each, inputs=each.inputs | {"adopt": settings.adopt}, adopts=True) for each in stores]
    return [*stores, replace(consumer, inputs=inputs, after=(*consumer.after, *(each.key for each in stores)))]


def _plan_copy(destination: Destination, link: StreamLink, limits: DeadLetterSettings, findings: Findings) -> Planned:
    name = f"{link.name}_copy_{fit_name(destination.name)}"
    if listed_for := nanoseconds(limits.max_age):
        wait = to_wire(link.config).get("max_age") or _USUAL_WAIT
        limits = limits.model_copy(update={"max_age": format_duration(min(wait + listed_for, _LONGEST_AGE))})
    copy = _plan_store(destination, link, name, limits, {"subjects": [], "mirror": {"name": link.name}}, findings)
    box = Box("stream", name, (name,))
    return link.attach(
        replace(copy, kind=DEAD_LETTER_COPY_KIND, graph_parts=(box, Arrow(link.box, box, "copies", "==>")))
    )


def with_reader_stopped(copy: Planned) -> Planned:
    """Tells a mirror that messages are meant to wait, for a time that nobody knows."""
    return replace(copy, inputs=copy.inputs | {"hasStoppedReader": True})


def _plan_store(
    destination: Destination,
    link: StreamLink,
    name: str,
    limits: DeadLetterSettings,
    source: Config,
    findings: Findings,
) -> Planned:
    try:
        check_name(name)
    except InvalidError:
        findings.error("the names are too long to name a stream of dead letters after", "Shorten one.")
    settings = StreamSettings(max_age=limits.max_age, max_bytes=limits.max_bytes, keep_on_delete=link.is_kept)
    defaults = source | {"num_replicas": link.config.get("num_replicas", destination.replicas)}
    return plan_stream(destination, name, settings, defaults, findings)


def merge_copies(entries: Iterable[Planned]) -> list[Planned]:
    """The consumers of one stream share its mirror, which gets the widest of their limits."""
    merged: list[Planned] = []
    positions: dict[str, int] = {}
    for entry in entries:
        if entry.kind == DEAD_LETTER_COPY_KIND and entry.key in positions:
            position = positions[entry.key]
            config = _with_widest_limits(merged[position].inputs["config"], entry.inputs["config"])
            inputs = merged[position].inputs | entry.inputs | {"config": config}
            merged[position] = replace(entry, inputs=inputs, adopts="adopt" in inputs)
        else:
            positions[entry.key] = len(merged)
            merged.append(entry)
    return merged


def _with_widest_limits(one: Config, other: Config) -> Config:
    config = dict(one)
    for key in ("max_age", "max_bytes"):
        if _limit(other, key) > _limit(one, key):
            config[key] = other.get(key)
    return {key: value for key, value in config.items() if value is not None}


def _limit(config: Config, key: str) -> float:
    limit = to_wire(config).get(key, 0)
    return limit if limit > 0 else math.inf
