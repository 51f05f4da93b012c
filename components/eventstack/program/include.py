"""Reads the files of `eventstack:include`, and merges Pulumi's own config over them.

Pulumi passes its config in one environment variable of at most 128 KiB. The program reads these files itself.
"""

import glob
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eventstack.model.documents import MAX_BYTES, Document, files_in, read_documents
from eventstack.model.merge import merge
from eventstack.model.problems import ConfigPath, EventstackError, Findings, choose_from, format_path
from eventstack.program.project import PREFIX, as_handed_over
from eventstack.stack.spec.stack import StackSpec

INCLUDE = f"{PREFIX}include"

_SECTION_TYPES = {
    f"{PREFIX}defaults": StackSpec,
    f"{PREFIX}environmentDefaults": StackSpec,
    f"{PREFIX}stacks": dict[str, StackSpec],
    f"{PREFIX}brokers": dict[str, Any],
    f"{PREFIX}emqx": dict[str, Any],
    f"{PREFIX}dapr": Any,
}
_ONLY_IN_PULUMIS_FILE = {
    f"{PREFIX}secrets": "Pulumi decrypts only its own files",
    f"{PREFIX}allowLoss": "consent belongs to one environment",
    f"{PREFIX}renamedFrom": "a former name belongs to one environment",
    INCLUDE: "an included file cannot include others",
}
_ANCHORS_PREFIX = "x-"


@dataclass(frozen=True)
class Included:
    documents: Sequence[Document]
    values: Mapping[str, Any]
    """These are the keys of all the included files together."""
    own: Mapping[str, Any]
    """These are the keys that Pulumi has passed."""

    @property
    def merged(self) -> dict[str, Any]:
        shared = self.values.keys() & self.own.keys()
        both = {key: merge(self.values[key], self.own[key], _SECTION_TYPES[key]) for key in shared}
        # A section with no value is a slip, and must not remove all that the files have.
        return {**self.values, **self.own} | {key: value or self.values[key] for key, value in both.items()}

    def document_with(self, path: ConfigPath) -> Document | None:
        """Returns the included document that has the most of this path, unless Pulumi's own config has as much."""
        best = max(self.documents, key=lambda document: _depth(document.data, path), default=None)
        return best if best and _depth(best.data, path) > _depth(self.own, path) else None


def read_included(patterns: Sequence[str], own: Mapping[str, Any], findings: Findings) -> Included:
    """A mistake in a file raises, since what the file was meant to have would otherwise seem removed."""
    files = _matching_files(patterns, findings)
    if sum(file.stat().st_size for file in files if file.exists()) > MAX_BYTES:
        findings.error(f"these files together are larger than the limit of {MAX_BYTES // 2**20} MiB", "Include less.")
        files = []
    documents: list[Document] = []
    values: dict[str, Any] = {}
    for file in files:
        if not (found := read_documents(file)):
            raise EventstackError(f"{file}: the file is empty. Restore it, or delete it. To keep it so, write `{{}}`.")
        for document in found:
            if clash := next(_add(values, _sections_of(document), ()), None):
                first = max(documents, key=lambda earlier: _depth(earlier.data, clash))
                raise EventstackError(
                    f"{document.source}:{document.line_of(clash)}: {format_path(clash)}: {first.source}:"
                    f"{first.line_of(clash)} sets this too. Keep one, or set it in the environment's own file."
                )
            documents.append(document)
    return Included(documents, values, own)


def _matching_files(patterns: Sequence[str], findings: Findings) -> list[Path]:
    files: dict[Path, Path] = {}
    for index, pattern in enumerate(patterns):
        found: list[Path] = []
        for match in map(Path, sorted(glob.glob(pattern, recursive=True))):  # noqa: PTH207
            found += files_in(match) if match.is_dir() else [match]
        if not found:
            findings.at(index).error(f"no file matches `{pattern}`", "Write the path from the program's folder.")
        for path in found:
            files.setdefault(path.resolve(), path)
    return list(files.values())


def _sections_of(document: Document) -> dict[str, Any]:
    if not isinstance(document.data, dict):
        raise EventstackError(
            f"{document.source}:{document.line_of()}: expected a mapping. Write keys like `{PREFIX}stacks` at the top."
        )
    for key in map(str, document.data):
        if key in _SECTION_TYPES or key.startswith(_ANCHORS_PREFIX):
            continue
        mistake = f"unknown key. {choose_from(key, _SECTION_TYPES)}"
        if key == "config":
            mistake = f"an included file has its `{PREFIX}` keys at the top. Remove this line, and their indent."
        elif key in _ONLY_IN_PULUMIS_FILE:
            mistake = f"{_ONLY_IN_PULUMIS_FILE[key]}. Move this to the environment's own file."
        raise EventstackError(f"{document.source}:{document.line_of((key,))}: {format_path((key,))}: {mistake}")
    return {key: as_handed_over(value) for key, value in document.data.items() if key in _SECTION_TYPES}


def _add(values: dict[str, Any], further: Mapping[str, Any], path: ConfigPath) -> Iterator[ConfigPath]:
    """Adds `further` to `values`, and yields each path that both set. No file wins, so their order means nothing."""
    for key, value in further.items():
        if key not in values:
            values[key] = value
        elif isinstance(value, dict) and isinstance(values[key], dict):
            yield from _add(values[key], value, (*path, key))
        else:
            yield (*path, key)


def _depth(data: Any, path: ConfigPath) -> int:
    """Counts the keys at the start of the path that the data has."""
    for depth, key in enumerate(path):
        if not (isinstance(data, Mapping) and key in data):
            return depth
        data = data[key]
    return len(path)
