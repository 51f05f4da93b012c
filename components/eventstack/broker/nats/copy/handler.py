"""The provider of a mirror whose numbers must mean the same messages as its origin's."""

from collections.abc import Iterator
from dataclasses import replace

from eventstack.broker.nats.converging import Change
from eventstack.broker.nats.declarations import Declarations
from eventstack.broker.nats.fields import STREAM, fixed_in_stream, to_wire
from eventstack.broker.nats.stream.handler import StreamHandler
from eventstack.broker.nats.streams import NO_DEAD_LETTERS_ON_WORK_QUEUE
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import Live, Mark
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Diff, Props, has_unknowns
from eventstack.model.loss import Container, Loss
from eventstack.model.waiting import attempts

_DURABLE_MIRRORS = (2, 14)
_CONNECT_SECONDS = 60


class DeadLetterCopyHandler(StreamHandler):
    def diff(self, olds: Props, news: Props) -> Diff:
        """The origin's id is unknown just when the preview has to show that this goes with it."""
        known = {key: value for key, value in news.items() if key != "streamId"}
        if has_unknowns(news) and not has_unknowns(known):
            return super().diff(olds, known)
        return super().diff(olds, news)

    def compare(self, olds: Props, props: Props) -> Change:
        """Left in place, it would skip the new stream's first messages, and show old ones under their numbers."""
        change = super().compare(olds, props)
        if (
            change.live
            and _last_number(self.declarations, change.jetstream, _origin(props))
            < change.live.info["state"]["last_seq"]
        ):
            return replace(change, target=to_wire(props["config"]), fields=("mirror",), fixed=("mirror",))
        return change

    def write(self, props: Props, change: Change, mark: Mark) -> Live:
        """A mirror connects a moment after it is made, and would miss what is terminated until then."""
        written = super().write(props, change, mark)
        for _ in attempts(_CONNECT_SECONDS):
            progress = (change.jetstream.stream(written.stream) or written).info.get("mirror", {})
            if progress.get("active", -1) >= 0 and not progress.get("lag"):
                return written
        warn(f"{written.stream} has not caught up after {_CONNECT_SECONDS} s, so it may miss dead letters for now.")
        return written

    def advice(self, props: Props, change: Change) -> str:
        if change.fixed == ("mirror",):
            return f"The stream {_origin(props)} starts its numbers anew, so its copy of dead letters has to as well."
        return super().advice(props, change)

    def losses(self, olds: Props, props: Props, change: Change) -> Iterator[Loss]:
        for loss in super().losses(olds, props, change):
            yield replace(loss, container=Container("stream", _origin(props))) if change.fixed else loss

    def obstacles(self, props: Props, change: Change) -> Iterator[str]:
        yield from super().obstacles(props, change)
        jetstream, name = change.jetstream, _origin(props)
        origin = self.declarations.streams.get((jetstream, name)) or getattr(jetstream.stream(name), "config", None)
        if origin is None and "streamId" not in props:
            yield f"{jetstream.name} has no stream {name}. Have its owner make it first."
        elif origin and origin.get("retention") == "workqueue":
            yield f"{NO_DEAD_LETTERS_ON_WORK_QUEUE}. Remove `deadLetters` from the consumers of {name}."
        elif origin and origin.get("retention") == "interest" and jetstream.version < _DURABLE_MIRRORS:
            warn(
                f"before NATS 2.14, {props['stream']} misses the dead letters of {name} that arise while it "
                "reconnects. Upgrade the server, or give the stream `retention: limits`."
            )


def _origin(props: Props) -> str:
    return str(props["config"]["mirror"]["name"])


def _last_number(declarations: Declarations, jetstream: JetStream, name: str) -> int:
    """Once this run has made or replaced the stream."""
    if (live := jetstream.stream(name)) is None:
        return 0
    target = declarations.streams.get((jetstream, name)) or live.config
    changed = STREAM.differing(live.config, target, live.config | target)
    return (
        0 if fixed_in_stream(changed, live.config, target, jetstream.version) else int(live.info["state"]["last_seq"])
    )
