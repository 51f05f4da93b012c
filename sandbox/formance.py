"""Runs Formance's own programs, which the user builds and names by variables, against a sandbox."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from sandbox import REPOSITORY, SandboxError, tools
from sandbox.kubectl import Kubectl, Manifest
from sandbox.processes import Scope, Server
from sandbox.real import images, node, servers
from sandbox.real.archive import Image

SERVERS = "default"  # their namespace
PASSWORD = "made-up-password"  # the operator garbles one with a space

_DEFAULT_CRDS = REPOSITORY.parent / "shared" / "data" / "crds" / "formance.yaml"
_REGISTRY = "ghcr.io/formancehq"
_VERSIONS = {"operator": "v3.9.2", "ledger": "v2.4.12", "auth": "v2.5.0", "gateway": "v2.3.1"}
_UTILS_VERSION = "v1.0.0"  # the node would try to pull `latest`
_CREATE_DATABASE = """#!/bin/sh
test "$*" = "db create" || exit 1
psql "$POSTGRES_NO_DATABASE_URI/postgres" --set ON_ERROR_STOP=1 --set "name=$POSTGRES_DATABASE" <<'SQL'
SELECT format('CREATE DATABASE %I', :'name') WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = :'name') \\gexec
SQL
"""


class Program(NamedTuple):
    version: str
    file: Path


def program(name: str) -> Program | None:
    """From `FORMANCE_<NAME>`, which is FILE or VERSION:FILE."""
    variable = f"FORMANCE_{name.upper()}"
    if not (text := os.environ.get(variable)):
        return None
    version, _, file = text.rpartition(":")
    if not (Path(file).is_absolute() and os.access(file, os.X_OK)):
        raise SandboxError(f"{variable} names {file}, which is not a program's absolute path.")
    return Program(version or _VERSIONS[name], Path(file))


def _crds() -> Path:
    return Path(os.environ.get("FORMANCE_CRDS", _DEFAULT_CRDS))


def obstacle(*names: str) -> str | None:
    """Why something that needs these programs cannot run, if it cannot."""
    unset = [f"FORMANCE_{name.upper()}" for name in names if program(name) is None]
    unset += [] if _crds().exists() else ["FORMANCE_CRDS"]
    return f"not run: set {' and '.join(unset)}" if unset else None


def start_operator(scope: Scope, cluster: Kubectl) -> Server:
    operator = program("operator")
    assert operator is not None
    cluster.kubectl("apply", "--server-side", "--filename", str(_crds()))
    cluster.kubectl("wait", "--for=condition=Established", "--filename", str(_crds()))
    # By default it listens on every interface.
    flags = ["--metrics-bind-address=0", "--health-probe-bind-address=0"]
    flags.append(f"--utils-version={_UTILS_VERSION}")
    server = scope.start("formance-operator", [operator.file, *flags], cluster.env)
    server.wait_until(lambda: "Starting workers" in server.log.read_text(), "the operator to start")
    return server


def furnish(scope: Scope, cluster: Kubectl) -> None:
    """Gives the real node NATS, PostgreSQL, the modules that are named, and stand-ins for the operator's Jobs."""
    box = images.with_program(scope, "docker.io/natsio/nats-box:0.19.2", "/usr/local/bin/nats", tools.path("nats"))
    utils = images.postgres(scope)
    utils.layers[-1].file("/utils", _CREATE_DATABASE)
    config = {"Env": utils.config["Env"], "Entrypoint": ["/utils"]}
    utils = replace(utils, tag=f"{_REGISTRY}/operator-utils:{_UTILS_VERSION}", config=config)
    with node.loading(scope, [box, utils, *_module_images(scope)]):
        cluster.apply(*servers.nats_manifests(), *servers.postgres_manifests(password=PASSWORD), namespace=SERVERS)
    cluster.kubectl("wait", "--for=condition=Available", "--timeout=300s", "deployments", "--all", namespace=SERVERS)


def _module_images(scope: Scope) -> Iterable[Image]:
    caddy = ["run", "--config", "/etc/caddy/Caddyfile", "--adapter", "caddyfile"]
    for name, path, command in (
        ("ledger", "/usr/bin/ledger", ["serve"]),
        ("auth", "/usr/bin/auth", ["serve"]),
        ("gateway", "/usr/bin/caddy", caddy),
    ):
        if found := program(name):
            tag = f"{_REGISTRY}/{name}:{found.version}"
            yield images.with_program(scope, tag, path, found.file, Entrypoint=[path], Cmd=command)


def operator_object(kind: str, name: str, **spec: Any) -> Manifest:
    return {"apiVersion": "formance.com/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def ledger_stack(name: str) -> list[Manifest]:
    """The operator's objects for a ledger whose events a consumer `audit` has yet to read."""
    ledger = program("ledger")
    assert ledger is not None
    postgres = f"postgresql://{servers.POSTGRES_USER}:{PASSWORD}@postgres.{SERVERS}.svc:5432?disableSSLMode=true"
    settings = {"postgres.*.uri": postgres, "broker.dsn": f"nats://nats.{SERVERS}.svc:4222"}
    return [
        *(
            operator_object("Settings", f"{name}-{key.partition('.')[0]}", stacks=[name], key=key, value=value)
            for key, value in settings.items()
        ),
        operator_object("Stack", name, version=ledger.version),
        operator_object("Ledger", name, stack=name),
        operator_object("BrokerConsumer", f"{name}-audit", stack=name, queriedBy="audit", services=["ledger"]),
    ]


def is_ready(cluster: Kubectl, stack: str) -> bool:
    """Whether the operator says so of the stack and of all that it has made for it."""
    kinds = cluster.kubectl("api-resources", "--api-group=formance.com", "--output=name").split()
    found = [each for each in cluster.items(",".join(kinds)) if each.get("spec", {}).get("stack") == stack]
    return all(each.get("status", {}).get("ready") for each in [cluster.get("stack", stack) or {}, *found])
