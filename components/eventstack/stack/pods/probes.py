"""A service's probes, from their short forms."""

from typing import Any
from urllib.parse import urlsplit

from eventstack.stack.spec.pods import PROBE_PATHS, Sidecar
from eventstack.stack.spec.service import ServiceSpec

_TIMING = {"initialDelaySeconds": 1, "periodSeconds": 2, "timeoutSeconds": 30, "failureThreshold": 20}
_STARTUP_SECONDS = 600


def probes(spec: ServiceSpec | Sidecar, port: int | None) -> dict[str, Any]:
    """`port` is the one to ask where a probe names none."""
    numbers = {None: port, "http": port} | {name: each.port for name, each in spec.ports.items()}
    declared = {
        "livenessProbe": (spec.liveness, {"terminationGracePeriodSeconds": 10}),
        "readinessProbe": (spec.readiness or ("tcp" if getattr(spec, "http", None) else None), {}),
        "startupProbe": (spec.startup, {"failureThreshold": _STARTUP_SECONDS // _TIMING["periodSeconds"]}),
    }
    return {
        key: _handler(probe, port) | _TIMING | timing if isinstance(probe, str) else _own_port(probe, numbers)
        for key, (probe, timing) in declared.items()
        if probe and probe != "off"
    }


def uses_own_port(probe: object) -> bool:
    return isinstance(probe, str) and probe != "off" and "://" not in probe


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


def _own_port(probe: dict[str, Any], numbers: dict[str | None, int | None]) -> dict[str, Any]:
    """Ports are numbered, because in light mode they have no names."""
    numbered = {
        key: handler | {"port": numbers.get(handler.get("port"), handler.get("port"))}
        for key in ("httpGet", "tcpSocket", "grpc")
        if isinstance(handler := probe.get(key), dict)
    }
    return probe | numbered
