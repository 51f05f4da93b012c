"""What a kind tells `eventstack status` of an entry: a row of a table, and what is wrong."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Facts = dict[str, Any]
"""Plain data, as `--json` prints it."""
Severity = Literal["problem", "unknown", "note"]
SEVERITIES: tuple[Severity, ...] = ("problem", "unknown", "note")


@dataclass(frozen=True)
class Trouble:
    cause: str
    next_step: str = ""
    severity: Severity = "problem"
    """A note does not fail the status."""
    detail: str = ""
    """Such as the end of a log."""


@dataclass(frozen=True)
class Table:
    key: str
    """Of its rows in the JSON form."""
    columns: Mapping[str, Callable[[Facts], object]]
    turn: int = 9


@dataclass(frozen=True)
class Reading:
    """Those of one component with the same noun and name make one row: numbers add up, and lists are joined."""

    noun: str
    name: str
    troubles: Sequence[Trouble] = ()
    table: Table | None = None
    facts: Facts = field(default_factory=dict)


def note(text: str) -> Trouble:
    return Trouble(text, severity="note")


def rounded_age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def rounded_size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 5)
    return f"{count / 1024**power:.1f}".removesuffix(".0") + ("B", "Ki", "Mi", "Gi", "Ti", "Pi")[power]
