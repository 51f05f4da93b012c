"""Defines a service: one Deployment or StatefulSet, and the ways to reach it."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WrapValidator, model_validator

from eventstack.dapr.spec import DaprSettings
from eventstack.model.kubernetes.names import Annotations, DnsLabel, Labels, ObjectName, ServiceName, is_dns_subdomain
from eventstack.model.problems import InvalidError
from eventstack.model.sensitive import Sensitive, Text
from eventstack.model.spec import Count, Port, Shape, Spec, satisfying
from eventstack.stack.spec.pods import (
    PROBE_FORMS,
    ExtraPort,
    InitContainer,
    PortName,
    Probe,
    Program,
    ServicePortName,
    WorkloadSettings,
)
from eventstack.stack.spec.values import (
    AbsolutePath,
    DataKey,
    Method,
    Quantity,
    SecretEntry,
    UrlPath,
    VariableName,
    matching,
)


def _is_host(host: str) -> bool:
    return is_dns_subdomain(host.removeprefix("*."))


_HOST = satisfying(_is_host, "a host name", "Write it in lower case, without a scheme, port or path.")
Host = Annotated[Text, _HOST]


class Tls(Spec):
    secret_name: ObjectName | None = Field(default=None, description="By default `<service>-tls`.")


class IngressSpec(Spec):
    class_name: ObjectName | None = Field(default=None, description="The IngressClass.")
    hosts: tuple[Host, ...] = Field(default=(), description="Hosts beside the stack's own.")
    annotations: Annotations = Field(default={}, description="For the Ingress or HTTPRoute.")
    labels: Labels = Field(default={}, description="For the Ingress or HTTPRoute.")
    tls: Tls | None = Field(default=None, description="Serves every host over TLS.")
    parent_refs: tuple[Shape, ...] = Field(
        default=(), description="Gateways to attach to. With any, an HTTPRoute takes the place of the Ingress."
    )


class Route(Spec):
    """For a gateway module, which sees the routes of all services."""

    path: UrlPath = Field(description="A prefix, below the one that the gateway gives the module.")
    name: str | None = Field(default=None, description="A name for the gateway to use.")
    methods: tuple[Method, ...] = Field(default=(), description="By default, all.")
    secured: bool = Field(default=False, description="The service checks callers itself, so the gateway need not.")


class PublishedPath(Spec):
    path: Annotated[str, matching(r"/\S*", "a path such as /orders", "Start it with `/`, and use no space.")] = Field(
        description="A prefix, unless `pathType` says otherwise."
    )
    path_type: Literal["Prefix", "Exact", "ImplementationSpecific"] = Field(
        default="Prefix", description="As in an Ingress. In an HTTPRoute the last is a regular expression."
    )
    hosts: tuple[Annotated[str, _HOST], ...] = Field(default=(), description="In place of all other hosts.")
    annotations: Annotations = Field(default={}, description="For this path alone, merged over those of `ingress`.")
    tls: Tls | None = Field(default=None, description="Merged over that of `ingress`.")
    ingress_name: ObjectName | None = Field(default=None, description="The Ingress or HTTPRoute that has this path.")

    @model_validator(mode="after")
    def _check_plain_path(self) -> Self:
        # ingress-nginx reads a pattern under any type, so one is refused only where the type was left to us.
        is_pattern = set(self.path) & set("*()[]|^$?#") and "path_type" not in self.model_fields_set
        is_odd = is_pattern or "//" in self.path or {".", ".."} & set(self.path.split("/"))
        if is_odd and self.path_type != "ImplementationSpecific":
            raise InvalidError(
                f"{self.path!r} is not a plain path", "For a pattern, add `pathType: ImplementationSpecific`."
            )
        return self


def _expand_path(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


_Path = Annotated[PublishedPath, BeforeValidator(_expand_path, json_schema_input_type=str | PublishedPath)]


class Http(Spec):
    path: UrlPath | None = Field(
        default=None, description="Publishes the service under this prefix, by Ingress or HTTPRoute."
    )
    paths: tuple[_Path, ...] = Field(default=(), description="Further paths to publish, each with its type and hosts.")
    service_port: Port | None = Field(default=None, description="The Service's port, such as 80. By default the pod's.")
    port_name: PortName = Field(default="http", description="The port's name in the pod.")
    service_port_name: ServicePortName = Field(
        default="http", description="Its name on the Service. Empty text leaves it out."
    )
    node_port: Port | None = Field(default=None, description="As in a Service. It needs a `serviceType`.")
    methods: tuple[Method, ...] = Field(default=(), description="The methods that a gateway or HTTPRoute passes on.")
    secured: bool = Field(default=False, description="The service checks callers itself, so a gateway need not.")
    routes: tuple[Route, ...] = Field(default=(), description="Rules for a gateway, ahead of the service's catch-all.")
    internal: bool = Field(default=False, description="Asks gateway modules not to route to this service.")
    info: UrlPath | None = Field(default=None, description="Where the service tells its version, for a gateway.")
    public: bool = Field(
        default=False, description="Network policies admit anyone to the port, as they do with `path`."
    )
    app_protocol: str = Field(default="http", description="For the Service's port. Empty text leaves it out.")
    ingress: IngressSpec | None = Field(default=None, description="Merged over the stack's.")
    ingress_name: ObjectName | None = Field(
        default=None, description="The name of its Ingress or HTTPRoute. By default the service's."
    )

    @property
    def published(self) -> tuple[PublishedPath, ...]:
        return (PublishedPath.model_construct(path=self.path), *self.paths) if self.path else self.paths


class _Mountable(Spec):
    name: ObjectName | None = Field(default=None, description="The object's name. By default `<service>-<key>`.")
    mount: bool = Field(default=False, description="Mounts it read-only at `/config/<key>` or `/secret/<key>`.")
    mount_path: AbsolutePath | None = Field(default=None, description="Mounts it here instead.")

    def object_name(self, owner: str, key: str) -> str:
        return self.name or f"{owner}-{key}"

    def mounted_at(self, default: str) -> str | None:
        return self.mount_path or (default if self.mount else None)


def _refuse_file_reference(value: Any) -> Any:
    if isinstance(value, dict) and "file" in value:
        raise InvalidError("`{file: …}` is a sensitive value", "List the file under `files`, or move it to `secrets`.")
    return value


class ConfigSpec(_Mountable):
    data: dict[DataKey, Annotated[Text, BeforeValidator(_refuse_file_reference)]] = Field(
        default={}, description="Text by key."
    )
    files: tuple[Annotated[str, Field(min_length=1)], ...] = Field(
        default=(), description="Files or folders of them, relative to the project. Each file's name is its key."
    )


class SecretSpec(_Mountable):
    data: dict[DataKey, SecretEntry] = Field(default={}, description="Sensitive values, given or generated.")


_AccessMode = Literal["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"]


class Storage(Spec):
    """A PersistentVolumeClaim for each pod, named `<key>-<service>-<number>`."""

    mount_path: AbsolutePath = Field(description="Where the program and its init containers find it.")
    size: Quantity = Field(description="Such as `10Gi`. It can grow, but not shrink.")
    storage_class_name: ObjectName | None = Field(default=None, description="By default the cluster's.")
    access_modes: tuple[_AccessMode, ...] = Field(
        default=("ReadWriteOnce",), min_length=1, description="As in a claim."
    )
    annotations: Annotations = Field(default={}, description="For the claims.")
    claims: Count = Field(default=1, le=1000, description="How many to keep when there are fewer `replicas`.")


class Ordinals(Spec):
    start: Count = Field(default=0, description="The number of the first pod and of its claims.")


class ClientSettings(Spec):
    scopes: tuple[str, ...] = Field(default=(), description="Such as `ledger:read`.")
    secret: Sensitive | None = Field(default=None, description="By default generated, once.")
    redirect_uris: tuple[Text, ...] = Field(default=(), description="For the authorization code flow.")
    post_logout_redirect_uris: tuple[Text, ...] = Field(default=(), description="Where a logout may lead.")


class OAuthClient(ClientSettings):
    """An auth module registers it."""

    id: str | None = Field(
        default=None, min_length=1, description="By default the name of the module or service that has it."
    )


def _parse_http(value: Any, validate: Callable[[Any], Http | None]) -> Any:
    """`false` is kept, so that it wins over the layers below. Resolving the service turns it into None."""
    return value if value is False else validate({} if value is True else value)


class ServiceSpec(WorkloadSettings, Program):
    selector: Labels = Field(
        default={}, description="The labels that select its pods, for one that is adopted with others."
    )
    container_name: DnsLabel | None = Field(default=None, description="By default the service's name.")
    http: Annotated[Http | None, WrapValidator(_parse_http, json_schema_input_type=Http | bool | None)] = Field(
        default=None, description="Gives it the port `http` and a Service. `false` makes a worker, which has neither."
    )
    service_name: ServiceName | None = Field(default=None, description="Its Service's name. By default its own.")
    service_type: Literal["ClusterIP", "NodePort", "LoadBalancer"] | None = Field(
        default=None, description="The Service's `type`."
    )
    port: Port | None = Field(
        default=None, description="Fixes the port `http`. By default 8080, or from 10001 in light mode."
    )
    listen: VariableName | None = Field(default=None, description="A variable set to `:<port>`, in place of `PORT`.")
    ports: dict[PortName, ExtraPort] = Field(default={}, description="Further ports.")
    liveness: Probe | None = Field(default=None, description=f"{PROBE_FORMS} By default there is none.")
    readiness: Probe | None = Field(default=None, description="Like `liveness`. By default `tcp` for an HTTP service.")
    startup: Probe | None = Field(default=None, description="Like `liveness`. It allows ten minutes.")
    init_containers: tuple[InitContainer, ...] = Field(
        default=(), description="They get the service's variables and mounts."
    )
    configs: dict[DnsLabel, ConfigSpec] = Field(default={}, description="ConfigMaps.")
    secrets: dict[DnsLabel, SecretSpec] = Field(default={}, description="Secrets.")
    storage: dict[DnsLabel, Storage] = Field(
        default={}, description="Volumes that outlive its pods. Makes it a StatefulSet."
    )
    ordinals: Ordinals = Field(default=Ordinals.model_construct(), description="With `storage`, as in a StatefulSet.")
    oauth_client: OAuthClient | None = Field(
        default=None, description="Sets `STACK_CLIENT_ID` and `STACK_CLIENT_SECRET`."
    )
    dapr: DaprSettings | None = Field(default=None, description="Adds Dapr's pod annotations and Service.")
    single: bool = Field(default=False, description="Never two pods: `Recreate`, and no inherited scaling or budget.")
    after: tuple[str, ...] = Field(default=(), description="Services of this module that roll out first.")
    allow_from: tuple[Shape, ...] = Field(default=(), description="Further peers that network policies admit.")
    calls_all: bool = Field(default=False, description="Network policies let it reach every pod, as a gateway needs.")
