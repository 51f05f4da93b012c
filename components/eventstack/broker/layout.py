"""Indexes what an environment's components have on their servers, so that each can find the others' streams."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from eventstack.broker.connection import Account, ServerAddresses
from eventstack.broker.nats.fields import Config
from eventstack.broker.nats.subjects import SubjectIndex, covers, overlap
from eventstack.model.problems import ConfigPath


@dataclass(frozen=True)
class KnownStream:
    name: str
    home: str
    """This is the title of the component that declares it."""
    account: Account
    config: Config
    """An external stream's config has at most its subjects."""
    is_external: bool = False
    path: ConfigPath | None = None
    """It is set if a stack declares the stream under `streams` or `buckets`."""

    @property
    def subjects(self) -> Sequence[str]:
        subjects: Sequence[str] = self.config.get("subjects", ())
        return subjects

    def stores_any_of(self, subject: str) -> bool:
        return any(overlap(subject, stored) for stored in self.subjects)

    def stores_all_of(self, subject: str) -> bool:
        return any(covers(stored, subject) for stored in self.subjects)

    @property
    def stores_only_its_subjects(self) -> bool:
        """Copied and transformed messages may have other subjects."""
        return bool(self.subjects) and not any(map(self.config.get, ("mirror", "sources", "subject_transform")))


@dataclass(frozen=True)
class KnownConsumer:
    name: str
    home: str
    account: Account
    stream: str | None
    """It is None if no stream was found."""
    filters: tuple[str, ...]
    path: ConfigPath | None = None
    """It is set if a module declares the consumer under `consumers`."""


@dataclass(frozen=True)
class BrokerUsage:
    """Lists what one component has on its server."""

    home: str
    account: Account
    streams: list[KnownStream]
    consumers: list[KnownConsumer]
    published: list[str]
    is_kafka: bool = False
    """If so, its streams are topics and its consumers are groups."""


class Layout:
    """Answers one component's questions about the others on its server."""

    def __init__(self, usages: Iterable[BrokerUsage] = ()) -> None:
        self.was_asked = False
        self._named: dict[tuple[ServerAddresses, str], list[KnownStream]] = defaultdict(list)
        self._stored: dict[ServerAddresses, SubjectIndex] = defaultdict(SubjectIndex)
        self._published: dict[ServerAddresses, SubjectIndex] = defaultdict(SubjectIndex)
        self._consumers: dict[tuple[ServerAddresses, str | None], list[KnownConsumer]] = defaultdict(list)
        for usage in usages:
            server = usage.account.server
            for stream in usage.streams:
                self._named[server, stream.name].append(stream)
                for subject in stream.subjects:
                    self._stored[server].add(stream.name, subject)
            for subject in usage.published:
                self._published[server].add(usage.home, subject)
            for consumer in usage.consumers:
                self._consumers[server, consumer.stream].append(consumer)

    def streams_named(self, asker: BrokerUsage, name: str) -> list[KnownStream]:
        return self._best_matches(asker, self._named[asker.account.server, name])

    def streams_storing(self, asker: BrokerUsage, subject: str) -> list[KnownStream]:
        server = asker.account.server
        streams: list[KnownStream] = []
        for name in sorted(self._stored[server].holders_of(subject)):
            streams += (stream for stream in self._named[server, name] if stream.stores_any_of(subject))
        return self._best_matches(asker, streams)

    def is_published(self, asker: BrokerUsage, subject: str) -> bool:
        self.was_asked = True
        return bool(self._published[asker.account.server].holders_of(subject) - {asker.home})

    def consumers_of(self, asker: BrokerUsage, stream: str) -> list[KnownConsumer]:
        """The answer includes the consumers whose stream is not found yet."""
        self.was_asked = True
        server = asker.account.server
        found = (*self._consumers[server, stream], *self._consumers[server, None])
        return [consumer for consumer in found if consumer.home != asker.home]

    def _best_matches(self, asker: BrokerUsage, streams: Iterable[KnownStream]) -> list[KnownStream]:
        """Streams under the asker's own login win over the rest."""
        self.was_asked = True
        others = [stream for stream in streams if stream.home != asker.home]
        with_same_login = [stream for stream in others if stream.account == asker.account]
        return prefer_declared(with_same_login or others)


def prefer_declared(streams: Sequence[KnownStream]) -> list[KnownStream]:
    """Keeps one external stream of each name, and none if a component declares a stream of that name."""
    declared = [stream for stream in streams if not stream.is_external]
    names = {stream.name for stream in declared}
    external = {stream.name: stream for stream in streams if stream.name not in names}
    return [*declared, *external.values()]
