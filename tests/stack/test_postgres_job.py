"""The planned Jobs' own commands, run on loopback against a PostgreSQL such as a cloud offers."""

import pytest

from eventstack.model.opaque import evaluate
from tests.broker.credentials import write_certificate
from tests.stack.managed_postgres import MAINTENANCE, PASSWORD, start_server
from tests.stack.planning import Planned, module


@pytest.fixture(scope="module")
def server(scope, tool):
    yield from start_server(scope, tool)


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
        done = server.run(job, planned.manifests, HOME=str(tmp_path), SSL_CERT_FILE=str(roots or ""))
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
