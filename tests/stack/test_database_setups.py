"""`database.role: own` on databases that others have set up, and behind the real PgBouncer."""

import subprocess

import pytest

from tests.stack.managed_postgres import MAINTENANCE, PASSWORD, pooler, start_server
from tests.stack.test_database_roles import OWN, Shop

TABLE = "CREATE TABLE orders (note text); INSERT INTO orders VALUES ('kept')"
LOOK_UP = """
CREATE SCHEMA IF NOT EXISTS pgbouncer; GRANT USAGE ON SCHEMA pgbouncer TO {0};
CREATE OR REPLACE FUNCTION pgbouncer.look_up(text) RETURNS TABLE (name name, secret text) LANGUAGE sql SECURITY DEFINER
  AS 'SELECT usename, passwd FROM pg_catalog.pg_shadow WHERE usename = $1';
REVOKE ALL ON FUNCTION pgbouncer.look_up FROM PUBLIC; GRANT EXECUTE ON FUNCTION pgbouncer.look_up TO {0}
"""


@pytest.fixture(scope="module")
def server(scope, tool):
    yield from start_server(scope, tool)


class Existing:
    """A database that the administrator's pods use, and a login of someone else's."""

    def __init__(self, server, psql, name):
        self.server, self.psql, self.name = server, psql, name
        self.database, self.other = f"{name}-orders", f"other{name}"
        self.old, self.new = self.shop(), self.shop(**OWN)
        self.old.install("orders")
        server.sql(f"CREATE ROLE {self.other} LOGIN PASSWORD $q${PASSWORD}$q$")

    def shop(self, **options):
        return Shop(self.server, self.psql, self.name, **options)

    def as_superuser(self, statement):
        return self.server.sql(statement, self.database)

    def as_other(self, statement):
        url = f"postgresql://{self.other}@127.0.0.1:{self.server.port}/{self.database}"
        command = [self.psql, "-XAtq", url, "-c", statement]
        done = subprocess.run(command, env={"PGPASSWORD": PASSWORD}, capture_output=True, text=True)
        return done.stderr + done.stdout.strip()

    def rights(self):
        return self.as_superuser(
            "SELECT rolname FROM pg_roles UNION SELECT concat(oid, relowner) FROM pg_class "
            "UNION SELECT concat(oid, datdba, coalesce(datacl, acldefault('d', datdba))) FROM pg_database "
            "UNION SELECT concat(oid, nspowner, nspacl) FROM pg_namespace ORDER BY 1"
        )


@pytest.fixture
def db(server, tool, unique):
    return Existing(server, tool("psql"), unique("shop"))


@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_behind_pgbouncer_old_and_new_pods_work_through_a_handover_and_a_rotation(scope, tool, server, db, mode):
    for database in (MAINTENANCE, db.database):
        server.sql(LOOK_UP.format(db.other), database)
    settings = {"pool_mode": mode, "auth_user": db.other, "auth_query": "SELECT * FROM pgbouncer.look_up($1)"}
    with pooler(scope, tool, server, [db.other], **settings) as url:
        old, new = db.shop(url=url), db.shop(url=url, **OWN)
        assert old.sql("orders", TABLE) == ""
        assert new.run("orders/create-login") == "ok"
        assert [each.sql("orders", "TABLE orders") for each in (old, new)] == ["kept", "kept"]
        assert old.sql("orders", "SHOW lock_timeout") == "0"
        assert new.run("orders/retire-logins") == "ok"
        assert new.sql("orders", "CREATE TABLE later AS SELECT current_user") == ""
    # A pooler that starts afresh has to connect as its `auth_user` again.
    with pooler(scope, tool, server, [db.other], **settings) as url:
        rotated = db.shop(url=url, rotation=1, **OWN)
        assert rotated.run("orders/create-login") == "ok"
        assert rotated.sql("orders", "TABLE later") == f"{db.database}-owner"
        assert rotated.run("orders/retire-logins") == "ok"


def test_a_pooler_that_would_not_let_the_login_in_changes_nothing(scope, tool, server, db):
    db.old.sql("orders", TABLE)
    before = db.rights()
    with pooler(scope, tool, server, ["app"], pool_mode="transaction") as url:
        refusal = db.shop(url=url, **OWN).run("orders/create-login")
        assert db.shop(url=url).sql("orders", "TABLE orders") == "kept"
    assert ("own login cannot get in" in refusal, "`auth_query`" in refusal, db.rights()) == (True, True, before)


@pytest.mark.parametrize("is_granted", [False, True])
def test_a_third_logins_tables_are_refused_until_the_role_may_use_them(db, is_granted):
    db.as_superuser(f"GRANT CREATE ON SCHEMA public TO {db.other}")
    assert db.as_other(TABLE + "; GRANT ALL ON orders TO app" * is_granted) == ""
    before, refusal = db.rights(), db.new.run("orders/create-login")
    assert (f"could not use what belongs to {db.other}: public.orders" in refusal, db.rights()) == (True, before)

    assert db.old.sql("orders", refusal.partition("after: ")[2].splitlines()[0]) == ""
    db.as_other(f'GRANT ALL ON orders TO "{db.database}-owner"')
    db.new.install("orders")
    assert [db.new.sql("orders", "TABLE orders"), db.as_other("TABLE orders")] == ["kept", "kept"]


@pytest.mark.parametrize(
    "set_up",
    [
        "CREATE SCHEMA app",
        """CREATE SCHEMA "a, 'b"; ALTER ROLE app IN DATABASE "{0}" SET search_path = "a, 'b", public""",
        """CREATE SCHEMA shop; ALTER DATABASE "{0}" SET search_path = shop""",
    ],
)
def test_each_login_finds_the_tables_and_has_the_settings_that_the_administrator_had(db, set_up):
    zone = f"""ALTER ROLE app IN DATABASE "{db.database}" SET timezone = 'UTC+3'"""
    assert [db.old.sql("orders", each) for each in (set_up.format(db.database), zone, TABLE)] == ["", "", ""]
    asked = "SELECT note, current_schemas(false), current_setting('timezone') FROM orders"
    before = db.old.sql("orders", asked)
    for shop in (db.new, db.shop(rotation=1, **OWN)):
        shop.install("orders")
        assert shop.sql("orders", asked) == before
    assert before.startswith("kept|")


def test_a_reader_goes_on_getting_new_tables_and_no_more(db):
    defaults = (
        f"ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO {db.other}; "
        "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC"
    )
    assert db.old.sql("orders", defaults) == ""
    db.new.install("orders")
    assert db.new.sql("orders", f"{TABLE}; CREATE FUNCTION one() RETURNS int RETURN 1; SELECT one()") == "1"
    assert db.as_other("TABLE orders") == "kept"
    assert ["permission denied" in db.as_other(each) for each in ("DELETE FROM orders", "SELECT one()")] == [True, True]


def test_a_public_schema_of_the_clouds_own_is_opened_to_the_role_or_refused(db):
    db.as_superuser(f"ALTER SCHEMA public OWNER TO {db.other}; GRANT CREATE ON SCHEMA public TO app")
    db.old.sql("orders", TABLE)
    assert f"belongs to {db.other}: schema public" in db.new.run("orders/create-login")
    db.as_superuser(f"GRANT {db.other} TO app")  # as `azure_pg_admin` is
    db.new.install("orders")
    assert db.new.sql("orders", "ALTER TABLE orders ADD more int; CREATE TABLE later (); TABLE orders") == "kept|"


def test_only_neon_is_sent_the_password_and_no_grant_is_to_a_keyword(server, db):
    def statements(shop):
        server.sql(f"""ALTER DATABASE "{db.database}" SET log_statement = 'all'""")
        start = len(server.log.read_text())
        shop.install("orders")
        assert shop.sql("orders", "SELECT 1") == "1"
        return server.log.read_text()[start:], shop.planned.env("orders")["POSTGRES_PASSWORD"]

    log, password = statements(db.new)
    assert (password in log, "SCRAM-SHA-256$" in log, "TO CURRENT_USER" in log.upper()) == (False, True, False)
    server.sql("CREATE ROLE neon_superuser")
    try:
        log, password = statements(db.shop(rotation=1, **OWN))
    finally:
        server.sql("DROP ROLE neon_superuser")
    assert (password in log, "SCRAM-SHA-256$" in log) == (True, False)
