"""The operator's URIs for PostgreSQL, the broker, Temporal and OpenTelemetry, as config."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote, urlencode

from eventstack.importer.formance.objects import Resource
from eventstack.importer.formance.settings import Setting
from eventstack.importer.formance.source import Config, Source, pruned
from eventstack.model.urls import secret_in

# Not `urlsplit`, which refuses a list of hosts with IPv6 among them. Credentials end at the last `@` before the path.
_URI = re.compile(r"([a-zA-Z][-+.a-zA-Z0-9]*)://(?:([^/?#]*)@)?([^/?#@\s]+)(/[^?#@]*)?(?:\?([^#]*))?")
_HOST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[^:\[\]]+)(:[0-9]*)?")
_BREAKER = ("circuitBreakerEnabled", "circuitBreakerOpenInterval")
_SASL = ("saslUsername", "saslPassword", "saslMechanism", "saslSCRAMSHASize")
_BROKER_PARAMETERS = {"nats": ("replicas", *_BREAKER), "kafka": ("tls", "saslEnabled", *_SASL, *_BREAKER)}


@dataclass(frozen=True, repr=False)
class _Uri:
    origin: Setting | Resource
    scheme: str
    username: str
    password: str
    host: str
    path: str
    query: dict[str, str]

    def is_on(self, parameter: str) -> bool:
        return self.query.get(parameter, "").lower() in ("true", "1")


def _read(source: Source, origin: Setting | Resource | None, *schemes: str) -> _Uri | None:
    """From a setting's value, or from the status of the object in which the operator has recorded it."""
    if origin is None:
        return None
    match = _URI.fullmatch((origin.value if isinstance(origin, Setting) else origin.status.uri).strip())
    if not match or match[1].lower() not in schemes or not all(map(_HOST.fullmatch, match[3].split(","))):
        cause = f"the value is not a URI like `{schemes[0]}://host:port`, with any credentials percent-encoded"
        source.report.gap(origin.place, cause, _name(origin))
        return None
    username, _, password = (match[2] or "").partition(":")
    query = dict(reversed(parse_qsl(match[5] or "")))  # the first of a repeated parameter counts
    return _Uri(origin, match[1].lower(), unquote(username), unquote(password), match[3], match[4] or "", query)


def _name(origin: Setting | Resource) -> str:
    return origin.resource.name if isinstance(origin, Setting) else f"{origin.kind}/{origin.name}"


def _refuse_the_rest(source: Source, uri: _Uri, known: Collection[str], *, credentials: bool = False) -> None:
    # After an unencoded `&`, a parameter's name would be a piece of a password.
    may_name = not any("password" in name.lower() for name in uri.query)
    for name in uri.query:
        if name not in known:
            what, skip = (f"its parameter `{name}`", name) if may_name else ("one of its parameters", "parameters")
            source.report.gap(uri.origin.place, f"{what} has no equivalent", f"{_name(uri.origin)}?{skip}")
    if uri.username and not credentials:
        source.report.gap(uri.origin.place, "its credentials have no equivalent", f"{_name(uri.origin)}?credentials")


def _with_query(url: str, parameters: Iterable[tuple[str, str]]) -> str:
    return f"{url}?{urlencode(sorted(parameters), safe='/', quote_via=quote)}".removesuffix("?")


def postgres(source: Source, modules: Iterable[str]) -> tuple[Config | None, dict[str, Config]]:
    """The stack's server, and those of the modules that have another."""
    servers = {name: _server(source, uri) for name in modules if (uri := _database_uri(source, name))}
    if not servers:
        return None, {}
    commonest = Counter(map(repr, servers.values())).most_common(1)[0][0]
    shared = next(server for server in servers.values() if repr(server) == commonest)
    # A module's server is merged over the stack's, so it would inherit a password that it does not have.
    if any(shared.keys() - server.keys() for server in servers.values()):
        return None, servers
    return shared, {name: server for name, server in servers.items() if server != shared}


def _database_uri(source: Source, module: str) -> _Uri | None:
    schemes = ("postgresql", "postgres")
    wanted = _read(source, source.settings.find(f"postgres.{module}.uri"), *schemes)
    database = next((each for each in source.all("Database") if each.spec.service == module and each.status.uri), None)
    in_use = _read(source, database, *schemes)
    if wanted and in_use and wanted.host != in_use.host:
        source.report.note(
            in_use.origin.place,
            f"the data is on {in_use.host}, because the operator does not follow a change of host. "
            f"The config names that server, not {wanted.host}.",
        )
        return in_use
    return wanted or in_use


def _server(source: Source, uri: _Uri) -> Config:
    query = {name: value for name, value in uri.query.items() if name not in ("awsRole", "disableSSLMode")}
    query |= {"sslmode": "disable"} if uri.is_on("disableSSLMode") else {}
    secret, password = query.pop("secret", None), query.pop("password", None) or uri.password
    login = f"{quote(uri.username, safe='')}@" if uri.username and not secret else ""
    address = _with_query(f"postgresql://{login}{uri.host}", query.items())
    module = uri.origin.spec.service if isinstance(uri.origin, Resource) else uri.origin.parts[1]
    title = "postgres" if module == "*" else f"postgres {module}"
    if uri.path.strip("/"):
        source.report.note(
            uri.origin.place, "its path is left out: as with the operator, a database is `<stack>-<module>`."
        )
    server: Config = {"url": source.inline(uri.origin, f"{title} url", address) if secret_in(address) else address}
    if secret:
        server |= {key: source.secret(secret, key) for key in ("username", "password")}
    elif password:
        server["password"] = source.inline(uri.origin, f"{title} password", password)
    return server | pruned(awsIam=bool(source.settings.text("aws.service-account")) or None)


def broker(source: Source) -> Config | None:
    recorded = next((each for each in source.all("Broker") if each.status.uri), None)
    if (uri := _read(source, source.settings.find("broker.dsn") or recorded, *_BROKER_PARAMETERS)) is None:
        return None
    _refuse_the_rest(source, uri, _BROKER_PARAMETERS[uri.scheme], credentials=uri.scheme == "nats")
    switches = {
        "tls": uri.is_on("tls"),
        "saslEnabled": uri.is_on("saslEnabled"),
        "circuitBreakerEnabled": uri.query.get("circuitBreakerEnabled") == "true",
    }
    query = {
        name: "true" if name in switches else value
        for name, value in uri.query.items()
        if name in _BROKER_PARAMETERS[uri.scheme] and switches.get(name, name not in _SASL or switches["saslEnabled"])
    }
    if idle := sorted(set(_SASL) & (uri.query.keys() - query.keys())):
        source.report.note(uri.origin.place, f"left out, because SASL is not enabled: {', '.join(idle)}.")
    login: Config = {}
    if password := query.pop("saslPassword", None):
        password_reference = source.inline_variable(uri.origin, "broker password", password)
        login = pruned(username=query.pop("saslUsername", None), password=password_reference)
    elif uri.scheme == "nats" and uri.password:
        login = {"username": uri.username, "password": source.inline(uri.origin, "broker password", uri.password)}
    elif uri.scheme == "nats" and uri.username:
        login = {"token": source.inline(uri.origin, "broker token", uri.username)}
    return {"url": _with_query(f"{uri.scheme}://{uri.host}", query.items()), **login}


def temporal(source: Source) -> Config | None:
    if (uri := _read(source, source.settings.find("temporal.dsn"), "temporal")) is None:
        return None
    _refuse_the_rest(source, uri, ("secret", "encryptionKeySecret", "initSearchAttributes"))
    tls = {}
    for key, part in (("cert", "crt"), ("key", "key")):
        if secret := uri.query.get("secret"):
            tls[key] = source.secret(secret, f"tls.{part}")
        elif setting := source.settings.find(f"temporal.tls.{part}"):
            tls[key] = source.inline(setting, f"temporal tls {key}", setting.value)
    key_secret = uri.query.get("encryptionKeySecret")
    return pruned(
        address=uri.host,
        namespace=unquote(uri.path[1:]),
        tls=tls,
        encryptionKey=key_secret and source.secret(key_secret, "key"),
        initSearchAttributes=uri.query.get("initSearchAttributes") == "true" or None,
    )


def telemetry(source: Source) -> Config:
    config: Config = {}
    attributes: dict[str, str] = {}
    for signal in ("traces", "metrics"):
        if uri := _read(source, source.settings.find(f"opentelemetry.{signal}.dsn"), "grpc", "http", "https"):
            _refuse_the_rest(source, uri, ("insecure",))
            config[signal] = pruned(url=f"{uri.scheme}://{uri.host}{uri.path}", insecure=uri.is_on("insecure") or None)
            attributes |= source.settings.pairs(f"opentelemetry.{signal}.resource-attributes")
    return config | pruned(resourceAttributes=attributes)
