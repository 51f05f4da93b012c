"""Reads Dapr's pod annotations as its operator does, and reports the mistakes that the operator ignores."""

import json
import re
from dataclasses import dataclass
from itertools import combinations

from eventstack.dapr.spec import check_app_id
from eventstack.dapr.workloads import Workload
from eventstack.model.kubernetes.names import is_qualified_name
from eventstack.model.problems import InvalidError

ENABLED = "dapr.io/enabled"
APP_ID = "dapr.io/app-id"
APP_PORT = "dapr.io/app-port"
ENABLE_METRICS = "dapr.io/enable-metrics"
METRICS_PORT = "dapr.io/metrics-port"
GRPC_PORT = "dapr.io/grpc-port"
INTERNAL_PORT = "dapr.io/internal-grpc-port"
SERVICE_ANNOTATIONS = "dapr.io/sidecar-svc-annotations"

SERVICE_HTTP_PORT, HTTP_PORT, HEALTH_PORT = 80, 3500, 3501
DEFAULT_PORTS = {GRPC_PORT: 50001, INTERNAL_PORT: 50002, METRICS_PORT: 9090}

_TRUE = ("y", "yes", "true", "t", "on", "1")
_FALSE = ("n", "no", "false", "f", "off", "0", "")
# These steer the deployment, which a workload's author must not be able to do.
_RESERVED_PREFIXES = ("pulumi.com/", "eventstack.dev/")


@dataclass(frozen=True)
class SidecarSettings:
    workload: Workload
    app_id: str
    ports: dict[str, int]
    """The keys are the annotations that set the ports."""
    service_annotations: dict[str, str]


def is_enabled(workload: Workload) -> bool:
    return is_true(workload.annotations.get(ENABLED))


def is_true(value: object) -> bool:
    return str(value).strip().lower() in _TRUE


def app_id_of(workload: Workload) -> str | None:
    """Returns the id without checking it, or None if Dapr is off."""
    return workload.annotations.get(APP_ID) if is_enabled(workload) else None


def read_sidecar(workload: Workload) -> SidecarSettings | None:
    """Returns None if Dapr is off, or after it has recorded an error."""
    _warn_of_misplaced_annotations(workload)
    if not _flag(workload, ENABLED, default=False):
        return None
    errors_before = len(workload.findings.errors)
    app_id = workload.annotations.get(APP_ID, "")
    try:
        check_app_id(app_id)
    except InvalidError as error:
        workload.findings.error(f"{workload}: {quote_annotation(workload, APP_ID)}: {error.cause}", error.fix)
    metrics = _flag(workload, ENABLE_METRICS, default=True)
    ports = {key: _port(workload, key) or default for key, default in DEFAULT_PORTS.items()}
    _refuse_clashes(workload, ports, metrics)
    if not metrics and ports[METRICS_PORT] != DEFAULT_PORTS[METRICS_PORT] and not workload.has_own_sidecar:
        workload.findings.warn(
            f"{workload}: {quote_annotation(workload, METRICS_PORT)} has no effect on the sidecar while metrics are off"
        )
    annotations = {APP_ID: app_id}
    if metrics:
        scraping = {"probe": "true", "scrape": "true", "port": str(ports[METRICS_PORT]), "path": "/"}
        annotations |= {f"prometheus.io/{key}": value for key, value in scraping.items()}
    _add_listed_annotations(workload, annotations)
    return (
        SidecarSettings(workload, app_id, ports, annotations)
        if len(workload.findings.errors) == errors_before
        else None
    )


def quote_annotation(workload: Workload, key: str) -> str:
    """Words an annotation and its value for a message."""
    if key in workload.annotations:
        return f"`{key}: {json.dumps(workload.annotations[key], ensure_ascii=False)}`"
    return f"`{key}` (by default {DEFAULT_PORTS[key]})" if key in DEFAULT_PORTS else f"`{key}` is missing"


def _warn_of_misplaced_annotations(workload: Workload) -> None:
    if misplaced := sorted(workload.own_annotations.keys() - workload.annotations.keys()):
        workload.findings.warn(
            f"{workload} has {', '.join(misplaced)} on itself, where Dapr does not look",
            "Move them to `spec.template.metadata.annotations`.",
        )
    elif APP_ID in workload.annotations and ENABLED not in workload.annotations:
        workload.findings.warn(
            f"{workload} has {quote_annotation(workload, APP_ID)} but no `{ENABLED}`, "
            "so it gets no sidecar and no Service",
            'Set that to "true", or to "false" if this is meant.',
        )


def _flag(workload: Workload, key: str, *, default: bool) -> bool:
    if not (value := workload.annotations.get(key)):
        return default
    if value.strip().lower() not in _TRUE + _FALSE:
        workload.findings.warn(
            f"{workload}: Dapr reads {quote_annotation(workload, key)} as false", 'Write "true" or "false".'
        )
    return value.strip().lower() in _TRUE


def _port(workload: Workload, key: str) -> int | None:
    if not (value := workload.annotations.get(key)):
        return None
    if not re.fullmatch(r"[-+]?[0-9]+", value):
        outcome = f"Dapr uses {DEFAULT_PORTS[key]}" if key in DEFAULT_PORTS else "Dapr cannot use it"
        workload.findings.warn(
            f"{workload}: {quote_annotation(workload, key)} is not a number, so {outcome}", "Write digits."
        )
        return None
    if len(value) > 20 or not 1 <= int(value) <= 65535:
        workload.findings.error(
            f"{workload}: {quote_annotation(workload, key)} is not a port", "Use a number from 1 to 65535."
        )
        return None
    return int(value)


def _refuse_clashes(workload: Workload, ports: dict[str, int], metrics: bool) -> None:
    declared = [(number, quote_annotation(workload, key)) for key, number in ports.items()]
    bound = list(declared)
    if not metrics and not workload.has_own_sidecar:
        # The injector then passes no flag, and daprd's own default is to serve metrics.
        bound[-1] = (
            DEFAULT_PORTS[METRICS_PORT],
            f"the sidecar's metrics server (with {quote_annotation(workload, ENABLE_METRICS)} "
            "it still runs, and cannot move)",
        )
    bound += [(HTTP_PORT, "the sidecar's HTTP API"), (HEALTH_PORT, "the sidecar's health check")]
    app_port = _port(workload, APP_PORT)
    app_ports = [(app_port, quote_annotation(workload, APP_PORT))] if app_port else []
    for users in ([*declared, (SERVICE_HTTP_PORT, "the Service's `dapr-http`")], [*bound, *app_ports]):
        for (number, first), (other_number, second) in combinations(users, 2):
            if number == other_number:
                workload.findings.error(f"{workload}: {first} and {second} both use port {number}", "Move one of them.")
    # A container that declares a port need not bind it: many list the sidecar's APIs, which they call.
    called = (HTTP_PORT, HEALTH_PORT, ports[GRPC_PORT], ports[INTERNAL_PORT]) if app_port else ()
    for number, user in bound:
        if number in workload.container_ports and number not in (*called, app_port):
            workload.findings.warn(
                f"{workload}: the container `{workload.container_ports[number]}` declares port {number}, which {user} "
                "takes",
                "If the container listens there, move one of them.",
            )


def _add_listed_annotations(workload: Workload, annotations: dict[str, str]) -> None:
    for item in filter(None, map(str.strip, workload.annotations.get(SERVICE_ANNOTATIONS, "").split(","))):
        key, equals, value = map(str.strip, item.partition("="))
        place = f"{workload}: {json.dumps(item, ensure_ascii=False)} in `{SERVICE_ANNOTATIONS}`"
        if not key or not equals:
            workload.findings.warn(f"{place} is skipped", "Write `key=value`, with no comma in the value.")
        elif not is_qualified_name(key.lower()):
            workload.findings.error(f"{place} has no valid key", "Write it like `team=…` or `example.com/team=…`.")
        elif key in annotations or key.startswith(_RESERVED_PREFIXES):
            workload.findings.warn(f"{place} is skipped, because that key is taken", "Remove it.")
        else:
            annotations[key] = value
