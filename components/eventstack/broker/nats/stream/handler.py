"""The provider of a stream."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from eventstack.broker.nats.converging import Change, JetStreamHandler
from eventstack.broker.nats.fields import STREAM, Config, fixed_in_stream
from eventstack.broker.nats.losses import stream_update_losses
from eventstack.broker.nats.pushes import stream_clashes
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import Live
from eventstack.model.handler import Props
from eventstack.model.loss import Loss
from eventstack.model.wording import counted

_MOST_NAMED = 5


class StreamHandler(JetStreamHandler):
    noun, fields = "stream", STREAM

    def find(self, jetstream: JetStream, props: Props) -> Live | None:
        return jetstream.stream(props["stream"])

    def resembles(self, declared: Config, live: Live) -> bool:
        # Without subjects, what a stream copies tells it apart.
        keys = ["subjects"] if declared["subjects"] else ["subjects", "mirror", "sources"]
        return not STREAM.differing(declared, live.config, keys)

    def fixed_fields(self, change: Change) -> tuple[str, ...]:
        assert change.live
        return fixed_in_stream(change.fields, change.live.config, change.target, change.jetstream.version)

    def is_kept(self, jetstream: JetStream, props: Props, live: Live) -> bool:
        return bool(props.get("keepOnDelete")) or live.identity in self.declarations.read_from

    def obstacles(self, props: Props, change: Change) -> Iterator[str]:
        jetstream, name = change.jetstream, props["stream"]
        self.declarations.streams[jetstream, name] = change.target
        held = change.live.config.get("subjects", ()) if change.live else ()
        for subject in props["config"]["subjects"]:
            if rival := self.declarations.subjects[jetstream].add(name, subject):
                yield f"`{subject}` overlaps `{rival[1]}` of the stream {rival[0]}. Give each subject to one stream."
            elif subject not in held:
                names = [other for other in jetstream.streams_on(subject) if other != name]
                others = map(jetstream.stream, names[:_MOST_NAMED])
                yield from (_overlap(props, subject, other) for other in others if other)
                yield from stream_clashes(self.declarations, jetstream, props["owner"], subject)
        if change.live is None or change.fixed:
            if change.target.get("sealed"):
                yield "a stream cannot be made sealed. Deploy it first, and seal it after."
            if change.target.get("max_bytes", 0) <= 0 and jetstream.account_limits.get("max_bytes_required"):
                yield "this account requires a size for each stream. Set `maxBytes`."

    def losses(self, olds: Props, props: Props, change: Change) -> Iterator[Loss]:
        if change.live is None:
            return
        if change.fixed:
            # Even an empty one: its publishers fail meanwhile, and other people's consumers go with it.
            yield from self.removal_loss(change.jetstream, change.live, "replaces", if_empty=counted(0))
        else:
            counts = partial(change.jetstream.subject_counts, props["stream"])
            name = self.called(change.live.key)
            yield from stream_update_losses(change.live, self.noun, name, change.target, counts, datetime.now(UTC))


def _overlap(props: Props, subject: str, other: Live) -> str:
    cause = f"`{subject}` overlaps the stream {other.stream} ({', '.join(other.config.get('subjects', ()))})"
    if not other.is_ours(props["owner"]):
        return f"{cause}, which belongs to {other.owner or 'someone else'}. Choose other subjects."
    return (
        f"{cause}, which holds {counted(other.messages)}. A rename, or a move of a subject, takes two steps: "
        f"first run `pulumi up` with {other.stream} removed, or on other subjects to keep its messages; "
        f"then run it again with {props['stream']} on `{subject}`."
    )
