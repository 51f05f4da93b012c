"""Plans a consumer, and words its changes."""

from collections.abc import Iterator
from dataclasses import replace

from eventstack.broker.layout import KnownStream
from eventstack.broker.nats.fields import CONSUMER, Config, fixed_in_consumer
from eventstack.broker.nats.jetstream_kind import JetStreamKind, Site
from eventstack.broker.nats.settings import DeliverySettings, declared_config
from eventstack.broker.nats.stream.link import link_to
from eventstack.broker.nats.subjects import passes
from eventstack.broker.nats.validation import consumer_mistakes, pairing_mistakes, report
from eventstack.model.changes import Change, Effect, Preview
from eventstack.model.differences import UNKNOWN, FieldChange, dig, inline
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.plan import Arrow, Box, Inputs, Planned
from eventstack.model.problems import Findings

# NATS pauses only until a time, which has to be within 292 years.
_FOR_GOOD = "2200-01-01T00:00:00Z"


class ConsumerKind(JetStreamKind):
    limits = ("max_deliver", "inactive_threshold")

    def settings(self, entry: Planned) -> Inputs:
        return {"stream": entry.inputs["stream"], "name": entry.inputs["consumer"], "config": entry.inputs["config"]}

    def output(self, entry: Planned) -> tuple[str, Inputs]:
        inputs, config = entry.inputs, entry.inputs["config"]
        return entry.name, {
            "stream": inputs["stream"],
            "name": inputs["consumer"],
            "filterSubjects": list(config["filter_subjects"]),
            "deliverSubject": config["deliver_subject"] or None,
            "deliverGroup": config["deliver_group"] or None,
            **non_empty(deadLetters=inputs.get("deadLetters")),
        }

    def fixed_fields(self, was: Config, target: Config) -> tuple[str, ...]:
        return fixed_in_consumer(CONSUMER.differing(was, target, was | target), was, target)

    def narrowings(self, change: Change, was: Config, target: Config) -> Iterator[str]:
        yield from super().narrowings(change, was, target)
        if not all(passes(target["filter_subjects"], subject) for subject in was["filter_subjects"] or [">"]):
            yield "narrows filterSubjects"

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action == "update" and change.inputs.get("streamId") == UNKNOWN:
            yield change.effect(f"makes {change.title} again, with its stream")
        else:
            others = [field for field in change.changed if not _is_pause(field)]
            yield from super().effects(replace(change, changed=others), preview)
        was_paused, is_paused = (
            dig(each, "config", "pause_until") == _FOR_GOOD for each in (change.recorded, change.wanted)
        )
        if is_paused and not was_paused:
            yield change.effect(f"pauses {change.title}", "its messages wait")
        elif was_paused and change.wanted and not is_paused:
            yield change.effect(f"resumes {change.title}")
        before, after = (dig(inputs, "deadLetters", "stream") for inputs in (change.recorded, change.wanted))
        if after and not before:
            yield change.effect(f"keeps the dead letters of {change.title}", f"in {inline(after)}")
        elif before and change.wanted and not after:
            yield change.effect(f"stops keeping the dead letters of {change.title}")


KIND = ConsumerKind("Consumer")


def _is_pause(field: FieldChange) -> bool:
    return field.is_under("config", "pause_until") and {field.old, field.new} <= {None, "", _FOR_GOOD}


def plan_consumer(
    site: Site,
    stream: Planned | KnownStream,
    name: str,
    settings: DeliverySettings,
    base: Config,
    findings: Findings,
    reader: Box | None = None,
) -> Planned:
    """`stream` is an entry where it is the component's own."""
    config = _config(settings, base, findings)
    link = link_to(site, stream)
    report(consumer_mistakes(config), findings)
    report(pairing_mistakes(config, link.config), findings)
    holds = {"stream": link.name, "consumer": name, "keepOnDelete": link.is_kept}
    holds |= {"isExternal": True} if link.is_external else {}
    reader = reader or Box("consumer", f"{link.name}/{name}", (name,))
    label = ", ".join(config["filter_subjects"])
    shows = (Arrow(link.box, reader, label if reader.rows[0] == name else f"{name}: {label or 'all'}", "==>"),)
    return KIND.planned(site, holds, config, settings.adopt, shows=shows, groups=(link.readers,), **link.waiting)


def _config(settings: DeliverySettings, base: Config, findings: Findings) -> Config:
    config = declared_config(settings, CONSUMER, findings)
    if settings.paused and config.setdefault("pause_until", _FOR_GOOD) != _FOR_GOOD:
        findings.at("paused").error("`extra.pause_until` pauses it too", "Keep one of them.")
    if settings.ack_policy == "none":
        base = {key: value for key, value in base.items() if key != "max_ack_pending"}
    for start, policy in (("opt_start_seq", "by_start_sequence"), ("opt_start_time", "by_start_time")):
        if start in config:
            config.setdefault("deliver_policy", policy)
    return {"filter_subjects": [], "deliver_subject": "", "deliver_group": "", **base, **config}
