"""Restores a backup in two steps. A copy is filled and counted while it is closed, and only then marked and opened."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from eventstack.broker.nats.drop_count import start_count
from eventstack.broker.nats.fields import STREAM, Config, fixed_in_stream, merge_config
from eventstack.broker.nats.transfer import rebuilding
from eventstack.broker.nats.transfer.backup import Backup, SavedStream, durable_consumers, with_dead_letters
from eventstack.broker.nats.transfer.closing import (
    closed,
    delete_leaving_records,
    discard,
    is_unfinished,
    reopen,
    unfinished_config,
)
from eventstack.broker.nats.transfer.rebuilding import existing, mirrored, scratch_config, scratch_name
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import AssetMark, LiveAsset, MoveRecord
from eventstack.clients.nats.snapshots import ANY_STORAGE_SINCE, restore_snapshot, save_snapshot
from eventstack.guard.checks import names_from_environment
from eventstack.guard.decision import ALLOW_LOSS_VARIABLE
from eventstack.model.owner import Owner, is_same_owner
from eventstack.model.problems import EventstackError, counted
from eventstack.model.units import SECOND
from eventstack.model.waiting import attempts

_SETTLE_SECONDS = 20


@dataclass(frozen=True)
class Destination:
    jetstream: JetStream
    owner: Owner
    declared: Mapping[str, Config] = field(default_factory=dict)
    """The config of each stream, by its name."""
    deployed: Mapping[str, Config] = field(default_factory=dict)
    """What the last `up` declared. A field that only this has returns to its default."""
    is_same_server: bool = False

    def changes(self, live: LiveAsset) -> Config:
        """Returns the declared settings that NATS cannot change in place. The others are left to `up` and its guard."""
        target = merge_config(live.config, self.declared.get(live.stream, {}), self.deployed.get(live.stream, {}))
        changed = STREAM.differing(live.config, target, live.config | target)
        fixed = fixed_in_stream(changed, live.config, target, self.jetstream.version)
        return {key: STREAM.effective(target, key) for key in fixed if key != "mirror"}

    def config_for(self, live: LiveAsset) -> Config:
        config = live.config | self.changes(live)
        declared = merge_config({}, self.declared.get(live.stream, {}), {})
        # A message takes more room on disk than in memory, and grows older in a backup.
        config |= {key: declared[key] for key in ("max_bytes", "max_age") if 0 < config[key] < declared.get(key, 0)}
        if not self.is_same_server:
            replicas = declared.get("num_replicas") or self.jetstream.replica_counts(config["storage"])[0]
            config |= {"num_replicas": replicas, "placement": declared.get("placement")}
        return {key: value for key, value in config.items() if value is not None}

    def needs_rebuilding(self, live: LiveAsset, *, fits_any_storage: bool) -> bool:
        """Tells whether the consumers have to be made again, because the snapshot cannot be restored as it is."""
        return not fits_any_storage and "memory" in (live.config["storage"], self.config_for(live)["storage"])

    def gives_new_times(self, live: LiveAsset) -> bool:
        return self.jetstream.version < ANY_STORAGE_SINCE and self.config_for(live)["storage"] == "memory"

    def would_drop(self, live: LiveAsset, which: Literal["first_ts", "last_ts"]) -> bool:
        """Tells whether the first or the last message is past the copy's `maxAge`."""
        limit = self.config_for(live)["max_age"] / SECOND
        age = datetime.now(UTC) - datetime.fromisoformat(live.info["state"][which])
        return bool(live.messages and limit and age.total_seconds() > limit and not self.gives_new_times(live))

    def check(self, live: LiveAsset, *, fits_any_storage: bool) -> None:
        name, config = self.jetstream.name, self.config_for(live)
        if fits_any_storage and self.jetstream.version < ANY_STORAGE_SINCE:
            raise EventstackError(f"{name} cannot read a snapshot from NATS 2.15 or later. Upgrade it first.")
        if live.messages and self.gives_new_times(live) and any(map(config.get, ("mirror", "sources", "republish"))):
            raise EventstackError(
                f"before NATS 2.15, a memory stream that copies or republishes cannot be filled. Upgrade {name}, or "
                f"give {live.stream} `storage: file`."
            )


def restore(destination: Destination, backup: Backup, name: str) -> bool:
    """Returns False if this backup has been restored already. Users know the stream by `name`."""
    jetstream, origin = destination.jetstream, backup.streams[0].live
    destination.check(origin, fits_any_storage=backup.fits_any_storage)
    live, last = jetstream.stream(origin.stream), jetstream.last_move(origin.stream)
    is_from_it = live and last and (last.backup, last.restored) == (str(backup.folder), live.created)
    if live and is_from_it and not (is_unfinished(live) or name in names_from_environment()):
        reopen(jetstream, live.stream)
        return False
    if destination.would_drop(origin, "last_ts"):
        raise EventstackError(
            f"every message of this backup is past the `maxAge` of {name}, so NATS would drop them all. Raise that in "
            "the config, and run this again."
        )
    # Later dead letters may stay. A mirror that is further on would skip the next messages, whose numbers it has.
    last_number = backup.streams[0].state["last_seq"]
    others = with_dead_letters(jetstream, origin)[1:]
    in_the_way = [
        each for each in others if not each.last_sequence or (each.last_sequence > last_number and not each.subjects)
    ]
    make_room(destination, [origin, *(others if name in names_from_environment() else in_the_way)], name)
    fill(destination, backup)
    open_copies(destination, backup, origins=lambda _: [])
    return True


def make_room(destination: Destination, originals: list[LiveAsset], name: str) -> None:
    """Deletes the streams of these names that were never written to, as `up` makes them, and refuses any other."""
    jetstream = destination.jetstream
    found = [live for each in originals if (live := jetstream.stream(each.stream)) and not is_unfinished(live)]

    def refuse_if_used(live: LiveAsset) -> None:
        if live.stream == originals[0].stream and (other := live.other_owner(destination.owner)):
            raise EventstackError(f"the stream {live.stream} on {jetstream.name} belongs to the Pulumi stack {other}.")
        if live.last_sequence and name not in names_from_environment():
            raise EventstackError(
                f"{jetstream.name} has a stream {live.stream} that is in use, with {counted(live.messages)}. To "
                f"replace it and its consumers' positions, back it up, and run this with {ALLOW_LOSS_VARIABLE}={name}."
            )

    for live in found:
        refuse_if_used(live)
    for live in found:
        with closed(jetstream, live):
            refuse_if_used(existing(jetstream, live.stream))
            delete_leaving_records(jetstream, live)


def fill(destination: Destination, backup: Backup, origins: Callable[[LiveAsset], list[str]] = lambda _: []) -> None:
    """Leaves alone a stream that is open. From here until `open_copies`, the registry keeps `up` away."""
    jetstream = destination.jetstream
    for saved in backup.streams:
        name = saved.live.stream
        if (live := jetstream.stream(name)) is None or is_unfinished(live):
            jetstream.record_move(name, MoveRecord(destination.owner, str(backup.folder), origins(saved.live)))
            discard(jetstream, name)
            config = unfinished_config(jetstream, destination.config_for(saved.live))
            if destination.needs_rebuilding(saved.live, fits_any_storage=backup.fits_any_storage):
                _rebuild(destination, backup, saved, config)
            else:
                with backup.snapshot(saved) as file:
                    restore_snapshot(jetstream, config, saved.state, file)
            _verify(jetstream, saved)
        elif saved is backup.streams[0]:
            raise EventstackError(
                f"someone has made a new stream {name} on {jetstream.name}, probably a program that declares it as it "
                f"starts. Stop that, let the new stream's messages be read, and delete it."
            )


def _rebuild(destination: Destination, backup: Backup, saved: SavedStream, config: Config) -> None:
    jetstream, name, scratch = destination.jetstream, saved.live.stream, scratch_name(saved.live.stream)
    has_messages = bool(saved.state["messages"])
    discard(jetstream, scratch)
    try:
        if saved.snapshot_of and has_messages:
            with backup.snapshot(saved) as file:
                restore_snapshot(jetstream, scratch_config(jetstream, saved.snapshot_of), saved.state, file)
            if saved.snapshot_of == name:
                _copy(jetstream, name, scratch_config(jetstream, scratch))
                discard(jetstream, name)
        if has_messages and not destination.gives_new_times(saved.live):
            _copy(jetstream, scratch, config)
        else:
            jetstream.write(name, None, config, None, is_new=True)
            rebuilding.hold_messages(jetstream, name, config)
            if has_messages:
                rebuilding.pour(jetstream, scratch, name)
        rebuilding.skip_to(jetstream, name, saved.live.last_sequence)
        rebuilding.make_consumers(jetstream, existing(jetstream, name), saved.consumers)
    finally:
        discard(jetstream, scratch)


def _copy(jetstream: JetStream, origin: str, config: Config) -> None:
    """A mirror cannot become an ordinary stream, but its snapshot can."""
    with tempfile.TemporaryFile() as file:
        with mirrored(jetstream, origin, config["name"]):
            rebuilding.hold_messages(jetstream, config["name"], config)
            state = save_snapshot(jetstream, config["name"], file)
        file.seek(0)
        restore_snapshot(jetstream, config, state, file)


def _verify(jetstream: JetStream, saved: SavedStream) -> None:
    """A server may answer that a restore has succeeded, and have kept nothing. A cluster adds the consumers later."""
    name = saved.live.stream
    for _ in attempts(_SETTLE_SECONDS):
        live, consumers = jetstream.stream(name), durable_consumers(jetstream, name)
        missing = {each.key for each in saved.consumers} - {each.key for each in consumers}
        if live and not missing:
            break
    else:
        raise EventstackError(f"the copy on {jetstream.name} lacks {min(missing, default=name)}. See the server's log.")
    # Readers may have gone on already, and then such a stream drops what they acknowledge.
    before = {each.key: each.last_delivered for each in saved.consumers}
    is_read = live.retention != "limits" and any(
        each.info["delivered"].get("last_active") and each.last_delivered > before.get(each.key, 0)
        for each in consumers
    )
    may_shrink = is_read or live.config.get("allow_msg_ttl")
    if live.last_sequence < saved.state["last_seq"] or (live.messages < saved.messages and not may_shrink):
        raise EventstackError(
            f"the copy of {name} on {jetstream.name} is not whole: it has {live.messages:,} of "
            f"{counted(saved.messages)}. Its `retention` or `maxBytes` may have dropped the others."
        )


def open_copies(destination: Destination, backup: Backup, origins: Callable[[LiveAsset], list[str]]) -> None:
    """The stream itself comes last, so that its dead letters are kept from its first new message on."""
    jetstream, former_owner = destination.jetstream, backup.streams[0].live.owner

    def mark_of(original: LiveAsset) -> AssetMark | None:
        """A backup may be restored in another environment. The consumers of a third one stay theirs."""
        mark = original.whole_mark
        is_handed_over = original.owner == former_owner and not is_same_owner(former_owner, destination.owner)
        return mark._replace(owner=destination.owner) if mark and is_handed_over else mark

    for saved in reversed(backup.streams):
        if not is_unfinished(live := existing(jetstream, saved.live.stream)):
            continue
        for original in (saved.live, *saved.consumers):
            copy = jetstream.find(original.stream, original.consumer)
            if copy and (mark := mark_of(original)):
                jetstream.carry_mark(copy, original, mark)
            if copy and (count := saved.counts.get(original.consumer or "")):
                start_count(jetstream, copy, count.filters, mark_of(count.tally), count.dropped)
        done = MoveRecord(destination.owner, str(backup.folder), origins(saved.live), live.created)
        jetstream.record_move(live.stream, done)
        jetstream.write(live.stream, None, destination.config_for(saved.live), None, is_new=False)
        reopen(jetstream, live.stream)
