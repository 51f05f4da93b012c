"""Plans a consumer, and words its changes."""

from collections.abc import Iterator

from eventstack.broker.declared import declared_config
from eventstack.broker.fields import CONSUMER, Config
from eventstack.broker.kinds.jetstream_kind import JetStreamKind, Site
from eventstack.broker.kinds.stream.kind import stream_box
from eventstack.broker.server_rules import fixed_in_consumer
from eventstack.broker.settings import DeliverySettings
from eventstack.broker.subjects import passes
from eventstack.broker.validation import consumer_mistakes, pairing_mistakes, report
from eventstack.core.changes import Change, Effect, Preview
from eventstack.core.differences import UNKNOWN
from eventstack.core.plan import Arrow, Box, Inputs, OutputOf, Planned
from eventstack.core.problems import Findings


class ConsumerKind(JetStreamKind):
    limits = ("max_deliver", "inactive_threshold")

    def settings(self, entry: Planned) -> Inputs:
        return {"stream": entry.inputs["stream"], "name": entry.inputs["consumer"], "config": entry.inputs["config"]}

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
            yield from super().effects(change, preview)


KIND = ConsumerKind("Consumer")


def plan_consumer(
    site: Site,
    stream: Planned | str,
    name: str,
    settings: DeliverySettings,
    base: Config,
    findings: Findings,
    reader: Box | None = None,
) -> Planned:
    """`stream` is only a name where it is someone else's."""
    config = _config(settings, base, findings)
    own = {} if isinstance(stream, str) else stream.inputs
    report(consumer_mistakes(config), findings)
    report(pairing_mistakes(config, own.get("config", {})), findings)
    holds = {"stream": own.get("stream", stream), "consumer": name, "keepOnDelete": "keepOnDelete" in own}
    holds |= {"isExternal": True} if isinstance(stream, str) else {}
    after = () if isinstance(stream, str) else (stream.key,)
    # The id is unknown in a preview that is to make or replace the stream.
    wiring = {"streamId": OutputOf(after[0])} if after else {}
    reader = reader or Box("consumer", f"{holds['stream']}/{name}", (name,))
    shows = (Arrow(stream_box(holds["stream"]), reader, ", ".join(config["filter_subjects"]), "==>"),)
    return KIND.planned(site, holds, config, settings.adopt, wiring=wiring, after=after, shows=shows)


def _config(settings: DeliverySettings, base: Config, findings: Findings) -> Config:
    config = declared_config(settings, CONSUMER, findings)
    if settings.ack_policy == "none":
        base = {key: value for key, value in base.items() if key != "max_ack_pending"}
    for start, policy in (("opt_start_seq", "by_start_sequence"), ("opt_start_time", "by_start_time")):
        if start in config:
            config.setdefault("deliver_policy", policy)
    return {"filter_subjects": [], "deliver_subject": "", "deliver_group": "", **base, **config}
