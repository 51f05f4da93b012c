"""A service: one Deployment, and the ways to reach it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, PlainValidator

from eventstack.core.opaque import wrap_outputs
from eventstack.core.problems import InvalidError, did_you_mean
from eventstack.core.sensitive import Sensitive, Text
from eventstack.core.spec import Port, Shape, Spec, satisfying, wrong_type
from eventstack.core.urls import refuse_secret
from eventstack.dapr.spec import DaprSettings
from eventstack.kube.names import Annotations, DnsLabel, Labels, ObjectName, is_dns_subdomain
from eventstack.stack.spec.pods import InitContainer, Program, WorkloadSettings
from eventstack.stack.spec.values import (
    AbsolutePath,
    DataKey,
    Method,
    SecretEntry,
    UrlPath,
    VariableName,
    matching,
)

PROBE_PATHS = {"default": "/_healthcheck", "legacy": "/_health"}
_PROBE_FORMS = "Write `default`, `legacy`, `tcp`, `off`, a path, a URL, or a Kubernetes probe."


def _probe(value: Any) -> Any:
    if value is False:  # what some YAML readers make of `off`
        return "off"
    request = value.get("httpGet") if isinstance(value, Mapping) else {"path": value}
    if isinstance(request, Mapping):
        refuse_secret(request.get("path"), fix="Take it out, or use an `exec` probe that reads a variable.")
    if isinstance(value, Mapping):
        return wrap_outputs(value)
    if not isinstance(value, str):
        raise wrong_type(value, "a probe", _PROBE_FORMS)
    if value.startswith(("http://", "https://")):
        try:
            urlsplit(value).port  # noqa: B018
        except ValueError:
            raise InvalidError("the URL's port is not valid", "Use a number from 1 to 65535.") from None
    elif not value.startswith("/") and value not in (kinds := (*PROBE_PATHS, "tcp", "off")):
        raise InvalidError(f"{value!r} is not a kind of probe", did_you_mean(value, kinds) or _PROBE_FORMS)
    return value


def _is_host(host: str) -> bool:
    return is_dns_subdomain(host.removeprefix("*."))


Probe = Annotated[
    str | dict[str, Any], PlainValidator(_probe, json_schema_input_type=str | Literal[False] | dict[str, Any])
]
Host = Annotated[Text, satisfying(_is_host, "a host name", "Write it in lower case, without a scheme, port or path.")]
_PortName = Annotated[
    str,
    matching(
        r"(?!http$)(?=.*[a-z])(?=.{1,15}$)[a-z0-9]+(-[a-z0-9]+)*",
        "a name for a further port",
        "Use up to 15 lower-case letters, digits and hyphens. The port `http` is set by `port`.",
    ),
]


class Tls(Spec):
    secret_name: ObjectName | None = Field(None, description="By default `<service>-tls`.")


class IngressSpec(Spec):
    class_name: ObjectName | None = Field(None, description="The IngressClass.")
    hosts: tuple[Host, ...] = Field((), description="Hosts beside the stack's own.")
    annotations: Annotations = Field({}, description="For the Ingress or HTTPRoute.")
    labels: Labels = Field({}, description="For the Ingress or HTTPRoute.")
    tls: Tls | None = Field(None, description="Serves every host over TLS.")
    parent_refs: tuple[Shape, ...] = Field(
        (), description="Gateways to attach to. With any, an HTTPRoute takes the place of the Ingress."
    )


class Route(Spec):
    """For a gateway module, which sees the routes of all services."""

    path: UrlPath = Field(description="A prefix, below the one that the gateway gives the module.")
    name: str | None = Field(None, description="A name for the gateway to use.")
    methods: tuple[Method, ...] = Field((), description="By default, all.")
    secured: bool = Field(False, description="The service checks callers itself, so the gateway need not.")


class Http(Spec):
    path: UrlPath | None = Field(None, description="Publishes the service under this prefix, by Ingress or HTTPRoute.")
    methods: tuple[Method, ...] = Field((), description="The methods that a gateway or HTTPRoute passes on.")
    secured: bool = Field(False, description="The service checks callers itself, so a gateway need not.")
    routes: tuple[Route, ...] = Field((), description="Rules for a gateway, ahead of the service's catch-all.")
    internal: bool = Field(False, description="Asks gateway modules not to route to this service.")
    info: UrlPath | None = Field(None, description="Where the service tells its version, for a gateway.")
    public: bool = Field(False, description="Network policies admit anyone to the port, as they do with `path`.")
    app_protocol: str = Field("http", description="For the Service's port. Empty text leaves it out.")
    ingress: IngressSpec | None = Field(None, description="Merged over the stack's.")


class ExtraPort(Spec):
    port: Port = Field(description="The number, in the pod and on the Service.")
    protocol: Literal["TCP", "UDP"] = Field("TCP", description="As in a container.")
    service: bool = Field(True, description="Whether the Service has it too.")


class _Data(Spec):
    name: ObjectName | None = Field(None, description="The object's name. By default `<service>-<key>`.")
    mount: bool = Field(False, description="Mounts it read-only at `/config/<key>` or `/secret/<key>`.")
    mount_path: AbsolutePath | None = Field(None, description="Mounts it here instead.")


class ConfigSpec(_Data):
    data: dict[DataKey, Text] = Field({}, description="Text by key.")


class SecretSpec(_Data):
    data: dict[DataKey, SecretEntry] = Field({}, description="Sensitive values, given or generated.")


class OAuthClient(Spec):
    """A client whose id is the service's name. An auth module registers it."""

    scopes: tuple[str, ...] = Field((), description="Such as `ledger:read`.")
    secret: Sensitive | None = Field(None, description="By default generated, once.")
    redirect_uris: tuple[Text, ...] = Field((), description="For the authorization code flow.")
    post_logout_redirect_uris: tuple[Text, ...] = Field((), description="Where a logout may lead.")


class ServiceSpec(WorkloadSettings, Program):
    container_name: DnsLabel | None = Field(None, description="By default the service's name.")
    http: Http | None = Field(None, description="Gives it the port `http` and a Service.")
    port: Port | None = Field(None, description="Fixes the port `http`. By default 8080, or from 10001 in light mode.")
    listen: VariableName | None = Field(None, description="A variable set to `:<port>`, in place of `PORT`.")
    ports: dict[_PortName, ExtraPort] = Field({}, description="Further ports.")
    liveness: Probe | None = Field(None, description=f"{_PROBE_FORMS} By default there is none.")
    readiness: Probe | None = Field(None, description="Like `liveness`. By default `tcp` for an HTTP service.")
    startup: Probe | None = Field(None, description="Like `liveness`. It allows ten minutes.")
    init_containers: tuple[InitContainer, ...] = Field((), description="They get the service's variables and mounts.")
    configs: dict[DnsLabel, ConfigSpec] = Field({}, description="ConfigMaps.")
    secrets: dict[DnsLabel, SecretSpec] = Field({}, description="Secrets.")
    oauth_client: OAuthClient | None = Field(None, description="Sets `STACK_CLIENT_ID` and `STACK_CLIENT_SECRET`.")
    dapr: DaprSettings | None = Field(None, description="Adds Dapr's pod annotations and Service.")
    single: bool = Field(False, description="Never two pods: `Recreate`, and no inherited scaling or budget.")
    after: tuple[str, ...] = Field((), description="Services of this module that roll out first.")
    allow_from: tuple[Shape, ...] = Field((), description="Further peers that network policies admit.")
    calls_all: bool = Field(False, description="Network policies let it reach every pod, as a gateway needs.")
