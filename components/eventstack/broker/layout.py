"""What the components of an environment have on their servers, for each of them to find the others' streams."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eventstack.broker.connection import Account, Server
from eventstack.broker.nats.fields import Config
from eventstack.broker.nats.subjects import SubjectIndex, overlap
from eventstack.model.problems import ConfigPath


@dataclass(frozen=True)
class KnownStream:
    name: str
    home: str
    """The title of the component that declares it."""
    account: Account
    config: Config
    """Of an external one, at most its subjects."""
    is_external: bool = False
    path: ConfigPath | None = None
    """Where it stands, if among a stack's `streams`."""

    @property
    def subjects(self) -> Sequence[str]:
        subjects: Sequence[str] = self.config.get("subjects", ())
        return subjects

    def stores(self, subject: str) -> bool:
        """Whether it takes any of it."""
        return any(overlap(subject, stored) for stored in self.subjects)

    @property
    def keeps_its_subjects(self) -> bool:
        """Whether all that it stores is known to have one of its `subjects`."""
        return bool(self.subjects) and not any(map(self.config.get, ("mirror", "sources", "subject_transform")))


class Reader(NamedTuple):
    name: str
    home: str
    account: Account
    stream: str | None
    """None where it was not found."""
    filters: tuple[str, ...]
    path: ConfigPath | None = None
    """Where it stands, if among a module's `consumers`."""


@dataclass(frozen=True)
class Presence:
    """One component's part of the layout."""

    home: str
    account: Account
    streams: Sequence[KnownStream] = ()
    readers: Sequence[Reader] = ()
    published: Sequence[str] = ()


class Layout:
    """Each question comes from one component, and is about the others on its server."""

    def __init__(self, presences: Iterable[Presence] = ()) -> None:
        self.was_asked = False
        self._named: dict[tuple[Server, str], list[KnownStream]] = defaultdict(list)
        self._stored: dict[Server, SubjectIndex] = defaultdict(SubjectIndex)
        self._published: dict[Server, SubjectIndex] = defaultdict(SubjectIndex)
        self._readers: dict[tuple[Server, str | None], list[Reader]] = defaultdict(list)
        for presence in presences:
            server = presence.account.server
            for stream in presence.streams:
                self._named[server, stream.name].append(stream)
                for subject in stream.subjects:
                    self._stored[server].add(stream.name, subject)
            for subject in presence.published:
                self._published[server].add(presence.home, subject)
            for reader in presence.readers:
                self._readers[server, reader.stream].append(reader)

    def named(self, asker: Presence, name: str) -> list[KnownStream]:
        return self._nearest(asker, self._named[asker.account.server, name])

    def storing(self, asker: Presence, subject: str) -> list[KnownStream]:
        server = asker.account.server
        names = sorted(self._stored[server].holders_of(subject))
        namesakes = (each for name in names for each in self._named[server, name])
        return self._nearest(asker, (each for each in namesakes if each.stores(subject)))

    def is_published(self, asker: Presence, subject: str) -> bool:
        self.was_asked = True
        return bool(self._published[asker.account.server].holders_of(subject) - {asker.home})

    def readers(self, asker: Presence, stream: str) -> list[Reader]:
        """With those that are yet to find their stream."""
        self.was_asked, server = True, asker.account.server
        found = (*self._readers[server, stream], *self._readers[server, None])
        return [reader for reader in found if reader.home != asker.home]

    def _nearest(self, asker: Presence, streams: Iterable[KnownStream]) -> list[KnownStream]:
        """Those under the same login come first, and one that is declared before a mention of it as external."""
        self.was_asked = True
        others = [stream for stream in streams if stream.home != asker.home]
        others = [stream for stream in others if stream.account == asker.account] or others
        return declared_first(others)


def declared_first(streams: Sequence[KnownStream]) -> list[KnownStream]:
    """Without the mentions as external of a stream that is there already."""
    declared = [stream for stream in streams if not stream.is_external]
    names = {stream.name for stream in declared}
    return [*declared, *{each.name: each for each in streams if each.name not in names}.values()]
