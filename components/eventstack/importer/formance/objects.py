"""Finds the operator's objects in the input, and checks their fields."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field

from eventstack.formance.crds import API_VERSION, KINDS, CrdFields
from eventstack.importer.inputs import RawObject, count_kinds, objects_in
from eventstack.importer.output import ImportLog
from eventstack.model.documents import Document
from eventstack.model.problems import Findings, did_you_mean
from eventstack.model.spec import parse

_CORE_KINDS = ("Secret", "ServiceAccount")
_NO_EQUIVALENT = {
    "Search": "Formance has retired search, and its operator deploys nothing for it since v3.0.0",
    "OtelExporterEndpoint": "Eventstack runs no collector for a stack, so point the stack's `telemetry` at your own",
    "GatewayGRPCAPI": "Eventstack's gateway has no gRPC routes",
    "LedgerConfiguration": "it configures the Raft clusters of ledger v3, which Eventstack does not deploy",
    "Connectivity": "Eventstack's catalog does not have this module",
}
_FORMER_DEFAULTS = {"Ledger.deploymentStrategy": "single", "Ledger.locking.strategy": "memory"}
"""Of the fields that the CRDs have had and lost, all others defaulted to false."""


class _OwnerFields(CrdFields):
    api_version: str = ""
    kind: str


class _MetadataFields(CrdFields):
    name: str = Field(min_length=1)
    namespace: str = ""
    labels: dict[str, str] = Field(default={})
    annotations: dict[str, str] = Field(default={})
    owner_references: tuple[_OwnerFields, ...] = ()


class _StatusFields(CrdFields):
    mode: str = ""
    uri: str = ""
    modules: tuple[str, ...] = ()


class _ObjectFields(CrdFields):
    metadata: _MetadataFields
    spec: dict[str, Any] = Field(default={})
    status: _StatusFields = Field(default=_StatusFields.model_construct())


class _VersionsFields(CrdFields):
    spec: dict[str, str] = Field(default={})


@dataclass(frozen=True)
class OperatorObject:
    kind: str
    metadata: _MetadataFields
    spec: Any = field(repr=False)
    """It is an instance of the model in `KINDS`, or for Versions a mapping."""
    status: _StatusFields = field(repr=False)
    place: str

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def is_derived(self) -> bool:
        """Tells whether the operator made it for another object. A Stack does not count: it owns the user's too."""
        return _is_derived(self.metadata)


def _is_derived(metadata: _MetadataFields) -> bool:
    return any(each.api_version == API_VERSION and each.kind != "Stack" for each in metadata.owner_references)


def read_operator_objects(documents: Iterable[Document], log: ImportLog) -> list[OperatorObject]:
    """If two objects have one name, the later one counts, as with `kubectl apply`."""
    found: dict[tuple[str, str, str], OperatorObject] = {}
    ignored = []
    for raw in objects_in(documents, log):
        kind, version = raw.data["kind"], raw.data["apiVersion"]
        if "formance" not in version and kind not in KINDS and (kind not in _CORE_KINDS or version != "v1"):
            ignored.append(kind)
        elif current := _parse_object(raw, log):
            identity = (kind, current.metadata.namespace if kind in _CORE_KINDS else "", current.name)
            if identity in found and _known_fields(found[identity].spec) != _known_fields(current.spec):
                log.note(current.place, f"it replaces {found[identity].place}.")
            found[identity] = current
    if ignored:
        counts = count_kinds(ignored)
        log.note("input", f"objects of other kinds were left out ({counts}). A stack's `objects` can hold them.")
    return list(found.values())


def _known_fields(spec: Any) -> Any:
    return spec.model_dump(include=set(type(spec).model_fields)) if isinstance(spec, BaseModel) else spec


def _parse_object(raw: RawObject, log: ImportLog) -> OperatorObject | None:
    kind, place, findings = raw.data["kind"], raw.place(), Findings()
    parsed = parse(_ObjectFields, raw.data, findings)
    spec: Any = None
    if parsed is not None and kind not in _CORE_KINDS:
        own_names = (parsed.metadata.name, str(parsed.spec.get("key"))) if kind == "Settings" else ()
        if log.is_skipped(place, (kind, raw.label, *own_names)) or not _is_supported(raw, parsed, log):
            return None
        if kind == "Versions":
            versions = parse(_VersionsFields, raw.data, findings)
            spec = versions and versions.spec
        else:
            spec = parse(KINDS[kind], parsed.spec, findings.at("spec"))
    raw.log_errors(findings.errors, log)
    if parsed is None or findings.errors:
        return None
    if not _is_derived(parsed.metadata):
        for name, value in _unknown_fields(spec, parsed.spec, ""):
            if _says_nothing(f"{kind}.{name}", value) and f"{kind}.{name}" not in log.skips:
                log.note(place, f"the field `spec.{name}` is left out: it is empty, or has a former default.")
            else:
                log.unsupported(place, f"the field `spec.{name}` has no equivalent", f"{kind}.{name}")
    return OperatorObject(kind, parsed.metadata, spec, parsed.status, place)


def _says_nothing(name: str, value: Any) -> bool:
    """Charts and the operator's own writes leave empty fields, and an object keeps what an older CRD filled in."""
    if isinstance(value, dict):
        return all(_says_nothing(f"{name}.{key}", item) for key, item in value.items())
    return value in (None, "", [], "false", _FORMER_DEFAULTS.get(name))


def _is_supported(raw: RawObject, parsed: _ObjectFields, log: ImportLog) -> bool:
    kind, version, place = raw.data["kind"], raw.data["apiVersion"], raw.place()
    if version != API_VERSION:
        log.unsupported(place, f"only {API_VERSION} can be imported, not {version}", raw.label)
    elif kind in KINDS or kind == "Versions":
        return True
    elif not _is_derived(parsed.metadata):
        guess = did_you_mean(kind, (*KINDS, "Versions"))
        hint = f" ({guess})" if guess else ""
        log.unsupported(place, _NO_EQUIVALENT.get(kind, f"this kind has no equivalent{hint}"), kind)
    return False


def _unknown_fields(value: Any, given: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Yields each unknown field with the value that was written, which the model does not keep."""
    if isinstance(value, tuple):
        for item, written in zip(value, given or (), strict=False):
            yield from _unknown_fields(item, written, prefix)
    elif isinstance(value, BaseModel):
        yield from ((f"{prefix}{name}", given[name]) for name in value.model_extra or ())
        for name, declared in type(value).model_fields.items():
            yield from _unknown_fields(getattr(value, name), given.get(declared.alias), f"{prefix}{declared.alias}.")
