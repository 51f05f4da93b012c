"""The operator's rules for Settings: which one wins, and how its value is written."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic.alias_generators import to_camel

from eventstack.importer.formance.objects import Resource
from eventstack.importer.report import Report

_KEY_PART = re.compile(r'((?:"[^"]*"|[^."])*)(?:\.|$)')
_PAIR = re.compile(r'([^=,"]+)=(?:"([^"]*)"|([^,"][^,]*|))(?:,\s*|\Z)')


def split_key(key: str) -> tuple[str, ...]:
    """A dot in double quotes belongs to its part."""
    return tuple(match[1].replace('"', "") for match in _KEY_PART.finditer(key) if match[0])


def split_pairs(text: str) -> dict[str, str] | None:
    """Reads `a=1,b="2,3"`. None if it is not of that form."""
    pairs, position, text = {}, 0, text.strip()
    while position < len(text):
        if (match := _PAIR.match(text, position)) is None:
            return None
        pairs[match[1].strip()] = (match[2] or match[3] or "").strip()
        position = match.end()
    return pairs


@dataclass
class Setting:
    resource: Resource
    is_used: bool = False
    parts: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.parts = split_key(self.key)

    @property
    def key(self) -> str:
        return str(self.resource.spec.key)

    @property
    def value(self) -> str:
        return str(self.resource.spec.value)

    @property
    def place(self) -> str:
        return f"{self.resource.place} ({self.key})"

    @property
    def is_for_all_stacks(self) -> bool:
        return bool(self.resource.spec.stacks == ("*",))

    @property
    def rank(self) -> tuple[bool, list[bool]]:
        """The lowest wins: one that names stacks before one for all, then the one whose first `*` comes later."""
        return self.is_for_all_stacks, [part == "*" for part in self.parts]

    def applies_to(self, stack: str) -> bool:
        return stack in self.resource.spec.stacks or "*" in self.resource.spec.stacks

    def matches(self, path: Sequence[str]) -> bool:
        """A `*` on either side stands for any one part."""
        pairs = zip(self.parts, path, strict=True)
        return len(path) == len(self.parts) and all(own == other or "*" in (own, other) for own, other in pairs)


class Settings:
    """Those of one stack. A key is written as the operator's documentation writes it."""

    def __init__(self, stack: str, settings: Iterable[Setting], report: Report) -> None:
        applying = (setting for setting in settings if setting.applies_to(stack))
        self._ranked = sorted(applying, key=lambda setting: (setting.rank, setting.resource.name))
        self._report = report

    def find(self, key: str) -> Setting | None:
        """None too where the winner is empty, which is how a stack turns off what a wildcard sets."""
        path = split_key(key)
        matching = [setting for setting in self._ranked if setting.matches(path)]
        if not matching:
            return None
        winner = matching[0]
        winner.is_used = True
        for rival in matching[1:]:
            if rival.rank == winner.rank and rival.value != winner.value:
                self._report.error(
                    winner.place,
                    f"{rival.resource.name} gives this key another value, and the operator may use either",
                    f"Add `--skip {rival.resource.name}` or `--skip {winner.resource.name}`.",
                )
        return winner if winner.value else None

    def refuse(self, setting: Setting, cause: str) -> None:
        self._report.gap(setting.place, cause, setting.resource.name)

    def text(self, key: str) -> str | None:
        return setting.value if (setting := self.find(key)) else None

    def flag(self, key: str) -> bool | None:
        """True, or None for the default of every flag."""
        if (setting := self.find(key)) and setting.value not in ("true", "false"):
            self._report.note(setting.place, "taken as false, because the operator knows only `true`.")
        return (setting is not None and setting.value == "true") or None

    def number(self, key: str) -> int | None:
        if (setting := self.find(key)) is None:
            return None
        if isinstance(number := as_number(setting.value), int):
            return number
        self.refuse(setting, "the value is not a whole number")
        return None

    def items(self, key: str) -> list[str]:
        return [item.strip() for item in (self.text(key) or "").split(",") if item.strip()]

    def pairs(self, key: str) -> dict[str, str]:
        if (setting := self.find(key)) is None:
            return {}
        if (pairs := split_pairs(setting.value)) is None:
            self.refuse(setting, 'the value is not of the form `key=value,other="a,b"`')
        return pairs or {}

    def fields(self, key: str, *known: str) -> dict[str, Any]:
        """The known pairs, with keys in camelCase and numbers as numbers."""
        spelling = {name.lower(): to_camel(name.replace("-", "_")) if "-" in name else name for name in known}
        pairs = self.pairs(key)
        for name in pairs:
            if name.lower() not in spelling and (setting := self.find(key)):
                self._report.gap(setting.place, f"its entry `{name}` has no equivalent", f"{setting.key}?{name}")
        return {spelling[k.lower()]: as_number(value) for k, value in pairs.items() if value and k.lower() in spelling}


def as_number(text: str) -> int | str:
    return int(text) if re.fullmatch(r"[-+]?[0-9]{1,18}", text) else text
