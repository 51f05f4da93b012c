"""Decides which of a cluster's listeners are exposed, and under which names."""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import chain, count

from eventstack.emqx.spec import ListenerChoice
from eventstack.model.emqx import Discovery, DiscoveryError, Listener, ReportedListener, port_name


@dataclass
class Selection:
    exposed: list[Listener] = field(default_factory=list)
    skipped: dict[Listener, str] = field(default_factory=dict)
    """These are left out on purpose, each with the reason."""
    unavailable: dict[Listener, str] = field(default_factory=dict)
    """These are wanted, but do not run on every node."""
    kept: dict[Listener, str] = field(default_factory=dict)
    """These are among the exposed ones only because they were before, each with what is wrong."""

    def reasons(self) -> list[str]:
        return [f"{listener} {reason}" for listener, reason in sorted((self.skipped | self.unavailable).items())]


def unused_name(listener: Listener, taken: Iterable[str]) -> str:
    stem = port_name(listener.name, listener.port)
    names = chain((listener.name, stem), (port_name(stem, number) for number in count(2)))
    used = set(taken)
    return next(name for name in names if name not in used)


def matches(pattern: str, listener: Listener) -> bool:
    forms = (listener.name, listener.id, str(listener.port), f"{listener.port}/{listener.protocol}")
    return any(fnmatchcase(form.lower(), pattern.lower()) for form in forms)


def why_excluded(listener: Listener, choice: ListenerChoice) -> str | None:
    if any(matches(pattern, listener) for pattern in choice.exclude):
        return "is in `listeners.exclude`"
    if listener.admin:
        return None if choice.admin else "is an admin port, which needs `listeners.admin`"
    if choice.include and not any(matches(pattern, listener) for pattern in choice.include):
        return "is not in `listeners.include`"
    return None


def select(discovery: Discovery, choice: ListenerChoice, before: Sequence[Listener] = ()) -> Selection:
    """A port and protocol opens when every node takes connections on it from outside.

    One that was exposed `before` stays while any node serves it or might, since reopening it changes its node port.
    """
    selection, candidates = Selection(), []
    open_ports = {listener.key: listener for listener in before if not why_excluded(listener, choice)}
    by_key: dict[tuple[int, str], list[ReportedListener]] = defaultdict(list)
    for report in sorted(discovery.reported, key=lambda report: (report.listener, report.host)):
        if reason := _why_unreachable(report) or why_excluded(report.listener, choice):
            if report.is_listed:
                selection.skipped[report.listener] = reason
        else:
            by_key[report.listener.key].append(report)
    for reports in by_key.values():
        listener = next((each.listener for each in reports if each.running_on), reports[0].listener)
        selection.skipped.pop(listener, None)
        if missing := discovery.nodes.difference(*(report.running_on for report in reports)):
            doubts = selection.kept if listener.key in open_ports else selection.unavailable
            doubts[listener] = f"does not run on {', '.join(sorted(missing))}"
            if listener.key not in open_ports:
                continue
        selection.skipped |= {each.listener: f"shares its port with {listener.id}" for each in reports}
        del selection.skipped[listener]
        candidates.append(listener)
    for listener in unlisted(discovery, open_ports.values()):
        if doubt := _why_maybe_served(listener, discovery):
            selection.kept[listener] = doubt
            candidates.append(listener)
    for listener in sorted(candidates):
        name = unused_name(listener, (other.name for other in selection.exposed))
        selection.exposed.append(replace(listener, name=name))
    return selection


def unlisted(discovery: Discovery, listeners: Iterable[Listener]) -> list[Listener]:
    reported = {report.listener.key for report in discovery.reported}
    return [listener for listener in listeners if listener.key not in reported]


def _why_maybe_served(listener: Listener, discovery: Discovery) -> str | None:
    if discovery.gaps:
        return f"is not listed while {' and '.join(discovery.gaps)}"
    listed = {report.listener.gateway for report in discovery.reported}
    if discovery.may_omit_gateways and listener.gateway and listener.gateway not in listed:
        return "is not on the node that answered, but may be on another"
    return None


def require_complete(discovery: Discovery, selection: Selection) -> None:
    """Raises if no Service can be made from the answer."""
    busy = {node for report in discovery.reported if not report.listener.admin for node in report.running_on}
    if not busy:
        raise DiscoveryError("it reports no running listener. Check that EMQX has finished starting.")
    if idle := sorted(discovery.nodes - busy):
        raise DiscoveryError(
            f"no listener runs on {', '.join(idle)}, which may be starting or stopping. Try again when it is up."
        )
    if not selection.exposed:
        raise DiscoveryError(
            f"no listener is left to expose: {'; '.join(selection.reasons())}. Change `listeners` or EMQX's config."
        )


def _why_unreachable(report: ReportedListener) -> str | None:
    if not report.is_enabled:
        return "is disabled"
    if report.listener.port == 0:
        return "has no fixed port"
    return f"is bound to {report.host}, which only its own pod can reach" if _is_loopback(report.host) else None


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
