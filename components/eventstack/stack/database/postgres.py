"""Connects a module to its PostgreSQL server, and creates and drops its database there.

A database's comment names the stack that made it or first used it, and says whether that stack will drop it. Names
reach the SQL as psql variables, so no text of a user's is ever part of the SQL or of the shell command.
"""

import hashlib
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import quote, urlencode

from eventstack.model.merge import merge_specs
from eventstack.model.opaque import Value, concat, derive
from eventstack.model.plan import OWNER
from eventstack.stack.database.roles import own_role
from eventstack.stack.definition import ContainerContext, Module, Stack
from eventstack.stack.spec.module import JobSpec
from eventstack.stack.spec.postgres import PostgresSpec, parse_url
from eventstack.stack.spec.values import Variable, verbatim

CA_FILE = "/etc/eventstack/postgres/ca.crt"
MADE_BY = "Made by Eventstack for "

# psql looks for root certificates only in the first of these files.
# Its own `sslrootcert=system` needs version 16, and refuses `verify-ca`.
_USE_IMAGE_CERTIFICATES = (
    'case "$MAINTENANCE_URI" in *sslmode=verify-*) for roots in ~/.postgresql/root.crt "$SSL_CERT_FILE" '
    "/etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; "
    'do [ -f "$roots" ] && export PGSSLROOTCERT="${PGSSLROOTCERT:-$roots}"; done;; esac; '
)


def server_of(stack: Stack, module: Module) -> PostgresSpec | None:
    """Returns None if the module has no database, or the config names no server."""
    shared, own = stack.spec.postgres, module.spec.postgres
    server = merge_specs(PostgresSpec, shared, own) if shared and own else own or shared
    return server if module.spec.database is not None and server is not None and server.url is not None else None


def check_databases(stack: Stack, modules: Mapping[str, Module]) -> None:
    users = [module for module in modules.values() if module.spec.database]
    for module in users:
        if module.declared.enabled:
            _check_server(stack, module)
        for other in users if own_role(stack, module) else ():
            if other is not module and stack.database_name(other) == stack.database_name(module):
                module.findings.at("database", "role").error(
                    f"the module `{other.name}` has this database too", "Give each its own, or remove `role`."
                )


def _check_server(stack: Stack, module: Module) -> None:
    server, findings = server_of(stack, module), module.findings
    if server is None:
        findings.error(
            "the module needs a PostgreSQL server",
            "Add to the stack: `postgres: {url: postgresql://USER@HOST:5432, password: {config: NAME}}`.",
        )
        return
    if not creates_database(server) and database_use(stack, module) == "alone":
        # A name that is written out most likely points at another stack's database, while the default one cannot.
        place = findings.at("database")
        report = place.error if module.spec.database and module.spec.database.name else place.warn
        report(
            f"this stack is ephemeral, and no Job creates `{stack.database_name(module)}` or checks whose it is",
            "To use and migrate it all the same, set `database.shared: true`. It is never dropped.",
        )
    is_unchecked = not creates_database(server) and stack.spec.ephemeral
    if own_role(stack, module) and (server.aws_iam or is_unchecked):
        findings.at("database", "role").error(
            "this needs a Job that logs in by password and, in an ephemeral stack, creates the database",
            "Remove `role`, or remove `awsIam` and `createDatabase` from `postgres`.",
        )
    database = module.spec.database
    if database and database.template and not creates_database(server):
        findings.at("database", "template").error(
            "no Job creates this database, so nothing would copy the template",
            "Remove `template`, or remove `awsIam` and `createDatabase` from `postgres`.",
        )
    elif database and database.template == stack.database_name(module):
        findings.at("database", "template").error("a database cannot be a copy of itself", "Name another one.")
    if not server.aws_iam:
        return
    if database and database.extensions:
        findings.at("database", "extensions").error(
            "the Job that creates extensions cannot log in by AWS IAM", "Remove this, and create them beforehand."
        )
    if stack.spec.aws_service_account is None:
        findings.error("`postgres.awsIam` needs a service account", "Add `awsServiceAccount: NAME` to the stack.")
    if server.create_database:
        findings.error(
            "the Job that creates the database cannot log in by AWS IAM",
            "Remove `postgres.createDatabase` and create the database beforehand.",
        )


def creates_database(server: PostgresSpec) -> bool:
    return not server.aws_iam if server.create_database is None else server.create_database


def database_use(stack: Stack, module: Module) -> Literal["alone", "lasting", "shared"]:
    """An ephemeral stack uses its database `alone`. With `shared`, a module uses it whoever made it."""
    if module.spec.database is not None and module.spec.database.shared:
        return "shared"
    return "alone" if stack.spec.ephemeral else "lasting"


def location(url: str, database: str) -> str:
    parsed = parse_url(url)
    return f"{parsed.host}:{parsed.port}/{database}"


def database_id(stack: Stack, module: Module) -> Value:
    """It changes with the server's address and the database's name, so that the Jobs run for a new one too."""
    server = server_of(stack, module)
    id_: Value = derive(
        _digest, server.url if server else "postgresql://none", stack.database_name(module), conceals=True
    )
    return id_


def describe_database(stack: Stack, module: Module) -> dict[str, Any] | None:
    """Returns the module's `DatabaseProperties`, if it has a database."""
    if (server := server_of(stack, module)) is None or (url := server.url) is None:
        return None
    address = location(url, "").rstrip("/") if isinstance(url, str) else f"the server from {url.label}"
    described = {"id": database_id(stack, module), "name": stack.database_name(module), "server": address}
    return described | ({"isEphemeral": True} if stack.spec.ephemeral else {})


def _digest(url: str, database: str) -> str:
    return f"{database}-{hashlib.sha256(location(url, database).encode()).hexdigest()[:8]}"


def postgres_variables(context: ContainerContext) -> Mapping[str, Variable]:
    if (server := server_of(context.stack, context.module)) is None:
        return {}
    if role := own_role(context.stack, context.module):
        server = server.model_copy(update={"username": role.login, "password": role.password})
    return server_variables(server, context.stack.database_name(context.module))


def server_variables(server: PostgresSpec, database: str) -> dict[str, Variable]:
    """The URIs are computed whole, because `$(VAR)` cannot percent-encode a password."""
    username, password = _credentials(server)
    login = (username, password if server.password_in_uri else "")
    values: dict[str, Value] = {
        "POSTGRES_HOST": derive(_url_part, server.url, "host"),
        "POSTGRES_PORT": derive(_url_part, server.url, "port"),
        "POSTGRES_DATABASE": database,
        "POSTGRES_USERNAME": username,
        "POSTGRES_PASSWORD": password,
        "POSTGRES_NO_DATABASE_URI": derive(_server_uri, server.url, *login),
        "POSTGRES_URI": derive(_database_uri, server.url, *login, database, server.ca is not None),
        "PGPASSWORD": "" if server.password_in_uri else password,
        "POSTGRES_AWS_ENABLE_IAM": "true" if server.aws_iam else "",
    }
    return {name: verbatim(value) for name, value in values.items() if value != ""}


def psql_job_spec(stack: Stack, module: Module, sql: str, variables: Mapping[str, Value]) -> JobSpec:
    """The password stays out of the command line, which every process on the node can read."""
    server = server_of(stack, module)
    assert server is not None
    username, password = _credentials(server)
    env = {
        "POSTGRES_DATABASE": stack.database_name(module),
        "MAINTENANCE_URI": psql_uri(server, username, server.maintenance_database),
        "PGPASSWORD": password,
        "PGCONNECT_TIMEOUT": "15",
        "MARK": concat(MADE_BY, OWNER),
        "USE": database_use(stack, module),
        "SQL": sql,
        **variables,
    }
    script = 'printf %s "$SQL" | psql -X -w -v ON_ERROR_STOP=1 -v name="$POSTGRES_DATABASE" -v mark="$MARK" -v use="$USE" -d "$MAINTENANCE_URI"'  # noqa: E501
    if server.ca is None and (not isinstance(server.url, str) or "sslmode=verify-" in server.url):
        script = _USE_IMAGE_CERTIFICATES + script
    pull_policy = stack.spec.jobs.image_pull_policy or stack.spec.workloads.image_pull_policy or "IfNotPresent"
    literal = {name: verbatim(value) for name, value in env.items() if value != ""}
    args = ["sh", "-c", script]
    return JobSpec.model_validate(
        {"image": server.image, "imagePullPolicy": pull_policy, "args": args, "env": literal, "backoffLimit": 1}
    )


def psql_uri(server: PostgresSpec, username: Value, database: str) -> Value:
    uri: Value = derive(_psql_uri, server.url, username, database, server.ca is not None)
    return uri


def _credentials(server: PostgresSpec) -> tuple[Value, Value]:
    username = server.username or derive(_url_part, server.url, "username")
    return username, server.password or derive(_url_part, server.url, "password")


def _url_part(url: str, name: str) -> str:
    return str(getattr(parse_url(url), name))


def _server_uri(url: str, username: str, password: str) -> str:
    parsed = parse_url(url)
    login = quote(username, safe="") + (f":{quote(password, safe='', errors='surrogateescape')}" if password else "")
    host = f"[{parsed.host}]" if ":" in parsed.host else parsed.host
    return f"postgresql://{login}{'@' if login else ''}{host}:{parsed.port}"


def _query(parameters: Mapping[str, str], has_ca: bool) -> str:
    if has_ca:
        parameters = {"sslmode": "verify-full", **parameters, "sslrootcert": CA_FILE}
    return f"?{urlencode(parameters, safe='/', quote_via=quote)}" if parameters else ""


def _database_uri(url: str, username: str, password: str, database: str, has_ca: bool) -> str:
    return f"{_server_uri(url, username, password)}/{database}{_query(parse_url(url).parameters, has_ca)}"


def _psql_uri(url: str, username: str, database: str, has_ca: bool) -> str:
    # psql refuses a parameter that libpq does not know, such as a driver's pool size.
    known = ("ssl", "connect_timeout", "target_session_attrs", "channel_binding", "options")
    parameters = {key: value for key, value in parse_url(url).parameters.items() if key.startswith(known)}
    return f"{_server_uri(url, username, '')}/{quote(database, safe='')}{_query(parameters, has_ca)}"


_FIND = r"""SELECT count(*) = 0 AS missing, coalesce(max(shobj_description(oid, 'pg_database')), '') AS found
FROM pg_database WHERE datname = :'name' \gset
SELECT :'found' IN (:'mark', :'mark' || ' (ephemeral)') AS ours \gset
"""

# An environment without an organization matches any, as in `is_same_owner`. Release 0.1's comments name no environment.
# A database without a comment is marked as in use, where we may, so that the next environment does not take it too.
CREATE_SQL = (
    _FIND
    + r"""SELECT :'mark' || CASE :'use' WHEN 'alone' THEN ' (ephemeral)' ELSE '' END AS wanted,
  coalesce(substring(:'mark' FROM '^Made by Eventstack for ([^/]+/[^/]+)/'), '') AS here,
  coalesce(substring(:'found' FROM '^(?:Made|Used) by Eventstack for ([^/]+/[^/]+)/'), '') AS there \gset
\set template `printf %s "$TEMPLATE"`
SELECT format('CREATE DATABASE %I %s', :'name', 'TEMPLATE ' || quote_ident(nullif(:'template', '')))
WHERE :'missing' \gexec
SELECT format('COMMENT ON DATABASE %I IS %L', :'name', :'wanted')
WHERE :'missing' OR (:'ours' AND :'found' <> :'wanted') \gexec
SELECT format('COMMENT ON DATABASE %I IS %L', :'name', 'Used' || substr(:'mark', 5)) FROM pg_database
WHERE datname = :'name' AND NOT :'missing' AND :'found' = '' AND :'use' = 'lasting'
  AND pg_has_role(datdba, 'USAGE') AND current_setting('transaction_read_only') = 'off' \gexec
SELECT format('DO %L', format('BEGIN RAISE USING MESSAGE = %L, DETAIL = %L, HINT = %L; END', format(refusal, :'name'),
  coalesce('Its comment is: ' || nullif(:'found', ''), 'It has no comment.'),
  format('Set another `database.name`, or `database.shared: true` to use it all the same. '
    'If it is this stack''s own, run: COMMENT ON DATABASE %I IS %L', :'name', :'wanted')))
FROM (SELECT CASE
  WHEN :'missing' OR :'ours' OR :'use' = 'shared' THEN NULL
  WHEN :'use' = 'alone' THEN 'this stack is ephemeral, and did not make the database %I'
  WHEN :'found' LIKE 'Made by Eventstack for % (ephemeral)'
    THEN 'the database %I belongs to an ephemeral stack, which will drop it'
  WHEN :'there' NOT IN ('', :'here', regexp_replace(:'here', '^[^/:]+:', ''))
    AND regexp_replace(:'there', '^[^/:]+:', '') <> :'here' THEN 'the database %I belongs to another environment'
  END) AS verdict (refusal)
WHERE refusal IS NOT NULL \gexec
"""
)

# The database's owner may have set a search path that puts its own functions before the system's.
# A database that already has an extension needs no right to create it.
EXTENSIONS_SQL = r"""\set extensions `printf %s "$EXTENSIONS"`
\connect -reuse-previous=on :"name"
BEGIN; SET LOCAL search_path = pg_catalog, pg_temp;
SELECT format('SET LOCAL search_path = public; CREATE EXTENSION IF NOT EXISTS %I CASCADE', name)
FROM unnest(string_to_array(:'extensions', ',')) AS name \gexec
COMMIT;
"""

DROP_SQL = (
    _FIND
    + r"""\if :ours
DROP DATABASE :"name" WITH (FORCE);
\elif :missing
\else
\o /dev/termination-log
\qecho the database :"name" is kept, because its comment is not :'mark'. If nobody uses it, drop it by hand.
\endif
"""
)
