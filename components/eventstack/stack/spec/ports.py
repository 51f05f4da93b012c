"""A container's ports, and the probes that ask them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, PlainValidator

from eventstack.model.opaque import wrap_outputs
from eventstack.model.problems import InvalidError, did_you_mean
from eventstack.model.spec import Port, Spec, wrong_type
from eventstack.model.urls import refuse_secret
from eventstack.stack.spec.values import matching

PROBE_PATHS = {"default": "/_healthcheck", "legacy": "/_health"}
PROBE_FORMS = "Write `default`, `legacy`, `tcp`, `off`, a path, a URL, or a Kubernetes probe."


def _probe(value: Any) -> Any:
    if value is False:  # what some YAML readers make of `off`
        return "off"
    request = value.get("httpGet") if isinstance(value, Mapping) else {"path": value}
    if isinstance(request, Mapping):
        refuse_secret(request.get("path"), fix="Take it out, or use an `exec` probe that reads a variable.")
    if isinstance(value, Mapping):
        return wrap_outputs(value)
    if not isinstance(value, str):
        raise wrong_type(value, "a probe", PROBE_FORMS)
    if value.startswith(("http://", "https://")):
        try:
            urlsplit(value).port  # noqa: B018
        except ValueError:
            raise InvalidError("the URL's port is not valid", "Use a number from 1 to 65535.") from None
    elif not value.startswith("/") and value not in (kinds := (*PROBE_PATHS, "tcp", "off")):
        raise InvalidError(f"{value!r} is not a kind of probe", did_you_mean(value, kinds) or PROBE_FORMS)
    return value


Probe = Annotated[
    str | dict[str, Any], PlainValidator(_probe, json_schema_input_type=str | Literal[False] | dict[str, Any])
]
PortName = Annotated[
    str,
    matching(
        r"(?!http$)(?=.*[a-z])(?=.{1,15}$)[a-z0-9]+(-[a-z0-9]+)*",
        "a name for a further port",
        "Use up to 15 lower-case letters, digits and hyphens. The port `http` is set by `port`.",
    ),
]


class ExtraPort(Spec):
    port: Port = Field(description="The number in the pod.")
    service_port: Port | None = Field(default=None, description="The number on the Service. By default the same.")
    node_port: Port | None = Field(default=None, description="As in a Service. It needs a `serviceType`.")
    protocol: Literal["TCP", "UDP"] = Field(default="TCP", description="As in a container.")
    service: bool = Field(default=True, description="Whether the Service has it too.")
