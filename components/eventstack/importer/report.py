"""What an import could not carry over, and what the user should know of the rest."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from eventstack.model.problems import ConfigError, Problem


@dataclass
class Report:
    """No entry repeats a setting's value, which may hold a secret."""

    skips: frozenset[str] = frozenset()
    notes: dict[str, None] = field(default_factory=dict)
    _errors: list[Problem] = field(default_factory=list)
    _used_skips: set[str] = field(default_factory=set)

    def note(self, place: str, text: str) -> None:
        self.notes[f"{place}: {text}"] = None

    def error(self, place: str, cause: str, fix: str) -> None:
        self._errors.append(Problem((), f"{place}: {cause}", fix))

    def is_skipped(self, place: str, names: Iterable[str]) -> bool:
        if chosen := self.skips.intersection(names):
            self._used_skips |= chosen
            self.note(place, "skipped.")
        return bool(chosen)

    def gap(self, place: str, cause: str, skip: str) -> None:
        """Something with no equivalent. It fails the import, unless the user has skipped it by that name."""
        if skip in self.skips:
            self._used_skips.add(skip)
            self.note(place, f"skipped: {cause}.")
        else:
            self.error(place, cause, f"To go on without it, add `--skip '{skip}'`.")

    def raise_errors(self) -> None:
        if self._errors:
            raise ConfigError(self._errors)

    def note_idle_skips(self) -> None:
        for skip in sorted(self.skips - self._used_skips):
            self.note(f"--skip {skip}", "nothing in the input has this name.")
