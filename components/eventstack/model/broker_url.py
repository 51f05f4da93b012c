"""Reads a broker's URL. No error repeats any of it that could be a credential."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from urllib.parse import unquote

from eventstack.model.problems import InvalidError, choose_from
from eventstack.model.units import go_duration

MAX_REPLICAS = 5

_DEFAULT_PORTS = {"nats": 4222, "tls": 4222, "kafka": 9092}
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?))(?::([0-9]{1,5}))?/?", re.ASCII)
_FORM_FIX = "Write it like `nats://host:4222`, with commas between servers, and percent-encode any credentials."


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class BrokerUrl:
    scheme: str
    addresses: tuple[Address, ...]
    parameters: Mapping[str, str] = field(default_factory=dict, repr=False)
    username: str | None = field(default=None, repr=False)
    """NATS takes a name without a password for a token."""
    password: str | None = field(default=None, repr=False)

    @property
    def hosts(self) -> str:
        return ",".join(map(str, self.addresses))

    @property
    def replicas(self) -> int | None:
        return int(self.parameters["replicas"]) if "replicas" in self.parameters else None

    def is_on(self, parameter: str) -> bool:
        return self.parameters.get(parameter) == "true"

    def without_credentials(self) -> "BrokerUrl":
        """Keeps the key of a SASL credential with an empty value, so that a plan knows that there is one."""
        blanks = {key: "" for key in ("saslUsername", "saslPassword") if key in self.parameters}
        return replace(self, parameters={**self.parameters, **blanks}, username=None, password=None)


def parse_url(text: str) -> BrokerUrl:
    servers, _, query = text.strip().partition("?")
    scheme, separator, servers = servers.partition("://")
    if not separator or scheme not in _DEFAULT_PORTS:
        named = f" `{scheme}`" if separator and re.fullmatch("[a-zA-Z+]{1,12}", scheme) else ""
        raise InvalidError(f"the URL has no known scheme{named}", "Start it with `nats://` or `kafka://`.")
    credentials: set[str] = set()
    addresses: list[Address] = []
    for server in servers.split(","):
        user_info, _, address = server.strip().removeprefix(f"{scheme}://").rpartition("@")
        if user_info and addresses and not credentials:
            # This is most likely a password with a comma, whose first half would be taken for a host.
            raise InvalidError("the URL has credentials only after a comma", _FORM_FIX)
        credentials |= {user_info} - {""}
        addresses.append(_address(address, _DEFAULT_PORTS[scheme]))
    if len(credentials) > 1:
        raise InvalidError("the URL's servers have different credentials", "Give all of them the same.")
    if credentials and scheme == "kafka":
        raise InvalidError("a Kafka URL takes no credentials before the host", "Set `username` and `password`.")
    username, colon, password = next(iter(credentials), "").partition(":")
    return BrokerUrl(
        scheme,
        tuple(dict.fromkeys(addresses)),
        _parameters(scheme, query),
        unquote(username) or None,
        unquote(password) if colon else None,
    )


def _address(text: str, default_port: int) -> Address:
    match = _ADDRESS.fullmatch(text)
    if not match or not 0 < (port := int(match[3] or default_port)) < 65536:
        raise InvalidError("the URL has no valid host and port", _FORM_FIX)
    return Address((match[1] or match[2]).lower(), port)


def _boolean(value: str) -> str:
    if value.lower() not in ("1", "true", "0", "false"):
        raise InvalidError("this is neither true nor false", "Write `true` or `false`.")
    return "true" if value.lower() in ("1", "true") else "false"


def _one_of(*choices: str) -> Callable[[str], str]:
    def check(value: str) -> str:
        if value not in choices:
            raise InvalidError("this is not a known choice", f"Use one of: {', '.join(choices)}.")
        return value

    return check


_Checks = dict[str, Callable[[str], str]]
_BREAKER_PARAMETERS: _Checks = {"circuitBreakerEnabled": _boolean, "circuitBreakerOpenInterval": go_duration}
_NATS_PARAMETERS: _Checks = {**_BREAKER_PARAMETERS, "replicas": _one_of(*map(str, range(1, MAX_REPLICAS + 1)))}
_KAFKA_PARAMETERS: _Checks = {
    **_BREAKER_PARAMETERS,
    "tls": _boolean,
    "saslEnabled": _boolean,
    "saslUsername": str,
    "saslPassword": str,
    "saslMechanism": str,
    "saslSCRAMSHASize": _one_of("256", "512"),
}


def _parameters(scheme: str, query: str) -> dict[str, str]:
    checks = _KAFKA_PARAMETERS if scheme == "kafka" else _NATS_PARAMETERS
    parameters: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        key, equals, value = pair.partition("=")
        if key not in checks:
            # After an unencoded `?` or `&`, the key would be a piece of a password.
            is_safe = equals and re.fullmatch(r"[\w-]{1,40}", key) and "saslPassword" not in parameters
            named = f" `{key}`" if is_safe and "@" not in query else ""
            raise InvalidError(f"the URL has a parameter{named} that {scheme} does not take", choose_from(key, checks))
        if key in parameters:
            raise InvalidError(f"the URL has the parameter `{key}` twice", "Keep one.")
        try:
            parameters[key] = checks[key](unquote(value))
        except InvalidError as error:
            raise InvalidError(f"the URL's parameter `{key}`: {error.cause}", error.fix) from None
    return parameters
