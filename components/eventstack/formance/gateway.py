"""The gateway: Caddy, with a route to every HTTP service of the stack."""

import ipaddress
from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from eventstack.formance import caddyfile
from eventstack.formance.caddyfile import METRICS_PORT, ProxyRule, block, caddy_service
from eventstack.formance.groups import variables
from eventstack.formance.module_parts import Config, enabled_module, has_consumers, http, module, url_of
from eventstack.formance.options import GoDuration, ModuleOptions
from eventstack.model.kubernetes.names import DnsLabel
from eventstack.model.problems import InvalidError
from eventstack.model.spec import Spec
from eventstack.stack.definition import ANY_VERSION, Module, ModuleContext, ModuleDefinition, Service
from eventstack.stack.spec.pods import probe_path
from eventstack.stack.spec.service import Http, Route
from eventstack.stack.spec.values import UrlPath, matching

_NESTED_VERSIONS = "v0.1.8-0"
_AUDIT_TO_A_TOPIC = "v2.2.0"
_GLOBAL_METRICS = "v2.3.1"  # Its Caddy is known to have the option outside `servers`.
_AUDIT_PUBLISHER = (
    *(f"PUBLISHER_NATS_{name}" for name in ("ENABLED", "URL", "CLIENT_ID")),
    *(f"PUBLISHER_KAFKA_{name}" for name in ("BROKER", "ENABLED", "TLS_ENABLED")),
    *(f"PUBLISHER_KAFKA_SASL_{name}" for name in ("ENABLED", "USERNAME", "PASSWORD", "MECHANISM", "SCRAM_SHA_SIZE")),
)


def _network(text: str) -> str:
    try:
        if text != "private_ranges":
            ipaddress.ip_network(text.replace("%", " "), strict=False)  # A zone after `%` could be any text.
    except ValueError:
        raise InvalidError(f"{text!r} is not a network", "Write it like `10.0.0.0/8`, or `private_ranges`.") from None
    return text


# Each option allows only text that is one word in a Caddyfile.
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


def _gateway_before_v2(context: ModuleContext) -> Config:
    if context.stack.public_url is None:
        context.findings.error(
            "below v2.0.0-alpha the modules reach the gateway by the public URL, and there is none",
            "Add to the stack: `host: HOST`.",
        )
    return _gateway(context) | {"provides": {"stack": context.stack.public_url}}


def _gateway(context: ModuleContext) -> Config:
    stack, own = context.stack, context.declared.spec
    audits = own.has_topic if "publishes" in own.model_fields_set else has_consumers(context)
    if audits and not context.at_least(_AUDIT_TO_A_TOPIC):
        context.findings.at("version").error(
            "this version sends audit records to a subject that no stream of the stack holds",
            f"Use {_AUDIT_TO_A_TOPIC} or later, or let nothing consume `{context.name}`.",
        )
    exposure = http(public=True, internal=True)
    if stack.spec.host is not None or (stack.spec.ingress and stack.spec.ingress.hosts):
        labels = {"app.kubernetes.io/component": "gateway", "app.kubernetes.io/name": stack.name}
        exposure |= {"path": "/", "ingress": {"labels": labels}}
    env = _audit_variables(context) if audits else {}
    server = caddy_service(context.name, _caddyfile(context, audits), "licence", http=exposure, callsAll=True, env=env)
    return module(context, {context.name: server}, publishes=audits, provides={"stack": url_of(context, context.name)})


def _caddyfile(context: ModuleContext, audits: bool) -> str:
    options: GatewayOptions = context.options
    rules = list(_rules(context))
    cors = [
        "defer",
        f"Access-Control-Allow-Origin {options.cors.origin}",
        "Access-Control-Allow-Methods GET,HEAD,OPTIONS,POST,PUT,PATCH,DELETE",
        *([f"Access-Control-Allow-Headers {','.join(options.cors.headers)}"] if options.cors.headers else []),
        "Access-Control-Max-Age 100",
    ]
    # Caddy answers a preflight itself, because a rule's methods would keep it from the service.
    preflight = [
        *block("@preflight", ["method OPTIONS", "header Access-Control-Request-Method *"]),
        "respond @preflight 204",
    ]
    limited = [rule for rule in rules if rule.methods]
    refusals = [f"@limited {caddyfile.path_matcher(limited)}", 'respond @limited "Method Not Allowed" 405']
    fallback = [*(refusals if limited else []), 'respond "Not Found" 404']
    site = [
        *caddyfile.observability(context),
        *(_audit_block(context) if audits else []),
        *block("handle /api/*", [*block("header", cors), *caddyfile.routes(rules, fallback, preflight)]),
        *block("handle /versions", _versions_block(context)),
    ]
    return caddyfile.render(context, _global_options(context, audits), site, METRICS_PORT)


def _global_options(context: ModuleContext, audits: bool) -> list[str]:
    options: GatewayOptions = context.options
    has_global_metrics = context.at_least(_GLOBAL_METRICS)
    servers = [
        *([] if has_global_metrics else ["metrics"]),
        *(block("timeouts", [f"idle {options.idle_timeout}"]) if options.idle_timeout else []),
        *([f"trusted_proxies static {' '.join(options.trusted_proxies)}"] if options.trusted_proxies else []),
        *(["trusted_proxies_strict"] if options.trusted_proxies_strict else []),
    ]
    return [
        *(["metrics"] if has_global_metrics else []),
        *(block("servers", servers) if servers else []),
        *([f"shutdown_delay {options.shutdown_delay}"] if options.shutdown_delay else []),
        *([f"grace_period {options.shutdown_timeout}"] if options.shutdown_timeout else []),
        "order versions after metrics",
        *(["order audit before handle"] if audits else []),
    ]


def _routed_services(module: Module) -> list[tuple[str, Service, Http]]:
    """Lists each HTTP service with the name in its path prefix, the module's main service first.

    A further service has its own prefix, unless its `routes` take a part of the module's.
    """
    served = [(each, each.spec.http) for each in module.services if each.spec.http and not each.spec.http.internal]
    served.sort(key=lambda pair: (pair[0].key != module.name, bool(pair[1].routes)))
    return [
        (module.name if index == 0 or exposure.routes else service.name, service, exposure)
        for index, (service, exposure) in enumerate(served)
    ]


def _rules(context: ModuleContext) -> Iterator[ProxyRule]:
    def under(name: str, routes: Sequence[Route], upstream: str) -> Iterator[ProxyRule]:
        prefix = f"/api/{name}"
        return (ProxyRule(prefix + route.path.rstrip("/"), route.methods, upstream, prefix) for route in routes)

    taken = set()
    for _, each in sorted(context.modules.items()):
        for name, service, exposure in _routed_services(each):
            catch_all = [] if name in taken else [Route.model_construct(path="/", methods=exposure.methods)]
            yield from under(name, [*exposure.routes, *catch_all], caddyfile.address(service.url))
            taken.add(name)
    for name, upstream in sorted(context.options.upstreams.items()):
        if name in taken:
            context.findings.at("options", "upstreams", name).error("a module is served at this path", "Rename it.")
        yield from under(name, upstream.routes or [Route(path="/")], upstream.address or f"{name}:8080")


def _versions_block(context: ModuleContext) -> list[str]:
    options: GatewayOptions = context.options
    urls: dict[str, str] = {}
    for each in context.modules.values():
        for name, service, exposure in _routed_services(each):
            # A proxy has no probe, and passes the path on to a service that has.
            probes = (probe for one in (service, *each.services) for probe in (one.spec.liveness, one.spec.readiness))
            if exposure.info:
                health = next(filter(None, map(probe_path, probes)), exposure.info)
                urls.setdefault(name, f"{service.url}{exposure.info} {service.url}{health}")
    for name, upstream in options.upstreams.items():
        base = f"http://{upstream.address or f'{name}:8080'}"
        urls[name] = f"{base}/_info {base}{upstream.health}"
    endpoints = []
    for name, pair in sorted(urls.items()):
        endpoints += block(name, [pair]) if context.at_least(_NESTED_VERSIONS) else [f"{name} {pair}"]
    return block(
        "versions", [f'region "{options.region}"', f'env "{options.environment}"', *block("endpoints", endpoints)]
    )


def _audit_variables(context: ModuleContext) -> Config:
    organization, _, stack_id = context.stack.name.partition("-")
    return variables(
        TOPIC_NAME=context.stack.broker.topic(context.name) if context.stack.broker else None,
        ORGANIZATION_ID=organization,
        STACK_ID=stack_id,
        AUTH_ENABLED=enabled_module(context.stack, "auth") is not None or None,
    )


def _audit_block(context: ModuleContext) -> list[str]:
    """Puts each variable in backticks, where nothing is special, because Caddy pastes it in before it parses."""
    broker, auth = context.stack.broker, enabled_module(context.stack, "auth")
    given = broker.variables(context.name, publishes=True, consumes=()) if broker else {}
    names = [*_audit_variables(context), *(name for name in _AUDIT_PUBLISHER if name in given)]
    lines = [f"{name.lower()} `{{${name}}}`" for name in names]
    if auth is not None:
        lines += [f"auth_url {url_of(context, auth)}", "auth_issuer `{$AUTH_ISSUER}`"]
    if "PUBLISHER_NATS_URL" in given:
        lines += ["publisher_nats_max_reconnects 30", "publisher_nats_max_reconnects_wait 2s"]
    return block("audit", [*lines, "auto_provision false"])


GATEWAY = ModuleDefinition({ANY_VERSION: _gateway_before_v2, "v2.0.0-alpha": _gateway}, GatewayOptions)
