"""Decides which of a cluster's listeners are exposed, and under which names."""

import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import chain, count

from eventstack.emqx.spec import ListenerChoice
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.problems import EventstackError


class DiscoveryError(EventstackError):
    """EMQX gave no answer that a Service can be made from."""


@dataclass(frozen=True, order=True)
class Listener:
    port: int
    protocol: str
    name: str
    """Of its port in the Service."""
    id: str = ""
    """As EMQX writes it."""
    admin: bool = False

    @property
    def key(self) -> tuple[int, str]:
        return self.port, self.protocol

    def __str__(self) -> str:
        return f"{self.id or self.name} ({self.port}/{self.protocol})"


@dataclass(frozen=True)
class Sighting:
    """What one entry of an answer says of a listener."""

    listener: Listener
    host: str
    running_on: frozenset[str]
    enabled: bool = True
    listed: bool = True
    """False for one that EMQX is only known to have, which is not worth a word unless it is asked for."""


@dataclass(frozen=True)
class Survey:
    nodes: frozenset[str]
    """Those that reported."""
    sightings: tuple[Sighting, ...]
    gaps: tuple[str, ...] = ()
    """Why a listener might be missing from an answer that is otherwise good."""


@dataclass
class Selection:
    exposed: list[Listener] = field(default_factory=list)
    skipped: dict[Listener, str] = field(default_factory=dict)
    """On purpose, with the reason."""
    unavailable: dict[Listener, str] = field(default_factory=dict)
    """Wanted, but not running everywhere."""

    def reasons(self) -> list[str]:
        return [f"{listener} {reason}" for listener, reason in sorted((self.skipped | self.unavailable).items())]


def port_name(*parts: object) -> str:
    return fit_name(re.sub(r"[^a-z0-9]+", "-", "-".join(map(str, parts)).lower()).strip("-"))


def free_name(listener: Listener, taken: Iterable[str]) -> str:
    stem = port_name(listener.name, listener.port)
    names = chain((listener.name, stem), (port_name(stem, number) for number in count(2)))
    used = set(taken)
    return next(name for name in names if name not in used)


def matches(pattern: str, listener: Listener) -> bool:
    forms = (listener.name, listener.id, str(listener.port), f"{listener.port}/{listener.protocol}")
    return any(fnmatchcase(form.lower(), pattern.lower()) for form in forms)


def why_unwanted(listener: Listener, choice: ListenerChoice) -> str | None:
    if any(matches(pattern, listener) for pattern in choice.exclude):
        return "is in `listeners.exclude`"
    if listener.admin:
        return None if choice.admin else "is an admin port, which needs `listeners.admin`"
    if choice.include and not any(matches(pattern, listener) for pattern in choice.include):
        return "is not in `listeners.include`"
    return None


def select(survey: Survey, choice: ListenerChoice) -> Selection:
    """A port and protocol is exposed when every node takes connections on it from outside."""
    selection = Selection()
    by_key: dict[tuple[int, str], list[Sighting]] = defaultdict(list)
    for sighting in sorted(survey.sightings, key=lambda sighting: (sighting.listener, sighting.host)):
        if reason := _why_closed(sighting) or why_unwanted(sighting.listener, choice):
            if sighting.listed:
                selection.skipped[sighting.listener] = reason
        else:
            by_key[sighting.listener.key].append(sighting)
    for sightings in by_key.values():
        listener = next((s.listener for s in sightings if s.running_on), sightings[0].listener)
        selection.skipped.pop(listener, None)
        if missing := survey.nodes.difference(*(sighting.running_on for sighting in sightings)):
            selection.unavailable[listener] = f"does not run on {', '.join(sorted(missing))}"
            continue
        selection.skipped |= {s.listener: f"shares its port with {listener.id}" for s in sightings}
        del selection.skipped[listener]
        name = free_name(listener, (other.name for other in selection.exposed))
        selection.exposed.append(replace(listener, name=name))
    return selection


def require_complete(survey: Survey, selection: Selection, before: Sequence[Listener]) -> None:
    """Raises where a missing port may be a fault's doing, and not a decision. `before` is the last good result."""
    busy = {node for sighting in survey.sightings if not sighting.listener.admin for node in sighting.running_on}
    if not busy:
        raise DiscoveryError("it reports no running listener. Check that EMQX has finished starting.")
    if idle := sorted(survey.nodes - busy):
        raise DiscoveryError(
            f"no listener runs on {', '.join(idle)}, which may be starting or stopping. Try again when it is up."
        )
    if not selection.exposed:
        raise DiscoveryError(
            f"no listener is left to expose: {'; '.join(selection.reasons())}. Change `listeners` or EMQX's config."
        )
    still_there = {listener.key for listener in selection.exposed}
    if survey.gaps and (lost := [listener for listener in before if listener.key not in still_there]):
        raise DiscoveryError(
            f"{', '.join(map(str, lost))} would be closed while {' and '.join(survey.gaps)}. "
            "Repair that first, or close the port by naming it in `listeners.exclude`."
        )


def _why_closed(sighting: Sighting) -> str | None:
    if not sighting.enabled:
        return "is disabled"
    if sighting.listener.port == 0:
        return "has no fixed port"
    return f"is bound to {sighting.host}, which only its own pod can reach" if _is_loopback(sighting.host) else None


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
