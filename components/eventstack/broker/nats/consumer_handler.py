"""The handler of a durable consumer. One that NATS cannot change in place is made again, at its position."""

import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace

from eventstack.broker.nats import position
from eventstack.broker.nats.consumers import CONSUMER_KIND
from eventstack.broker.nats.deliver_subjects import conflicts_of_push_consumer
from eventstack.broker.nats.drop_count import count_kept_if_made_again
from eventstack.broker.nats.fields import CONSUMER, Config, config_key, fixed_in_consumer, merge_config
from eventstack.broker.nats.handler import AssetHandler, Comparison
from eventstack.broker.nats.kind import AssetProperties, lowered_limit
from eventstack.broker.nats.subjects import filters_overlap, matches_filters, overlap
from eventstack.broker.nats.validation import pairing_mistakes
from eventstack.broker.nats.widening import Handovers
from eventstack.broker.spec import DELIVER_SUFFIX
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import STILL_SUBSCRIBED, JetStream, RefusedError
from eventstack.clients.nats.live import AssetMark, LiveAsset
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Diff, Props, has_unknowns
from eventstack.model.loss import Container, Loss
from eventstack.model.problems import EventstackError, counted
from eventstack.model.units import format_duration

_START = ("deliver_policy", "opt_start_seq", "opt_start_time")
_RETRIES = ("ack_wait", "backoff", "max_deliver", "max_ack_pending")
_PUSH_OR_PULL = (
    *("idle_heartbeat", "flow_control", "rate_limit_bps", "max_waiting", "max_batch", "max_expires", "max_bytes"),
    *("priority_groups", "priority_policy", "priority_timeout"),
)
_DEPENDENT_FIELDS = {**dict.fromkeys(_START, _START), "ack_policy": _RETRIES, "deliver_subject": _PUSH_OR_PULL}
"""When a fixed field changes, the server may no longer take the live values of these."""


@dataclass
class _Turns:
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Where consumers are limited, there may be room for only one placeholder at a time."""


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

    def removal_losses(
        self, jetstream: JetStream, live: LiveAsset, verb: str = "deletes", if_empty: str = ""
    ) -> list[Loss]:
        if verb == "replaces":
            return list(position.losses(jetstream, live))
        if position.would_read_again(jetstream, live):
            if_empty = "with its record of the stored messages that it has handled"
        return super().removal_losses(jetstream, live, verb, if_empty)

    def refuse_foreign(
        self, jetstream: JetStream, olds: AssetProperties, props: AssetProperties, live: LiveAsset
    ) -> None:
        may_take = live.owner is None and (props.reads_managed_stream or not props.expendable)
        if not (may_take and _is_sidecars(props, live)):
            super().refuse_foreign(jetstream, olds, props, live)

    def check(self, olds: AssetProperties, props: AssetProperties) -> Props:
        """A sidecar subscribes only once, so its consumer keeps the deliver subject that it has."""
        if props.get("isDaprs") and not has_unknowns([props.server, props.config]):
            live = jetstream_for(props.server).find(props.stream, props.consumer)
            known = live.config if live and _is_sidecars(props, live) else (olds or props).config
            props = props.replace(config=props.config | {"deliver_subject": known["deliver_subject"]})
        return super().check(olds, props)

    def compare(self, olds: AssetProperties, props: AssetProperties) -> Comparison:
        comparison = super().compare(olds, props)
        live = comparison.live
        if live is None:
            return comparison
        own_pause = ("pause_until",) if position.is_unfinished(live) or position.is_draining(live) else ()
        immutable = (*comparison.immutable, *(own_pause if position.is_unfinished(live) else ()))
        if not (immutable or own_pause):
            return comparison
        comparison = replace(comparison, changed=(*comparison.changed, *own_pause), immutable=immutable)
        # As in any update, the fields that we do not manage keep their values.
        dropped = {each for key in (*immutable, *own_pause) for each in _DEPENDENT_FIELDS.get(key, (key,))}
        kept = {key: value for key, value in live.config.items() if key not in dropped}
        target = merge_config(kept, props.config, olds.config if olds else {})
        return replace(comparison, target=target | {"filter_subjects": comparison.target["filter_subjects"]})

    def diff(self, olds: AssetProperties, news: AssetProperties) -> Diff:
        """It is never a replacement, which would leave the readers without a consumer between two of Pulumi's steps."""
        changes = super().diff(olds, news).changes
        with suppress(EventstackError):  # A run that was cut short may have left a placeholder to remove.
            changes = changes or position.is_saved(jetstream_for(news.server), news.key)
        return Diff(changes)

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
            for key, cause, fix in pairing_mistakes(comparison.target, stream):
                yield f"`{config_key(key)}`: {cause}. {fix}"
            yield from _unmatched_filters(comparison, props, stream)
            yield from _sidecar_conflicts(props, comparison)
            _announce_new_start(comparison)
            if live_stream and stream.get("retention") == live_stream.retention == "workqueue":
                yield from _work_queue_conflicts(jetstream, props, self.handovers(props))
            elif _may_be_made_again(comparison) and not position.has_room(jetstream, name, stream):
                yield position.NO_ROOM

    def update_losses(self, olds: AssetProperties, props: AssetProperties, comparison: Comparison) -> Iterator[Loss]:
        jetstream, live = comparison.jetstream, comparison.live
        if live is None or (not comparison.changed and _has_our_mark(olds, props, live)):
            return  # Nothing is written.
        if position.is_unfinished(live):
            return
        if _may_be_made_again(comparison):
            yield from position.losses(jetstream, live)
        live_stream = jetstream.stream(live.stream)
        live = _with_given_up_messages(jetstream, live, live_stream)
        if not live.messages:
            return
        # With any write, a consumer that has no threshold of its own takes on its stream's.
        stream = self.memory.stream_configs.get((jetstream, live.stream), live_stream.config if live_stream else {})
        threshold = comparison.target.get("inactive_threshold") or position.inactivity_limit(stream)
        target = comparison.target | {"inactive_threshold": threshold}
        if "liftedThreshold" in olds and olds["liftedThreshold"] == props.config.get("inactive_threshold"):
            del target["inactive_threshold"]  # It had this one before its reader was stopped.
        if comparison.immutable:
            target.pop("max_deliver", None)  # A new consumer counts its deliveries from the start.
        for change, dropped in _dropped_by_update(jetstream, live, target):
            effect = f"{change} on consumer {live.key}, dropping up to {counted(dropped, 'pending message')}"
            yield Loss(live.key, effect, "consumer", Container("stream", live.stream))

    def reconcile(self, olds: AssetProperties, props: AssetProperties, instance_id: str) -> Props:
        jetstream = jetstream_for(props.server)
        is_limited = position.consumer_limit(jetstream, self.memory.stream_configs.get((jetstream, props.stream), {}))
        with self.run.part(_Turns).lock if is_limited else nullcontext():
            with count_kept_if_made_again(jetstream, props.stream, str(props.consumer)):
                outputs = super().reconcile(olds, props, instance_id)
            position.delete_placeholder(jetstream, props.key)
        return outputs

    def write(self, props: AssetProperties, comparison: Comparison, mark: AssetMark) -> LiveAsset:
        jetstream, live = comparison.jetstream, comparison.live
        if live and not comparison.immutable:
            try:
                return self._update(props, comparison, mark)
            except RefusedError as error:
                # NATS changes a deliver subject only while nothing, not even a stream, is subscribed to the old one.
                if not (error.code == STILL_SUBSCRIBED and "deliver_subject" in comparison.changed):
                    raise
            position.delete_keeping_position(jetstream, live)
        elif live:
            mark = mark._replace(adopted_from=live.adopted_from)
        return position.create(jetstream, props.key, comparison.target, mark)

    def _update(self, props: AssetProperties, comparison: Comparison, mark: AssetMark) -> LiveAsset:
        """The server ignores a changed pause in an update, so that takes a request of its own."""
        live = super().write(props, comparison, mark)
        if "pause_until" in comparison.changed and CONSUMER.differing(live.config, comparison.target, ["pause_until"]):
            until = comparison.target.get("pause_until")
            comparison.jetstream.pause(live, until)
            return replace(live, config=live.config | {"pause_until": until})
        return live

    def delete_for_replacement(self, jetstream: JetStream, live: LiveAsset) -> None:
        position.delete_keeping_position(jetstream, live)


def _may_be_made_again(comparison: Comparison) -> bool:
    return comparison.live is not None and bool(comparison.immutable or "deliver_subject" in comparison.changed)


def _is_sidecars(props: AssetProperties, live: LiveAsset) -> bool:
    """Tells whether the consumer is what one of our Dapr sidecars makes when it finds none."""
    is_alike = not CONSUMER.differing(props.config, live.config, ["deliver_group", "filter_subjects"])
    return bool(props.get("isDaprs")) and is_alike and live.config.get("deliver_subject", "").startswith("_INBOX.")


def _sidecar_conflicts(props: AssetProperties, comparison: Comparison) -> Iterator[str]:
    live, fixed = comparison.live, [key for key in comparison.immutable if key != "pause_until"]
    if props.get("isDaprs") and live and fixed:
        policies = {CONSUMER.effective(each, "deliver_policy") for each in (live.config, comparison.target)}
        if policies != {"all"} or comparison.jetstream.version < position.RESET_SINCE:
            yield (
                f"NATS cannot change `{config_key(fixed[0])}` in place, and Dapr's sidecar would refuse the consumer "
                "once it is made again at its position. Undo that, or deploy the subscription's removal first."
            )


def _has_our_mark(olds: AssetProperties, props: AssetProperties, live: LiveAsset) -> bool:
    if not (olds and live.is_ours(props.owner)) or live.is_mark_outdated:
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


def _unmatched_filters(comparison: Comparison, props: AssetProperties, stream: Config) -> Iterator[str]:
    """A filter outside the stream's subjects lets nothing through, and only NATS 2.9 refuses it.

    It may be there already, or be meant for what the stream still holds, or for a subject that its owner is to add.
    """
    if any(stream.get(key) for key in ("mirror", "sources", "subject_transform")):
        return  # Such a stream stores other subjects than it lists.
    jetstream, live, subjects = comparison.jetstream, comparison.live, stream.get("subjects", ())
    for each in props.config["filter_subjects"]:
        if not any(overlap(each, subject) for subject in subjects):
            cause = f"the filter `{each}` matches none of the stream's subjects ({', '.join(subjects)})."
            is_mistake = props.reads_managed_stream and not (live and each in live.filters)
            if jetstream.version < (2, 10) or (is_mistake and not jetstream.next_message(props.stream, 1, [each])):
                yield f"{cause} Correct it."
            else:
                warn(f"the consumer {props.key}: {cause}")


def _announce_new_start(comparison: Comparison) -> None:
    if (live := comparison.live) is None:
        return
    if not set(_START).isdisjoint(comparison.immutable):
        warn(
            f"the consumer {live.key} keeps its position, because `deliverPolicy` and `optStart…` only say where a "
            "new one starts. To have it read earlier messages, run `eventstack replay`."
        )
    if "deliver_subject" in comparison.changed and live.info.get("push_bound"):
        warn(
            f"the consumer {live.key} stops pushing to `{live.config['deliver_subject']}`, and keeps its position. "
            "Its messages wait until its client subscribes again, as a module's pods do by restarting."
        )


def _work_queue_conflicts(jetstream: JetStream, props: AssetProperties, handovers: Handovers) -> Iterator[str]:
    for other in jetstream.consumers(props.stream):
        is_shared = other.consumer != props.consumer and filters_overlap(props.config["filter_subjects"], other.filters)
        if is_shared and not handovers.gives_way(props, other):
            yield (
                f"on a work queue, it cannot share subjects with the consumer {other.consumer}. Choose other "
                "`filterSubjects`, or first deploy the removal of that consumer and then add this one."
            )
