"""Finds the Kubernetes objects in YAML documents, also inside lists."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from eventstack.importer.report import Report
from eventstack.model.documents import Document
from eventstack.model.problems import ConfigPath


def objects_in(documents: Iterable[Document], report: Report) -> Iterator[tuple[Document, ConfigPath, dict[str, Any]]]:
    for document in documents:
        for path, data in _items(document.data, ()):
            if isinstance(data, dict) and all(isinstance(data.get(key), str) for key in ("kind", "apiVersion")):
                yield document, path, data
            else:
                place = f"{document.source}:{document.line_of(path)}"
                report.error(place, "this is not a Kubernetes object", "Give it `apiVersion` and `kind`, or remove it.")


def _items(data: Any, path: ConfigPath) -> Iterator[tuple[ConfigPath, Any]]:
    if isinstance(data, Mapping) and str(data.get("kind")).endswith("List") and "items" in data:
        data, path = data["items"] or [], (*path, "items")
    if isinstance(data, list):
        for index, item in enumerate(data):
            yield from _items(item, (*path, index))
    else:
        yield path, data
