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
from eventstack.broker.nats.settings import DeadLetterSettings, DeliverySettings, StreamSettings
from eventstack.broker.nats.streams import DEAD_LETTER_COPY_KIND as COPY
from eventstack.broker.nats.streams import NO_DEAD_LETTERS_ON_WORK_QUEUE, StreamLink, link_to, plan_stream
from eventstack.broker.nats.subjects import check_name
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.plan import Arrow, Box, Planned
from eventstack.model.problems import Findings, InvalidError

_ADVISORIES = ("MAX_DELIVERIES", "MSG_TERMINATED")


def plan_reader(
    site: Destination,
    stream: Planned | KnownStream,
    name: str,
    settings: DeliverySettings,
    base: Config,
    findings: Findings,
    reader: Box | None = None,
) -> list[Planned]:
    """The consumer comes last. Pass all of a component's entries through `one_copy_each` afterwards."""
    consumer = plan_consumer(site, stream, name, settings, base, findings, reader)
    if (limits := settings.dead_letters) is None:
        return [consumer]
    link, place = link_to(site, stream), findings.at("deadLetters")
    if link.config.get("retention") == "workqueue":
        place.error(NO_DEAD_LETTERS_ON_WORK_QUEUE, "Give the stream `retention: interest`, or remove this.")
    if settings.ack_policy == "none":
        place.error("with `ackPolicy: none` no message is ever given up on", "Remove one of them.")
    subjects = [f"$JS.EVENT.ADVISORY.CONSUMER.{event}.{link.name}.{name}" for event in _ADVISORIES]
    records = _keeper(site, link, f"{link.name}_dead-letters_{name}", limits, {"subjects": subjects}, place)
    box = Box("stream", records.name, (records.name,))
    keepers = [
        replace(records, shows=(box, Arrow(reader or Box("consumer", consumer.name, (name,)), box, "gives up", "-.->")))
    ]
    if link.is_external or link.config.get("retention") == "interest":
        mirror = {"subjects": [], "mirror": {"name": link.name}}
        copy = _keeper(site, link, f"{link.name}_copy_{fit_name(site.name)}", limits, mirror, place)
        box = Box("stream", copy.name, (copy.name,))
        keepers.append(
            replace(
                copy,
                inputs=copy.inputs | link.waiting.get("wiring", {}),
                kind=COPY,
                after=link.waiting.get("after", ()),
                after_groups=link.waiting.get("after_groups", ()),
                shows=(box, Arrow(link.box, box, "copies", "==>")),
            )
        )
    where = {"stream": records.name, "bodies": keepers[1].name if keepers[1:] else link.name}
    after = (*consumer.after, *(each.key for each in keepers))
    return [*keepers, replace(consumer, inputs=consumer.inputs | {"deadLetters": where}, after=after)]


def _keeper(
    site: Destination, link: StreamLink, name: str, limits: DeadLetterSettings, base: Config, findings: Findings
) -> Planned:
    try:
        check_name(name)
    except InvalidError:
        findings.error("the names are too long to name a stream of dead letters after", "Shorten one.")
    settings = StreamSettings(max_age=limits.max_age, max_bytes=limits.max_bytes, keep_on_delete=link.is_kept)
    return plan_stream(
        site, name, settings, base | {"num_replicas": link.config.get("num_replicas", site.replicas)}, findings
    )


def one_copy_each(entries: Iterable[Planned]) -> list[Planned]:
    """The consumers of one stream share its mirror, which gets the widest of their limits."""
    kept: list[Planned] = []
    places: dict[str, int] = {}
    for entry in entries:
        if entry.kind != COPY or (place := places.setdefault(entry.key, len(kept))) == len(kept):
            kept.append(entry)
        else:
            config = _widest(kept[place].inputs["config"], entry.inputs["config"])
            kept[place] = replace(entry, inputs=entry.inputs | {"config": config})
    return kept


def _widest(one: Config, other: Config) -> Config:
    def room(config: Config, limit: str) -> float:
        size = to_wire(config).get(limit, 0)
        return size if size > 0 else math.inf

    limits = {key: (one if room(one, key) >= room(other, key) else other).get(key) for key in ("max_age", "max_bytes")}
    return {key: value for key, value in (one | limits).items() if value is not None}
