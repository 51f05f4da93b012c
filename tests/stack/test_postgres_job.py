"""The planned Jobs' own commands, run on loopback against a PostgreSQL such as a cloud offers.

It takes only TLS, its user is no superuser, and that user may not connect to the database `postgres`.
"""

import json
import os
import subprocess
from types import SimpleNamespace

import pytest

from eventstack.core.opaque import evaluate
from eventstack.stack.plan.postgres import CA_FILE
from tests.broker.credentials import write_certificate
from tests.stack.planning import Planned, effective_env, expand, module
from tests.support import free_port

PASSWORD = "p@ss/w'rd$(x)"
MAINTENANCE = "default db?"


@pytest.fixture(scope="module")
def server(scope, tool):
    folder, port = scope.folder("managed-postgres"), free_port()
    authority = write_certificate(folder, "authority", is_authority=True)
    cert, key = write_certificate(folder, "localhost", authority)
    key.chmod(0o600)
    # PostgreSQL refuses to run as root.
    as_user = ["unshare", "--user", "--map-user=1000"] if os.geteuid() == 0 else []
    scope.run([*as_user, tool("initdb"), "--no-sync", "--no-locale", "--username=admin", folder / "data"])
    rules = "hostssl all admin 127.0.0.1/32 trust\nhostssl all app 127.0.0.1/32 scram-sha-256\n"
    (folder / "data" / "pg_hba.conf").write_text(rules)
    options = {"port": port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": "off"}
    options |= {"ssl": "on", "ssl_cert_file": cert, "ssl_key_file": key}
    flags = [f"--{name}={value}" for name, value in options.items()]
    running = scope.start("managed-postgres", [*as_user, tool("postgres"), "-D", folder / "data", *flags])
    running.wait_until(lambda: "ready to accept connections" in running.log.read_text(), "PostgreSQL to start")

    def sql(statement):
        return scope.run(
            [tool("psql"), "-XAt", f"postgresql://admin@127.0.0.1:{port}/postgres", "-c", statement]
        ).split()

    sql(f"CREATE ROLE app LOGIN CREATEDB PASSWORD $q${PASSWORD}$q$; REVOKE CONNECT ON DATABASE postgres FROM PUBLIC")
    sql(f'CREATE DATABASE "{MAINTENANCE}"')
    yield SimpleNamespace(port=port, sql=sql, ca=authority[0])
    running.stop()


@pytest.fixture
def database(unique):
    return unique("orders")


@pytest.fixture
def run(server, tool, tmp_path, database):
    """Plans a module and runs its Job. `roots` stands for the authorities that the Job's image trusts."""

    def run(query, *, drop=False, host="localhost", roots=None, as_secret=False, **postgres):
        url = f"postgresql://app@{host}:{server.port}?{query}"
        login = {"url": {"config": "url"} if as_secret else url, "password": {"config": "db"}}
        config = {
            "ephemeral": True,
            "postgres": {**login, "maintenanceDatabase": MAINTENANCE, **postgres},
            "modules": {"orders": module(database={"name": database})},
        }
        values = {"config db": PASSWORD, "config url": url}
        planned = Planned(config, values)
        step = planned.steps["orders/create-database"]
        job = evaluate(step.inputs["onDelete" if drop else "job"], lambda leaf: values.get(leaf.label, ""))
        spec = json.loads(job["spec"]) if isinstance(job["spec"], str) else job["spec"]
        container = spec["template"]["spec"]["containers"][0]
        variables = effective_env(container, planned.manifests)
        env = {name: str(value).replace(CA_FILE, str(server.ca)) for name, value in variables.items()}
        env |= {"PATH": f"{tool('psql').parent}:{os.defpath}", "HOME": str(tmp_path), "SSL_CERT_FILE": str(roots or "")}
        command = [expand(part, variables) for part in container["args"]]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        return done.stderr if done.returncode else "ok"

    return run


def test_a_user_who_is_no_superuser_creates_and_drops_through_the_named_database(server, run, database):
    def owners():
        return server.sql(f"SELECT datdba::regrole FROM pg_database WHERE datname = '{database}'")

    ca = server.ca.read_text()
    assert 'permission denied for database "postgres"' in run("", ca=ca, maintenanceDatabase=None)
    assert [run("", ca=ca), run("", ca=ca), owners()] == ["ok", "ok", ["app"]]
    assert [run("", ca=ca, drop=True), owners()] == ["ok", []]


@pytest.mark.parametrize("as_secret", [False, True])
@pytest.mark.parametrize("mode", ["verify-full", "verify-ca"])
def test_without_ca_the_images_authorities_are_trusted_and_no_others(server, run, tmp_path, mode, as_secret):
    stranger = write_certificate(tmp_path, "stranger", is_authority=True)[0]
    assert "certificate verify failed" in run(f"sslmode={mode}", roots=stranger, as_secret=as_secret)
    assert run(f"sslmode={mode}", roots=server.ca, as_secret=as_secret) == "ok"


def test_the_name_is_verified_and_require_verifies_nothing(server, run, tmp_path):
    assert "does not match host name" in run("sslmode=verify-full", host="127.0.0.1", roots=server.ca)
    stranger = write_certificate(tmp_path, "stranger", is_authority=True)[0]
    assert run("sslmode=require", roots=stranger, as_secret=True) == "ok"


def test_an_image_with_psqls_own_file_of_roots_keeps_it(server, run, tmp_path):
    (tmp_path / ".postgresql").mkdir()
    (tmp_path / ".postgresql" / "root.crt").write_bytes(server.ca.read_bytes())
    assert run("sslmode=verify-full", roots=write_certificate(tmp_path, "stranger")[0]) == "ok"
