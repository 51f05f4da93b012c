"""The gateway: Caddy, with a route to every HTTP service of the stack."""

from collections.abc import Iterator, Sequence

from eventstack.formance import caddyfile
from eventstack.formance.caddyfile import Rule, block
from eventstack.formance.groups import variables
from eventstack.formance.modules.gateway_options import GatewayOptions
from eventstack.formance.modules.shapes import METRICS_PORT, Config, caddy, http, module
from eventstack.formance.neighbours import find, is_read, url_of
from eventstack.stack.definition import ANY_VERSION, Module, ModuleContext, ModuleDefinition, Service
from eventstack.stack.pods.probes import probe_path
from eventstack.stack.spec.service import Http, Route

_NESTED_VERSIONS = "v0.1.8-0"
_AUDIT_TO_A_TOPIC = "v2.2.0"
_GLOBAL_METRICS = "v2.3.1"  # known to be built on a Caddy that has the option outside `servers`
_AUDIT_PUBLISHER = (
    *(f"PUBLISHER_NATS_{name}" for name in ("ENABLED", "URL", "CLIENT_ID")),
    *(f"PUBLISHER_KAFKA_{name}" for name in ("BROKER", "ENABLED", "TLS_ENABLED")),
    *(f"PUBLISHER_KAFKA_SASL_{name}" for name in ("ENABLED", "USERNAME", "PASSWORD", "MECHANISM", "SCRAM_SHA_SIZE")),
)


def _behind_the_public_url(context: ModuleContext) -> Config:
    if context.stack.public_url is None:
        context.findings.error(
            "below v2.0.0-alpha the modules reach the gateway by the public URL, and there is none",
            "Add to the stack: `host: HOST`.",
        )
    return _gateway(context) | {"provides": {"stack": context.stack.public_url}}


def _gateway(context: ModuleContext) -> Config:
    stack, own = context.stack, context.declared.spec
    audits = own.has_topic if "publishes" in own.model_fields_set else is_read(context)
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
    server = caddy(context.name, _caddyfile(context, audits), "licence", http=exposure, callsAll=True, env=env)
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
    # Answered here, because a rule's methods would keep it from the service.
    preflight = [
        *block("@preflight", ["method OPTIONS", "header Access-Control-Request-Method *"]),
        "respond @preflight 204",
    ]
    limited = [rule for rule in rules if rule.methods]
    refusals = [f"@limited {caddyfile.path_matcher(limited)}", 'respond @limited "Method Not Allowed" 405']
    fallback = [*(refusals if limited else []), 'respond "Not Found" 404']
    site = [
        *caddyfile.observability(context),
        *(_audit(context) if audits else []),
        *block("handle /api/*", [*block("header", cors), *caddyfile.routes(rules, fallback, preflight)]),
        *block("handle /versions", _versions(context)),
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


def _routed(module: Module) -> list[tuple[str, Service, Http]]:
    """Each service with the name in its prefix, the module's main service first.

    A further service has its own prefix, unless its `routes` claim a part of the module's.
    """
    served = [(each, each.spec.http) for each in module.services if each.spec.http and not each.spec.http.internal]
    served.sort(key=lambda pair: (pair[0].key != module.name, bool(pair[1].routes)))
    return [
        (module.name if index == 0 or exposure.routes else service.name, service, exposure)
        for index, (service, exposure) in enumerate(served)
    ]


def _rules(context: ModuleContext) -> Iterator[Rule]:
    def under(name: str, routes: Sequence[Route], upstream: str) -> Iterator[Rule]:
        prefix = f"/api/{name}"
        return (Rule(prefix + route.path.rstrip("/"), route.methods, upstream, prefix) for route in routes)

    taken = set()
    for _, each in sorted(context.modules.items()):
        for name, service, exposure in _routed(each):
            catch_all = [] if name in taken else [Route.model_construct(path="/", methods=exposure.methods)]
            yield from under(name, [*exposure.routes, *catch_all], caddyfile.address(service.url))
            taken.add(name)
    for name, upstream in sorted(context.options.upstreams.items()):
        if name in taken:
            context.findings.at("options", "upstreams", name).error("a module is served at this path", "Rename it.")
        yield from under(name, upstream.routes or [Route(path="/")], upstream.address or f"{name}:8080")


def _versions(context: ModuleContext) -> list[str]:
    options: GatewayOptions = context.options
    urls: dict[str, str] = {}
    for each in context.modules.values():
        for name, service, exposure in _routed(each):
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
        AUTH_ENABLED=find(context.stack, "auth") is not None or None,
    )


def _audit(context: ModuleContext) -> list[str]:
    """Caddy pastes a variable in before it parses the file, so each stands in backticks, where nothing is special."""
    broker, auth = context.stack.broker, find(context.stack, "auth")
    given = broker.variables(context.name, publishes=True, consumes=()) if broker else {}
    names = [*_audit_variables(context), *(name for name in _AUDIT_PUBLISHER if name in given)]
    lines = [f"{name.lower()} `{{${name}}}`" for name in names]
    if auth is not None:
        lines += [f"auth_url {url_of(context, auth)}", "auth_issuer `{$AUTH_ISSUER}`"]
    if "PUBLISHER_NATS_URL" in given:
        lines += ["publisher_nats_max_reconnects 30", "publisher_nats_max_reconnects_wait 2s"]
    return block("audit", [*lines, "auto_provision false"])


GATEWAY = ModuleDefinition({ANY_VERSION: _behind_the_public_url, "v2.0.0-alpha": _gateway}, GatewayOptions)
