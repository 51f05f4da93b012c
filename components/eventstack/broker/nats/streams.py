"""The Stream and DeadLetterCopy kinds: plans them, and describes their changes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from eventstack.broker.connection import Destination
from eventstack.broker.layout import KnownStream
from eventstack.broker.nats.fields import NEWEST_KNOWN, STREAM, Config, fixed_in_stream
from eventstack.broker.nats.kind import AssetProperties, JetStreamKind
from eventstack.broker.nats.settings import StreamSettings, declared_config
from eventstack.broker.nats.validation import report_mistakes, stream_mistakes
from eventstack.model.differences import dig
from eventstack.model.kind import Arrow, Box, Change, Inputs, Planned
from eventstack.model.loss import Loss
from eventstack.model.plan import OutputOf
from eventstack.model.problems import Findings

NO_DEAD_LETTERS_ON_WORK_QUEUE = (
    "NATS cannot keep the dead letters of a work queue: it deletes a terminated message, and a mirror would take "
    "messages off the queue"
)


class StreamKind(JetStreamKind):
    lossy_limits = ("max_age", "max_bytes", "max_msgs", "max_msgs_per_subject")

    def settings(self, entry: Planned) -> Inputs:
        return {"name": entry.name, "config": AssetProperties.load(entry.inputs).config}

    def output(self, entry: Planned) -> tuple[str, Inputs]:
        return entry.name, {"subjects": list(AssetProperties.load(entry.inputs).config["subjects"])}

    def immutable_fields(self, was: Config, target: Config) -> tuple[str, ...]:
        live = was | {"retention": STREAM.effective(was, "retention")}
        return fixed_in_stream(STREAM.differing(was, target, was | target), live, target, NEWEST_KNOWN)

    def lossy_updates(self, change: Change, was: Config, target: Config) -> Iterator[str]:
        yield from super().lossy_updates(change, was, target)
        if target.get("retention") == "interest" != was.get("retention"):
            yield "sets retention to interest"

    def advise_on_crash(self, failure: str) -> str | None:
        if "stream name already in use" not in failure.lower():
            return None
        return (
            "Its program declares a stream or a bucket that has other settings. Give it the program's in the config. "
            "Where Eventstack's defaults differ from a client's, set `replicas: 1` on a cluster, `retention: limits` "
            "under `broker.stream` for the topics, or a bucket's `allowDirect` and `allowMsgTtl`. "
            "To drop a subject, deploy that in the config first, and in the program afterwards."
        )

    def possible_losses(self, change: Change) -> Iterator[Loss]:
        urls = [dig(inputs, "server", "url") for inputs in (change.live, change.wanted)]
        old, new = (url.partition("?")[0] if isinstance(url, str) else url for url in urls)
        if change.action == "update" and old != new:
            effect = f"gives {change.title} another address; if that is another server, its messages stay behind"
            yield Loss(change.name, effect)
        yield from super().possible_losses(change)


class DeadLetterCopyKind(StreamKind):
    """The mirror that keeps the bodies of dead letters. It is planned like a stream, but has its own handler."""

    @property
    def noun(self) -> str:
        return "stream"


STREAM_KIND = StreamKind("Stream")
DEAD_LETTER_COPY_KIND = DeadLetterCopyKind("DeadLetterCopy")


def stream_box(name: str, home: str | None = None) -> Box:
    """Returns a stream's box in the graph. If the stream has an entry of its own, that entry's box replaces it."""
    return Box("stream", name, (name, "external"), home)


def plan_stream(
    destination: Destination,
    name: str,
    settings: StreamSettings,
    base: Config,
    findings: Findings,
    after: tuple[str, ...] = (),
) -> Planned:
    """`base` has the defaults that the settings may override. A default of None is left out."""
    config = {key: value for key, value in base.items() if value is not None}
    config |= declared_config(settings, STREAM, findings)
    report_mistakes(stream_mistakes(name, config), findings)
    box = Box("stream", name, (name, *config["subjects"]))
    origins = filter(None, (config.get("mirror"), *config.get("sources", ())))
    graph_parts = (box, *(Arrow(stream_box(origin["name"]), box, "copies", "==>") for origin in origins))
    inventory_item = {"stream": name, "keepOnDelete": settings.keep_on_delete}
    groups = (destination.account.stream_group(name),)
    return STREAM_KIND.plan_entry(
        destination, inventory_item, config, settings.adopt, after=after, graph_parts=graph_parts, groups=groups
    )


class StreamLink(NamedTuple):
    """Refers to the stream that an entry reads, which its own component, another one or an outsider may manage."""

    name: str
    config: Config
    box: Box
    readers: str
    """The group that the stream's publishers wait for."""
    after: tuple[str, ...] = ()
    after_groups: tuple[str, ...] = ()
    stream_id: OutputOf | None = None
    """It is unknown in a preview that creates or replaces the stream, and None for an external stream."""
    is_kept: bool = False

    @property
    def is_external(self) -> bool:
        return self.stream_id is None

    def attach(self, entry: Planned) -> Planned:
        """Returns the entry, made to wait for the stream."""
        inputs = entry.inputs | ({} if self.is_external else {"streamId": self.stream_id})
        return replace(entry, inputs=inputs, after=self.after, after_groups=self.after_groups)


def link_to(destination: Destination, stream: Planned | KnownStream) -> StreamLink:
    name = stream.name
    if isinstance(stream, Planned):
        props = AssetProperties.load(stream.inputs)
        return StreamLink(
            name,
            props.config,
            stream_box(name),
            destination.account.readers_group(name),
            after=(stream.key,),
            stream_id=OutputOf(stream.key),
            is_kept=props.keep_on_delete,
        )
    group, readers = stream.account.stream_group(name), stream.account.readers_group(name)
    if stream.is_external:
        return StreamLink(name, {}, stream_box(name), readers, after_groups=(group,))
    box = stream_box(name, stream.home)
    return StreamLink(name, stream.config, box, readers, after_groups=(group,), stream_id=OutputOf(group))
