"""A PostgreSQL on loopback such as a cloud offers.

It takes only TLS, its user is no superuser, and that user may not connect to the database `postgres`.
"""

import contextlib
import json
import os
import subprocess
from types import SimpleNamespace
from urllib.parse import quote

from eventstack.stack.database.postgres import CA_FILE
from tests.broker.credentials import write_certificate
from tests.stack.planning import effective_env, expand
from tests.support import free_port

PASSWORD = "p@ss/w'rd$(x)"
MAINTENANCE = "default db?"
# PostgreSQL and PgBouncer refuse to run as root.
_AS_USER = ["unshare", "--user", "--map-user=1000"] if os.geteuid() == 0 else []


def start_server(scope, tool):
    port = free_port()
    folder = scope.folder(f"managed-postgres-{port}")
    authority = write_certificate(folder, "authority", is_authority=True)
    cert, key = write_certificate(folder, "localhost", authority)
    key.chmod(0o600)
    scope.run([*_AS_USER, tool("initdb"), "--no-sync", "--no-locale", "--username=admin", folder / "data"])
    rules = "hostssl all admin 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n"
    (folder / "data" / "pg_hba.conf").write_text(rules)
    options = {"port": port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": "off"}
    options |= {"ssl": "on", "ssl_cert_file": cert, "ssl_key_file": key}
    flags = [f"--{name}={value}" for name, value in options.items()]
    running = scope.start(folder.name, [*_AS_USER, tool("postgres"), "-D", folder / "data", *flags])
    running.wait_until(lambda: "ready to accept connections" in running.log.read_text(), "PostgreSQL to start")

    def sql(statement, database="postgres"):
        return scope.run(
            [tool("psql"), "-XAt", f"postgresql://admin@127.0.0.1:{port}/{quote(database, safe='')}", "-c", statement]
        ).split()

    def run(job, manifests, **further):
        """Runs a Job's own command here, with its variables."""
        spec = json.loads(job["spec"]) if isinstance(job["spec"], str) else job["spec"]
        container = spec["template"]["spec"]["containers"][0]
        variables = effective_env(container, manifests)
        env = {name: str(value).replace(CA_FILE, str(authority[0])) for name, value in variables.items()}
        env |= {"PATH": f"{tool('psql').parent}:{os.defpath}", **further}
        command = [expand(part, variables) for part in container["args"]]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    sql(f"CREATE ROLE app LOGIN CREATEDB CREATEROLE PASSWORD $q${PASSWORD}$q$")
    sql("REVOKE CONNECT ON DATABASE postgres FROM PUBLIC")
    sql(f'CREATE DATABASE "{MAINTENANCE}"')
    yield SimpleNamespace(port=port, sql=sql, run=run, ca=authority[0], log=running.log)
    running.stop()


@contextlib.contextmanager
def pooler(scope, tool, server, users, **settings):
    """A PgBouncer on loopback with one connection for each user and database. `users` have `PASSWORD`."""
    port = free_port()
    folder = scope.folder(f"pgbouncer-{port}")
    (folder / "users").write_text("".join(f'"{user}" "{PASSWORD}"\n' for user in users))
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "default_pool_size": 1}
    settings |= {"auth_type": "scram-sha-256", "auth_file": folder / "users", "server_tls_sslmode": "require"}
    lines = ["[databases]", f"* = host=127.0.0.1 port={server.port}", "[pgbouncer]"]
    (folder / "ini").write_text("\n".join([*lines, *(f"{key} = {value}" for key, value in settings.items()), ""]))
    running = scope.start(folder.name, [*_AS_USER, tool("pgbouncer"), folder / "ini"])
    running.wait_until(lambda: "process up" in running.log.read_text(), "PgBouncer to start")
    try:
        yield f"postgresql://app@127.0.0.1:{port}?sslmode=disable"
    finally:
        running.kill()
