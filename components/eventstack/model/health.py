"""A kind tells `eventstack status` about a resource with these: a row of a table, and what is wrong."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Facts = dict[str, Any]
"""Facts are plain data, because `--json` prints them as they are."""
Severity = Literal["problem", "unknown", "note"]
SEVERITIES: tuple[Severity, ...] = ("problem", "unknown", "note")


@dataclass(frozen=True)
class StatusIssue:
    cause: str
    next_step: str = ""
    severity: Severity = "problem"
    """A note does not fail the status."""
    detail: str = ""
    """This is printed under the cause, and may be the end of a log."""


@dataclass(frozen=True)
class StatusTable:
    key: str
    """The JSON form lists the rows under this key."""
    columns: Mapping[str, Callable[[Facts], object]]
    sort_key: int = 9


@dataclass(frozen=True)
class ResourceStatus:
    """In one component, those with the same noun and name merge into one row: numbers add up, and lists are joined."""

    noun: str
    name: str
    issues: Sequence[StatusIssue] = ()
    table: StatusTable | None = None
    facts: Facts = field(default_factory=dict)


def note(text: str) -> StatusIssue:
    return StatusIssue(text, severity="note")


def rounded_age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def rounded_size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 5)
    return f"{count / 1024**power:.1f}".removesuffix(".0") + ("B", "Ki", "Mi", "Gi", "Ti", "Pi")[power]
