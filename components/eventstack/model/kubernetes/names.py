"""Kubernetes' rules for names and metadata, and the keys of the labels and annotations that we write."""

import hashlib
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, StrictStr

from eventstack.model.opaque import Opaque, is_output
from eventstack.model.problems import Findings, InvalidError, Problem
from eventstack.model.spec import Spec, parse, satisfying, wrong_type

OWNER = "eventstack.dev/owner"
APPLIED = "eventstack.dev/applied"
"""Holds digests of the `spec` that was sent and of its `resources`, to tell the config's changes from the server's."""
STATEFUL = "eventstack.dev/stateful"
"""Labels a StatefulSet whose claims are planned beside it."""
NAME_LABEL = "app.kubernetes.io/name"
STACK_LABEL = "eventstack.dev/stack"
MODULE_LABEL = "eventstack.dev/module"
LAYOUT_LABEL = "eventstack.dev/layout"
STEP_LABEL = "eventstack.dev/step"
MANAGED_BY = {"app.kubernetes.io/managed-by": "eventstack"}

_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_SERVICE_HOST = re.compile(r"(?:[a-z0-9-]+\.)?([a-z0-9-]+)\.([a-z0-9-]+)\.svc(?:\.cluster\.local)?\.?")
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)


def is_dns_label(name: str) -> bool:
    return bool(_DNS_LABEL.fullmatch(name))


def is_dns_subdomain(name: str) -> bool:
    return len(name) <= 253 and all(re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", part) for part in name.split("."))


def is_label_value(value: str) -> bool:
    return bool(_LABEL_VALUE.fullmatch(value))


def is_qualified_name(key: str) -> bool:
    """Tells whether this can be the key of a label or an annotation."""
    prefix, slash, name = key.rpartition("/")
    return bool(name) and is_label_value(name) and (not slash or is_dns_subdomain(prefix))


def service_address(host: str) -> tuple[str, str] | None:
    """Returns the Service and namespace of `name.namespace.svc[.cluster.local]`, and ignores a pod's name before it."""
    match = _SERVICE_HOST.fullmatch(host.lower())
    return (match[1], match[2]) if match else None


def fit_name(*parts: str, limit: int = 63) -> str:
    """Joins the parts into a DNS label. A name that had to be altered or cut ends in a hash, to stay unique."""
    name = "-".join(parts)
    if is_dns_label(name) and len(name) <= limit:
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[: limit - len(digest) - 1].strip("-")
    return f"{stem}-{digest}" if stem else digest


def _service_name(name: str) -> str:
    if name[0].isdigit():
        raise InvalidError(f"{name!r} cannot name a Service", "Start it with a letter.")
    return name


_NAME = "a valid Kubernetes name"
_DNS_LABEL_FIX = "Use up to 63 lower-case letters, digits and hyphens, with no hyphen at either end."
_LABEL_VALUE_FIX = "Use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end."
VALID_LABEL_VALUE = satisfying(is_label_value, "a valid label value", _LABEL_VALUE_FIX)

DnsLabel = Annotated[str, satisfying(is_dns_label, _NAME, _DNS_LABEL_FIX)]
ServiceName = Annotated[DnsLabel, AfterValidator(_service_name)]
ObjectName = Annotated[str, satisfying(is_dns_subdomain, _NAME, "Use lower-case letters, digits, `-` and `.`.")]
QualifiedName = Annotated[
    str, satisfying(is_qualified_name, "a valid key", "Write it like `team` or `example.com/team`.")
]
Labels = dict[QualifiedName, Annotated[str, VALID_LABEL_VALUE]]
Annotations = dict[QualifiedName, str]


def _text(value: Any) -> Any:
    if value is None or isinstance(value, str | Opaque) or is_output(value):
        return value
    raise wrong_type(value, "text", "Write a single value.")


AnyText = Annotated[Any, PlainValidator(_text)]
_LabelValue = Annotated[AnyText, VALID_LABEL_VALUE]


class _ObjectMeta(Spec):
    """Validates a user's `metadata`, because planning reads it before any API server can refuse it."""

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

    metadata: _ObjectMeta | None = None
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
