"""How an entry refers to the stream that it reads, which may be its component's, another's or an outsider's."""

from typing import Any, NamedTuple

from eventstack.broker.layout import KnownStream
from eventstack.broker.nats.fields import Config
from eventstack.broker.nats.jetstream_kind import Site
from eventstack.broker.nats.stream.kind import stream_box
from eventstack.model.plan import Box, OutputOf, Planned


class Link(NamedTuple):
    name: str
    config: Config
    box: Box
    readers: str
    """The group that the stream's publishers wait for."""
    waiting: dict[str, Any]
    """For `JetStreamKind.planned`. `streamId` is unknown in a preview that is to make or replace the stream."""
    is_kept: bool = False
    is_external: bool = False


def link_to(site: Site, stream: Planned | KnownStream) -> Link:
    name = stream.name
    if isinstance(stream, Planned):
        waiting: dict[str, Any] = {"after": (stream.key,), "wiring": {"streamId": OutputOf(stream.key)}}
        readers = site.account.readers_group(name)
        return Link(name, stream.inputs["config"], stream_box(name), readers, waiting, "keepOnDelete" in stream.inputs)
    group, readers = stream.account.stream_group(name), stream.account.readers_group(name)
    if stream.is_external:
        return Link(name, {}, stream_box(name), readers, {"after_groups": (group,)}, is_external=True)
    waiting = {"after_groups": (group,), "wiring": {"streamId": OutputOf(group)}}
    return Link(name, stream.config, stream_box(name, stream.home), readers, waiting)
