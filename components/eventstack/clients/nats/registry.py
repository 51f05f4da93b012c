"""Keeps the owners' marks in a small stream of their own, with one message for each stream or consumer.

Many programs declare their stream at each start, and NATS refuses that unless the config is the same to the letter. So
a mark cannot be in the config. A record outlives an asset that someone deletes, so it says when its asset was created.
"""

import hashlib
import json
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from eventstack.clients.access import DeniedError
from eventstack.clients.nats.jetstream import ALREADY_EXISTS, JetStream, Message, RefusedError
from eventstack.clients.nats.live import (
    RESUMED_AT,
    AssetMark,
    Json,
    LiveAsset,
    MoveRecord,
    declared_start,
    with_declared_start,
)
from eventstack.model.owner import Owner, is_same_owner
from eventstack.model.problems import EventstackError
from eventstack.model.waiting import attempts

# These are on users' servers, so never rename them.
REGISTRY = "EVENTSTACK_OWNERS"
_PREFIX = "_EVENTSTACK.owners"

_PURPOSE = f"Eventstack records who owns what in the stream {REGISTRY}, on the subjects `{_PREFIX}.>`."
_MAX_BYTES = 8 * 2**20  # This holds about 20,000 records.
_CREATING_SECONDS = 120
_RIVAL_SECONDS = 5
_WRONG_SEQUENCE = (10071, 10164)
_MOVE = (
    "eventstack-move"  # A stream's move is recorded like a consumer of this name, so the record goes with the stream.
)


@dataclass(frozen=True)
class _Record:
    mark: AssetMark
    created: str | None
    """None while the asset is about to be created."""
    is_released: bool
    replaced: str | None
    """A digest of the config that our last update overwrote."""
    start: Json | None
    """Where a consumer was declared to start, if it was made again at its position."""
    message: Message

    @property
    def is_awaiting_creation(self) -> bool:
        return self.created is None and (datetime.now(UTC) - self.message.instant).total_seconds() < _CREATING_SECONDS

    def is_about(self, live: LiveAsset) -> bool:
        """Tells the asset from a namesake that someone made after it was deleted."""
        created = datetime.fromisoformat(live.created)
        if self.created is None:
            return -_RIVAL_SECONDS < (created - self.message.instant).total_seconds() < _CREATING_SECONDS
        if live.consumer:  # A server stores another time for a consumer than it first tells, but hardly a later one.
            return abs((created - datetime.fromisoformat(self.created)).total_seconds()) < 1
        return live.created == self.created or live.is_restored


class MarkingJetStream(JetStream):
    """Gives each asset that it finds its mark, and records the mark of each that it writes."""

    def write(
        self, stream: str, consumer: str | None, config: Json, mark: AssetMark | None, *, is_new: bool
    ) -> LiveAsset:
        """The record comes first, so that a run which is killed in between leaves nothing without an owner."""
        live = self._find_bare(stream, consumer) if mark and not is_new else None
        start = declared_start(config)
        if mark and is_new:
            self._reserve(stream, consumer, mark, start)
        elif mark and live:
            self._record(stream, consumer, mark, live.created, start)
        try:
            written = super().write(stream, consumer, config, None, is_new=is_new)
        except RefusedError:
            if mark and is_new:
                self._forget(stream, consumer)
            raise
        if mark and (live is None or live.config != written.config):
            self._record(stream, consumer, mark, written.created, start, replaced=_digest(live) if live else None)
        written = replace(written, config=with_declared_start(written.config, start))
        return written.with_mark(mark) if mark else written

    def has_registry(self) -> bool:
        """Also raises if this login may not read it."""
        self._read(REGISTRY, None)
        return self._find_bare(REGISTRY, None) is not None

    def release(self, live: LiveAsset, *, may_return: bool) -> None:
        """Takes our mark off. With `may_return`, the same owner needs no `adopt` to manage the asset again."""
        if may_return and live.mark:
            self._record(
                live.stream, live.consumer, live.mark, live.created, declared_start(live.config), is_released=True
            )
        else:
            self._forget(live.stream, live.consumer)
        if LiveAsset.from_info(live.info).owner:
            self.write(live.stream, live.consumer, live.config, None, is_new=False)

    def carry_mark(self, copy: LiveAsset, original: LiveAsset, mark: AssetMark) -> None:
        """Marks a restored stream or consumer, without a write to its config."""
        starts_elsewhere = copy.info["config"].get("opt_start_seq") != original.config.get("opt_start_seq")
        start = declared_start(original.config | {RESUMED_AT: 0}) if starts_elsewhere else None
        self._record(copy.stream, copy.consumer, mark, copy.created, start)

    def last_move(self, stream: str) -> MoveRecord | None:
        record = self._read(stream, _MOVE)
        return MoveRecord(**json.loads(record.message.body)["move"]) if record else None

    def record_move(self, stream: str, move: MoveRecord | None) -> None:
        if move:
            self._put(stream, _MOVE, {"owner": move.owner, "claim": _MOVE, "move": move._asdict()})
        else:
            self._forget(stream, _MOVE)

    def delete(self, live: LiveAsset) -> None:
        record = self._read(live.stream, live.consumer)
        super().delete(live)
        if not live.consumer and self.last_message(REGISTRY, consumers := f"{_PREFIX}.*.{live.stream}.*"):
            self._call_or_none(f"STREAM.PURGE.{REGISTRY}", {"filter": consumers})
        self._remove(record)

    def _load(self, info: Json) -> LiveAsset:
        """A mark in the config, where releases up to 0.3 put it, counts until a write moves it."""
        live = LiveAsset.from_info(info)
        if live.owner or live.stream == REGISTRY or (live.consumer and not live.config.get("durable_name")):
            return live
        record = self._read(live.stream, live.consumer)
        if record is None or not (record.is_about(live) or self._may_have_new_time(live, record)):
            return live
        is_rewritten = record.replaced is not None and record.replaced == _digest(live)
        live = replace(live, config=with_declared_start(live.config, record.start))
        if record.is_released:
            return replace(live, released_by=record.mark.owner)
        is_outdated = record.created is None or (record.created != live.created and not live.consumer)
        return replace(live.with_mark(record.mark), is_mark_outdated=is_outdated, is_rewritten=is_rewritten)

    def _may_have_new_time(self, live: LiveAsset, record: _Record) -> bool:
        """An older server forgets when it created a consumer that it has updated. Then its stream's mark decides."""
        if live.consumer is None or record.created is None or self.keeps_creation_times:
            return False
        stream = self.stream(live.stream)
        return stream is not None and stream.owner == record.mark.owner

    def _reserve(self, stream: str, consumer: str | None, mark: AssetMark, start: Json | None) -> None:
        """Of two environments that create an asset at once, only one gets past this."""
        key = "/".join(filter(None, (stream, consumer)))
        owner = mark.owner if isinstance(mark.owner, Owner) else Owner(mark.owner)
        for _ in attempts(_RIVAL_SECONDS):
            record = self._read(stream, consumer)
            if self._find_bare(stream, consumer):
                raise RefusedError(f"someone else has just created {key} on {self.name}.", ALREADY_EXISTS[0])
            if record and record.is_awaiting_creation and not is_same_owner(record.mark.owner, owner):
                continue
            try:
                last = record.message.sequence if record else 0
                return self._record(stream, consumer, mark, None, start, after=last)
            except RefusedError as error:
                if error.code not in _WRONG_SEQUENCE:
                    raise
        raise EventstackError(
            f"another Pulumi stack is about to create {key} on {self.name}. Choose another name, or if that run has "
            "stopped, try again in two minutes."
        )

    def _read(self, stream: str, consumer: str | None) -> _Record | None:
        try:
            message = self.last_message(REGISTRY, ".".join(filter(None, (_PREFIX, "*", stream, consumer))))
        except DeniedError as error:
            raise DeniedError(f"{error} {_PURPOSE}") from None
        if message is None:
            return None
        try:
            data = json.loads(message.body)
            mark = AssetMark(data["owner"], data["claim"], data.get("adoptedFrom"))
            created, replaced, start = map(data.get, ("created", "replaced", "start"))
            return _Record(mark, created, data.get("isReleased", False), replaced, start, message)
        except (ValueError, KeyError, TypeError):
            place = f"message {message.sequence} of the stream {REGISTRY} on {self.name}"
            raise EventstackError(f"{place} is not the record of an owner. Delete it.") from None

    def _record(
        self,
        stream: str,
        consumer: str | None,
        mark: AssetMark,
        created: str | None,
        start: Json | None,
        *,
        is_released: bool = False,
        replaced: str | None = None,
        after: int | None = None,
    ) -> None:
        data = {"owner": mark.owner, "claim": mark.instance_id, "adoptedFrom": mark.adopted_from, "created": created}
        extras = {"isReleased": is_released, "replaced": replaced, "start": start}
        self._put(stream, consumer, data | extras, after)

    def _put(self, stream: str, consumer: str | None, data: Json, after: int | None = None) -> None:
        """With `after`, the server refuses the record unless that is still the number of the asset's last one."""
        payload = json.dumps({key: value for key, value in data.items() if value})
        headers = {"Nats-Expected-Stream": REGISTRY}
        if after is not None:
            headers["Nats-Expected-Last-Subject-Sequence"] = str(after)

        def subject() -> str:
            """Another run may remove an empty registry at any moment, so each attempt looks for it."""
            registry = self._find_bare(REGISTRY, None) or self._create_registry()
            return registry.subjects[0].removesuffix(">") + ".".join(filter(None, (stream, consumer)))

        try:
            self.store(subject, payload.encode(), headers)
        except DeniedError as error:
            raise DeniedError(f"{error} {_PURPOSE}") from None

    def _forget(self, stream: str, consumer: str | None) -> None:
        self._remove(self._read(stream, consumer))

    def _remove(self, record: _Record | None) -> None:
        """The registry goes with its last record."""
        if record:
            self.delete_message(REGISTRY, record.message.sequence)
            if (registry := self._find_bare(REGISTRY, None)) and not registry.messages:
                super().delete(registry)

    def _create_registry(self) -> LiveAsset:
        has_no_disk = not any((self.limits_for(count) or {}).get("max_storage") for count in (1, 3))
        storage = "memory" if has_no_disk and (self.limits_for(1) or {}).get("max_memory") else "file"
        *higher, lowest = self.replica_counts(storage)
        for count in higher:
            with suppress(RefusedError):
                return self._create_with(storage, count)
        try:
            return self._create_with(storage, lowest)
        except RefusedError as error:
            raise EventstackError(f"{error} {_PURPOSE} Make room in the account for one stream of 8 MiB.") from None

    def _create_with(self, storage: str, replicas: int) -> LiveAsset:
        config: Json = {
            "description": "Eventstack's record of who owns each stream and consumer",
            # A hub and its leaf nodes share their subjects, and each may have a registry.
            "subjects": [f"{_PREFIX}.{secrets.token_hex(4)}.>"],
            "storage": storage,
            "num_replicas": replicas,
            "max_msgs_per_subject": 1,
            "discard": "new",
        }
        limits = self.limits_for(replicas) or {}
        cap = limits.get("storage_max_stream_bytes" if storage == "file" else "memory_max_stream_bytes", 0)
        if limits.get("max_bytes_required") or cap > 0:
            config["max_bytes"] = min(_MAX_BYTES, cap) if cap > 0 else _MAX_BYTES
        try:
            return self.write(REGISTRY, None, config, None, is_new=True)
        except RefusedError:
            if made_meanwhile := self._find_bare(REGISTRY, None):
                return made_meanwhile
            raise


def _digest(live: LiveAsset) -> str:
    return hashlib.sha256(json.dumps(live.config, sort_keys=True).encode()).hexdigest()[:16]
