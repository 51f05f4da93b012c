"""The handler of a durable consumer."""

from collections.abc import Iterator
from dataclasses import replace

from eventstack.broker.nats import position
from eventstack.broker.nats.consumers import CONSUMER_KIND
from eventstack.broker.nats.deliver_subjects import conflicts_of_push_consumer
from eventstack.broker.nats.fields import CONSUMER, Config, config_key, fixed_in_consumer
from eventstack.broker.nats.handler import AssetHandler, Comparison
from eventstack.broker.nats.kind import AssetProperties, lowered_limit
from eventstack.broker.nats.subjects import filters_overlap, matches_filters, overlap
from eventstack.broker.nats.validation import pairing_mistakes
from eventstack.broker.spec import DELIVER_SUFFIX
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import STILL_SUBSCRIBED, JetStream, RefusedError
from eventstack.clients.nats.live import AssetMark, LiveAsset
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Props
from eventstack.model.loss import Container, Loss
from eventstack.model.problems import counted
from eventstack.model.units import format_duration


class ConsumerHandler(AssetHandler):
    kind = CONSUMER_KIND
    fields = CONSUMER

    def is_equivalent(self, declared: Config, live: LiveAsset) -> bool:
        keys = ["deliver_subject"] if declared["deliver_subject"] else ["deliver_subject", "filter_subjects"]
        # An operator delivers to a module on its own topic, without the suffix that we add.
        as_operator = declared | {"deliver_subject": declared["deliver_subject"].removesuffix(DELIVER_SUFFIX)}
        return any(not CONSUMER.differing(config, live.config, keys) for config in (declared, as_operator))

    def immutable_fields(self, comparison: Comparison, live: LiveAsset) -> tuple[str, ...]:
        return fixed_in_consumer(comparison.changed, live.config, comparison.target)

    def is_kept(self, jetstream: JetStream, props: AssetProperties, live: LiveAsset) -> bool:
        """A consumer is kept only together with its stream. If the stream is still declared, the consumer goes."""
        stream = jetstream.stream(live.stream) if props.keep_on_delete else None
        return stream is not None and self.memory.declaring_component(stream) is None

    def with_hidden_messages(self, jetstream: JetStream, live: LiveAsset) -> LiveAsset:
        return _with_given_up_messages(jetstream, live, jetstream.stream(live.stream))

    def describe_contents(self, jetstream: JetStream, live: LiveAsset) -> str:
        pending = counted(live.messages - live.given_up, "pending message") if live.messages else ""
        return f"{pending} and up to {live.given_up:,} that it gave up on" if live.given_up else pending

    def find_conflicts(self, props: AssetProperties, comparison: Comparison) -> Iterator[str]:
        jetstream, name = comparison.jetstream, props.stream
        is_external = not props.reads_managed_stream
        yield from conflicts_of_push_consumer(self.run, jetstream, props, comparison.live)
        if not (comparison.changed or is_external):
            return
        live_stream = jetstream.stream(name)
        if live_stream and is_external:
            self.memory.external_streams.add(live_stream.identity)
        stream = self.memory.stream_configs.get((jetstream, name), live_stream and live_stream.config)
        if stream is None and is_external:
            yield f"{jetstream.name} has no stream {name}. Have its owner make it first, or remove `external`."
        if stream and comparison.changed:
            for field, cause, fix in pairing_mistakes(comparison.target, stream):
                yield f"`{config_key(field)}`: {cause}. {fix}"
            yield from _unmatched_filters(jetstream, props, stream)
            _warn_of_new_deliver_subject(comparison)
            if live_stream and stream.get("retention") == live_stream.retention == "workqueue":
                yield from _work_queue_conflicts(jetstream, props)

    def update_losses(self, olds: AssetProperties, props: AssetProperties, comparison: Comparison) -> Iterator[Loss]:
        jetstream, live = comparison.jetstream, comparison.live
        if live is None or (not comparison.changed and _has_our_mark(olds, props, live)):
            return  # Nothing is written.
        live_stream = jetstream.stream(live.stream)
        live = _with_given_up_messages(jetstream, live, live_stream)
        if comparison.immutable:
            warn(f"the consumer {live.key} is replaced, so it starts again as its `deliverPolicy` says.")
            yield from self.removal_losses(jetstream, live, "replaces")
            return
        if not live.messages:
            return
        # With any write, a consumer that has no threshold of its own takes on its stream's.
        stream = self.memory.stream_configs.get((jetstream, live.stream), live_stream.config if live_stream else {})
        threshold = comparison.target.get("inactive_threshold") or position.inactivity_limit(stream)
        target = comparison.target | {"inactive_threshold": threshold}
        for change, dropped in _dropped_by_update(jetstream, live, target):
            effect = f"{change} on consumer {live.key}, dropping up to {counted(dropped, 'pending message')}"
            yield Loss(live.key, effect, "consumer", Container("stream", live.stream))
        if "deliver_subject" in comparison.changed:
            yield from position.deliver_subject_losses(live, live_stream)

    def reconcile(self, olds: AssetProperties, props: AssetProperties, instance_id: str) -> Props:
        outputs = super().reconcile(olds, props, instance_id)
        position.delete_placeholder(jetstream_for(props.server), props.key)
        return outputs

    def write(self, props: AssetProperties, comparison: Comparison, mark: AssetMark) -> LiveAsset:
        """The server ignores a changed pause in an update, so that takes a request of its own."""
        live = self._write_keeping_position(props, comparison, mark)
        if "pause_until" in comparison.changed and CONSUMER.differing(live.config, comparison.target, ["pause_until"]):
            until = comparison.target.get("pause_until")
            comparison.jetstream.pause(live, until)
            return replace(live, config=live.config | {"pause_until": until})
        return live

    def _write_keeping_position(self, props: AssetProperties, comparison: Comparison, mark: AssetMark) -> LiveAsset:
        jetstream = comparison.jetstream
        if comparison.live is not None:
            try:
                return super().write(props, comparison, mark)
            except RefusedError as error:
                is_moved_in_place = "deliver_subject" in comparison.changed and not comparison.immutable
                if not (error.code == STILL_SUBSCRIBED and is_moved_in_place):
                    raise
            position.delete_keeping_position(jetstream, comparison.live)
        # An earlier run that was cut short may have left a position too.
        target = position.with_saved_position(jetstream, props.key, comparison.target)
        return super().write(props, replace(comparison, live=None, target=target), mark)

    def delete_for_replacement(self, jetstream: JetStream, live: LiveAsset) -> None:
        """An interest stream drops what arrives while no consumer covers it, so a placeholder bridges the gap."""
        stream = jetstream.stream(live.stream)
        if stream and stream.retention == "interest" and not position.create_placeholder(jetstream, live, stream):
            warn(f"the stream {live.stream} has no room for a placeholder while {live.key} is replaced.")
        jetstream.delete(live)


def _has_our_mark(olds: AssetProperties, props: AssetProperties, live: LiveAsset) -> bool:
    if not (olds and live.is_ours(props.owner)):
        return False
    return not olds.has_outputs or olds.instance_id == live.instance_id


def _with_given_up_messages(jetstream: JetStream, live: LiveAsset, stream: LiveAsset | None) -> LiveAsset:
    """A message that a consumer gave up on is in none of its counts, but an interest stream keeps it while it lives."""
    if stream is None or stream.retention != "interest" or stream.messages <= live.messages:
        return live
    counts: dict[str, int] = {}
    for subjects in live.filters or [">"]:
        counts |= jetstream.subject_counts(live.stream, subjects)
    if CONSUMER.effective(live.config, "max_deliver") < 0:
        # This consumer gives up on nothing, but it may be the last to cover what another one gave up on.
        others = [each for each in jetstream.consumers(live.stream) if each.consumer != live.consumer]
        covered = {subject for subject in counts if any(matches_filters(other.filters, subject) for other in others)}
        counts = {subject: count for subject, count in counts.items() if subject not in covered}
    return replace(live, given_up=max(0, sum(counts.values()) - live.messages))


def _dropped_by_update(jetstream: JetStream, live: LiveAsset, target: Config) -> Iterator[tuple[str, int]]:
    """Yields each change that makes the consumer miss pending messages, with the most that it may miss."""
    filters = CONSUMER.effective(target, "filter_subjects") or ()
    left_out = 0
    for old in live.filters or [">"]:
        if not matches_filters(filters, old):
            counts = jetstream.subject_counts(live.stream, old)
            left_out += sum(count for subject, count in counts.items() if not matches_filters(filters, subject))
    if left_out:
        yield "narrows filterSubjects", min(left_out, live.messages)
    if limit := lowered_limit(live.config, target, "inactive_threshold"):
        yield f"sets inactiveThreshold to {format_duration(limit)}", live.messages
    if limit := lowered_limit(live.config, target, "max_deliver"):
        # A message that has been delivered once is affected only by a limit of one.
        exhausted = live.unacknowledged if limit == 1 else live.redelivered
        if exhausted:
            yield f"lowers maxDeliver to {limit:,}", exhausted


def _unmatched_filters(jetstream: JetStream, props: AssetProperties, stream: Config) -> Iterator[str]:
    """NATS 2.9 refuses a filter outside the stream's subjects. Later versions take it, so there it is a warning."""
    if any(stream.get(key) for key in ("mirror", "sources", "subject_transform")):
        return  # Such a stream stores other subjects than it lists.
    subjects = stream.get("subjects", ())
    for each in props.config["filter_subjects"]:
        if not any(overlap(each, subject) for subject in subjects):
            cause = f"the filter `{each}` matches none of the stream's subjects ({', '.join(subjects)})."
            if jetstream.version < (2, 10):
                yield f"{cause} Correct it."
            else:
                warn(f"the consumer {props.key}: {cause}")


def _warn_of_new_deliver_subject(comparison: Comparison) -> None:
    live = comparison.live
    if live and "deliver_subject" in comparison.changed and not comparison.immutable and live.info.get("push_bound"):
        warn(
            f"the consumer {live.key} moves to `{comparison.target['deliver_subject']}` with its position. "
            "Its messages wait until its client subscribes again, as a module's pods do by restarting."
        )


def _work_queue_conflicts(jetstream: JetStream, props: AssetProperties) -> Iterator[str]:
    for other in jetstream.consumers(props.stream):
        if other.consumer != props.consumer and filters_overlap(props.config["filter_subjects"], other.filters):
            yield (
                f"on a work queue, it cannot share subjects with the consumer {other.consumer}. Choose other "
                "`filterSubjects`, or first deploy the removal of that consumer and then add this one."
            )
