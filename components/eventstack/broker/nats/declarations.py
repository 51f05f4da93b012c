"""What the checks of this run have seen.

Pulumi tells a provider of one resource at a time, but all of a run's calls reach one process, and it checks
everything that the program declares before it deletes what the program does not.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from eventstack.adoption.former import Former
from eventstack.broker.nats.fields import Config
from eventstack.broker.nats.subjects import SubjectIndex
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import Live
from eventstack.model.handler import Props
from eventstack.model.problems import EventstackError


class Push(NamedTuple):
    stream: str
    group: str
    owner: str | None


@dataclass
class Pushes:
    """An account's push consumers, by subject and name: as listed once in this run, and as it has declared them."""

    by_subject: dict[str, dict[str, Push]] = field(default_factory=lambda: defaultdict(dict))
    gap: str = ""
    """Why the listing is not whole."""


@dataclass
class Declarations:
    servers: dict[str, Props] = field(default_factory=dict)
    """Each component's present `server`. A removed resource has only the old one, whose password may be gone."""
    streams: dict[tuple[JetStream, str], Config] = field(default_factory=dict)
    """The wire config that each declared stream is to have."""
    subjects: dict[JetStream, SubjectIndex] = field(default_factory=lambda: defaultdict(SubjectIndex))
    read_from: set[tuple[str, str]] = field(default_factory=set)
    """The identities of the streams that are declared as external."""
    pushes: dict[JetStream, Pushes] = field(default_factory=dict)
    left_behind: set[tuple[str, str]] = field(default_factory=set)
    """By component and name: what is removed from the plan and stays on a server that is no longer ours to reach."""
    former_owners: dict[tuple[str, str], Former] = field(default_factory=dict)
    """By component and name, as the program has found them."""
    _holders: dict[object, str] = field(default_factory=dict)

    def declare(self, component: str, jetstream: JetStream, key: str, live: Live | None) -> None:
        for identity in filter(None, ((jetstream, key), live and live.identity)):
            if (other := self._holders.setdefault(identity, component)) != component:
                raise EventstackError(
                    f"{key} on {jetstream.name} is declared by both {other} and {component}. "
                    "Keep one; the other can attach consumers with `external: true`."
                )

    def holder(self, live: Live) -> str | None:
        """The component that declares it in this run."""
        return self._holders.get(live.identity)
