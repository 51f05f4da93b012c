"""The Consumer kind: plans a durable consumer, and describes its changes."""

from collections.abc import Iterator
from dataclasses import replace

from eventstack.broker.connection import Destination
from eventstack.broker.layout import KnownStream
from eventstack.broker.nats.fields import CONSUMER, PAUSED_INDEFINITELY, Config, fixed_in_consumer
from eventstack.broker.nats.kind import AssetProperties, JetStreamKind
from eventstack.broker.nats.settings import DeliverySettings, declared_config
from eventstack.broker.nats.streams import link_to
from eventstack.broker.nats.validation import consumer_mistakes, pairing_mistakes, report_mistakes
from eventstack.model.differences import UNKNOWN, FieldChange, dig, inline
from eventstack.model.kind import Arrow, Box, Change, Effect, Inputs, Planned, Preview
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.problems import Findings


class ConsumerKind(JetStreamKind):
    lossy_limits = ("max_deliver", "inactive_threshold")

    def settings(self, entry: Planned) -> Inputs:
        props = AssetProperties.load(entry.inputs)
        return {"stream": props.stream, "name": props.consumer, "config": props.config}

    def output(self, entry: Planned) -> tuple[str, Inputs]:
        props = AssetProperties.load(entry.inputs)
        return entry.name, {
            "stream": props.stream,
            "name": props.consumer,
            "filterSubjects": list(props.config["filter_subjects"]),
            "deliverSubject": props.config["deliver_subject"] or None,
            "deliverGroup": props.config["deliver_group"] or None,
            **non_empty(deadLetters=props.dead_letters),
        }

    def immutable_fields(self, was: Config, target: Config) -> tuple[str, ...]:
        return fixed_in_consumer(CONSUMER.differing(was, target, was | target), was, target)

    def predict_replacement(self, change: Change) -> Change:
        """Its handler makes it again within an update."""
        return change

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action == "update" and change.inputs.get("streamId") == UNKNOWN:
            yield change.effect(f"makes {change.title} again, with its stream")
        else:
            others = [field for field in change.changed if not _is_pause(field)]
            yield from super().effects(replace(change, changed=others), preview)
        was_paused = dig(change.recorded, "config", "pause_until") == PAUSED_INDEFINITELY
        is_paused = dig(change.wanted, "config", "pause_until") == PAUSED_INDEFINITELY
        if is_paused and not was_paused:
            yield change.effect(f"pauses {change.title}", "its messages wait")
        elif was_paused and change.wanted and not is_paused:
            yield change.effect(f"resumes {change.title}")
        before, after = (dig(inputs, "deadLetters", "stream") for inputs in (change.recorded, change.wanted))
        if after and not before:
            yield change.effect(f"keeps the dead letters of {change.title}", f"in {inline(after)}")
        elif before and change.wanted and not after:
            yield change.effect(f"stops keeping the dead letters of {change.title}")
        if change.action == "update" and (keys := self._replacing_keys(change)):
            yield change.effect(f"makes {change.title} again, at its position", f"NATS cannot change {', '.join(keys)}")
        if dig(change.wanted, "isStopped") and not dig(change.recorded, "isStopped"):
            yield change.effect(f"keeps the messages of {change.title} waiting", "its module is disabled")


CONSUMER_KIND = ConsumerKind("Consumer")


def _is_pause(field: FieldChange) -> bool:
    return field.is_under("config", "pause_until") and {field.old, field.new} <= {None, "", PAUSED_INDEFINITELY}


def plan_consumer(
    destination: Destination,
    stream: Planned | KnownStream,
    name: str,
    settings: DeliverySettings,
    base: Config,
    findings: Findings,
    reader: Box | None = None,
) -> Planned:
    """`stream` is an entry if the same component manages it. `reader` is the box that the graph's arrow leads to."""
    config = _consumer_config(settings, base, findings)
    link = link_to(destination, stream)
    report_mistakes(consumer_mistakes(config), findings)
    report_mistakes(pairing_mistakes(config, link.config), findings)
    inventory_item = {"stream": link.name, "consumer": name, "keepOnDelete": link.is_kept}
    inventory_item |= {"isExternal": True} if link.is_external else {}
    reader = reader or Box("consumer", f"{link.name}/{name}", (name,))
    label = ", ".join(config["filter_subjects"])
    graph_parts = (Arrow(link.box, reader, label if reader.rows[0] == name else f"{name}: {label or 'all'}", "==>"),)
    entry = CONSUMER_KIND.plan_entry(
        destination, inventory_item, config, settings.adopt, graph_parts=graph_parts, groups=(link.readers,)
    )
    return link.attach(entry)


def _consumer_config(settings: DeliverySettings, base: Config, findings: Findings) -> Config:
    config = declared_config(settings, CONSUMER, findings)
    if settings.paused and config.setdefault("pause_until", PAUSED_INDEFINITELY) != PAUSED_INDEFINITELY:
        findings.at("paused").error("`extra.pause_until` pauses it too", "Keep one of them.")
    if settings.ack_policy == "none":
        base = {key: value for key, value in base.items() if key != "max_ack_pending"}
    for start, policy in (("opt_start_seq", "by_start_sequence"), ("opt_start_time", "by_start_time")):
        if start in config:
            config.setdefault("deliver_policy", policy)
    return {"filter_subjects": [], "deliver_subject": "", "deliver_group": "", **base, **config}
