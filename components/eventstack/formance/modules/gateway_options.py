"""The gateway's options. Each allows only text that is one word in a Caddyfile."""

import ipaddress
from typing import Annotated

from pydantic import AfterValidator, Field

from eventstack.formance.options import GoDuration, ModuleOptions
from eventstack.model.kubernetes.names import DnsLabel
from eventstack.model.problems import InvalidError
from eventstack.model.spec import Spec
from eventstack.stack.spec.service import Route
from eventstack.stack.spec.values import UrlPath, matching


def _network(text: str) -> str:
    try:
        if text != "private_ranges":
            ipaddress.ip_network(text.replace("%", " "), strict=False)  # a zone after `%` could be any text
    except ValueError:
        raise InvalidError(f"{text!r} is not a network", "Write it like `10.0.0.0/8`, or `private_ranges`.") from None
    return text


_Word = Annotated[str, matching(r"[-\w.]+", "a single word", "Use letters, digits, `-`, `_` and `.`.")]
_Header = Annotated[str, matching(r"\*|[-A-Za-z0-9_]+", "a header's name", "Write it like `idempotency-key`.")]
_Origin = Annotated[
    str, matching(r"\*|https?://[-a-z0-9.]+(:[0-9]+)?", "an origin", "Write `*`, or like `https://app.example.com`.")
]
_Address = Annotated[str, matching(r"[-a-z0-9.]+:[0-9]{1,5}", "a host and port", "Write it like `reports:8080`.")]


class Cors(Spec):
    origin: _Origin = Field(default="*", description="The origin whose pages may call the API.")
    headers: tuple[_Header, ...] = Field(
        default=("content-type", "authorization"), description="The headers that they may send."
    )


class Upstream(Spec):
    address: _Address | None = Field(default=None, description="As `host:port`. By default `<name>:8080`.")
    routes: tuple[Route, ...] = Field(
        default=(), description="The only paths and methods that pass. By default all do."
    )
    health: UrlPath = Field(default="/_healthcheck", description="The path that `/versions` checks, beside `/_info`.")


class GatewayOptions(ModuleOptions):
    upstreams: dict[DnsLabel, Upstream] = Field(
        default={}, description="APIs deployed elsewhere, served at `/api/<name>`."
    )
    cors: Cors = Field(default=Cors.model_construct(), description="For calls from browsers.")
    trusted_proxies: tuple[Annotated[str, AfterValidator(_network)], ...] = Field(
        default=(), description="Networks whose `X-Forwarded-*` headers are believed."
    )
    trusted_proxies_strict: bool = Field(default=False, description="Reads `X-Forwarded-For` from the right.")
    idle_timeout: GoDuration | None = Field(default=None, description="How long an idle connection stays open.")
    shutdown_delay: GoDuration | None = Field(
        default=None, description="How long Caddy waits before it begins to stop."
    )
    shutdown_timeout: GoDuration | None = Field(default=None, description="How long it then waits for open requests.")
    region: _Word = Field(default="eu-west-1", description="What `/versions` reports as the region.")
    environment: _Word = Field(default="staging", description="What `/versions` reports as the environment.")
