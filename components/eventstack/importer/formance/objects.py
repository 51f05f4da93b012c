"""Finds the operator's objects in YAML documents, and checks their fields."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field

from eventstack.formance.crds import API_VERSION, KINDS, CrdFields
from eventstack.importer.reader import objects_in
from eventstack.importer.report import Report
from eventstack.model.documents import Document
from eventstack.model.problems import ConfigPath, Findings, did_you_mean, format_path
from eventstack.model.spec import parse

_REFERRED_TO = ("Secret", "ServiceAccount")
_NO_EQUIVALENT = {"Search": "Formance has retired search, and its operator deploys nothing for it since v3.0.0"}


class _Owner(CrdFields):
    api_version: str = ""
    kind: str


class _Metadata(CrdFields):
    name: str = Field(min_length=1)
    namespace: str = ""
    labels: dict[str, str] = Field(default={})
    annotations: dict[str, str] = Field(default={})
    owner_references: tuple[_Owner, ...] = ()


class _Status(CrdFields):
    mode: str = ""
    uri: str = ""
    modules: tuple[str, ...] = ()


class _Envelope(CrdFields):
    metadata: _Metadata
    spec: dict[str, Any] = Field(default={})
    status: _Status = Field(default=_Status.model_construct())


class _Versions(CrdFields):
    spec: dict[str, str] = Field(default={})


@dataclass(frozen=True)
class Resource:
    kind: str
    metadata: _Metadata
    spec: Any = field(repr=False)
    """The model in `KINDS`, or for Versions a mapping."""
    status: _Status = field(repr=False)
    place: str

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def is_derived(self) -> bool:
        """The operator made it for another object. A Stack comes to own the user's objects too."""
        return _is_derived(self.metadata)


def _is_derived(metadata: _Metadata) -> bool:
    return any(each.api_version == API_VERSION and each.kind != "Stack" for each in metadata.owner_references)


def read_resources(documents: Iterable[Document], report: Report) -> list[Resource]:
    """Of two objects with one name the later counts, as with `kubectl apply`."""
    found: dict[tuple[str, str, str], Resource] = {}
    ignored: Counter[str] = Counter()
    for document, path, data in objects_in(documents, report):
        kind, version = data["kind"], data["apiVersion"]
        if "formance" not in version and kind not in KINDS and (kind not in _REFERRED_TO or version != "v1"):
            ignored[kind] += 1
        elif resource := _resource(document, path, data, report):
            identity = (kind, resource.metadata.namespace if kind in _REFERRED_TO else "", resource.name)
            if identity in found and _known(found[identity].spec) != _known(resource.spec):
                report.note(resource.place, f"it replaces {found[identity].place}.")
            found[identity] = resource
    if ignored:
        counts = ", ".join(f"{count} {kind}" for kind, count in sorted(ignored.items()))
        report.note("input", f"objects of other kinds were left out ({counts}). A stack's `objects` can hold them.")
    return list(found.values())


def _known(spec: Any) -> Any:
    return spec.model_dump(include=set(type(spec).model_fields)) if isinstance(spec, BaseModel) else spec


def _resource(document: Document, path: ConfigPath, data: Mapping[str, Any], report: Report) -> Resource | None:
    kind, findings = data["kind"], Findings()
    envelope = parse(_Envelope, data, findings)
    label = f"{kind}/{envelope.metadata.name}" if envelope else kind
    place = f"{document.source}:{document.line_of(path)}: {label}"
    spec: Any = None
    if envelope is not None and kind not in _REFERRED_TO:
        is_setting = kind == "Settings"
        own_names = (envelope.metadata.name, str(envelope.spec.get("key"))) if is_setting else ()
        if report.is_skipped(place, (kind, label, *own_names)) or not _is_supported(data, envelope, place, report):
            return None
        if kind == "Versions":
            spec = (versions := parse(_Versions, data, findings)) and versions.spec
        else:
            spec = parse(KINDS[kind], envelope.spec, findings.at("spec"))
    for problem in findings.errors:
        line = document.line_of((*path, *problem.path))
        report.error(f"{document.source}:{line}: {label}: {format_path(problem.path)}", problem.cause, problem.fix)
    if envelope is None or findings.errors:
        return None
    if not _is_derived(envelope.metadata):
        for name, value in _unknown_fields(spec, envelope.spec, ""):
            # Charts and the operator's own writes leave empty fields, which to the operator are the same as none.
            if value in (None, "", [], {}) and f"{kind}.{name}" not in report.skips:
                report.note(place, f"the empty field `spec.{name}` is left out.")
            else:
                report.gap(place, f"the field `spec.{name}` has no equivalent", f"{kind}.{name}")
    return Resource(kind, envelope.metadata, spec, envelope.status, place)


def _is_supported(data: Mapping[str, Any], envelope: _Envelope, place: str, report: Report) -> bool:
    kind = data["kind"]
    if data["apiVersion"] != API_VERSION:
        cause = f"only {API_VERSION} can be imported, not {data['apiVersion']}"
        report.gap(place, cause, f"{kind}/{envelope.metadata.name}")
    elif kind in KINDS or kind == "Versions":
        return True
    elif not _is_derived(envelope.metadata):
        guess = did_you_mean(kind, (*KINDS, "Versions"))
        hint = f" ({guess})" if guess else ""
        report.gap(place, _NO_EQUIVALENT.get(kind, f"this kind has no equivalent{hint}"), kind)
    return False


def _unknown_fields(value: Any, given: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Each with what was given for it, which the model does not keep."""
    if isinstance(value, tuple):
        for item, written in zip(value, given or (), strict=False):
            yield from _unknown_fields(item, written, prefix)
    elif isinstance(value, BaseModel):
        yield from ((f"{prefix}{name}", given[name]) for name in value.model_extra or ())
        for name, declared in type(value).model_fields.items():
            written = given.get(declared.alias) or given.get(name)
            yield from _unknown_fields(getattr(value, name), written, f"{prefix}{declared.alias}.")
