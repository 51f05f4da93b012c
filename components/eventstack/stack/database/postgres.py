"""A module's PostgreSQL server, as variables and as the Jobs that create and drop its database."""

from collections.abc import Mapping
from urllib.parse import quote, urlencode

from eventstack.model.merge import merge_specs
from eventstack.model.opaque import Value, concat, derive
from eventstack.model.plan import OWNER
from eventstack.stack.database.marks import MADE_BY, Use
from eventstack.stack.database.roles import own_role
from eventstack.stack.definition import ContainerContext, Module, Stack
from eventstack.stack.spec.postgres import PostgresSpec, parse_url
from eventstack.stack.spec.values import Variable, verbatim

CA_FILE = "/etc/eventstack/postgres/ca.crt"

# psql looks only in the first of these. Its own `sslrootcert=system` needs version 16, and refuses `verify-ca`.
_TRUST_THE_IMAGE = (
    'case "$MAINTENANCE_URI" in *sslmode=verify-*) for roots in ~/.postgresql/root.crt "$SSL_CERT_FILE" '
    "/etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; "
    'do [ -f "$roots" ] && export PGSSLROOTCERT="${PGSSLROOTCERT:-$roots}"; done;; esac; '
)


def server_of(stack: Stack, module: Module) -> PostgresSpec | None:
    """None for a module without a database, or with no server named."""
    shared, own = stack.spec.postgres, module.spec.postgres
    server = merge_specs(PostgresSpec, shared, own) if shared and own else own or shared
    return server if module.spec.database is not None and server is not None and server.url is not None else None


def check_server(stack: Stack, module: Module) -> None:
    server, findings = server_of(stack, module), module.findings
    if module.spec.database is not None and server is None:
        findings.error(
            "the module needs a PostgreSQL server",
            "Add to the stack: `postgres: {url: postgresql://USER@HOST:5432, password: {config: NAME}}`.",
        )
    if server is not None and not creates_database(server) and use_of(stack, module) == "alone":
        # A name of its own choosing most likely points at another's; the default one follows the stack's.
        place = findings.at("database")
        report = place.error if module.spec.database and module.spec.database.name else place.warn
        report(
            f"this stack is ephemeral, and no Job creates `{stack.database_name(module)}` or checks whose it is",
            "To use and migrate it all the same, set `database.shared: true`. It is never dropped.",
        )
    is_unchecked = server and not creates_database(server) and stack.spec.ephemeral
    if server and own_role(stack, module) and (server.aws_iam or is_unchecked):
        findings.at("database", "role").error(
            "this needs a Job that logs in by password and, in an ephemeral stack, creates the database",
            "Remove `role`, or remove `awsIam` and `createDatabase` from `postgres`.",
        )
    if server is None or not server.aws_iam:
        return
    if stack.spec.aws_service_account is None:
        findings.error("`postgres.awsIam` needs a service account", "Add `awsServiceAccount: NAME` to the stack.")
    if server.create_database:
        findings.error(
            "the Job that creates the database cannot log in by AWS IAM",
            "Remove `postgres.createDatabase` and create the database beforehand.",
        )


def creates_database(server: PostgresSpec) -> bool:
    return not server.aws_iam if server.create_database is None else server.create_database


def use_of(stack: Stack, module: Module) -> Use:
    if module.spec.database is not None and module.spec.database.shared:
        return "shared"
    return "alone" if stack.spec.ephemeral else "lasting"


def location(url: str, database: str) -> str:
    parsed = parse_url(url)
    return f"{parsed.host}:{parsed.port}/{database}"


def postgres_variables(context: ContainerContext) -> Mapping[str, Variable]:
    if (server := server_of(context.stack, context.module)) is None:
        return {}
    if role := own_role(context.stack, context.module):
        server = server.model_copy(update={"username": role.login, "password": role.password})
    return server_variables(server, context.stack.database_name(context.module))


def server_variables(server: PostgresSpec, database: str) -> dict[str, Variable]:
    """The URIs are computed whole, because `$(VAR)` cannot percent-encode a password."""
    username = server.username or derive(_part, server.url, "username")
    password = server.password or derive(_part, server.url, "password")
    login = (username, password if server.password_in_uri else "")
    values: dict[str, Value] = {
        "POSTGRES_HOST": derive(_part, server.url, "host"),
        "POSTGRES_PORT": derive(_part, server.url, "port"),
        "POSTGRES_DATABASE": database,
        "POSTGRES_USERNAME": username,
        "POSTGRES_PASSWORD": password,
        "POSTGRES_NO_DATABASE_URI": derive(_server_uri, server.url, *login),
        "POSTGRES_URI": derive(_database_uri, server.url, *login, database, server.ca is not None),
        "PGPASSWORD": "" if server.password_in_uri else password,
        "POSTGRES_AWS_ENABLE_IAM": "true" if server.aws_iam else "",
    }
    return {name: verbatim(value) for name, value in values.items() if value != ""}


def psql_container(
    stack: Stack, server: PostgresSpec, database: str, sql: str, use: Use, further: Mapping[str, Value]
) -> dict[str, object]:
    """As config for a Job. The password stays out of the command line, which every process on the node can read."""
    username = server.username or derive(_part, server.url, "username")
    password = server.password or derive(_part, server.url, "password")
    env = {
        "POSTGRES_DATABASE": database,
        "MAINTENANCE_URI": derive(
            _maintenance_uri, server.url, username, server.maintenance_database, server.ca is not None
        ),
        "PGPASSWORD": password,
        "PGCONNECT_TIMEOUT": "15",
        "MARK": concat(MADE_BY, OWNER),
        "USE": use,
        "SQL": sql,
        **further,
    }
    script = 'printf %s "$SQL" | psql -X -w -v ON_ERROR_STOP=1 -v name="$POSTGRES_DATABASE" -v mark="$MARK" -v use="$USE" -d "$MAINTENANCE_URI"'  # noqa: E501
    if server.ca is None and (not isinstance(server.url, str) or "sslmode=verify-" in server.url):
        script = _TRUST_THE_IMAGE + script
    return {
        "image": server.image,
        "imagePullPolicy": stack.spec.jobs.image_pull_policy
        or stack.spec.workloads.image_pull_policy
        or "IfNotPresent",
        "args": ["sh", "-c", script],
        "env": {name: verbatim(value) for name, value in env.items() if value != ""},
        "backoffLimit": 1,
    }


def _part(url: str, name: str) -> str:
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


def _maintenance_uri(url: str, username: str, database: str, has_ca: bool) -> str:
    # psql refuses a parameter that libpq does not know, such as a driver's pool size.
    known = ("ssl", "connect_timeout", "target_session_attrs", "channel_binding", "options")
    parameters = {key: value for key, value in parse_url(url).parameters.items() if key.startswith(known)}
    return f"{_server_uri(url, username, '')}/{quote(database, safe='')}{_query(parameters, has_ca)}"
