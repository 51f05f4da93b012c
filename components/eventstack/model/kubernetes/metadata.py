"""Validates `metadata` in a user's manifest, because planning reads it before any API server can refuse it."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, StrictStr

from eventstack.model.kubernetes.names import VALID_LABEL_VALUE, DnsLabel, QualifiedName
from eventstack.model.opaque import Opaque, is_output
from eventstack.model.problems import Findings, Problem
from eventstack.model.spec import Spec, parse, wrong_type


def _text(value: Any) -> Any:
    if value is None or isinstance(value, str | Opaque) or is_output(value):
        return value
    raise wrong_type(value, "text", "Write a single value.")


AnyText = Annotated[Any, PlainValidator(_text)]
_LabelValue = Annotated[AnyText, VALID_LABEL_VALUE]


class _Metadata(Spec):
    name: AnyText = None
    namespace: Annotated[DnsLabel | None, BeforeValidator(lambda name: None if name == "" else name)] = None
    labels: dict[QualifiedName, _LabelValue] = Field(default={})
    annotations: dict[StrictStr, AnyText] = Field(default={})
    finalizers: tuple[AnyText, ...] = ()
    owner_references: tuple[dict[str, Any], ...] = ()
    generate_name: AnyText = None
    # The server writes these, and an object pasted from `kubectl get` still has them.
    creation_timestamp: Any = None
    deletion_grace_period_seconds: Any = None
    deletion_timestamp: Any = None
    generation: Any = None
    managed_fields: Any = None
    resource_version: Any = None
    self_link: Any = None
    uid: Any = None


class _Object(Spec):
    """Models an object, or a part of a workload that leads to a pod template."""

    metadata: _Metadata | None = None
    spec: "_Object | None" = None
    template: "_Object | None" = None
    job_template: "_Object | None" = None


def _metadata_in(part: Mapping[str, Any], is_workload: bool = True) -> dict[str, Any]:
    inner = ("spec", "template", "jobTemplate") if is_workload else ()
    found = {key: _metadata_in(part[key]) for key in inner if isinstance(part.get(key), Mapping)}
    metadata = part.get("metadata")
    return found if isinstance(metadata, Opaque) or is_output(metadata) else found | {"metadata": metadata}


def _all_metadata(manifest: Mapping[str, Any]) -> dict[str, Any]:
    return _metadata_in(manifest, manifest["apiVersion"] in ("apps/v1", "batch/v1"))


def checked_metadata(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the metadata, or raises Pydantic's error. An empty `labels:` or `annotations:` counts as left out."""
    _Object.model_validate(_all_metadata(manifest))
    return {key: value for key, value in manifest["metadata"].items() if value is not None or key == "namespace"}


def find_metadata_error(manifest: Mapping[str, Any]) -> Problem | None:
    findings = Findings()
    parse(_Object, _all_metadata(manifest), findings)
    return next(iter(findings.errors), None)
