"""The provider of a durable consumer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from eventstack.broker.nats import position
from eventstack.broker.nats.converging import Change, JetStreamHandler
from eventstack.broker.nats.fields import CONSUMER, Config, config_key, fixed_in_consumer
from eventstack.broker.nats.kind import asset_key
from eventstack.broker.nats.losses import consumer_update_losses
from eventstack.broker.nats.pushes import consumer_clashes
from eventstack.broker.nats.subjects import filters_overlap, matches_filters, overlap
from eventstack.broker.nats.validation import pairing_mistakes
from eventstack.broker.spec import DELIVER_SUFFIX
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import STILL_SUBSCRIBED, JetStream, RefusedError
from eventstack.clients.nats.live import Live, Mark
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Props
from eventstack.model.loss import Loss
from eventstack.model.wording import counted

_THRESHOLD = "inactive_threshold"
_PAUSE = "pause_until"


class ConsumerHandler(JetStreamHandler):
    noun, fields = "consumer", CONSUMER

    def find(self, jetstream: JetStream, props: Props) -> Live | None:
        return jetstream.consumer(props["stream"], props["consumer"])

    def resembles(self, declared: Config, live: Live) -> bool:
        keys = ["deliver_subject"] if declared["deliver_subject"] else ["deliver_subject", "filter_subjects"]
        # An operator leaves a module on its own topic.
        as_operator = declared | {"deliver_subject": declared["deliver_subject"].removesuffix(DELIVER_SUFFIX)}
        return any(not CONSUMER.differing(config, live.config, keys) for config in (declared, as_operator))

    def fixed_fields(self, change: Change) -> tuple[str, ...]:
        assert change.live
        return fixed_in_consumer(change.fields, change.live.config, change.target)

    def is_kept(self, jetstream: JetStream, props: Props, live: Live) -> bool:
        """Only with its stream: one that is removed by itself goes."""
        stream = jetstream.stream(live.stream) if props.get("keepOnDelete") else None
        return stream is not None and self.declarations.holder(stream) is None

    def weighed(self, jetstream: JetStream, live: Live) -> Live:
        return self._weighed_on(jetstream.stream(live.stream), jetstream, live)

    def _weighed_on(self, stream: Live | None, jetstream: JetStream, live: Live) -> Live:
        """A message that it gave up on shows in none of its counts, but an interest stream keeps it until it goes."""
        if stream is None or stream.config["retention"] != "interest" or stream.messages <= live.messages:
            return live
        filters = live.config["filter_subjects"] or [">"]
        counts = {key: count for each in filters for key, count in jetstream.subject_counts(live.stream, each).items()}
        if CONSUMER.effective(live.config, "max_deliver") < 0:
            # It gives up on nothing, but may be the last to cover what another one did.
            others = [each for each in jetstream.consumers(live.stream) if each.consumer != live.consumer]
            covered = {
                key for key in counts if any(matches_filters(other.config["filter_subjects"], key) for other in others)
            }
            counts = {key: count for key, count in counts.items() if key not in covered}
        return replace(live, given_up=max(0, sum(counts.values()) - live.messages))

    def amount(self, jetstream: JetStream, live: Live) -> str:
        pending = counted(live.messages - live.given_up, "pending message") if live.messages else ""
        return f"{pending} and up to {live.given_up:,} that it gave up on" if live.given_up else pending

    def obstacles(self, props: Props, change: Change) -> Iterator[str]:
        jetstream, name = change.jetstream, props["stream"]
        is_external = "streamId" not in props
        yield from consumer_clashes(self.declarations, jetstream, props, change.live)
        if not (change.fields or is_external):
            return
        live_stream = jetstream.stream(name)
        if live_stream and is_external:
            self.declarations.read_from.add(live_stream.identity)
        stream = self.declarations.streams.get((jetstream, name), live_stream and live_stream.config)
        if stream is None and is_external:
            yield f"{jetstream.name} has no stream {name}. Have its owner make it first, or remove `external`."
        if stream and change.fields:
            for field, cause, fix in pairing_mistakes(change.target, stream):
                yield f"`{config_key(field)}`: {cause}. {fix}"
            yield from _refused_on_stream(props, change, stream, live_stream)

    def losses(self, olds: Props, props: Props, change: Change) -> Iterator[Loss]:
        jetstream, live = change.jetstream, change.live
        is_marked = live and live.is_ours(props["owner"]) and olds and olds.get("claim", live.claim) == live.claim
        if live is None or (is_marked and not change.fields):
            return
        live_stream = jetstream.stream(live.stream)
        live = self._weighed_on(live_stream, jetstream, live)
        if change.fixed:
            warn(f"the consumer {live.key} is replaced, so it starts again as its `deliverPolicy` says.")
            yield from self.removal_loss(jetstream, live, "replaces")
        elif live.messages:
            # With any write, one that has no threshold of its own takes on its stream's.
            stream = self.declarations.streams.get((jetstream, live.stream)) or getattr(live_stream, "config", {})
            target = change.target | {_THRESHOLD: change.target.get(_THRESHOLD) or position.longest_inactivity(stream)}
            yield from consumer_update_losses(live, target, partial(jetstream.subject_counts, live.stream))
            if "deliver_subject" in change.fields:
                yield from position.given_up(live, live_stream)

    def write(self, props: Props, change: Change, mark: Mark) -> Live:
        """An update leaves a pause as it is, so that takes a request of its own."""
        live, until = self._write(props, change, mark), change.target.get(_PAUSE)
        if _PAUSE not in change.fields or not CONSUMER.differing(live.config, change.target, [_PAUSE]):
            return live
        change.jetstream.look_up(f"CONSUMER.PAUSE.{live.stream}.{live.consumer}", {_PAUSE: until} if until else None)
        return replace(live, config=live.config | {_PAUSE: until})

    def _write(self, props: Props, change: Change, mark: Mark) -> Live:
        jetstream, key = change.jetstream, asset_key(props)
        if change.live is None:
            return super().write(props, replace(change, target=position.taken_up(jetstream, key, change.target)), mark)
        try:
            return super().write(props, change, mark)
        except RefusedError as error:
            if error.code != STILL_SUBSCRIBED or change.fixed or "deliver_subject" not in change.fields:
                raise
        target = position.vacate(jetstream, change.live, change.target)
        return super().write(props, replace(change, live=None, target=target), mark)

    def make_way(self, jetstream: JetStream, live: Live) -> None:
        """An interest stream drops what arrives while no consumer covers it, so a placeholder bridges the gap."""
        stream = jetstream.stream(live.stream)
        if stream and stream.config["retention"] == "interest" and not position.hold(jetstream, live, stream):
            warn(f"the stream {live.stream} has no room for a placeholder while {live.key} is replaced.")
        jetstream.delete(live)

    def converge(self, olds: Props, props: Props, claim: str) -> Props:
        outputs = super().converge(olds, props, claim)
        jetstream = jetstream_for(props["server"])
        if placeholder := position.placeholder(jetstream, asset_key(props)):
            jetstream.delete(placeholder)
        return outputs


def _refused_on_stream(props: Props, change: Change, stream: Config, live_stream: Live | None) -> Iterator[str]:
    filters, subjects = props["config"]["filter_subjects"], stream.get("subjects", ())
    keeps_its_subjects = not any(stream.get(key) for key in ("mirror", "sources", "subject_transform"))
    for stray in filters:
        if keeps_its_subjects and not any(overlap(stray, subject) for subject in subjects):
            cause = f"the filter `{stray}` matches none of the stream's subjects ({', '.join(subjects)})."
            if change.jetstream.version < (2, 10):
                yield f"{cause} Correct it."
            else:
                warn(f"the consumer {props['stream']}/{props['consumer']}: {cause}")
    if change.live and "deliver_subject" in change.fields and not change.fixed and change.live.info.get("push_bound"):
        warn(
            f"the consumer {change.live.key} moves to `{change.target['deliver_subject']}` with its position. "
            "Its messages wait until its client subscribes again, as a module's pods do by restarting."
        )
    if live_stream and stream.get("retention") == live_stream.config["retention"] == "workqueue":
        for other in change.jetstream.consumers(live_stream.stream):
            if other.consumer != props["consumer"] and filters_overlap(filters, other.config["filter_subjects"]):
                yield (
                    f"on a work queue, it cannot share subjects with the consumer {other.consumer}. Choose other "
                    "`filterSubjects`, or first deploy the removal of that consumer and then add this one."
                )
