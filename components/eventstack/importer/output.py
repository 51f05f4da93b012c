"""The three outputs of an import: notes for the user, the secrets that were taken out, and the config."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from eventstack.model.problems import ConfigError, Problem

Config = dict[str, Any]
ReferenceKind = Literal["env", "config"]

SECRETS_KEY = "eventstack:secrets"
STACKS_KEY = "eventstack:stacks"
_MAX_INLINE_LENGTH = 84
_MAX_VARIABLE_LENGTH = 16_000
"""Linux starts no program with a variable of over 128 KiB, and limits their sum too."""


@dataclass
class ImportLog:
    """Collects notes and errors, and knows what the user skips. No entry may repeat a value, which may be a secret."""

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

    def unsupported(self, place: str, cause: str, skip: str) -> None:
        """Fails the import for something that has no equivalent, unless the user has skipped it by the name `skip`."""
        if skip in self.skips:
            self._used_skips.add(skip)
            self.note(place, f"skipped: {cause}.")
        else:
            self.error(place, cause, f"To go on without it, add `--skip '{skip}'`.")

    def raise_errors(self) -> None:
        if self._errors:
            raise ConfigError(self._errors)

    def note_unused_skips(self) -> None:
        for skip in sorted(self.skips - self._used_skips):
            self.note(f"--skip {skip}", "nothing in the input has this name.")


@dataclass
class Vault:
    """Takes inline secrets, and returns the references that stand for them in the config."""

    kind: ReferenceKind = "env"
    taken: Mapping[str, str] = field(default_factory=dict, repr=False)
    """An earlier import, or the user, has saved these."""
    folder: Path | None = None
    """A value that no variable can hold becomes a file here, and goes by its path."""
    values: dict[str, str | None] = field(default_factory=dict, repr=False)
    """None marks a value that the user has to supply."""

    def keep(self, title: str, value: str | None) -> dict[str, str]:
        words = re.findall("[a-z0-9]+", title.lower())
        words = ["stack", *words] if words[0][0].isdigit() else words
        stem, separator = ("_".join(words).upper(), "_") if self.kind == "env" else ("-".join(words), "-")
        kind: str = self.kind
        if self.folder and value and (is_binary(value) or len(value) > _MAX_VARIABLE_LENGTH):
            kind, stem = "file", (self.folder / stem).as_posix()
        name, number = stem, 1
        while self.taken.get(name, value) != value or self.values.setdefault(name, value) != value:
            number += 1
            name = f"{stem}{separator}{number}"
        return {kind: name}

    @property
    def stand_ins(self) -> Config:
        """Lets a config be checked before its secrets are in the Pulumi stack."""
        return {SECRETS_KEY: {name: {"secure": ""} for name in self.values}} if self.kind == "config" else {}


def is_binary(value: str) -> bool:
    return bool(re.search("[\0\udc80-\udcff]", value))


@dataclass(frozen=True)
class ImportResult:
    config: Config
    """This stands under `config:` in a Pulumi.<stack>.yaml."""
    files: dict[Path, str] = field(repr=False)
    secrets: dict[str, str] = field(repr=False)
    notes: list[str]

    @property
    def text(self) -> str:
        return yaml_text({"config": self.config})


def yaml_text(data: Config) -> str:
    return yaml.dump(data, Dumper=_ConfigDumper, sort_keys=False, allow_unicode=True, width=1 << 20)


class _ConfigDumper(yaml.SafeDumper):
    """Writes a short mapping or list of plain values on one line."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_data(self, data: Any) -> yaml.Node:
        node = super().represent_data(data)
        if isinstance(node, yaml.CollectionNode):
            node.flow_style = _fits_a_line(data)
        elif isinstance(node, yaml.ScalarNode) and isinstance(data, str):
            # Pulumi reads more spellings as numbers than PyYAML would quote, such as 1e3 and 0o7.
            may_be_a_number = re.fullmatch(r"[-+.0-9][-+._0-9a-fA-FxXoO]*", data)
            # YAML takes these for line breaks, and keeps them only if they are escaped.
            has_odd_breaks = re.search("[\x85\u2028\u2029]", data)
            node.style = '"' if may_be_a_number or has_odd_breaks else "|" if "\n" in data else None
        return node


def _fits_a_line(data: Any) -> bool:
    values = data.values() if isinstance(data, dict) else data
    line = json.dumps(data)
    is_short = len(line) <= _MAX_INLINE_LENGTH and "\\n" not in line
    return is_short and not any(isinstance(value, dict) for value in values)
