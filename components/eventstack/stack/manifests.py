"""Reads the files that a stack names: its `manifests`, and its charts' values. Each error names a file and a line."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import RootModel

from eventstack.model.documents import Document, files_in, load_documents, read_content
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.problems import ConfigPath, EventstackError, Findings, format_path
from eventstack.model.sensitive import FromConfig, references_in
from eventstack.model.spec import parse
from eventstack.stack.spec.stack import StackSpec
from eventstack.stack.spec.values import ExtraObject

Secrets = Mapping[str, Any] | None
"""These are the entries of `eventstack:secrets`, or None where they are not known."""


class _Object(RootModel[ExtraObject]):
    pass


def read_manifests(spec: StackSpec, namespace: str, secrets: Secrets, findings: Findings) -> dict[str, Manifest]:
    """Returns each object by its `file:line`, in order."""
    objects: dict[str, Manifest] = {}
    places: dict[tuple[str, ...], str] = {}
    seen: set[Path] = set()
    for index, written in enumerate(spec.manifests):
        report = findings.at("manifests", index)
        for file in _files_at(written, report):
            documents = [] if file.resolve() in seen else read_yaml(file, report)
            seen.add(file.resolve())
            for document, path, data in ((each, *item) for each in documents for item in objects_in(each.data)):
                place = f"{document.source}:{document.line_of(path)}"
                if (manifest := parse_in_file(_Object, data, document, path, secrets, report)) is None:
                    continue
                metadata, group = manifest["metadata"], manifest["apiVersion"].rpartition("/")[0]
                key = (group, manifest["kind"], metadata.get("namespace") or namespace, metadata["name"])
                if key in places:
                    report.error(f"{place}: {places[key]} has the {key[1]} {key[3]} too", "Keep one.")
                    continue
                places[key] = place
                # JSON may have several objects on one line.
                objects[f"{place} ({format_path(path)})" if place in objects else place] = manifest
    return objects


def _files_at(written: str, findings: Findings) -> list[Path]:
    """A path that leads to nothing is an error, since `up` would otherwise delete the objects that were there."""
    path = Path(written)
    try:
        files = list(files_in(path)) if written and path.is_dir() else [path] if path.is_file() else []
    except (EventstackError, OSError) as error:
        findings.error(str(error).rstrip("."))
        return []
    if not files:
        findings.error(f"no file matches {written!r}", "Name a YAML or JSON file of the project, or a folder of them.")
    return files


def read_yaml(file: Path, findings: Findings) -> list[Document]:
    try:
        return load_documents(io.BytesIO(read_content(file)), str(file), as_kubectl=True)
    except EventstackError as error:
        findings.error(str(error).rstrip("."))
        return []


def objects_in(data: Any, path: ConfigPath = ()) -> Iterator[tuple[ConfigPath, Any]]:
    """Yields a document's object, or each item of its `List`."""
    if isinstance(data, dict) and str(data.get("kind")).endswith("List") and isinstance(data.get("items", 0), list):
        for index, item in enumerate(data["items"]):
            yield from objects_in(item, (*path, "items", index))
    else:
        yield path, data


def parse_in_file(
    model: type[RootModel[Any]], data: Any, document: Document, path: ConfigPath, secrets: Secrets, findings: Findings
) -> Any:
    """Returns the valid data, or None. `path` leads to it in the document."""
    own = Findings()
    valid = parse(model, data, own)
    for place, reference in references_in(valid.root) if valid else ():
        if secrets is not None and isinstance(reference, FromConfig) and reference.config not in secrets:
            own.at(*place).error(*reference.absence(secrets))
    for problem in own.errors:
        inside = f" `{format_path(problem.path)}`:" if problem.path else ""
        line = document.line_of((*path, *problem.path))
        findings.error(f"{document.source}:{line}:{inside} {problem.cause}", problem.fix)
    return valid.root if valid else None


def parse_object(data: Any, findings: Findings) -> Manifest | None:
    valid = parse(_Object, data, findings)
    return valid.root if valid else None
