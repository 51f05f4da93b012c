"""The handlers of Stream and Bucket, which are both streams on the server."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice

from eventstack.broker.nats.buckets import BUCKET_KIND, bucket_name_of, in_bucket_terms, is_object_store
from eventstack.broker.nats.deliver_subjects import conflicts_of_stream_subject
from eventstack.broker.nats.fields import STREAM, Config, fixed_in_stream
from eventstack.broker.nats.handler import AssetHandler, Comparison
from eventstack.broker.nats.kind import AssetProperties, lowered_limit
from eventstack.broker.nats.streams import STREAM_KIND
from eventstack.broker.nats.transfer.closing import is_unfinished
from eventstack.clients.nats.jetstream import ALREADY_EXISTS, NOT_A_CLUSTER, JetStream, RefusedError
from eventstack.clients.nats.live import AssetMark, LiveAsset, MoveRecord
from eventstack.clients.nats.registry import REGISTRY
from eventstack.model.diagnostics import warn
from eventstack.model.loss import Loss
from eventstack.model.owner import is_same_owner
from eventstack.model.problems import EventstackError, counted
from eventstack.model.units import SECOND, format_duration, format_size

_MOST_OVERLAPS_NAMED = 5
# A deleted key or object leaves a marker, and only reading it tells it from a value. Beyond this many, we estimate.
_MOST_ENTRIES_READ = 200
_DELETE_MARKER = re.compile(rb"^(KV-Operation: ?(DEL|PURGE)|Nats-Marker-Reason:)", re.MULTILINE)


class StreamHandler(AssetHandler):
    kind = STREAM_KIND
    fields = STREAM

    def is_equivalent(self, declared: Config, live: LiveAsset) -> bool:
        # A stream without subjects is recognised by what it copies.
        keys = ["subjects"] if declared["subjects"] else ["subjects", "mirror", "sources"]
        return not STREAM.differing(declared, live.config, keys)

    def immutable_fields(self, comparison: Comparison, live: LiveAsset) -> tuple[str, ...]:
        return fixed_in_stream(comparison.changed, live.config, comparison.target, comparison.jetstream.version)

    def is_kept(self, jetstream: JetStream, props: AssetProperties, live: LiveAsset) -> bool:
        return props.keep_on_delete or live.identity in self.memory.external_streams

    def refuse_foreign(
        self, jetstream: JetStream, olds: AssetProperties, props: AssetProperties, live: LiveAsset
    ) -> None:
        if is_unfinished(live):
            last = jetstream.last_move(live.stream)
            raise EventstackError(
                f"the {self.kind.noun} {self.display_name(props.key)} is an unfinished copy"
                f"{f' of the backup in {last.backup}' if last else ''}. Run `eventstack stream move` or `restore` "
                f"again. To go without its messages, run `nats stream rm {live.stream}`."
            )
        super().refuse_foreign(jetstream, olds, props, live)

    def replacement_advice(self, props: AssetProperties, comparison: Comparison) -> str:
        if "mirror" in comparison.immutable:
            return super().replacement_advice(props, comparison)
        return f"{super().replacement_advice(props, comparison)} {self.how_to_move(props)}"

    def how_to_move(self, props: AssetProperties) -> str:
        name = f"{props.component.partition('/')[2]}/{self.display_name(props.key)}"
        return f"To keep its messages and its consumers' positions, run `eventstack stream move {name}` first."

    def compare(self, olds: AssetProperties, props: AssetProperties) -> Comparison:
        return self.with_default_replicas(olds, props, super().compare(olds, props))

    def with_default_replicas(
        self, olds: AssetProperties, props: AssetProperties, comparison: Comparison
    ) -> Comparison:
        """The default is for a new stream, and for one whose config stops saying. Any other keeps what it has."""
        live, was_declared = comparison.live, bool(olds) and "num_replicas" in olds.config
        if "num_replicas" in props.config or not (comparison.creates or was_declared):
            return comparison
        present = STREAM.effective(live.config, "num_replicas") if live else None
        if present == 1 and not (comparison.creates or comparison.jetstream.is_surely_clustered):
            return comparison  # An older lone server would take the update, and lose the stream at its next start.
        count = _replica_counts(comparison.jetstream, comparison.target)[0]
        changed = set(comparison.changed) - {"num_replicas"} | ({"num_replicas"} if count != present else set())
        return replace(comparison, target=comparison.target | {"num_replicas": count}, changed=tuple(sorted(changed)))

    def write(self, props: AssetProperties, comparison: Comparison, mark: AssetMark) -> LiveAsset:
        written = self._write_with_replicas(props, comparison, mark)
        # The user has given up a move, either before the original was deleted or with consent.
        if "subjects" in comparison.changed and _open_move(comparison.jetstream, props):
            comparison.jetstream.record_move(props.stream, None)
        return written

    def _write_with_replicas(self, props: AssetProperties, comparison: Comparison, mark: AssetMark) -> LiveAsset:
        """A client cannot ask how many servers could hold a stream, so the default steps down until one is taken."""
        if "num_replicas" in props.config or not (comparison.creates or "num_replicas" in comparison.changed):
            return super().write(props, comparison, mark)
        *higher, lowest = _replica_counts(comparison.jetstream, comparison.target)

        def write_with(count: int) -> LiveAsset:
            target = comparison.target | {"num_replicas": count}
            return AssetHandler.write(self, props, replace(comparison, target=target), mark)

        for count in higher:
            try:
                return write_with(count)
            except RefusedError as error:
                if error.code in ALREADY_EXISTS:
                    raise
                if error.code != NOT_A_CLUSTER:
                    title = f"the {self.kind.noun} {self.display_name(props.key)}"
                    warn(f"{title} cannot have {count} replicas, so it gets fewer. {error} To choose, set `replicas`.")
        return write_with(lowest)

    def find_conflicts(self, props: AssetProperties, comparison: Comparison) -> Iterator[str]:
        jetstream, name, target = comparison.jetstream, props.stream, comparison.target
        self.memory.stream_configs[jetstream, name] = target
        yield from self._lack_of_room(jetstream, name, comparison.live)
        live_subjects = comparison.live.subjects if comparison.live else []
        for subject in props.config["subjects"]:
            if declared := self.memory.subjects[jetstream].add(name, subject):
                stream, theirs = declared
                yield f"`{subject}` overlaps `{theirs}` of the stream {stream}. Give each subject to one stream."
            elif subject not in live_subjects:
                names = [other for other in jetstream.streams_on(subject) if other != name]
                others = filter(None, map(jetstream.stream, names))
                keeping = (each for each in others if not self.handovers(props).may_take(jetstream, props, each))
                yield from (_describe_overlap(props, subject, each) for each in islice(keeping, _MOST_OVERLAPS_NAMED))
                yield from conflicts_of_stream_subject(self.run, jetstream, props.owner, subject)
        if comparison.creates:
            if target.get("sealed"):
                yield "a stream cannot be made sealed. Deploy it first, and seal it after."
            limits = jetstream.limits_for(STREAM.effective(target, "num_replicas")) or {}
            if target.get("max_bytes", 0) <= 0 and limits.get("max_bytes_required"):
                yield "this account requires a size for each stream. Set `maxBytes`."

    def _lack_of_room(self, jetstream: JetStream, name: str, live: LiveAsset | None) -> Iterator[str]:
        """What the run removes makes no room, because it goes last."""
        room, is_new = jetstream.room_for_streams, self.memory.is_new[jetstream]
        if REGISTRY not in is_new:
            is_new.setdefault(REGISTRY, not jetstream.has_registry())
        is_new.setdefault(name, live is None)
        if (needed := sum(list(is_new.values()))) > room and (is_new[name] or is_new[REGISTRY]):
            registry = f", counting {REGISTRY}, which records who owns what" if is_new[REGISTRY] else ""
            yield (
                f"the account has room for {counted(int(room), 'more stream')}, and this run needs at least "
                f"{needed}{registry}. Raise its `max_streams`, or remove a stream first."
            )

    def update_losses(self, olds: AssetProperties, props: AssetProperties, comparison: Comparison) -> Iterator[Loss]:
        jetstream, live = comparison.jetstream, comparison.live
        yield from self.new_login_losses(olds, props, live)
        if live is None and (move := _open_move(jetstream, props)):
            noun, name = self.kind.noun, self.display_name(props.key)
            effect = f"makes {noun} {name} again without its messages, which are {_whereabouts(move)}"
            yield Loss(name, effect, noun, advice=self.how_to_move(props))
        elif live and comparison.immutable:
            # Even an empty stream counts, because its publishers fail meanwhile.
            yield from self.deletion_losses(jetstream, live, props.owner, "replaces", if_empty=counted(0))
        elif live and live.messages:
            noun, name = self.kind.noun, self.display_name(live.key)
            for change, dropped in _dropped_by_update(jetstream, live, comparison.target):
                yield Loss(name, f"{change} on {noun} {name}, dropping {dropped}", noun)


def _open_move(jetstream: JetStream, props: AssetProperties) -> MoveRecord | None:
    """Returns the record of a move that has taken the stream from this server, or has not yet brought it here."""
    last = jetstream.last_move(props.stream)
    return last if last and not last.restored and is_same_owner(last.owner, props.owner) else None


def _whereabouts(move: MoveRecord) -> str:
    return f"now on {move.moved_to}" if move.moved_to else f"in the backup {move.backup}"


def _replica_counts(jetstream: JetStream, config: Config) -> list[int]:
    return [1] if config.get("persist_mode") == "async" else jetstream.replica_counts(config.get("storage"))


def _describe_overlap(props: AssetProperties, subject: str, other: LiveAsset) -> str:
    cause = f"`{subject}` overlaps the stream {other.stream} ({', '.join(other.subjects)})"
    if not other.is_ours(props.owner):
        return f"{cause}, which belongs to {other.owner or 'someone else'}. Choose other subjects."
    return (
        f"{cause}, which holds {counted(other.messages)}. A rename, or a move of a subject, takes two steps: "
        f"first run `pulumi up` with {other.stream} removed, or on other subjects to keep its messages; "
        f"then run it again with {props.stream} on `{subject}`."
    )


def _dropped_by_update(jetstream: JetStream, live: LiveAsset, target: Config) -> Iterator[tuple[str, str]]:
    """Yields each change that makes the server drop stored messages, with how many it drops."""
    state, everything = live.info["state"], counted(live.messages)
    if STREAM.effective(target, "retention") == "interest" != live.retention:
        yield "sets retention to interest", f"up to {everything}"
    limit = lowered_limit(live.config, target, "max_msgs")
    if limit and limit < live.messages:
        yield f"lowers maxMsgs to {limit:,}", counted(live.messages - limit)
    limit = lowered_limit(live.config, target, "max_bytes")
    if limit and limit < state["bytes"]:
        excess = live.messages - live.messages * limit // state["bytes"]
        yield f"lowers maxBytes to {format_size(limit)}", f"about {counted(excess)}"
    limit = lowered_limit(live.config, target, "max_age")
    if limit and _age_in_nanoseconds(state["first_ts"]) > limit:
        drops_all = _age_in_nanoseconds(state["last_ts"]) > limit
        yield f"lowers maxAge to {format_duration(limit)}", everything if drops_all else f"up to {everything}"
    limit = lowered_limit(live.config, target, "max_msgs_per_subject")
    if limit:
        excess = sum(max(0, count - limit) for count in jetstream.subject_counts(live.stream, ">").values())
        if excess:
            yield f"lowers maxMsgsPerSubject to {limit:,}", counted(excess)


def _age_in_nanoseconds(timestamp: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds() * SECOND


class BucketHandler(StreamHandler):
    """Counts keys or objects where a stream's handler counts messages."""

    kind = BUCKET_KIND

    def display_name(self, key: str) -> str:
        return bucket_name_of(key)

    def describe_contents(self, jetstream: JetStream, live: LiveAsset) -> str:
        return _describe_objects(jetstream, live) if is_object_store(live.stream) else _describe_keys(jetstream, live)

    def update_losses(self, olds: AssetProperties, props: AssetProperties, comparison: Comparison) -> Iterator[Loss]:
        for loss in super().update_losses(olds, props, comparison):
            effect = in_bucket_terms(loss.effect)
            if is_object_store(props.stream):  # An object is many messages, and is broken without any one of them.
                effect = re.sub("dropping .*", "dropping objects or parts of them", effect)
            yield replace(loss, effect=effect)


def _describe_keys(jetstream: JetStream, live: LiveAsset) -> str:
    subject_count = live.info["state"].get("num_subjects", 0)
    if subject_count > _MOST_ENTRIES_READ:
        return f"up to {counted(subject_count, 'key')}"
    present = deleted_with_history = 0
    for subject, count in jetstream.subject_counts(live.stream, ">").items():
        last = jetstream.last_message(live.stream, subject)
        if last is None or not _DELETE_MARKER.search(last.headers):
            present += 1
        elif count > 1:
            deleted_with_history += 1
    if deleted_with_history:
        return f"{counted(present, 'key')} and the history of {counted(deleted_with_history, 'deleted key')}"
    return counted(present, "key") if present else ""


def _describe_objects(jetstream: JetStream, live: LiveAsset) -> str:
    records = jetstream.subject_counts(live.stream, f"$O.{bucket_name_of(live.stream)}.M.>")
    if len(records) > _MOST_ENTRIES_READ:
        return f"up to {counted(len(records), 'object')}"
    present = 0
    for subject in records:
        last = jetstream.last_message(live.stream, subject)
        if last is None or not json.loads(last.body or "{}").get("deleted"):
            present += 1
    if present:
        return counted(present, "object")
    return "an unfinished upload" if live.messages > sum(records.values()) else ""
