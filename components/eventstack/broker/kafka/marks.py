"""Keeps the owner marks in one compacted topic, because Kafka has no place for them on a topic or a group.

Each owner writes under a key of its own, so compaction never erases a rival's claim. A mark names its topic's id, so
it says nothing about a later topic of the same name.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from eventstack.broker.kafka.settings import policies
from eventstack.broker.kafka.spec import POLICY, REGISTRY
from eventstack.clients.access import DeniedError
from eventstack.clients.kafka.access import Kafka
from eventstack.clients.kafka.connection import Partition, RefusedError
from eventstack.clients.kafka.records import Record
from eventstack.clients.kafka.topics import NewTopic, Topic, Validated
from eventstack.model.problems import EventstackError
from eventstack.model.waiting import attempts

ALREADY_EXISTS = "TOPIC_ALREADY_EXISTS"
_PARTITION = Partition(REGISTRY, 0)
_CODEC = "compression.type"
_MOST_REPLICAS = 3
_SPREAD_SECONDS = 10


@dataclass(frozen=True)
class Mark:
    key: str
    """This is `topic` or `topic/group`."""
    owner: str
    topic_id: str | None
    """It is None from just before the topic is created until just after."""
    adopted_from: str | None = None
    is_released: bool = False
    """The owner has removed it from its config. Anyone may adopt it, and the owner may return to it."""
    settings: Sequence[str] = ()
    """A topic's owner has declared these, and resets those that it stops declaring."""
    offsets: Mapping[int, int] = field(default_factory=dict)
    """A group was last seen here, by partition. It returns here if Kafka drops its offsets."""
    uncommitted: Sequence[int] = ()
    """The group was running, so it could not be given its offsets for these partitions."""
    time_ms: int = field(default=0, compare=False)

    @property
    def group(self) -> str:
        return self.key.partition("/")[2]

    def is_for(self, topic: Topic | None) -> bool:
        return self.topic_id is None or (topic is not None and self.topic_id == topic.id)


class Marks:
    """Reads the registry once, and then only what has been added to it."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka, self._lock = kafka, threading.RLock()
        self._by_key: dict[str, dict[str, Mark]] = defaultdict(dict)
        self._keys_by_part: dict[str, set[str]] = defaultdict(set)
        self._next_offset: int | None = None
        self._exists = self._is_writable = False

    def of(self, key: str) -> list[Mark]:
        """Returns each owner's mark, including those of earlier topics of that name."""
        with self._lock:
            self._load()
            return list(self._by_key.get(key, {}).values())

    def of_group(self, group: str) -> list[Mark]:
        """Returns the group's marks on any topic."""
        return self._with_part(f"/{group}")

    def of_readers(self, topic: str) -> list[Mark]:
        return self._with_part(f"{topic}/")

    def all(self) -> list[Mark]:
        with self._lock:
            self._load()
            return [mark for marks in self._by_key.values() for mark in marks.values()]

    def refresh(self) -> None:
        with self._lock:
            self._exists = self._exists or bool(self._kafka.topics.describe([REGISTRY]))
            offset = self._next_offset or 0
            for record in self._kafka.records.read(_PARTITION, offset) if self._exists else ():
                self._take(record)
                offset = record.offset + 1
            self._next_offset = offset

    def require_writable(self) -> None:
        """Raises the error that `write` would, and changes nothing."""
        with self._lock:
            if self._is_writable:
                return
            if (rights := self._kafka.topics.rights([REGISTRY]).get(REGISTRY)) is None:
                outcome = self._kafka.topics.validate([self._new_registry()])[REGISTRY]
                if isinstance(outcome, EventstackError) and getattr(outcome, "code", "") != ALREADY_EXISTS:
                    raise outcome
            else:
                require_rights(self._kafka, f"the topic {REGISTRY}, which records who owns what", rights, "Write")
                self._require_compacted()
            self._is_writable = True

    def write(self, marks: Iterable[Mark] = (), *, erase: Iterable[Mark] = ()) -> None:
        """Reads them back too, so that a rival's claim which came first is seen."""
        records: list[tuple[bytes | None, bytes | None]] = [(_key(mark), None) for mark in erase]
        records += ((_key(mark), _value(mark)) for mark in marks)
        if not records:
            return
        with self._lock:
            if not self._exists:
                self._create_registry()
        self._kafka.records.append(_PARTITION, records)
        self.refresh()

    def _load(self) -> None:
        if self._next_offset is None:
            self.refresh()

    def _with_part(self, part: str) -> list[Mark]:
        with self._lock:
            self._load()
            return [mark for key in sorted(self._keys_by_part.get(part, ())) for mark in self.of(key)]

    def _take(self, record: Record) -> None:
        try:
            key, _, owner = (record.key or b"").decode().partition(" ")
            if record.value is None:
                self._by_key[key].pop(owner, None)
                return
            stored = json.loads(record.value)
            offsets = {int(number): offset for number, offset in stored.get("offsets", {}).items()}
            details = stored.get("adoptedFrom"), stored.get("isReleased", False), tuple(stored.get("settings", ()))
            uncommitted = tuple(stored.get("uncommitted", ()))
            mark = Mark(key, owner, stored["topicId"], *details, offsets, uncommitted, record.time_ms)
        except (ValueError, KeyError, AttributeError, TypeError):
            return  # Something else has written to the topic.
        self._by_key[key][owner] = mark
        if mark.group:
            for part in (f"/{mark.group}", key.removesuffix(mark.group)):
                self._keys_by_part[part].add(key)

    def _new_registry(self) -> NewTopic:
        return NewTopic(REGISTRY, 1, min(_MOST_REPLICAS, len(self._kafka.nodes())), {POLICY: "compact"})

    def _create_registry(self) -> None:
        new = self._new_registry()
        # The cluster's default may be a codec that needs a further package. A managed service may forbid the setting.
        trial = self._kafka.topics.validate([new])[REGISTRY]
        codec = trial.settings.get(_CODEC) if isinstance(trial, Validated) else None
        if codec and codec.value in ("snappy", "lz4", "zstd"):
            new = replace(new, settings={**new.settings, _CODEC: "producer"})
        try:
            self._kafka.topics.create(new)
        except RefusedError as error:
            if error.code != ALREADY_EXISTS:
                raise
            any(self._kafka.topics.describe([REGISTRY]) for _ in attempts(_SPREAD_SECONDS))
        self._exists = True

    def _require_compacted(self) -> None:
        """A client that reads the topic before it exists makes Kafka create it with the default settings."""
        with suppress(DeniedError):
            policy = self._kafka.topics.settings([REGISTRY]).get(REGISTRY, {}).get(POLICY)
            if policy and policies({POLICY: policy.value}) != {"compact"}:
                cause = f"the topic {REGISTRY} on {self._kafka.name} would drop the record of who owns what"
                raise EventstackError(f"{cause}. Set its `{POLICY}` to `compact`.")


def require_rights(kafka: Kafka, what: str, granted: Iterable[str], *needed: str) -> None:
    if missing := sorted(set(needed) - set(granted)):
        raise DeniedError(f"{kafka.name} denies this user a right on {what}. Grant {' and '.join(missing)} on it.")


def _key(mark: Mark) -> bytes:
    return f"{mark.key} {mark.owner}".encode()


def _value(mark: Mark) -> bytes:
    details = {"adoptedFrom": mark.adopted_from, "isReleased": mark.is_released, "settings": mark.settings}
    stored = details | {"offsets": dict(mark.offsets), "uncommitted": mark.uncommitted}
    return json.dumps({"topicId": mark.topic_id} | {key: value for key, value in stored.items() if value}).encode()
