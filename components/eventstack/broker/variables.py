"""The variables and files by which a pod reaches the broker."""

from collections.abc import Mapping, Sequence
from urllib.parse import quote

from eventstack.broker.connection import ConnectionSpec
from eventstack.model.broker_url import BrokerUrl, parse_url
from eventstack.model.opaque import Value, derive

FOLDER = "/var/run/secrets/eventstack/broker"


def credential_files(spec: ConnectionSpec) -> dict[str, tuple[str, Value]]:
    """Each file's path and content, under the variable that names it."""
    ca, cert, key = (spec.tls.ca, spec.tls.cert, spec.tls.key) if spec.tls else (None, None, None)
    files = {
        "PUBLISHER_NATS_NKEY_FILE": ("user.nk", spec.nkey),
        # Formance's client has no setting for the rest, so they have the names that the `nats` command reads.
        "NATS_CREDS": ("user.creds", spec.creds),
        "NATS_CA": ("ca.crt", ca),
        "NATS_CERT": ("tls.crt", cert),
        "NATS_KEY": ("tls.key", key),
    }
    return {name: (f"{FOLDER}/{file}", content) for name, (file, content) in files.items() if content is not None}


def nats_variables(spec: ConnectionSpec, client_id: str) -> dict[str, Value]:
    variables: dict[str, Value | None] = {
        "PUBLISHER_NATS_ENABLED": "true",
        "PUBLISHER_NATS_URL": derive(
            _pod_url, spec.url, spec.username, spec.password, spec.token, spec.tls is not None
        ),
        "PUBLISHER_NATS_CLIENT_ID": client_id,
        **{name: path for name, (path, _) in credential_files(spec).items()},
        "NATS_JETSTREAM_DOMAIN": spec.domain,
        "NATS_INBOX_PREFIX": spec.inbox_prefix,
    }
    return {name: value for name, value in variables.items() if value is not None}


def client_settings(spec: ConnectionSpec, links: Mapping[str, Sequence[str]]) -> dict[str, Value]:
    """For any program, under the names that the `nats` command reads. Each kind of link becomes a list."""
    has_login = spec.password is not None or spec.token is not None
    files = {name: path for name, (path, _) in credential_files(spec).items()}
    variables: dict[str, Value | None] = {
        "NATS_URL": derive(_client_url, spec.url, spec.tls is not None, has_login),
        "NATS_USER": spec.password and (spec.username or derive(lambda text: parse_url(text).username or "", spec.url)),
        "NATS_PASSWORD": spec.password,
        "NATS_TOKEN": spec.token,
        "NATS_NKEY": files.pop("PUBLISHER_NATS_NKEY_FILE", None),
        **files,
        "NATS_JETSTREAM_DOMAIN": spec.domain,
        "NATS_INBOX_PREFIX": spec.inbox_prefix,
        **{f"NATS_{what.upper()}": " ".join(names) or None for what, names in links.items()},
    }
    return {name: value for name, value in variables.items() if value is not None}


def _client_url(text: str, tls: bool, has_login: bool) -> str:
    """Not every client reads a login from the URL, so one is there only where the config has it nowhere else."""
    url = parse_url(text)
    servers = _pod_url(f"nats://{url.hosts}" if has_login else text, None, None, None, tls)
    return servers if "://" in servers else ",".join(f"nats://{address}" for address in url.addresses)


def _pod_url(text: str, username: str | None, password: str | None, token: str | None, tls: bool) -> str:
    url = parse_url(text)
    parts = [token] if token else [username or url.username, password or url.password]
    user_info = ":".join(quote(part, safe="") for part in parts if part)
    if not user_info and not tls:
        return url.hosts
    scheme, login = "tls" if tls else "nats", f"{user_info}@" if user_info else ""
    return ",".join(f"{scheme}://{login}{address}" for address in url.addresses)


def kafka_variables(spec: ConnectionSpec, url: BrokerUrl, *, aws_iam: bool) -> dict[str, Value]:
    def credential(given: Value | None, parameter: str) -> Value | None:
        if given is not None or parameter not in url.parameters:
            return given
        from_url: Value = derive(lambda text, name: parse_url(text).parameters[name], spec.url, parameter)
        return from_url

    variables: dict[str, Value | None] = {
        "ENABLED": "true",
        "BROKER": derive(lambda text: parse_url(text).hosts, spec.url),
        "TLS_ENABLED": "true" if url.is_on("tls") else None,
    }
    if url.is_on("saslEnabled") or spec.password is not None:
        variables |= {
            "SASL_ENABLED": "true",
            "SASL_IAM_ENABLED": "true" if aws_iam else None,
            "SASL_USERNAME": credential(spec.username, "saslUsername"),
            "SASL_PASSWORD": credential(spec.password, "saslPassword"),
            "SASL_MECHANISM": url.parameters.get("saslMechanism"),
            "SASL_SCRAM_SHA_SIZE": url.parameters.get("saslSCRAMSHASize", "512"),
        }
    return {f"PUBLISHER_KAFKA_{name}": value for name, value in variables.items() if value is not None}


def breaker_variables(url: BrokerUrl) -> dict[str, Value]:
    if not url.is_on("circuitBreakerEnabled"):
        return {}
    variables: dict[str, Value] = {"PUBLISHER_CIRCUIT_BREAKER_ENABLED": "true"}
    if interval := url.parameters.get("circuitBreakerOpenInterval"):
        variables["PUBLISHER_CIRCUIT_BREAKER_OPEN_INTERVAL_DURATION"] = interval
    return variables
