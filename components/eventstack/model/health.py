"""A kind tells `eventstack status` about a resource with these: a row of a table, and what is wrong."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic.alias_generators import to_camel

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


class ConsumerFigures(NamedTuple):
    """Says how far a consumer has come, on any broker. None means that a figure is not known, or not counted."""

    backlog: int | None = None
    """The messages that it has not acknowledged or committed, whether or not they were delivered."""
    oldest_seconds: int | None = None
    """The age of the first of them."""
    position: int | None = None
    """This grows as it acknowledges or commits in order. Only the difference between two looks has a meaning."""
    reached: int | None = None
    """This grows with each first delivery, also while an earlier message is still failing."""
    deliveries: int | None = None
    """This grows with each delivery, also with a repeated one."""
    redelivered: int | None = None
    """The messages that were delivered more than once, and are not acknowledged."""
    dead_letters: int | None = None
    dropped: int | None = None
    """The messages that the broker dropped before they were read."""
    readers: int | None = None
    """The members of a group, or the open requests and the subscription of a NATS consumer."""
    is_read: bool | None = None
    """A busy reader counts here, though it may have no open request."""
    is_paused: bool | None = None
    ack_wait_seconds: float | None = None
    """A reader may take this long over one message."""


@dataclass(frozen=True)
class ResourceStatus:
    """In one component, those with the same noun and name merge into one row: numbers add up, and lists are joined."""

    noun: str
    name: str
    issues: Sequence[StatusIssue] = ()
    table: StatusTable | None = None
    facts: Facts = field(default_factory=dict)
    figures: ConsumerFigures | None = None
    """Only a consumer has these."""


def _reader_cell(facts: Facts) -> str | None:
    return "paused" if facts["isPaused"] else {True: "yes", False: "no", None: None}[facts["isRead"]]


_CONSUMERS = StatusTable(
    "consumers",
    {
        "backlog": lambda facts: facts["backlog"],
        "oldest": lambda facts: None if facts["oldestSeconds"] is None else rounded_age(facts["oldestSeconds"]),
        "redelivered": lambda facts: facts["redelivered"],
        "dead": lambda facts: facts["deadLetters"],
        "dropped": lambda facts: facts["dropped"],
        "reader": _reader_cell,
    },
    sort_key=2,
)


def consumer_status(name: str, figures: ConsumerFigures, issues: Sequence[StatusIssue], **facts: Any) -> ResourceStatus:
    """Every broker reports a consumer with this. `facts` are its own further keys of the JSON form."""
    facts |= {to_camel(key): value for key, value in figures._asdict().items()}
    return ResourceStatus("consumer", name, issues, _CONSUMERS, facts, figures)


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
