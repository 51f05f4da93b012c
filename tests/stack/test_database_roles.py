"""`database.role: own`: the planned Jobs' own commands, on a real PostgreSQL whose administrator is no superuser."""

import contextlib
import subprocess

import pytest

from eventstack.model.kubernetes.used_keys import keys_used_by
from eventstack.model.opaque import evaluate
from eventstack.model.plan import OWNER
from tests.stack.managed_postgres import MAINTENANCE, PASSWORD, start_server
from tests.stack.planning import POSTGRES, Planned, errors, module

OWN = {"role": "own"}
CONTENTS = """
CREATE EXTENSION pgcrypto;
CREATE SCHEMA "Odd ""name";
CREATE TYPE mood AS ENUM ('fine'); CREATE TYPE pair AS (a int); CREATE TYPE span AS RANGE (subtype = float8);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TABLE orders (id serial PRIMARY KEY, number int GENERATED ALWAYS AS IDENTITY, note text);
CREATE TABLE "Odd ""name".log (at int) PARTITION BY RANGE (at);
CREATE TABLE early PARTITION OF "Odd ""name".log DEFAULT;
CREATE SEQUENCE tickets; CREATE VIEW recent AS TABLE orders; CREATE MATERIALIZED VIEW totals AS SELECT 1;
CREATE FUNCTION twice(int) RETURNS int LANGUAGE sql AS 'SELECT $1 * 2';
CREATE PROCEDURE tidy() LANGUAGE sql AS 'SELECT 1';
CREATE AGGREGATE total(int) (sfunc = int4pl, stype = int);
CREATE STATISTICS both_ids ON id, number FROM orders;
CREATE PUBLICATION outbox FOR TABLE orders;
SELECT lo_create(7);
INSERT INTO orders (note) VALUES ('kept');
"""
STILL_THE_ADMINISTRATORS = """
SELECT pg_describe_object(classid, objid, 0) FROM pg_shdepend AS owned
WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND refobjid = 'app'::regrole
  AND deptype = 'o' AND NOT EXISTS (
    SELECT FROM pg_depend WHERE (classid, objid) = (owned.classid, owned.objid) AND deptype IN ('e', 'i'))
"""


@pytest.fixture(scope="module")
def server(scope, tool):
    yield from start_server(scope, tool)


class Shop:
    """A stack with the modules `orders` and `billing`."""

    def __init__(self, server, psql, name, owner="ours", renamed_to=None, url=None, **database):
        login = {
            "url": url or f"postgresql://app@127.0.0.1:{server.port}?sslmode=require",
            "password": {"config": "db"},
        }
        settings = module(database=database, terminationGracePeriodSeconds=0, drainSeconds=0)
        config = {"ephemeral": True, "postgres": login | {"maintenanceDatabase": MAINTENANCE}}
        self.values = {"config db": PASSWORD, OWNER.label: owner}
        config |= {"modules": {"orders": settings, "billing": settings}, "renamedFrom": renamed_to and name}
        self.planned = Planned(config, self.values, name=renamed_to or name)
        self.server, self.psql = server, psql

    def run(self, step, which="job"):
        job = evaluate(self.planned.steps[step].inputs[which], lambda leaf: self.values.get(leaf.label, ""))
        done = self.server.run(job, self.planned.manifests)
        return done.stderr if done.returncode else "ok"

    def install(self, name):
        steps = [key for key in self.planned.steps if key.startswith(f"{name}/")]
        assert [self.run(step) for step in steps] == ["ok"] * len(steps)

    def command(self, name, database=None):
        env = self.planned.env(name)
        return [self.psql, "-XAtq", f"{env['POSTGRES_NO_DATABASE_URI']}/{database or env['POSTGRES_DATABASE']}"]

    def sql(self, name, statement, database=None):
        """With the login that the module's pods have."""
        done = subprocess.run([*self.command(name, database), "-c", statement], capture_output=True, text=True)
        return done.stderr if done.returncode else done.stdout.strip()

    @contextlib.contextmanager
    def session(self, name):
        with subprocess.Popen(self.command(name), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as psql:

            def ask(statement):
                print(statement, file=psql.stdin, flush=True)
                return psql.stdout.readline().strip()

            assert ask("SELECT 1;") == "1"
            yield ask


@pytest.fixture
def name(unique):
    return unique("shop")


@pytest.fixture
def shop(server, tool, name):
    return lambda **options: Shop(server, tool("psql"), name, **options)


def test_a_module_owns_its_database_reaches_no_other_and_leaves_nothing(server, shop, name):
    stack = shop(**OWN)
    for each in ("orders", "billing", "orders"):
        stack.install(each)
    made = "CREATE TABLE t (); SELECT tableowner FROM pg_tables WHERE tablename = 't'"
    assert stack.sql("orders", made) == f"{name}-orders-owner"
    assert "permission denied for database" in stack.sql("orders", "SELECT 1", f"{name}-billing")
    assert "permission denied" in stack.sql("orders", "CREATE DATABASE more")
    assert "permission denied" in stack.sql("orders", "SET ROLE app")
    assert "this stack did not make it" in shop(owner="theirs", **OWN).run("orders/create-login")

    with stack.session("orders"):
        assert [stack.run(f"{each}/create-database", "onDelete") for each in ("orders", "billing")] == ["ok", "ok"]
    assert server.sql(f"SELECT rolname FROM pg_roles WHERE starts_with(rolname, '{name}')") == []


def test_an_existing_database_is_handed_over_while_the_old_pods_go_on(server, shop, name):
    old, new = shop(), shop(**OWN)
    old.install("orders")
    old.install("billing")
    assert old.sql("orders", CONTENTS) == "7"

    assert new.run("orders/create-login") == "ok"
    assert old.sql("orders", "INSERT INTO orders (note) VALUES ('late'); CREATE TABLE late ()") == ""
    assert new.sql("orders", "ALTER TABLE orders ADD more int; SELECT string_agg(note, ' ') FROM orders") == "kept late"
    assert new.run("orders/retire-logins") == "ok"
    assert new.sql("orders", STILL_THE_ADMINISTRATORS) == "extension pgcrypto"
    assert server.sql(f"SELECT datdba::regrole FROM pg_database WHERE datname = '{name}-billing'") == ["app"]


def test_the_old_login_works_until_the_pods_have_the_new_one(server, shop, name):
    first, second, third = (shop(**OWN, rotation=number) for number in range(3))
    first.install("orders")
    first.sql("orders", "CREATE TABLE a (); SET ROLE NONE; CREATE TABLE b ()")
    assert second.run("orders/create-login") == "ok"
    assert [each.sql("orders", "SELECT count(*) FROM a") for each in (first, second)] == ["0", "0"]
    with first.session("orders") as ask:
        assert second.run("orders/retire-logins") == "ok"
        assert "is not permitted to log in" in first.sql("orders", "SELECT 1")
        assert ask("SELECT count(*) FROM a;") == "0"
    third.install("orders")
    assert third.sql("orders", "SELECT count(*) FROM b") == "0"
    assert len(server.sql(f"SELECT rolname FROM pg_roles WHERE starts_with(rolname, '{name}')")) == 2


@pytest.mark.parametrize("light", [False, True])
def test_only_the_jobs_see_the_administrator_and_pods_get_a_login_once_it_works(light):
    orders = module(database=OWN | {"migrate": {}}, cronJobs={"tidy": {"schedule": "@daily"}})
    planned = Planned({"light": light, "postgres": POSTGRES, "modules": {"orders": orders}})
    workload = planned.get("Deployment", "acme" if light else "orders")
    for each in (workload, planned.job("orders/migrate"), planned.get("CronJob", "orders-tidy")):
        assert {use.name for use in keys_used_by(each)} == {"orders-eventstack"}
    for step in ("create-database", "create-login", "retire-logins"):
        assert {use.name for use in keys_used_by(planned.job(f"orders/{step}"))} == {"orders-eventstack-admin"}
    assert "config db" not in str(planned.env(workload["metadata"]["name"]))
    assert "orders/create-login" in planned.waits_for("Secret acme/orders-eventstack")
    assert f"Deployment acme/{workload['metadata']['name']}" in planned.waits_for("orders/retire-logins")


@pytest.mark.parametrize(
    ("stack", "database", "message"),
    [
        ({}, {"role": None, "rotation": 1}, "only a module's own login is rotated"),
        ({}, {"shared": True}, "a shared database cannot be handed"),
        ({}, {"name": "acme-other"}, "the module `other` has this database too"),
        ({"awsServiceAccount": "a", "postgres": POSTGRES | {"awsIam": True}}, {}, "logs in by password"),
    ],
)
def test_mistakes(stack, database, message):
    modules = {"orders": module(database=OWN | database), "other": module(database={})}
    [error] = errors({"postgres": POSTGRES, **stack, "modules": modules})
    assert message in error


def test_after_a_rename_the_database_and_its_roles_are_marked_anew_and_no_others(server, shop, name):
    def comments():
        found = (
            f"SELECT shobj_description(oid, 'pg_database') FROM pg_database WHERE starts_with(datname, '{name}') "
            f"UNION ALL SELECT shobj_description(oid, 'pg_authid') FROM pg_roles WHERE starts_with(rolname, '{name}')"
        )
        return sorted(server.sql(f"SELECT replace(split_part(c, ' for ', 2), ' ', '') FROM ({found}) AS every (c)"))

    old, new, other = (f"platform/dev/StackComponent/{each}" for each in (name, "mall", f"{name}2"))
    shop(owner=old, **OWN).install("orders")
    shop(owner=other).install("billing")
    renamed = shop(owner=new, renamed_to="mall", **OWN)
    assert renamed.run("billing/mark-database") == "ok"
    renamed.install("orders")
    assert comments() == [new, new, f"{new}(ephemeral)", f"{other}(ephemeral)"]
    assert renamed.run("orders/create-database", "onDelete") == "ok"
    assert comments() == [f"{other}(ephemeral)"]
