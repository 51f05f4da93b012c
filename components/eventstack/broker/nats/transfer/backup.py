"""Writes and reads a backup, which is a folder with a snapshot of each stream and a file that describes them."""

import hashlib
import os
import shutil
import tempfile
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, Literal

from pydantic import TypeAdapter, ValidationError

from eventstack.broker.nats.dead_letters import advisory_stream_name, advisory_subjects
from eventstack.broker.nats.drop_count import DropCount
from eventstack.broker.nats.transfer.closing import open_config
from eventstack.broker.nats.transfer.rebuilding import existing, mirrored, scratch_name
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import Json, LiveAsset
from eventstack.clients.nats.snapshots import ANY_STORAGE_SINCE, save_snapshot
from eventstack.model.documents import read_content
from eventstack.model.problems import EventstackError, counted

_DESCRIPTION = "backup.json"


@dataclass(frozen=True)
class SavedCount:
    """What `status` had counted of the messages that a consumer has missed."""

    tally: LiveAsset
    filters: list[str]
    dropped: int


@dataclass(frozen=True)
class SavedStream:
    live: LiveAsset
    consumers: list[LiveAsset]
    counts: dict[str, SavedCount]
    snapshot_of: str | None
    """A memory stream on an older server is saved by way of a mirror. If it is empty, there is no snapshot."""
    state: Json
    sha256: str
    messages: int
    """A whole copy has at least this many. More may have been in the stream when the snapshot began."""


@dataclass(frozen=True)
class Backup:
    format: Literal[1]
    fits_any_storage: bool
    streams: list[SavedStream]
    """The stream comes first, and then those that keep its dead letters."""
    folder: Path = Path()

    def snapshot(self, saved: SavedStream) -> BinaryIO:
        return _snapshot_file(self.folder, self.streams.index(saved)).open("rb")


_AS_JSON = TypeAdapter(Backup)


def _snapshot_file(folder: Path, index: int) -> Path:
    return folder / f"{index}.snapshot"


def with_dead_letters(jetstream: JetStream, live: LiveAsset) -> list[LiveAsset]:
    """Returns the stream, the lists of its consumers' dead letters, and the mirrors with their bodies."""
    lists = jetstream.streams_on(advisory_subjects(live.stream, "*")[0])
    names = [name for name in lists if name.startswith(advisory_stream_name(live.stream, ""))]
    mirrors = (name for name in jetstream.streams_on("") if name.startswith(f"{live.stream}_copy_"))
    found = [each for each in map(jetstream.stream, [*names, *mirrors]) if each]
    return [live, *(each for each in found if each.stream in names or _mirrors(each, live.stream))]


def _mirrors(live: LiveAsset, stream: str) -> bool:
    return bool(live.owner and live.config.get("mirror", {}).get("name") == stream)


def durable_consumers(jetstream: JetStream, stream: str) -> list[LiveAsset]:
    """Clients and mirrors make the others again by themselves."""
    return [each for each in jetstream.consumers(stream) if each.config.get("durable_name") and not each.feeds_a_stream]


def has_no_snapshot(jetstream: JetStream, live: LiveAsset) -> bool:
    return live.config["storage"] == "memory" and jetstream.version < ANY_STORAGE_SINCE


def take_backup(jetstream: JetStream, live: LiveAsset, parent: Path) -> Backup:
    """Makes a new folder in `parent`, which only its owner can read. It is a backup once it has its description."""
    try:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{live.stream[:200]}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-", dir=parent))
        try:
            with _private(folder / ".gitignore") as file:
                file.write(b"*\n")
            members = enumerate(with_dead_letters(jetstream, live))
            streams = [_save(jetstream, each.stream, _snapshot_file(folder, index)) for index, each in members]
            backup = Backup(1, jetstream.version >= ANY_STORAGE_SINCE, streams, folder)
            with _private(folder / _DESCRIPTION) as file:
                file.write(_AS_JSON.dump_json(backup, indent=1, exclude={"folder"}))
            for path in (*folder.iterdir(), folder, parent):
                _sync(path)
        except BaseException:
            shutil.rmtree(folder)
            raise
    except OSError as error:
        raise EventstackError(f"cannot write a backup in {parent}: {error.strerror}. Choose another folder.") from None
    return backup


def _save(jetstream: JetStream, name: str, path: Path) -> SavedStream:
    """The consumers are read first, so that none is further on than the messages that are saved."""
    consumers, counts = durable_consumers(jetstream, name), {}
    for each in consumers:
        if count := DropCount.find(jetstream, each):
            counts[str(each.consumer)] = SavedCount(count.tally, count.filters, count.dropped(each))
    live = existing(jetstream, name)
    snapshot_of: str | None = name
    with _private(path) as file:
        if not has_no_snapshot(jetstream, live):
            state = save_snapshot(jetstream, name, file)
        elif not live.messages:
            snapshot_of, state = None, live.info["state"]
        elif live.retention == "workqueue":
            raise EventstackError(
                f"before NATS 2.15, a work queue in memory has no snapshot, and a copy may take its messages. {name} "
                f"holds {counted(live.messages)}. Let its consumers empty it, or upgrade the server."
            )
        else:
            with mirrored(jetstream, name, snapshot_of := scratch_name(name)):
                state = save_snapshot(jetstream, snapshot_of, file)
    after = existing(jetstream, name)
    later = after.last_sequence - max(state["last_seq"], live.last_sequence)
    messages = max(0, min(state["messages"] if later else after.messages, after.messages - later))
    saved = replace(live, config=open_config(live))
    return SavedStream(saved, consumers, counts, snapshot_of, state, _checksum(path), messages)


def read_backup(folder: Path) -> Backup:
    """Checks every file, so that nothing is deleted for a backup that cannot be restored."""
    try:
        backup = replace(_AS_JSON.validate_json(read_content(folder / _DESCRIPTION)), folder=folder)
    except ValidationError:
        backup = None
    if backup is None or not backup.streams:
        raise EventstackError(f"{folder / _DESCRIPTION} is damaged, or is not from this command. Use another backup.")
    for index, saved in enumerate(backup.streams):
        path = _snapshot_file(folder, index)
        try:
            if _checksum(path) != saved.sha256:
                raise EventstackError(f"{path} has changed since it was written. Use another backup.")
        except OSError as error:
            raise EventstackError(f"cannot read {path}: {error.strerror}. Copy the whole folder.") from None
    return backup


def _private(path: Path) -> BinaryIO:
    path.touch(mode=0o600, exist_ok=False)
    return path.open("wb")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
