"""Kubernetes' rules for names, and the labels and annotations that mark what is ours."""

import hashlib
import re
from typing import Annotated

from pydantic import AfterValidator

from eventstack.model.problems import InvalidError
from eventstack.model.spec import satisfying

OWNER = "eventstack.dev/owner"
APPLIED = "eventstack.dev/applied"
"""Holds digests of the `spec` that was sent and of its `resources`, to tell the config's changes from the server's."""
STATEFUL = "eventstack.dev/stateful"
"""Labels a StatefulSet whose claims are planned beside it."""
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
