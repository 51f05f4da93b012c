"""The groups of variables that every module gets unless it turns them off."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from eventstack.broker.variables import client_settings
from eventstack.model.opaque import Value, concat, derive
from eventstack.stack.definition import ContainerContext, Module, Stack, VariableGroup
from eventstack.stack.plan.postgres import postgres_variables
from eventstack.stack.spec.module import Urls
from eventstack.stack.spec.stack import Exporter
from eventstack.stack.spec.values import Variable, verbatim


def stack_urls(stack: Stack, modules: Mapping[str, Module]) -> Urls:
    offers = [urls for urls in (stack.spec.urls, *(module.spec.provides for module in modules.values())) if urls]
    base = next((urls.stack for urls in offers if urls.stack), stack.public_url)
    issuer = next((urls.issuer for urls in offers if urls.issuer), None)
    if isinstance(issuer, str) and issuer.startswith("/"):
        issuer = concat(base, issuer) if base else None
    return Urls(stack=base, issuer=issuer)


def stack_variables(context: ContainerContext) -> Mapping[str, Variable]:
    stack, urls = context.stack, stack_urls(context.stack, context.modules)
    values = {
        "STACK": stack.name,
        "DEBUG": _flag(stack.spec.debug or context.settings.debug),
        "DEV": _flag(stack.spec.dev or context.settings.dev),
        "STACK_PUBLIC_URL": stack.public_url,
        "STACK_URL": urls.stack,
        "AUTH_ISSUER": urls.issuer,
    }
    return {name: verbatim(value) for name, value in values.items() if value is not None}


def listen_variables(context: ContainerContext) -> Mapping[str, Variable]:
    service = context.service
    if service is None or service.port is None or not context.is_main:
        return {}
    if service.spec.listen:
        return {service.spec.listen: f":{service.port}"}
    return {} if service.spec.port else {"PORT": str(service.port)}


def telemetry_variables(context: ContainerContext) -> Mapping[str, Variable]:
    telemetry = context.stack.spec.telemetry
    if telemetry is None or not (telemetry.traces or telemetry.metrics):
        return {}
    values: dict[str, Value] = {}
    for signal, exporter in (("TRACES", telemetry.traces), ("METRICS", telemetry.metrics)):
        if exporter is not None:
            values |= _exporter_variables(signal, exporter)
    attributes = sorted(telemetry.resource_attributes.items())
    # The specification's escapes, for the characters that would end a pair.
    escapes = str.maketrans({"%": "%25", ",": "%2C", "=": "%3D"})
    values["OTEL_RESOURCE_ATTRIBUTES"] = ",".join(f"{key}={value.translate(escapes)}" for key, value in attributes)
    values["OTEL_SERVICE_NAME"] = context.service.name if context.service else context.module.name
    return {name: verbatim(value) for name, value in values.items()}


def _exporter_variables(signal: str, exporter: Exporter) -> dict[str, Value]:
    def part(name: str) -> Value:
        value: Value = derive(_collector_part, exporter.url, exporter.insecure, name)
        return value

    return {
        f"OTEL_{signal}": "true",
        f"OTEL_{signal}_EXPORTER": "otlp",
        f"OTEL_{signal}_EXPORTER_OTLP_INSECURE": _flag(exporter.insecure),
        f"OTEL_{signal}_EXPORTER_OTLP_MODE": part("mode"),
        f"OTEL_{signal}_PORT": part("port"),
        f"OTEL_{signal}_ENDPOINT": part("host"),
        f"OTEL_{signal}_EXPORTER_OTLP_ENDPOINT": part("address"),
        f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT": part("url"),
    }


def _collector_part(url: str, insecure: bool, name: str) -> str:
    parts = urlsplit(url)
    port = parts.port or {"grpc": 4317, "http": 4318}.get(parts.scheme, 443)
    address = parts.netloc if parts.port else f"{parts.netloc}:{port}"
    scheme = ("http" if insecure else "https") if parts.scheme == "grpc" else parts.scheme
    return {
        "mode": "grpc" if parts.scheme == "grpc" else "http",
        "port": str(port),
        "host": parts.hostname or "",
        "address": url if parts.path.strip("/") else address,
        "url": f"{scheme}://{address}{parts.path}",
    }[name]


def uses_broker(module: Module) -> bool:
    return uses_topics(module) or module.spec.is_wired


def uses_topics(module: Module) -> bool:
    return module.spec.has_topic or bool(module.spec.consumes and module.spec.consumes.sources)


def broker_variables(context: ContainerContext) -> Mapping[str, Variable]:
    wiring, spec = context.stack.broker, context.module.spec
    if wiring is None or not uses_broker(context.module):
        return {}
    values: dict[str, Value] = {}
    if uses_topics(context.module):
        values |= wiring.variables(
            context.module.name,
            publishes=spec.has_topic,
            consumes=spec.consumes.sources if spec.consumes else (),
            aws_iam=context.stack.spec.aws_service_account is not None,
        )
    if context.module.name in context.stack.links:
        values |= client_settings(wiring.spec, context.stack.links[context.module.name])
    return {name: verbatim(value) for name, value in values.items()}


def client_variables(context: ContainerContext) -> Mapping[str, Variable]:
    if context.service is None or (client := context.service.client) is None:
        return {}
    return {"STACK_CLIENT_ID": verbatim(client.id), "STACK_CLIENT_SECRET": client.secret}


def _flag(value: bool) -> str:
    return "true" if value else "false"


BUILT_IN_GROUPS: Mapping[str, VariableGroup] = {
    "postgres": postgres_variables,
    "listen": listen_variables,
    "telemetry": telemetry_variables,
    "stack": stack_variables,
    "broker": broker_variables,
    "client": client_variables,
}
