"""The parts that most Formance modules are made of, as config would give them."""

from collections.abc import Mapping
from typing import Any

from eventstack.model.problems import choose_from
from eventstack.stack.definition import ModuleContext

Config = dict[str, Any]

OLDEST = "v2.0.0-alpha"
"""The modules had other commands and variables before it."""
METRICS_PORT = 3080


def module(context: ModuleContext, services: Mapping[str, Config], image: str | None = None, **rest: Any) -> Config:
    for key, own in context.declared.spec.services.items():
        if key not in services and not own.model_fields_set & {"image", "command", "args"}:
            context.findings.at("services", key).error(
                f"{context.declared.origin} {context.version} has no such service",
                f"{choose_from(key, services)} To add one, give it `args` or `image`.",
            )
    return {"image": f"ghcr.io/formancehq/{image or context.declared.origin}", "services": services, **rest}


def service(*groups: str, **rest: Any) -> Config:
    """A process with the usual port and probes. A group written `-name` is turned off."""
    return {
        "listen": "LISTEN",
        "liveness": "default",
        "readiness": "default",
        "groups": {"base": True} | {name.lstrip("-"): not name.startswith("-") for name in groups},
        **rest,
    }


def api(*groups: str, **rest: Any) -> Config:
    return service(*groups, **{"http": http(info="/_info"), **rest})


def http(**keys: Any) -> Config:
    return {"appProtocol": "", **keys}  # as on the operator's Services, since it changes how a mesh treats them


def database(**migrate: Any) -> Config:
    return {"migrate": {"allowDowngrade": False, "groups": {"broker": False, "telemetry": False}, **migrate}}


def read_and_write(*modules: str) -> list[str]:
    return [f"{name}:{access}" for name in modules for access in ("read", "write")]


def caddy(name: str, caddyfile: str, *groups: str, metrics: bool = True, **rest: Any) -> Config:
    return service(
        "caddy",
        *groups,
        listen=None,
        liveness=None,
        readiness=None,
        containerName="gateway",
        command=["/usr/bin/caddy"],
        args=["run", "--config", "/gateway/Caddyfile", "--adapter", "caddyfile"],
        configs={"caddyfile": {"name": name, "mountPath": "/gateway", "data": {"Caddyfile": caddyfile}}},
        ports={"metrics": {"port": METRICS_PORT, "service": False}} if metrics else {},
        volumes=[{"name": "data", "emptyDir": {}}],
        volumeMounts=[{"name": "data", "mountPath": "/data"}],
        # The binary carries this file capability, and cannot be executed without it.
        securityContext={"capabilities": {"add": ["NET_BIND_SERVICE"]}},
        **rest,
    )
