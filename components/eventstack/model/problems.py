"""Errors and warnings that name the place, the cause and the fix, and the pieces that they are worded from."""

import difflib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

ConfigPath = tuple[str | int, ...]

_BARE_KEY = re.compile(r"[\w:{}-]+")
_MOST_LISTED = 4
_MOST_LISTED_PLACES = 50
_FEWEST_MERGED = 3


def counted(number: int, noun: str = "message") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = _MOST_LISTED) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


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
    source: str = ""
    """This is the file and line, where the path alone would not lead to them."""

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.source, format_path(self.path), f"{self.cause}. {self.fix}".rstrip())))


def merge_repeated(problems: Iterable[Problem]) -> list[Problem]:
    """Where many problems differ only in their place, keeps the first and has it list all the places."""
    groups: dict[tuple[str, str], list[Problem]] = {}
    for problem in dict.fromkeys(problems):
        groups.setdefault((problem.cause, problem.fix), []).append(problem)
    merged = []
    for group in groups.values():
        if len(group) < _FEWEST_MERGED:
            merged += group
        else:
            places = _describe_places([problem.path for problem in group])
            merged.append(replace(group[0], fix=f"{group[0].fix} This applies to {places}.".lstrip()))
    return merged


def _describe_places(paths: Sequence[ConfigPath]) -> str:
    """Names each path by the part in which it differs from the others."""
    longest_shared = max(min(map(len, paths)) - 1, 0)
    start = _shared_length([path[:longest_shared] for path in paths])
    end = _shared_length([path[::-1][: longest_shared - start] for path in paths])
    names = [path[start : len(path) - end] for path in paths]
    are_modules = start > 0 and paths[0][start - 1] == "modules" and all(len(name) == 1 for name in names)
    places = listed([format_path(name) for name in names], _MOST_LISTED_PLACES)
    return f"{counted(len(paths), 'module' if are_modules else 'place')}: {places}"


def _shared_length(paths: Sequence[ConfigPath]) -> int:
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=True))))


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
