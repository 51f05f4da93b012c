"""Plans a consumer together with the streams that keep its dead letters.

The server announces each message that a consumer gives up on, or that its reader terminates, by its sequence number.
One stream stores those advisories. The body is found under that number: in the stream itself where limits decide what
it keeps, and otherwise in a mirror, which keeps the numbers.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from eventstack.broker.connection import Destination
from eventstack.broker.layout import KnownStream
from eventstack.broker.nats.consumers import plan_consumer
from eventstack.broker.nats.fields import Config, to_wire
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

_ADVISORIES = ("MAX_DELIVERIES", "MSG_TERMINATED")


def plan_consumer_with_dead_letters(
    destination: Destination, stream: Planned | KnownStream, wired: WiredConsumer
) -> list[Planned]:
    """The consumer comes last. Pass all of a component's entries through `merge_copies` afterwards."""
    name, settings = wired.name, wired.settings
    consumer = plan_consumer(destination, stream, name, settings, wired.defaults, wired.findings, wired.reader)
    limits = settings.dead_letters
    if limits is None:
        return [consumer]
    link, findings = link_to(destination, stream), wired.findings.at("deadLetters")
    if link.config.get("retention") == "workqueue":
        findings.error(NO_DEAD_LETTERS_ON_WORK_QUEUE, "Give the stream `retention: interest`, or remove this.")
    if settings.ack_policy == "none":
        findings.error("with `ackPolicy: none` no message is ever given up on", "Remove one of them.")

    source = {"subjects": [f"$JS.EVENT.ADVISORY.CONSUMER.{event}.{link.name}.{name}" for event in _ADVISORIES]}
    advisories = _plan_store(destination, link, f"{link.name}_dead-letters_{name}", limits, source, findings)
    box = Box("stream", advisories.name, (advisories.name,))
    reader = wired.reader or Box("consumer", consumer.name, (name,))
    stores = [replace(advisories, graph_parts=(box, Arrow(reader, box, "gives up", "-.->")))]
    bodies = link.name
    if link.is_external or link.config.get("retention") == "interest":
        stores.append(_plan_copy(destination, link, limits, findings))
        bodies = stores[-1].name
    inputs = consumer.inputs | {"deadLetters": {"stream": advisories.name, "bodies": bodies}}
    return [*stores, replace(consumer, inputs=inputs, after=(*consumer.after, *(each.key for each in stores)))]


def _plan_copy(destination: Destination, link: StreamLink, limits: DeadLetterSettings, findings: Findings) -> Planned:
    name = f"{link.name}_copy_{fit_name(destination.name)}"
    copy = _plan_store(destination, link, name, limits, {"subjects": [], "mirror": {"name": link.name}}, findings)
    box = Box("stream", name, (name,))
    return link.attach(
        replace(copy, kind=DEAD_LETTER_COPY_KIND, graph_parts=(box, Arrow(link.box, box, "copies", "==>")))
    )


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
            merged[position] = replace(entry, inputs=entry.inputs | {"config": config})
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
