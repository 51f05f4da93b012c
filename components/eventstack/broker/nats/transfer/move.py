"""Moves a stream to another server, or to settings that NATS cannot change in place, by way of a backup.

The stream is closed first and opened last, so whatever was acknowledged is in the copy. The original is deleted only
once the backup is on disk, and the registry says where that is. So a move that is cut short can always be finished.
"""

import shutil
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from eventstack.broker.nats import position
from eventstack.broker.nats.transfer.backup import (
    Backup,
    durable_consumers,
    has_no_snapshot,
    read_backup,
    take_backup,
    with_dead_letters,
)
from eventstack.broker.nats.transfer.closing import (
    closed,
    delete_leaving_records,
    discard,
    is_closed,
    is_unfinished,
    reopen,
)
from eventstack.broker.nats.transfer.rebuilding import existing
from eventstack.broker.nats.transfer.restore import Destination, fill, make_room, open_copies
from eventstack.clients.access import UnreachableError
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import LiveAsset, MoveRecord
from eventstack.clients.nats.registry import REGISTRY
from eventstack.clients.nats.snapshots import ANY_STORAGE_SINCE
from eventstack.guard.narrowing import await_progress
from eventstack.model.problems import EventstackError

_TRIES = 3
_PAUSE_SECONDS = 86400  # The command and `up` both end the pause sooner.
_STILL_SECONDS = 0.2


def is_same_server(one: JetStream, other: JetStream) -> bool:
    """One server may have many addresses, and one address many accounts. Each registry has a subject of its own."""
    first, second = (each.stream(REGISTRY) for each in (one, other))
    return one is other or bool(
        first and second and (first.subjects, first.created) == (second.subjects, second.created)
    )


@dataclass(frozen=True)
class Move:
    source: JetStream
    destination: Destination
    stream: str
    name: str
    """Users know the stream or the bucket by this name."""

    @cached_property
    def _last(self) -> MoveRecord | None:
        return self.source.last_move(self.stream)

    @cached_property
    def original(self) -> LiveAsset | None:
        """This is None once an earlier run has deleted it. Whatever has its name then is not the original."""
        live, last = self.source.stream(self.stream), self._last
        is_gone = live and last and not last.restored and live.created not in last.origins[-1:] and not live.is_restored
        return None if live is None or is_unfinished(live) or is_gone else live

    @property
    def is_unfinished(self) -> bool:
        """Tells whether an earlier run was cut short after it had deleted the original."""
        target = self.destination.jetstream
        if self.original or not self._last or bool(self._last.moved_to) == self.destination.is_same_server:
            return False
        live, last = target.stream(self.stream), target.last_move(self.stream)
        return bool(last and not last.restored) or bool(live and is_unfinished(live))

    @property
    def is_needed(self) -> bool:
        live, destination = self.original, self.destination
        return bool(live and (destination.changes(live) or not destination.is_same_server))

    def check(self) -> None:
        if live := self.original:
            if other := live.other_owner(self.destination.owner):
                raise EventstackError(f"the stream {live.stream} belongs to the Pulumi stack {other}. Run this there.")
            if self.is_needed:
                self.destination.check(live, fits_any_storage=self._fits_any_storage)
        elif self._last and self._last.moved_to and self.destination.is_same_server:
            raise EventstackError(
                f"{self.name} has moved to {self._last.moved_to}. To bring it back, pass `--from-env` with the name of "
                "a variable that has that server's URL."
            )

    @property
    def _fits_any_storage(self) -> bool:
        return self.source.version >= ANY_STORAGE_SINCE

    def run(self, parent: Path) -> Backup | None:
        """Returns None if there was nothing to move."""
        with ExitStack() as stack:
            for feeder in self._feeders() if self.is_needed or self.is_unfinished else ():
                stack.enter_context(closed(self.source, feeder))
            return self._run(parent)

    def _feeders(self) -> list[LiveAsset]:
        """Finds our streams that it copies from, and that do not keep a message for a copy that is away."""
        config = self.original.config if self.original else self.destination.declared.get(self.stream, {})
        origins = filter(None, (config.get("mirror"), *config.get("sources", ())))
        found = filter(None, (self.source.stream(each["name"]) for each in origins if not each.get("external")))
        return [each for each in found if each.retention != "limits" and each.is_ours(self.destination.owner)]

    def _run(self, parent: Path) -> Backup | None:
        destination = self.destination
        if self.original and self.is_needed:
            backup = self._take_away(self.original, parent)
        elif self._last and self.is_unfinished:
            backup = read_backup(Path(self._last.backup))
        else:
            # An earlier run may have been cut short while the stream was closed.
            if self.original and self._last and not self._last.restored:
                self.source.record_move(self.stream, None)
            reopen(destination.jetstream, self.stream)
            return None
        if destination.is_same_server and not self._fits_any_storage:
            # An older server's mirror would miss dead letters until it notices. A restored one connects at once.
            for mirror in (self.source.stream(each.live.stream) for each in backup.streams[1:]):
                if mirror and not mirror.subjects:
                    delete_leaving_records(self.source, mirror)
        if destination.is_same_server or not self.original:
            self._fill_or_go_back(backup)
        if not destination.is_same_server:
            self._delete_leftovers(backup)
        open_copies(destination, backup, self._origins)
        return backup

    def _origins(self, live: LiveAsset) -> list[str]:
        """Pulumi's state may still know the stream by the time of creation that it had before an earlier move."""
        last = self.source.last_move(live.stream)
        return list(dict.fromkeys([*(last.origins if last else ()), live.created]))

    def _take_away(self, live: LiveAsset, parent: Path) -> Backup:
        """On another server, the copy is whole before the original goes."""
        source, destination = self.source, self.destination
        elsewhere = None if destination.is_same_server else destination.jetstream.name
        if elsewhere:
            make_room(destination, with_dead_letters(source, live), self.name)
        with closed(source, live):
            for _ in range(_TRIES):
                before = self._brought_to_rest()
                backup = take_backup(source, live, parent)
                if elsewhere:
                    self._fill_beside(backup)
                if self._look() == before:
                    record = MoveRecord(destination.owner, str(backup.folder), self._origins(live), None, elsewhere)
                    source.record_move(self.stream, record)
                    delete_leaving_records(source, live)
                    return backup
                self._discard_copies(backup)
                shutil.rmtree(backup.folder)
        raise EventstackError(
            f"{self.name} kept changing while it was copied, so it stays as it was. Stop its readers with `disabled: "
            "true`, and the publishers of any stream that it copies, and run this again."
        )

    def _brought_to_rest(self) -> object:
        """Pauses the consumers. An older server cannot, so there they get the time to read all that waits."""
        source, live = self.source, existing(self.source, self.stream)
        if has_no_snapshot(source, live) and live.retention == "workqueue":
            await_progress(lambda: str(existing(source, self.stream).messages or "") or None)
        for each in durable_consumers(source, self.stream):
            position.drained(source, each, _PAUSE_SECONDS)

        def movement() -> str | None:
            before = self._look()
            time.sleep(_STILL_SECONDS)
            return None if self._look() == before else str(before)

        await_progress(movement)
        look = self._look()
        if self.destination.needs_rebuilding(live, fits_any_storage=self._fits_any_storage):
            self._refuse_inexact_copy(existing(source, self.stream))
        return look

    def _look(self) -> object:
        """Returns all that must be the same before and after the copy."""
        live = existing(self.source, self.stream)
        if not is_closed(live):
            raise EventstackError(f"someone has opened {self.name} again, so it stays as it is. Run this again.")
        streams = {each.stream: (each.created, each.last_sequence) for each in with_dead_letters(self.source, live)}
        consumers = durable_consumers(self.source, self.stream)
        return streams, {each.key: (each.last_delivered, each.unacknowledged) for each in consumers}

    def _refuse_inexact_copy(self, live: LiveAsset) -> None:
        cause = f"before NATS 2.15, a move of {self.name} into or out of memory"
        for each in durable_consumers(self.source, self.stream):
            if loss := next(position.losses(self.source, each), None):
                raise EventstackError(f"{cause} {loss.effect}. Have those read or replayed, and run this again.")
        lists = (each for each in with_dead_letters(self.source, live)[1:] if each.subjects)
        if self.destination.gives_new_times(live) and any(each.messages for each in lists):
            raise EventstackError(f"{cause} would part its dead letters from their bodies. Replay or dismiss them.")

    def _fill_beside(self, backup: Backup) -> None:
        try:
            fill(self.destination, backup)
        except BaseException:
            with suppress(EventstackError):
                self._discard_copies(backup)
            raise

    def _discard_copies(self, backup: Backup) -> None:
        target = self.destination.jetstream
        for name in () if self.destination.is_same_server else (each.live.stream for each in backup.streams):
            discard(target, name)
            if target.stream(name) is None:
                target.record_move(name, None)

    def _fill_or_go_back(self, backup: Backup) -> None:
        """If the server does not take the new settings, the stream comes back with its former ones."""
        try:
            fill(self.destination, backup, self._origins)
        except EventstackError as error:
            outcome = f"The messages are safe in {backup.folder}. Correct that, and run this again."
            if self.destination.is_same_server and not isinstance(error, UnreachableError):
                with suppress(EventstackError):
                    former = replace(self.destination, declared={}, deployed={})
                    fill(former, backup, self._origins)
                    open_copies(former, backup, self._origins)
                    outcome = f"{self.name} is back as it was, with all its messages."
            raise EventstackError(f"{error}\n{outcome}") from None

    def _delete_leftovers(self, backup: Backup) -> None:
        """The former server keeps only the record of the move, so that an `up` of the former config is refused."""
        tallies = [count.tally for count in backup.streams[0].counts.values()]
        for original in (*(each.live for each in backup.streams[1:]), *tallies):
            if (live := self.source.stream(original.stream)) and live.mark == original.mark:
                self.source.delete(live)
