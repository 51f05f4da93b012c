"""Errors and warnings that name the place, the cause and the fix, and the pieces that they are worded from."""

import difflib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

ConfigPath = tuple[str | int, ...]

_BARE_KEY = re.compile(r"[\w:{}-]+")
_MOST_LISTED = 4


def counted(number: int, noun: str = "message") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def format_path(path: ConfigPath) -> str:
    """Writes a path as `pulumi config set --path` takes it."""
    text = ""
    for part in path:
        if isinstance(part, str) and _BARE_KEY.fullmatch(part):
            text += f".{part}" if text else part
        else:
            text += f"[{json.dumps(part, ensure_ascii=False)}]"
    return text


def did_you_mean(wrong: str, known: Iterable[str]) -> str:
    """Suggests the closest known name, or returns nothing if none is close."""
    by_lower_case = {name.lower(): name for name in sorted(known)}
    close = difflib.get_close_matches(wrong.lower(), by_lower_case, n=1)
    return f"Did you mean `{by_lower_case[close[0]]}`?" if close else ""


def choose_from(wrong: str, known: Iterable[str]) -> str:
    """Words the fix for a name that is not among the known ones."""
    names = sorted(known)
    return did_you_mean(wrong, names) or (f"Use one of: {', '.join(names)}." if names else "Remove it.")


@dataclass(frozen=True)
class Problem:
    path: ConfigPath
    cause: str
    fix: str = ""

    def __str__(self) -> str:
        text = f"{self.cause}. {self.fix}".rstrip()
        return f"{format_path(self.path)}: {text}" if self.path else text


class EventstackError(Exception):
    """Its message is all that the user needs, so it is shown without a traceback."""


class ConfigError(EventstackError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        lines = [str(problem) for problem in self.problems]
        if len(lines) > 1:
            lines = [f"{len(lines)} problems:", *(f"- {line}" for line in lines)]
        super().__init__("\n".join(lines))


class InvalidError(ValueError):
    """A spec's validator raises this, since it does not know where in the config it stands."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}. {fix}".rstrip())
        self.cause, self.fix = cause, fix


@dataclass(frozen=True)
class Findings:
    """Collects all that planning finds, so that one run reports it together. `at` shares the lists."""

    path: ConfigPath = ()
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    assumptions: list[Problem] = field(default_factory=list)
    _seen: set[tuple[int, Problem]] = field(default_factory=set, compare=False, repr=False)

    def at(self, *parts: str | int) -> "Findings":
        return Findings(self.path + parts, self.errors, self.warnings, self.assumptions, self._seen)

    def error(self, cause: str, fix: str = "") -> None:
        self._add(self.errors, cause, fix)

    def warn(self, cause: str, fix: str = "") -> None:
        self._add(self.warnings, cause, fix)

    def assume(self, assumption: str) -> None:
        """Records what stood in for a look-up that could not be made."""
        self._add(self.assumptions, assumption, "")

    def include(self, *reports: "Findings") -> None:
        for report in reports:
            self.errors.extend(report.errors)
            self.warnings.extend(report.warnings)

    def raise_errors(self) -> None:
        if self.errors:
            raise ConfigError(self.errors)

    def _add(self, problems: list[Problem], cause: str, fix: str) -> None:
        if (id(problems), problem := Problem(self.path, cause, fix)) not in self._seen:
            self._seen.add((id(problems), problem))
            problems.append(problem)
