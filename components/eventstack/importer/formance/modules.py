"""Writes each module's options from its object and its Settings, and what the operator makes beside the gateway."""

from collections.abc import Callable, Iterator

from pydantic.alias_generators import to_camel

from eventstack.formance.auth import client_secret_name
from eventstack.formance.catalog import CATALOG
from eventstack.formance.payments import TEMPORAL_SINCE, PaymentsWorker
from eventstack.importer.formance.objects import OperatorObject
from eventstack.importer.formance.source import StackSource, pruned
from eventstack.importer.output import Config
from eventstack.model.spec import fields_by_key
from eventstack.model.versions import at_least

_WITH_OWN_CLIENT = ("orchestration", "reconciliation", "transactionplane", "wallets")
SHARED_OPTIONS = ("gracePeriod", "connectionPool", "checkScopes")
"""`catalogs.formance` can set these options for all modules."""


def has_option(module: str, key: str) -> bool:
    return key in fields_by_key(CATALOG.modules[module].options)


def module_options(source: StackSource, name: str, version: str) -> Config:
    module, settings = source.modules[name], source.settings
    options: Config = {"gracePeriod": settings.text(f"modules.{module.kind[0].lower()}{module.kind[1:]}.grace-period")}
    if has_option(name, "connectionPool"):
        known = ("max-open", "max-idle", "max-idle-time", "max-lifetime")
        pool = settings.fields(f"modules.{name}.database.connection-pool", *known)
        options["connectionPool"] = {
            key: value if key in ("maxOpen", "maxIdle") else str(value) for key, value in pool.items()
        }
    if has_option(name, "checkScopes"):
        own = module.spec.auth
        options["checkScopes"] = settings.flag(f"auth.{name}.check-scopes") or (own and own.check_scopes) or None
        options["readKeySetMaxRetries"] = (own and own.read_key_set_max_retries) or None
    own_options = _OWN_OPTIONS[name](source, module) if name in _OWN_OPTIONS else {}
    if name == "payments" and not at_least(version, TEMPORAL_SINCE):
        own_options["proxyImage"] = settings.text("caddy.image")
    clients = own_options.pop("clients", None)
    return pruned(**own_options, **options) | ({"clients": clients} if clients else {})


def _ledger(source: StackSource, _: OperatorObject) -> Config:
    settings = source.settings
    flags = ("features", "numscript", "exporters")
    sizes = ("default_page_size", "max_page_size", "bulk_max_size")
    pipelines = ("pull-interval", "push-retry-period", "sync-period", "logs-page-size")
    return {
        **{f"experimental{name.title()}": settings.flag(f"ledger.experimental-{name}") for name in flags},
        "experimentalNumscriptFlags": settings.items("ledger.experimental-numscript-flags"),
        "disableLedgerScopeOptimization": settings.flag("ledger.disable-ledger-scope-optimization"),
        "schemaEnforcementMode": settings.text("ledger.schema-enforcement-mode"),
        **{to_camel(name): settings.number(f"ledger.api.{name.replace('_', '-')}") for name in sizes},
        "worker": {
            "asyncBlockHasher": settings.fields("ledger.worker.async-block-hasher", "max-block-size", "schedule"),
            "pipelines": settings.fields("ledger.worker.pipelines", *pipelines),
            "bucketCleanup": settings.fields("ledger.worker.bucket-cleanup", "retention-period", "schedule"),
        },
    }


def _payments(source: StackSource, module: OperatorObject) -> Config:
    tuning = {
        to_camel(name): source.settings.number(f"payments.worker.temporal-{name.replace('_', '-')}")
        for name in PaymentsWorker.model_fields
    }
    return {"encryptionKey": _encryption_key(source, module), "worker": tuning}


def _encryption_key(source: StackSource, module: OperatorObject) -> Config:
    """Always returns a reference, because a generated key could not read the data that exists."""
    title = "payments encryption key"
    if module.spec.encryption_key:
        source.log.note(
            module.place,
            "`encryptionKey` is used, but the operator gives its pods an empty key when this field is set. "
            "Check that it is the key of any existing data.",
        )
        return source.keep_secret(module, title, module.spec.encryption_key)
    if setting := source.settings.find("payments.encryption-key"):
        return source.keep_variable_secret(setting, title, setting.value)
    reference = source.vault.keep(f"{source.name} {title}", None)
    source.log.note(
        module.place,
        "the input has no encryption key, and a new one could not read existing data. "
        f"Supply it as {reference[source.vault.kind]}, or for an empty database remove the option `encryptionKey`.",
    )
    return reference


def _auth(source: StackSource, module: OperatorObject) -> Config:
    spec, provider = module.spec, None
    key = source.secret_or_inline(module, "auth signing key", spec.signing_key_from_secret, spec.signing_key)
    is_running = bool(source.stack.status.modules)
    if key is None and is_running:
        source.log.note(
            module.place,
            "it signs with the key published in auth's source, so anyone can forge a token. `publishedSigningKey` "
            "keeps issued tokens valid during the takeover; remove it afterwards.",
        )
    elif key is None:
        source.log.note(
            module.place,
            "it signs with the key published in auth's source. A key will be generated, so clients need new tokens.",
        )
    if spec.enable_scopes:
        source.log.note(module.place, "`enableScopes` is left out: only `checkScopes` makes a module check them.")
    if server := spec.delegated_oidc_server:
        secret = source.secret_or_inline(
            module, "identity provider secret", server.client_secret_from_secret, server.client_secret
        )
        provider = pruned(issuer=server.issuer, clientId=server.client_id, clientSecret=secret)
    published = (key is None and is_running) or None
    return {
        "signingKey": key,
        "publishedSigningKey": published,
        "identityProvider": provider,
        "clients": _clients(source),
    }


def module_client_ids(source: StackSource) -> dict[str, str]:
    """Returns each module's OAuth client id. The operator draws them at random, and running pods log in with them."""
    ids = {each.name: each.spec.id for each in source.of_kind("AuthClient")}
    names = (name for name in source.modules if name in _WITH_OWN_CLIENT)
    return {name: id_ for name in names if (id_ := ids.get(f"{source.name}-{name}"))}


def user_clients(source: StackSource) -> list[OperatorObject]:
    """Leaves out the clients that the operator makes for modules. Their names tell them if owners were stripped."""
    generated = {f"{source.name}-{name}" for name in source.modules if name in _WITH_OWN_CLIENT}
    return [each for each in source.of_kind("AuthClient") if not each.is_derived and each.name not in generated]


def _clients(source: StackSource) -> Config:
    clients: Config = {}
    for client in user_clients(source):
        spec, secret_name = client.spec, f"auth-client-{client.name}"
        if spec.id in clients:
            source.log.unsupported(
                client.place, f"another AuthClient has the id `{spec.id}` too", f"AuthClient/{client.name}"
            )
        clients[spec.id] = pruned(
            description=spec.description,
            public=spec.public or None,
            secret=source.secret_or_inline(client, f"client {spec.id} secret", spec.secret_from_secret, spec.secret),
            scopes=list(spec.scopes),
            redirectUris=list(spec.redirect_uris),
            postLogoutRedirectUris=list(spec.post_logout_redirect_uris),
            secretName=secret_name if secret_name != client_secret_name(source.name, spec.id) else None,
        )
    return clients


def _stargate(source: StackSource, module: OperatorObject) -> Config:
    spec = module.spec
    return {
        "serverUrl": spec.server_url,
        "organizationId": spec.organization_id,
        "stackId": spec.stack_id,
        "issuer": spec.auth.issuer,
        "clientId": spec.auth.client_id,
        "clientSecret": source.secret_or_inline(module, "stargate client secret", None, spec.auth.client_secret),
        "tls": False if spec.tls and spec.tls.disable else None,
    }


def public_address(source: StackSource) -> Config:
    """Returns the stack's `host`, `scheme` and `ingress`."""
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


def _gateway(source: StackSource, module: OperatorObject) -> Config:
    settings = source.settings
    source.log.note(
        module.place,
        "operator v3.9.2 stops the gateway with no delay, so a request may fail in a takeover, as in any of its "
        "rollouts. Eventstack's pods serve on while they leave their Service.",
    )
    proxies = " ".join(settings.items("gateway.caddyfile.trusted-proxies")).split()
    return {
        "trustedProxies": [word for word in proxies if word != "static"],
        "trustedProxiesStrict": settings.flag("gateway.caddyfile.trusted-proxies-strict"),
        "idleTimeout": settings.text("gateway.config.idle-timeout"),
        "shutdownDelay": settings.text("gateway.caddyfile.shutdown-delay"),
        "shutdownTimeout": settings.text("gateway.caddyfile.grace-period"),
        "upstreams": {api.spec.name: _upstream(api) for api in _user_apis(source) if api.spec.rules},
    }


def _user_apis(source: StackSource) -> list[OperatorObject]:
    return [
        api for api in source.of_kind("GatewayHTTPAPI") if not api.is_derived and api.spec.name not in source.modules
    ]


def _upstream(api: OperatorObject) -> Config:
    routes = [{"path": rule.path.rstrip("*") or "/", "methods": list(rule.methods)} for rule in api.spec.rules]
    health = api.spec.health_check_endpoint.lstrip("/")
    return {
        "address": f"{api.spec.name}:8080",
        "routes": [] if routes == [{"path": "/", "methods": []}] else [pruned(**route) for route in routes],
        "health": None if health in ("", "_healthcheck") else f"/{health}",
    }


def gateway_objects(source: StackSource) -> Iterator[Config]:
    """Yields what the operator makes beside the gateway: a Service for each of the user's APIs, and DNS records."""
    for api in source.of_kind("GatewayHTTPAPI"):
        if not api.is_derived and api.spec.name in source.modules:
            source.log.note(api.place, f"left out: the module `{api.spec.name}` brings its own routes.")
    yield from (_service(source, name) for name in dict.fromkeys(api.spec.name for api in _user_apis(source)))
    if (gateway := source.modules.get("gateway")) is not None:
        zones = [zone for zone in ("private", "public") if source.settings.flag(f"gateway.dns.{zone}.enabled")]
        yield from (_dns_endpoint(source, gateway, zone) for zone in zones)


def _service(source: StackSource, name: str) -> Config:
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


def _dns_endpoint(source: StackSource, gateway: OperatorObject, zone: str) -> Config:
    settings, key = source.settings, f"gateway.dns.{zone}"
    names, targets = settings.items(f"{key}.dns-names"), settings.items(f"{key}.targets")
    if not names or not targets:
        source.log.error(gateway.place, f"`{key}.enabled` needs `dns-names` and `targets`", "Add those Settings.")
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


_OWN_OPTIONS: dict[str, Callable[[StackSource, OperatorObject], Config]] = {
    "auth": _auth,
    "gateway": _gateway,
    "ledger": _ledger,
    "orchestration": lambda source, _: {
        "maxParallelActivities": source.settings.number("orchestration.max-parallel-activities")
    },
    "payments": _payments,
    "stargate": _stargate,
    "transactionplane": lambda source, _: {"embeddedWorker": source.settings.flag("transactionplane.worker-enabled")},
}
