"""Plans a stream, and words its changes."""

from collections.abc import Iterator

from eventstack.broker.nats.fields import NEWEST_KNOWN, STREAM, Config, fixed_in_stream
from eventstack.broker.nats.jetstream_kind import JetStreamKind, Site
from eventstack.broker.nats.settings import StreamSettings, declared_config
from eventstack.broker.nats.validation import report, stream_mistakes
from eventstack.guard.consent import Loss
from eventstack.model.changes import Change
from eventstack.model.differences import dig
from eventstack.model.plan import Arrow, Box, Inputs, Planned
from eventstack.model.problems import Findings


class StreamKind(JetStreamKind):
    limits = ("max_age", "max_bytes", "max_msgs", "max_msgs_per_subject")

    def settings(self, entry: Planned) -> Inputs:
        return {"name": entry.name, "config": entry.inputs["config"]}

    def output(self, entry: Planned) -> tuple[str, Inputs]:
        return entry.name, {"subjects": list(entry.inputs["config"]["subjects"])}

    def fixed_fields(self, was: Config, target: Config) -> tuple[str, ...]:
        live = was | {"retention": STREAM.effective(was, "retention")}
        return fixed_in_stream(STREAM.differing(was, target, was | target), live, target, NEWEST_KNOWN)

    def narrowings(self, change: Change, was: Config, target: Config) -> Iterator[str]:
        yield from super().narrowings(change, was, target)
        if target.get("retention") == "interest" != was.get("retention"):
            yield "sets retention to interest"

    def possible_losses(self, change: Change) -> Iterator[Loss]:
        urls = [dig(inputs, "server", "url") for inputs in (change.live, change.wanted)]
        old, new = (url.partition("?")[0] if isinstance(url, str) else url for url in urls)
        if change.action == "update" and old != new:
            effect = f"gives {change.title} another address; if that is another server, its messages stay behind"
            yield Loss(change.name, effect)
        yield from super().possible_losses(change)


KIND = StreamKind("Stream")


def stream_box(name: str, home: str | None = None) -> Box:
    """As it is drawn unless its own entry says more."""
    return Box("stream", name, (name, "external"), home)


def plan_stream(
    site: Site, name: str, settings: StreamSettings, base: Config, findings: Findings, after: tuple[str, ...] = ()
) -> Planned:
    """`base` has the fields that the settings may override; a None there is left out."""
    config = {key: value for key, value in base.items() if value is not None}
    config |= declared_config(settings, STREAM, findings)
    report(stream_mistakes(name, config), findings)
    box = Box("stream", name, (name, *config["subjects"]))
    origins = filter(None, (config.get("mirror"), *config.get("sources", ())))
    shows = (box, *(Arrow(stream_box(origin["name"]), box, "copies", "==>") for origin in origins))
    holds = {"stream": name, "keepOnDelete": settings.keep_on_delete}
    groups = (site.account.stream_group(name),)
    return KIND.planned(site, holds, config, settings.adopt, after=after, shows=shows, groups=groups)
