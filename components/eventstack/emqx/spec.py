"""The config of one entry of `eventstack:emqx`."""

import ipaddress
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainValidator, field_validator, model_validator

from eventstack.model.kubernetes.names import DnsLabel, Labels, QualifiedName, ServiceName
from eventstack.model.problems import InvalidError
from eventstack.model.sensitive import Sensitive, Text, TextOrSensitive
from eventstack.model.spec import Port, Shape, Spec, wrong_type


def check_url(url: str) -> str:
    """Its errors never repeat the URL, which may hold a password."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if "@" in url:
        raise InvalidError("the URL holds credentials", "Move them to `username` and `password`.")
    if not is_valid or re.search(r"[\s?#]", url):
        raise InvalidError("this is not the address of an HTTP API", "Write it like `http://emqx.iot.svc:18083`.")
    return url


def _pattern(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise wrong_type(value, "a listener's name, id or port", "Write it like `tcp-default`, `coap-*` or `1884/UDP`.")
    return str(value)


def _target_port(value: Any) -> int | str:
    if type(value) is int and 1 <= value <= 65535:
        return value
    if isinstance(value, str) and len(value) <= 15 and re.fullmatch(r"(?=.*[a-z])[a-z0-9]+(-[a-z0-9]+)*", value):
        return value
    raise InvalidError("this is no target port", "Write a number from 1 to 65535 without quotes, or a port's name.")


def _network(text: str) -> str:
    try:
        ipaddress.ip_network(text if "/" in text else "", strict=False)
    except ValueError:
        raise InvalidError(f"{text!r} is not a range of addresses", "Write it like `10.0.0.0/8`.") from None
    return text


Pattern = Annotated[str, PlainValidator(_pattern, json_schema_input_type=str | int)]
TargetPort = Annotated[int | str, PlainValidator(_target_port, json_schema_input_type=int | str)]


class EmqxApi(Spec):
    """How to reach EMQX's HTTP API."""

    url: TextOrSensitive = Field(
        description="Such as `http://emqx.iot.svc:18083` (8081 on 4.x). A `*.svc` host is reached through the API "
        "server."
    )
    username: TextOrSensitive | None = Field(
        default=None,
        description="An API key, a 4.x application id or a dashboard user. With `bootstrap`, the line to use.",
    )
    password: Sensitive | None = Field(default=None, description="Its secret or password.")
    bootstrap: Sensitive | None = Field(
        default=None,
        description="In place of `password`: `id:secret` lines, as in the EMQX operator's bootstrap Secret.",
    )
    ca: TextOrSensitive | None = Field(
        default=None, description="PEM certificates to trust in place of the public ones."
    )
    server_name: str | None = Field(
        default=None, description="The name in the server's certificate, if not the URL's host."
    )
    timeout_seconds: Annotated[int, Field(strict=True, ge=1, le=300)] = Field(
        default=5, description="How long one request may take."
    )

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: Any) -> Any:
        return check_url(url) if isinstance(url, str) else url

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if self.bootstrap is not None and self.password is not None:
            raise InvalidError("`password` and `bootstrap` are both set", "Keep one.")
        if self.bootstrap is None and (self.username is None or self.password is None):
            raise InvalidError("EMQX's API needs credentials", "Set `username` and `password`, or `bootstrap`.")
        if isinstance(self.url, str) and self.url.startswith("http:") and (self.ca is not None or self.server_name):
            raise InvalidError("`ca` and `serverName` are for TLS, and the URL has none", "Start it with `https://`.")
        return self


class ListenerChoice(Spec):
    """A pattern is a port's name (`coap-*`), a listener's id (`tcp:default`), a number or `1884/UDP`."""

    include: tuple[Pattern, ...] = Field(
        default=(), description="Expose only the listeners that match. By default, all."
    )
    exclude: tuple[Pattern, ...] = Field(default=(), description="Never expose the listeners that match.")
    admin: bool = Field(default=False, description="Also expose the dashboard and the management API.")


class PortTemplate(Spec):
    """A port that is always there, or without `port`, settings for the listener of this `name`."""

    name: DnsLabel | None = Field(default=None, description="By default, the name of the listener that it leads to.")
    port: Port | None = Field(default=None, description="The Service's port.")
    protocol: Literal["TCP", "UDP", "SCTP"] | None = Field(default=None, description="TCP, or under `udpService`, UDP.")
    target_port: TargetPort | None = Field(
        default=None, description="A number or a container port's name. By default, `port`."
    )
    node_port: Port | None = Field(default=None, description="By default, Kubernetes picks one and keeps it.")
    app_protocol: QualifiedName | None = Field(default=None, description="A hint for meshes and load balancers.")

    @model_validator(mode="after")
    def _check_identity(self) -> Self:
        if self.port is None and (self.name is None or self.protocol or self.target_port):
            raise InvalidError("this entry has no `port`", "Add it, or give only a listener's `name` and a `nodePort`.")
        return self


class ServiceTemplate(Spec):
    """The Service's own settings, under Kubernetes' names."""

    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = Field(
        default="ClusterIP", description="The Service's type."
    )
    labels: Labels = Field(default={}, description="The Service's labels.")
    annotations: dict[QualifiedName, Text] = Field(default={}, description="The Service's annotations.")
    ports: tuple[PortTemplate, ...] = Field(default=(), description="Entries that win over the discovered ports.")
    external_traffic_policy: Literal["Cluster", "Local"] | None = Field(
        default=None, description="`Local` keeps the clients' addresses."
    )
    load_balancer_class: QualifiedName | None = Field(
        default=None, description="Which controller makes the load balancer."
    )
    load_balancer_source_ranges: tuple[Annotated[str, AfterValidator(_network)], ...] = Field(
        default=(), description="The ranges of addresses that may connect."
    )
    session_affinity: Literal["None", "ClientIP"] | None = Field(
        default=None, description="`ClientIP` keeps a client on a pod."
    )
    ip_family_policy: Literal["SingleStack", "PreferDualStack", "RequireDualStack"] | None = Field(
        default=None, description="Whether the Service has both address families."
    )
    ip_families: tuple[Literal["IPv4", "IPv6"], ...] = Field(
        default=(), description="Its families, the primary one first."
    )
    spec: Shape = Field(default={}, description="Any other field of a Service's `spec`, such as `clusterIP`.")

    @property
    def is_external(self) -> bool:
        return self.type != "ClusterIP" or "externalIPs" in self.spec

    @field_validator("spec")
    @classmethod
    def _check_spec(cls, spec: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(spec.keys() & {"selector", *(field.alias for field in cls.model_fields.values())}):
            raise InvalidError(f"`{taken[0]}` has a key of its own", "Move it out of `spec`.")
        return spec


class UdpServiceTemplate(ServiceTemplate):
    """It takes what it does not set from `service`, except `ports` and `spec`."""

    name: ServiceName | None = Field(default=None, description="By default, `<name>-udp`.")


class EmqxSpec(Spec):
    """A Service in front of an EMQX cluster."""

    namespace: DnsLabel = Field(description="The namespace of EMQX's pods, and so of the Service.")
    selector: Labels = Field(description="The labels of EMQX's pods.")
    api: EmqxApi = Field(description="Where the listeners are looked up.")
    listeners: ListenerChoice = Field(default_factory=ListenerChoice, description="Which listeners are exposed.")
    service: ServiceTemplate = Field(default_factory=ServiceTemplate, description="The Service's template.")
    udp_service: UdpServiceTemplate | None = Field(
        default=None, description="Moves the UDP ports to a second Service. `{}` is enough."
    )
    backends: Literal["selector", "pinned"] = Field(
        default="selector",
        description="`pinned` writes the addresses of the pods that are ready now, until the next `up`.",
    )
    on_failure: Literal["error", "keep"] = Field(
        default="error", description="When the look-up fails, `keep` goes on with the last known ports and a warning."
    )
    adopt: bool = Field(default=False, description="Takes over Services that have these names already.")

    @field_validator("selector")
    @classmethod
    def _check_selector(cls, selector: dict[str, str]) -> dict[str, str]:
        if not selector:
            raise InvalidError("an empty selector finds no backends", "Give the pods' labels, such as `{app: emqx}`.")
        return selector
