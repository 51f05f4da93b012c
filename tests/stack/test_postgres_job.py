"""The planned Jobs' own commands, run on loopback against a PostgreSQL such as a cloud offers."""

import pytest

from eventstack.model.opaque import evaluate
from eventstack.model.plan import OWNER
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


@pytest.fixture
def use(server, database):
    """Runs a lasting stack's Jobs. Returns the refusal, if any, and the database's comment afterwards."""

    def use(owner, stack=None, **settings):
        url = f"postgresql://app@127.0.0.1:{server.port}?sslmode=require"
        postgres = {"url": url, "password": {"config": "db"}, "maintenanceDatabase": MAINTENANCE}
        config = {"postgres": postgres, "modules": {"orders": module(database={"name": database, **settings})}}
        values = {"config db": PASSWORD, OWNER.label: owner}
        planned = Planned(config | (stack or {}), values)
        jobs = (each.inputs["job"] for each in planned.plan.of("Run") if "job" in each.inputs)
        ends = [server.run(evaluate(job, lambda leaf: values[leaf.label]), planned.manifests) for job in jobs]
        comment = server.sql(
            f"SELECT shobj_description(oid, 'pg_database') FROM pg_database WHERE datname = '{database}'"
        )
        return "".join(each.stderr for each in ends if each.returncode), " ".join(comment)

    return use


PRODUCTION, STAGING = (f"platform/{each}/StackComponent/acme" for each in ("production", "staging"))


def test_another_environments_database_needs_shared(server, use):
    made = f"Made by Eventstack for {PRODUCTION}"
    assert use(PRODUCTION) == use(STAGING, shared=True) == ("", made)
    refusal, comment = use(STAGING)
    assert ("belongs to another environment" in refusal, "`database.shared: true`" in refusal) == (True, True)
    assert comment == made
    server.sql(refusal.partition("run: ")[2].splitlines()[0])
    assert use(STAGING) == ("", f"Made by Eventstack for {STAGING}")


@pytest.mark.parametrize(
    ("comment", "owner", "is_refused"),
    [
        ("Made by Eventstack for the stack acme in the namespace acme", STAGING, False),
        ("Ask the platform/data/team first", STAGING, False),
        ("Made by Eventstack for platform/staging/StackComponent/other", STAGING, False),
        (f"Made by Eventstack for {STAGING}", f"alice:{STAGING}", False),
        (f"Made by Eventstack for alice:{STAGING}", STAGING, False),
        (f"Made by Eventstack for alice:{STAGING}", f"bob:{STAGING}", True),
        ("Made by Eventstack for platform/staging-eu/StackComponent/acme", STAGING, True),
        (f"Made by Eventstack for {PRODUCTION} (ephemeral)", STAGING, True),
    ],
)
def test_a_comment_is_kept_and_refuses_only_another_environment(server, use, database, comment, owner, is_refused):
    server.sql(f'CREATE DATABASE "{database}" OWNER app')
    server.sql(f"""COMMENT ON DATABASE "{database}" IS '{comment}'""")
    refusal, after = use(owner)
    assert (" belongs to an" in refusal, bool(refusal), after) == (is_refused, is_refused, comment)


def test_a_database_without_a_comment_goes_to_its_first_user_and_follows_a_rename(server, use, database):
    server.sql(f'CREATE DATABASE "{database}"')
    assert use(PRODUCTION) == ("", "")  # only its owner may write a comment
    server.sql(f'ALTER DATABASE "{database}" OWNER TO app')
    assert use(STAGING, shared=True) == ("", "")
    former = PRODUCTION.replace("acme", "market")
    assert use(former) == use(former) == ("", f"Used by Eventstack for {former}")
    assert "belongs to another environment" in use(STAGING)[0]
    assert use(PRODUCTION, {"renamedFrom": "market"}) == ("", f"Used by Eventstack for {PRODUCTION}")
    assert "did not make the database" in use(PRODUCTION, {"ephemeral": True})[0]


def test_a_new_database_is_a_copy_of_its_template_and_an_existing_one_stays(server, use, database):
    template = f"{database}-Seed"
    assert f'template database "{template}" does not exist' in use(STAGING, template=template)[0]
    server.sql(f'CREATE DATABASE "{template}" OWNER app')
    server.sql("CREATE TABLE seeded AS SELECT 7 AS number", template)
    assert (
        use(STAGING, template=template) == use(STAGING, template="other") == ("", f"Made by Eventstack for {STAGING}")
    )
    assert server.sql("SELECT number FROM seeded", database) == ["7"]


def test_extensions_are_created_and_never_dropped(server, use, database):
    def extensions():
        return server.sql("SELECT extname FROM pg_extension WHERE extname <> 'plpgsql' ORDER BY 1", database)

    assert (use(STAGING, extensions=["uuid-ossp", "citext"], role="own")[0], extensions()) == (
        "",
        ["citext", "uuid-ossp"],
    )
    assert (use(STAGING, extensions=["ltree"])[0], extensions()) == ("", ["citext", "ltree", "uuid-ossp"])
    assert 'permission denied to create extension "dblink"' in use(STAGING, extensions=["dblink"])[0]
    server.sql("CREATE EXTENSION dblink", database)
    assert use(STAGING, extensions=["dblink"])[0] == ""
