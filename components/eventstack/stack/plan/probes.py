"""A service's probes, from their short forms."""

from typing import Any
from urllib.parse import urlsplit

from eventstack.stack.definition import Service
from eventstack.stack.spec.service import PROBE_PATHS

_TIMING = {"initialDelaySeconds": 1, "periodSeconds": 2, "timeoutSeconds": 30, "failureThreshold": 20}
_STARTUP_SECONDS = 600


def probes(service: Service) -> dict[str, Any]:
    spec = service.spec
    declared = {
        "livenessProbe": (spec.liveness, {"terminationGracePeriodSeconds": 10}),
        "readinessProbe": (spec.readiness or ("tcp" if spec.http else None), {}),
        "startupProbe": (spec.startup, {"failureThreshold": _STARTUP_SECONDS // _TIMING["periodSeconds"]}),
    }
    return {
        key: _handler(probe, service.port) | _TIMING | timing if isinstance(probe, str) else _own_port(probe, service)
        for key, (probe, timing) in declared.items()
        if probe and probe != "off"
    }


def probe_path(probe: object) -> str | None:
    """The path that a probe in short form asks on the service's own port."""
    path = PROBE_PATHS.get(probe, probe) if isinstance(probe, str) else ""
    return path if path.startswith("/") else None


def _handler(probe: str, port: int | None) -> dict[str, Any]:
    if probe == "tcp":
        return {"tcpSocket": {"port": port}}
    if path := probe_path(probe):
        return {"httpGet": {"path": path, "port": port}}
    url = urlsplit(probe)
    request = {
        "scheme": url.scheme.upper(),
        "port": url.port or (443 if url.scheme == "https" else 80),
        "path": (url.path or "/") + (f"?{url.query}" if url.query else ""),
    }
    # The kubelet makes the request, so to it `localhost` would be the node and not the pod.
    is_own_pod = url.hostname in (None, "localhost", "127.0.0.1", "::1")
    return {"httpGet": request if is_own_pod else request | {"host": url.hostname}}


def _own_port(probe: dict[str, Any], service: Service) -> dict[str, Any]:
    """Ports are numbered, because in light mode they have no names."""
    extra = {name: each.port for name, each in service.spec.ports.items()}
    numbers = {None: service.port, "http": service.port} | extra
    numbered = {
        key: handler | {"port": numbers.get(handler.get("port"), handler.get("port"))}
        for key in ("httpGet", "tcpSocket", "grpc")
        if isinstance(handler := probe.get(key), dict)
    }
    return probe | numbered
