"""The three outputs of an import: notes for the user, the secrets that were taken out, and the config."""

import json
import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from eventstack.clients.pulumi_cli import decrypted_json, run_pulumi
from eventstack.model.problems import ConfigError, EventstackError, Problem

Config = dict[str, Any]
ReferenceKind = Literal["env", "config"]

SECRETS_KEY = "eventstack:secrets"
_MAX_INLINE_LENGTH = 84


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
    values: dict[str, str | None] = field(default_factory=dict, repr=False)
    """None marks a value that the user has to supply."""

    def keep(self, title: str, value: str | None) -> dict[str, str]:
        words = re.findall("[a-z0-9]+", title.lower())
        words = ["stack", *words] if words[0][0].isdigit() else words
        stem, separator = ("_".join(words).upper(), "_") if self.kind == "env" else ("-".join(words), "-")
        name, number = stem, 1
        while self.values.setdefault(name, value) != value:
            number += 1
            name = f"{stem}{separator}{number}"
        return {self.kind: name}


@dataclass(frozen=True)
class ImportResult:
    config: Config
    """This stands under `config:` in a Pulumi.<stack>.yaml."""
    secrets: dict[str, str] = field(repr=False)
    notes: list[str]

    @property
    def text(self) -> str:
        return config_text(self.config)

    def save_secrets_to_file(self, path: Path) -> None:
        """Only appends, since the file may hold the only copy of a key. A shell takes the last value of a name."""
        lines = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in self.secrets.items()).encode()
        try:
            before = path.read_bytes() if path.is_file() else b""
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as file:
                if path.is_file():
                    path.chmod(0o600)
                if not (b"\n" + before).endswith(b"\n" + lines):
                    file.write(lines if not before or before.endswith(b"\n") else b"\n" + lines)
        except OSError as error:
            raise EventstackError(f"cannot write {path}: {error.strerror}. Check the path.") from None

    def save_secrets_to_stack(self, stack: str) -> None:
        """Passes the values on standard input, because any user of the machine can read a command line."""
        config = decrypted_json(Path.cwd(), stack, f"read the config of {stack}", "config", "--json")
        stored = config.get(SECRETS_KEY, {}).get("objectValue") or {}
        if changed := [name for name, value in self.secrets.items() if stored.get(name, value) != value]:
            raise EventstackError(
                f"the stack {stack} has another value for {', '.join(changed)} in `{SECRETS_KEY}`. "
                "Remove it there first, with `pulumi config rm --path`, if it is no longer needed."
            )
        for name, value in self.secrets.items():
            if name not in stored:
                # Pulumi drops one line feed from what it reads.
                arguments = ("config", "set", "--secret", "--path", f"{SECRETS_KEY}.{name}")
                run_pulumi(Path.cwd(), stack, f"save {name} in {stack}", *arguments, stdin=f"{value}\n")


def config_text(config: Config) -> str:
    return yaml.dump({"config": config}, Dumper=_ConfigDumper, sort_keys=False, allow_unicode=True, width=1 << 20)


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
            node.style = '"' if may_be_a_number else "|" if "\n" in data else None
        return node


def _fits_a_line(data: Any) -> bool:
    values = data.values() if isinstance(data, dict) else data
    line = json.dumps(data)
    is_short = len(line) <= _MAX_INLINE_LENGTH and "\\n" not in line
    return is_short and not any(isinstance(value, dict) for value in values)
