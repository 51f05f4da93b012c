"""Finds a Pulumi project and an environment's config, and merges the two files as the Pulumi CLI does."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from eventstack.model.documents import Document, read_documents
from eventstack.model.problems import ConfigPath, EventstackError, Findings
from eventstack.program.config import PREFIX

_SUFFIXES = (".yaml", ".yml", ".json")
STACK_FILE = re.compile(r"Pulumi\.(.+)\.(yaml|yml|json)")
_DECLARATION_KEYS = {"value", "default", "type", "items", "description", "secret"}


@dataclass(frozen=True)
class Project:
    folder: Path
    document: Document | None = None
    """Pulumi.yaml. A config file can be checked without one."""

    def setting(self, key: str, default: str = "") -> str:
        return str((self.document and self.document.data.get(key)) or default)

    @property
    def name(self) -> str:
        return self.setting("name", "eventstack")

    @property
    def program_folder(self) -> Path:
        """Where the program runs, and so what the paths in config are relative to."""
        main = self.folder / self.setting("main")
        return main if main.is_dir() else main.parent if main.is_file() else self.folder

    def config_files(self) -> dict[str, Path]:
        files = sorted((self.folder / self.setting("stackConfigDir")).glob("Pulumi.*.*"), reverse=True)
        found = {match[1]: file for file in files if (match := STACK_FILE.fullmatch(file.name))}
        return {name: file for name, file in sorted(found.items()) if not name.endswith(".deploy")}


class Origin(NamedTuple):
    document: Document
    path: ConfigPath


@dataclass(frozen=True)
class Config:
    """An environment's keys, as the program gets them."""

    values: dict[str, Any]
    origins: Mapping[str, Origin]
    source: str
    project: Project
    document: Document | None
    """The environment's own file, unless that is empty."""
    others: Mapping[str, Any]
    """The keys under `config` that are not Eventstack's, as they are written."""
    hidden: Mapping[str, Any]
    """The values of Pulumi.yaml whose place the environment's file takes."""

    @property
    def imports_environments(self) -> bool:
        """Pulumi ESC may add keys that no file here has."""
        return bool(self.document and self.document.data.get("environment"))

    def locate(self, path: ConfigPath) -> tuple[str, int]:
        if not path or (origin := self.origins.get(str(path[0]))) is None:
            return self.source, 1
        return origin.document.source, origin.document.line_of((*origin.path, *path[1:]))


def find_project(start: Path) -> Project | None:
    for folder in (start, *start.parents):
        for file in filter(Path.is_file, (folder / f"Pulumi{suffix}" for suffix in _SUFFIXES)):
            return Project(folder, only_mapping(read_documents(shown(file))))
    return None


def shown(file: Path) -> Path:
    return file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file


def only_mapping(documents: list[Document]) -> Document | None:
    if not documents:
        return None
    first, *others = documents
    if not first.is_first:
        raise EventstackError(
            f"{first.source}:{first.line_of()}: Pulumi reads only a file's first document, and that one is empty. "
            "Remove the `---` lines above this."
        )
    if others:
        raise EventstackError(
            f"{first.source}:{others[0].line_of()}: Pulumi reads only a file's first document. Merge this one into it."
        )
    for path, data in (((), first.data), (("config",), isinstance(first.data, dict) and first.data.get("config"))):
        if data is not None and not isinstance(data, dict):
            raise EventstackError(
                f"{first.source}:{first.line_of(path)}: expected a mapping. Write `config:`, and `key: value` lines "
                "under it."
            )
    return first


def read_config(project: Project, document: Document | None, source: str, findings: Findings) -> Config:
    """A key in the environment's file takes the place of the project's, whole: Pulumi does not merge the two."""
    values: dict[str, Any] = {}
    origins: dict[str, Origin] = {}
    others: dict[str, Any] = {}
    hidden: dict[str, Any] = {}
    for file in filter(None, (project.document, document)):
        for written, value in (file.data.get("config") or {}).items():
            key, path = _full_key(str(written), project), ("config", str(written))
            if not key.startswith(PREFIX):
                others[str(written)], origins[str(written)] = value, Origin(file, path)
            elif file is document:
                hidden |= {key: values[key]} if key in values else {}
                values[key], origins[key] = as_handed_over(value), Origin(file, path)
            else:
                declared, inner = _declared_value(value, findings.at(key))
                origins[key] = Origin(file, (*path, *inner))
                values |= {} if declared is None else {key: as_handed_over(declared)}
    if document:
        for key in map(str, document.data):
            origins.setdefault(key, Origin(document, (key,)))
    return Config(values, origins, source, project, document, others, hidden)


def files_behind(values: Mapping[str, Any], environment: str) -> Config | None:
    """The files from which a running program got these values. None where it got others, as by `--config-file`."""
    try:
        project = find_project(Path.cwd())
        if project is None or (file := project.config_files().get(environment)) is None:
            return None
        config = read_config(project, only_mapping(read_documents(file)), str(file), Findings())
    except EventstackError:
        return None  # Pulumi has read them, and `eventstack check` says what is odd about them
    compared = config.values.keys() - {f"{PREFIX}secrets"}  # the program gets those decrypted
    return config if all(config.values[key] == values.get(key) for key in compared) else None


def _full_key(key: str, project: Project) -> str:
    """A key without a namespace is the project's."""
    return key.replace(":config:", ":", 1) if ":" in key else f"{project.name}:{key}"


def _declared_value(declaration: Any, findings: Findings) -> tuple[Any, ConfigPath]:
    if not isinstance(declaration, dict):
        return declaration, ()
    if declaration.keys() - _DECLARATION_KEYS:
        findings.error("in Pulumi.yaml, a mapping has to stand under `value`", "Add `value:` and indent it below that.")
    return next(((declaration[key], (key,)) for key in ("default", "value") if key in declaration), (None, ()))


def as_handed_over(value: Any) -> Any:
    """Pulumi passes each value as text, so the program reads JSON in a string as it reads a mapping."""
    if isinstance(value, str) and value[:1] in ("{", "["):
        try:
            return _through_json(json.loads(value))
        except (ValueError, RecursionError):
            return value
    return None if value == "" else _through_json(value)


def _through_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key_text(key): _through_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_through_json(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e21 else value


def key_text(key: Any) -> str:
    """A key that YAML read as a number, say, as the program gets it."""
    return json.dumps(key) if key is None or isinstance(key, bool) else str(_through_json(key))
