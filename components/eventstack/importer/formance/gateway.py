"""The Gateway, its Settings and the user's GatewayHTTPAPIs, as config."""

from collections.abc import Iterator

from eventstack.importer.formance.objects import Resource
from eventstack.importer.formance.source import Config, Source, pruned


def public_address(source: Source) -> Config:
    """The stack's `host`, `scheme` and `ingress`."""
    gateway, settings = source.modules.get("gateway"), source.settings
    if gateway is None or (ingress := gateway.spec.ingress) is None:
        return {}
    named = (ingress.host, *ingress.hosts, *settings.items("gateway.ingress.hosts"))
    host, *others = [*dict.fromkeys(each.replace("{stack}", source.name) for each in named if each)] or [None]
    has_tls = settings.flag("gateway.ingress.tls.enabled") or ingress.tls is not None
    secret_name = (ingress.tls and ingress.tls.secret_name) or f"{gateway.name}-tls"
    scheme, class_name = ingress.scheme or "https", settings.text("gateway.ingress.class")
    return pruned(
        host=host,
        scheme=None if scheme == ("https" if has_tls else "http") else scheme,
        ingress={
            "className": ingress.ingress_class_name or class_name,
            "hosts": others,
            "tls": {"secretName": secret_name} if has_tls else None,
            "annotations": settings.pairs("gateway.ingress.annotations") | ingress.annotations,
            "labels": settings.pairs("gateway.ingress.labels"),
        },
    )


def gateway_options(source: Source) -> Config:
    settings = source.settings
    source.report.note(
        source.modules["gateway"].place,
        "operator v3.9.2 stops the gateway with no delay, so a request may fail in a takeover, as in any of its "
        "rollouts. Eventstack's pods serve on while they leave their Service.",
    )
    return {
        "trustedProxies": [
            word
            for item in settings.items("gateway.caddyfile.trusted-proxies")
            for word in item.split()
            if word != "static"
        ],
        "trustedProxiesStrict": settings.flag("gateway.caddyfile.trusted-proxies-strict"),
        "idleTimeout": settings.text("gateway.config.idle-timeout"),
        "shutdownDelay": settings.text("gateway.caddyfile.shutdown-delay"),
        "shutdownTimeout": settings.text("gateway.caddyfile.grace-period"),
        "upstreams": {api.spec.name: _upstream(api) for api in _own_apis(source) if api.spec.rules},
    }


def _own_apis(source: Source) -> list[Resource]:
    return [api for api in source.all("GatewayHTTPAPI") if not api.is_derived and api.spec.name not in source.modules]


def _upstream(api: Resource) -> Config:
    routes = [{"path": rule.path.rstrip("*") or "/", "methods": list(rule.methods)} for rule in api.spec.rules]
    health = api.spec.health_check_endpoint.lstrip("/")
    return {
        "address": f"{api.spec.name}:8080",
        "routes": [] if routes == [{"path": "/", "methods": []}] else [pruned(**route) for route in routes],
        "health": None if health in ("", "_healthcheck") else f"/{health}",
    }


def gateway_objects(source: Source) -> Iterator[Config]:
    """What the operator makes beside the gateway itself: a Service for each of the user's APIs, and DNS records."""
    for api in source.all("GatewayHTTPAPI"):
        if not api.is_derived and api.spec.name in source.modules:
            source.report.note(api.place, f"left out: the module `{api.spec.name}` brings its own routes.")
    yield from (_service(source, name) for name in dict.fromkeys(api.spec.name for api in _own_apis(source)))
    if (gateway := source.modules.get("gateway")) is not None:
        zones = [zone for zone in ("private", "public") if source.settings.flag(f"gateway.dns.{zone}.enabled")]
        yield from (_dns_endpoint(source, gateway, zone) for zone in zones)


def _service(source: Source, name: str) -> Config:
    return pruned(
        apiVersion="v1",
        kind="Service",
        metadata={
            "name": name,
            "labels": {"app.kubernetes.io/service-name": name},
            "annotations": source.settings.pairs(f'services."{name}".annotations'),
        },
        spec={
            "selector": {"app.kubernetes.io/name": name},
            "ports": [{"name": "http", "port": 8080, "targetPort": "http"}],
            "trafficDistribution": source.settings.text(f'services."{name}".traffic-distribution'),
        },
    )


def _dns_endpoint(source: Source, gateway: Resource, zone: str) -> Config:
    settings, key = source.settings, f"gateway.dns.{zone}"
    names, targets = settings.items(f"{key}.dns-names"), settings.items(f"{key}.targets")
    if not names or not targets:
        source.report.error(gateway.place, f"`{key}.enabled` needs `dns-names` and `targets`", "Add those Settings.")
    record = pruned(
        recordType=settings.text(f"{key}.record-type") or "CNAME",
        targets=targets,
        providerSpecific=[
            {"name": k, "value": v} for k, v in sorted(settings.pairs(f"{key}.provider-specific").items())
        ],
    )
    return pruned(
        apiVersion="externaldns.k8s.io/v1alpha1",
        kind="DNSEndpoint",
        metadata={"name": f"{gateway.name}-{zone}", "annotations": settings.pairs(f"{key}.annotations")},
        spec={"endpoints": [{"dnsName": name.replace("{stack}", source.name), **record} for name in names]},
    )
