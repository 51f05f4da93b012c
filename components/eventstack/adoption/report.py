"""What a run says of each thing that it takes over. `pulumi preview` prints it, and a review reads it back.

    takes over Deployment shop/orders from the Helm release shop
      * restarts orders: image v1 → v2
      - spec.template.spec.containers[orders].image: orders:v1
      + spec.template.spec.containers[orders].image: orders:v2

An effect that takes something away has `!` in place of `*`.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from eventstack.model.differences import FieldChange, Hidden, inline
from eventstack.model.problems import EventstackError

if TYPE_CHECKING:
    from eventstack.adoption.former import Former

HANDED_BACK = "handedBack"
"""`takeover undo` puts it into the stored inputs of the Inventory and of the component's Adoption step: by component,
the keys that no run may list."""
HOW_TO_END = "To keep it, run `eventstack takeover finish`. To hand it back, run `eventstack takeover undo`."
_HEADING = re.compile(r"takes over (\S+ \S+) from (.+)")
_LONGEST_VALUE = 240


@dataclass(frozen=True)
class Taking:
    """Of an entry whose live object this run takes over."""

    former: "Former"
    is_begun: bool = False
    """Whether an earlier run, which did not finish, has marked it as ours."""
    is_applied: bool = False
    """Whether that run has written it too."""


@dataclass(frozen=True)
class Report:
    title: str
    """As `Change.title` has it."""
    former: str
    effects: Sequence[tuple[str, bool]] = ()
    """Each with whether it is destructive."""
    fields: Sequence[FieldChange] = ()
    """From the live value. Whoever makes the report hides what must not be shown."""

    @property
    def heading(self) -> str:
        return f"takes over {self.title} from {self.former}"

    def __str__(self) -> str:
        lines = [f"{'!' if is_destructive else '*'} {_one_line(text)}" for text, is_destructive in self.effects]
        for field in self.fields:
            sides = (("-", field.old), ("+", field.new))
            lines += (f"{sign} {_one_line(field.name)}: {_cut(value)}" for sign, value in sides if value is not None)
        return "\n  ".join((self.heading, *lines))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        first, *lines = map(str.strip, text.split("\n"))
        if (heading := _HEADING.fullmatch(first)) is None:
            return None
        values: dict[str, dict[str, Hidden]] = {}
        for line in (line for line in lines if line.startswith(("- ", "+ "))):
            name, _, value = line[2:].partition(": ")
            values.setdefault(name, {})[line[0]] = Hidden(value)
        effects = [(line[2:], line[0] == "!") for line in lines if line.startswith(("* ", "! "))]
        fields = [FieldChange((name,), sides.get("-"), sides.get("+")) for name, sides in values.items()]
        return cls(heading[1], heading[2], effects, fields)


def reports_in(messages: Iterable[str]) -> dict[str, Report]:
    """By title."""
    return {report.title: report for report in map(Report.parse, messages) if report}


def handed_back_error(title: str) -> EventstackError:
    name = title.partition("/")[2]
    return EventstackError(
        f"what {name} had taken over was handed back by `eventstack takeover undo`. Remove that from the "
        f"config, with its `adopt`. Or, to take it over again, first run `eventstack takeover retry {name}`."
    )


def _one_line(text: str) -> str:
    return text if text.isprintable() else json.dumps(text)


def _cut(value: Any) -> str:
    text = _one_line(inline(value))
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}… ({len(text):,} characters)"
