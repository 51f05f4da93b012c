"""The config of `eventstack:dapr`, and of a stack service's `dapr` key."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from eventstack.model.kubernetes.names import Annotations, DnsLabel, Labels, ObjectName
from eventstack.model.problems import InvalidError
from eventstack.model.spec import Port, Spec

MAX_APP_ID = 58  # A Service's name has 63 characters, and `-dapr` takes five.
EVERY_APP = "*"


def check_app_id(app_id: str) -> str:
    if not app_id:
        raise InvalidError("an app id cannot be empty", "Name the app.")
    if len(app_id) > MAX_APP_ID:
        raise InvalidError(f"an app id has at most {MAX_APP_ID} characters, and this has {len(app_id)}", "Shorten it.")
    if not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", app_id):
        raise InvalidError(
            "an app id must be usable in a Service's name and as a label",
            "Use lower-case letters, digits and hyphens, with a letter first and no hyphen last.",
        )
    return app_id


def _fits_in_a_list(annotations: dict[str, str]) -> dict[str, str]:
    for key, value in annotations.items():
        if "," in value:
            raise InvalidError(f"the value of `{key}` has a comma, which Dapr reads as a separator", "Remove it.")
    return annotations


def _app_ids(value: Any) -> Any:
    return ([EVERY_APP] if value else []) if isinstance(value, bool) else value


AppId = Annotated[str, AfterValidator(check_app_id)]


class ServiceOptions(Spec):
    labels: Labels = Field(default={}, description="Further labels for the `<app-id>-dapr` Service.")
    app_protocol: bool = Field(
        default=False, description="Declare `appProtocol` on the Service's ports, for a service mesh."
    )
    mtls: bool = Field(
        default=True,
        description="Whether Dapr's mTLS is on. It makes the internal port's `appProtocol` `tls`, not `grpc`.",
    )


class DaprSettings(ServiceOptions):
    """Gives a stack's service a Dapr sidecar and its Service."""

    app_id: AppId | None = Field(default=None, description="By default, the service's name.")
    app_port: Port | None = Field(
        default=None, description="Where the sidecar calls the app. By default, the service's port."
    )
    protocol: Literal["http", "https", "grpc", "grpcs", "h2c"] | None = Field(
        default=None, description="How the sidecar calls the app (`dapr.io/app-protocol`). Dapr's default is `http`."
    )
    configuration: ObjectName | None = Field(
        default=None, description="A Dapr Configuration object (`dapr.io/config`)."
    )
    enable_metrics: bool | None = Field(
        default=None, description="Whether Prometheus scrapes the sidecar. On by default."
    )
    metrics_port: Port | None = Field(default=None, description="The sidecar's metrics port, by default 9090.")
    grpc_port: Port | None = Field(default=None, description="The sidecar's gRPC API port, by default 50001.")
    internal_grpc_port: Port | None = Field(
        default=None,
        description="The port between sidecars, by default 50002. Apps that call each other must agree on it.",
    )
    service_annotations: Annotated[Annotations, AfterValidator(_fits_in_a_list)] = Field(
        default={}, description="Further annotations for the Service (`dapr.io/sidecar-svc-annotations`)."
    )
    annotations: Annotations = Field(
        default={}, description="Further pod annotations, such as `dapr.io/log-level`. The keys above win over them."
    )
    adopt: bool = Field(
        default=False, description="Take the Service over if it exists, such as from the Dapr operator."
    )


class DaprSpec(ServiceOptions):
    """Dapr Services for workloads that belong to no stack."""

    namespaces: tuple[DnsLabel, ...] = Field(default=(), description="Namespaces whose live workloads get Services.")
    manifests: tuple[Annotated[str, Field(min_length=1)], ...] = Field(
        default=(), description="YAML or JSON files, folders of them or patterns, relative to the project."
    )
    default_namespace: DnsLabel = Field(default="default", description="The namespace of a manifest that names none.")
    exclude: tuple[str, ...] = Field(default=(), description="App ids that get no Service from here.")
    adopt: Annotated[tuple[str, ...], BeforeValidator(_app_ids, json_schema_input_type=bool | list[str])] = Field(
        default=(),
        description="App ids whose existing Services are taken over from the Dapr operator, or `true` for all.",
    )
