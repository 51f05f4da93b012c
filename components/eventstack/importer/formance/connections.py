"""Writes the operator's settings for PostgreSQL, the broker, Temporal, OpenTelemetry and registries as config."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote, urlencode

from eventstack.importer.formance.objects import OperatorObject
from eventstack.importer.formance.settings import Setting
from eventstack.importer.formance.source import StackSource, pruned
from eventstack.importer.output import Config
from eventstack.model.passwords import secret_in
from eventstack.stack.definition import Module
from eventstack.stack.modules.images import Image, full_repository, mirrored, split_image

# `urlsplit` would refuse a list of hosts with IPv6 among them. Credentials end at the last `@` before the path.
_URI = re.compile(r"([a-zA-Z][-+.a-zA-Z0-9]*)://(?:([^/?#]*)@)?([^/?#@\s]+)(/[^?#@]*)?(?:\?([^#]*))?")
_HOST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[^:\[\]]+)(:[0-9]*)?")
_DOCKER_HUB = "docker.io"
_BREAKER = ("circuitBreakerEnabled", "circuitBreakerOpenInterval")
_SASL = ("saslUsername", "saslPassword", "saslMechanism", "saslSCRAMSHASize")
_BROKER_PARAMETERS = {"nats": ("replicas", *_BREAKER), "kafka": ("tls", "saslEnabled", *_SASL, *_BREAKER)}


@dataclass(frozen=True, repr=False)
class _SettingUri:
    origin: Setting | OperatorObject
    scheme: str
    username: str
    password: str
    host: str
    path: str
    query: dict[str, str]

    def is_on(self, parameter: str) -> bool:
        return self.query.get(parameter, "").lower() in ("true", "1")


def _read_uri(source: StackSource, origin: Setting | OperatorObject | None, *schemes: str) -> _SettingUri | None:
    """Reads a setting's value, or the status of the object in which the operator has recorded the URI."""
    if origin is None:
        return None
    match = _URI.fullmatch((origin.value if isinstance(origin, Setting) else origin.status.uri).strip())
    if not match or match[1].lower() not in schemes or not all(map(_HOST.fullmatch, match[3].split(","))):
        cause = f"the value is not a URI like `{schemes[0]}://host:port`, with any credentials percent-encoded"
        source.log.unsupported(origin.place, cause, _skip_name(origin))
        return None
    username, _, password = (match[2] or "").partition(":")
    query = dict(reversed(parse_qsl(match[5] or "")))  # The first of a repeated parameter counts.
    return _SettingUri(origin, match[1].lower(), unquote(username), unquote(password), match[3], match[4] or "", query)


def _skip_name(origin: Setting | OperatorObject) -> str:
    return origin.resource.name if isinstance(origin, Setting) else f"{origin.kind}/{origin.name}"


def _refuse_unknown_parts(
    source: StackSource, uri: _SettingUri, known: Collection[str], *, credentials: bool = False
) -> None:
    # After an unencoded `&`, a parameter's name would be a piece of a password.
    may_name = not any("password" in name.lower() for name in uri.query)
    for name in uri.query:
        if name not in known:
            what, skip = (f"its parameter `{name}`", name) if may_name else ("one of its parameters", "parameters")
            source.log.unsupported(uri.origin.place, f"{what} has no equivalent", f"{_skip_name(uri.origin)}?{skip}")
    if uri.username and not credentials:
        source.log.unsupported(
            uri.origin.place, "its credentials have no equivalent", f"{_skip_name(uri.origin)}?credentials"
        )


def _with_query(url: str, parameters: Iterable[tuple[str, str]]) -> str:
    return f"{url}?{urlencode(sorted(parameters), safe='/', quote_via=quote)}".removesuffix("?")


def postgres(source: StackSource, modules: Iterable[str]) -> tuple[Config | None, dict[str, Config]]:
    """Returns the stack's server, and the servers of the modules that have another."""
    servers = {name: _postgres_server(source, uri) for name in modules if (uri := _database_uri(source, name))}
    if not servers:
        return None, {}
    shared = max(servers.values(), key=list(servers.values()).count)
    # A module's server is merged over the stack's, so it would inherit a password that it does not have.
    if any(shared.keys() - server.keys() for server in servers.values()):
        return None, servers
    return shared, {name: server for name, server in servers.items() if server != shared}


def _database_uri(source: StackSource, module: str) -> _SettingUri | None:
    schemes = ("postgresql", "postgres")
    wanted = _read_uri(source, source.settings.find(f"postgres.{module}.uri"), *schemes)
    database = next(
        (each for each in source.of_kind("Database") if each.spec.service == module and each.status.uri), None
    )
    in_use = _read_uri(source, database, *schemes)
    if wanted and in_use and wanted.host != in_use.host:
        source.log.note(
            in_use.origin.place,
            f"the data is on {in_use.host}, because the operator does not follow a change of host. "
            f"The config names that server, not {wanted.host}.",
        )
        return in_use
    return wanted or in_use


def _postgres_server(source: StackSource, uri: _SettingUri) -> Config:
    query = {name: value for name, value in uri.query.items() if name not in ("awsRole", "disableSSLMode")}
    query |= {"sslmode": "disable"} if uri.is_on("disableSSLMode") else {}
    secret, password = query.pop("secret", None), query.pop("password", None) or uri.password
    login = f"{quote(uri.username, safe='')}@" if uri.username and not secret else ""
    address = _with_query(f"postgresql://{login}{uri.host}", query.items())
    module = uri.origin.spec.service if isinstance(uri.origin, OperatorObject) else uri.origin.parts[1]
    title = "postgres" if module == "*" else f"postgres {module}"
    if uri.path.strip("/"):
        source.log.note(
            uri.origin.place, "its path is left out: as with the operator, a database is `<stack>-<module>`."
        )
    server: Config = {"url": source.keep_secret(uri.origin, f"{title} url", address) if secret_in(address) else address}
    if secret:
        server |= {key: source.secret_reference(secret, key) for key in ("username", "password")}
    elif password:
        server["password"] = source.keep_secret(uri.origin, f"{title} password", password)
    return server | pruned(awsIam=bool(source.settings.text("aws.service-account")) or None)


def broker(source: StackSource) -> Config | None:
    recorded = next((each for each in source.of_kind("Broker") if each.status.uri), None)
    if (uri := _read_uri(source, source.settings.find("broker.dsn") or recorded, *_BROKER_PARAMETERS)) is None:
        return None
    _refuse_unknown_parts(source, uri, _BROKER_PARAMETERS[uri.scheme], credentials=uri.scheme == "nats")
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
    if unused := sorted(set(_SASL) & (uri.query.keys() - query.keys())):
        source.log.note(uri.origin.place, f"left out, because SASL is not enabled: {', '.join(unused)}.")
    login: Config = {}
    if password := query.pop("saslPassword", None):
        password_reference = source.keep_variable_secret(uri.origin, "broker password", password)
        login = pruned(username=query.pop("saslUsername", None), password=password_reference)
    elif uri.scheme == "nats" and uri.password:
        login = {"username": uri.username, "password": source.keep_secret(uri.origin, "broker password", uri.password)}
    elif uri.scheme == "nats" and uri.username:
        login = {"token": source.keep_secret(uri.origin, "broker token", uri.username)}
    return {"url": _with_query(f"{uri.scheme}://{uri.host}", query.items()), **login}


def temporal(source: StackSource) -> Config | None:
    if (uri := _read_uri(source, source.settings.find("temporal.dsn"), "temporal")) is None:
        return None
    _refuse_unknown_parts(source, uri, ("secret", "encryptionKeySecret", "initSearchAttributes"))
    tls = {}
    for key, part in (("cert", "crt"), ("key", "key")):
        if secret := uri.query.get("secret"):
            tls[key] = source.secret_reference(secret, f"tls.{part}")
        elif setting := source.settings.find(f"temporal.tls.{part}"):
            tls[key] = source.keep_secret(setting, f"temporal tls {key}", setting.value)
    key_secret = uri.query.get("encryptionKeySecret")
    return pruned(
        address=uri.host,
        namespace=unquote(uri.path[1:]),
        tls=tls,
        encryptionKey=key_secret and source.secret_reference(key_secret, "key"),
        initSearchAttributes=uri.query.get("initSearchAttributes") == "true" or None,
    )


def telemetry(source: StackSource) -> Config:
    config: Config = {}
    attributes: dict[str, str] = {}
    for signal in ("traces", "metrics"):
        if uri := _read_uri(source, source.settings.find(f"opentelemetry.{signal}.dsn"), "grpc", "http", "https"):
            _refuse_unknown_parts(source, uri, ("insecure",))
            config[signal] = pruned(url=f"{uri.scheme}://{uri.host}{uri.path}", insecure=uri.is_on("insecure") or None)
            attributes |= source.settings.pairs(f"opentelemetry.{signal}.resource-attributes")
    return config | pruned(resourceAttributes=attributes)


def images(source: StackSource, modules: Mapping[str, Module]) -> Config:
    """Turns the `registries` Settings into mirrors and pull secrets."""
    named = {service.spec.image or module.spec.image for module in modules.values() for service in module.services}
    repositories = sorted({split_image(image).repository for image in named if image})
    paths = {each: tuple(each.split("/", 1)) if "/" in each else (_DOCKER_HUB, each) for each in repositories}
    creates_databases = any(module.spec.database for module in modules.values())
    registries = {registry for registry, _ in paths.values()} | ({_DOCKER_HUB} if creates_databases else set())
    endpoints, pull_secrets = {}, []
    for registry in sorted(registries):
        if setting := source.settings.find(f'registries."{registry}".endpoint'):
            endpoints[registry], _, query = setting.value.partition("?")
            for name, _, value in (pair.partition("=") for pair in filter(None, query.split(","))):
                if name == "pullSecret":
                    pull_secrets.append(value)
                else:
                    source.settings.refuse(setting, "it has a parameter other than `pullSecret`")
    mirrors = dict(endpoints)
    for repository, (registry, path) in paths.items():
        rewritten = source.settings.text(f'registries."{registry}".images."{path}".rewrite')
        wanted = f"{endpoints.get(registry, registry)}/{rewritten or path}"
        if (rewritten or registry in endpoints) and mirrored(Image(repository, "", ""), mirrors).repository != wanted:
            mirrors[full_repository(repository)] = wanted
    if endpoints and creates_databases and _DOCKER_HUB not in endpoints:
        source.log.note(
            source.stack.place,
            "databases are created by a Job with the image `postgres`, and docker.io has no mirror. "
            "If the cluster cannot pull it, set `postgres.image`, or `postgres.createDatabase: false`.",
        )
    return pruned(mirrors=mirrors, pullSecrets=list(dict.fromkeys(pull_secrets)))
