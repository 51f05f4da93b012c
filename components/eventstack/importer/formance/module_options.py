"""Each module's options, from its object and its Settings."""

from collections.abc import Callable

from pydantic.alias_generators import to_camel

from eventstack.formance.auth import client_secret_name
from eventstack.formance.catalog import CATALOG
from eventstack.formance.payments import TEMPORAL_SINCE, PaymentsWorker
from eventstack.importer.formance.gateway import gateway_options
from eventstack.importer.formance.objects import Resource
from eventstack.importer.formance.source import Config, Source, pruned
from eventstack.model.versions import at_least

_WITH_OWN_CLIENT = ("orchestration", "reconciliation", "transactionplane", "wallets")
SHARED_OPTIONS = {"gracePeriod": "grace_period", "connectionPool": "connection_pool", "checkScopes": "check_scopes"}
"""Those that `catalogs.formance` can set for all modules, each with its field."""


def has_option(module: str, field: str) -> bool:
    return field in CATALOG.modules[module].options.model_fields


def module_options(source: Source, name: str, version: str) -> Config:
    module, settings = source.modules[name], source.settings
    options: Config = {"gracePeriod": settings.text(f"modules.{module.kind[0].lower()}{module.kind[1:]}.grace-period")}
    if has_option(name, "connection_pool"):
        known = ("max-open", "max-idle", "max-idle-time", "max-lifetime")
        pool = settings.fields(f"modules.{name}.database.connection-pool", *known)
        options["connectionPool"] = {
            key: value if key in ("maxOpen", "maxIdle") else str(value) for key, value in pool.items()
        }
    if has_option(name, "check_scopes"):
        own = module.spec.auth
        options["checkScopes"] = settings.flag(f"auth.{name}.check-scopes") or (own and own.check_scopes) or None
        options["readKeySetMaxRetries"] = (own and own.read_key_set_max_retries) or None
    particular = _PARTICULAR[name](source, module) if name in _PARTICULAR else {}
    if name == "payments" and not at_least(version, TEMPORAL_SINCE):
        particular["proxyImage"] = settings.text("caddy.image")
    clients = particular.pop("clients", None)
    return pruned(**particular, **options) | ({"clients": clients} if clients else {})


def _ledger(source: Source, _: Resource) -> Config:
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


def _payments(source: Source, module: Resource) -> Config:
    tuning = {
        to_camel(name): source.settings.number(f"payments.worker.temporal-{name.replace('_', '-')}")
        for name in PaymentsWorker.model_fields
    }
    return {"encryptionKey": _encryption_key(source, module), "worker": tuning}


def _encryption_key(source: Source, module: Resource) -> Config:
    """Always a reference: a generated key could not read the data that exists."""
    title = "payments encryption key"
    if module.spec.encryption_key:
        source.report.note(
            module.place,
            "`encryptionKey` is used, but the operator gives its pods an empty key when this field is set. "
            "Check that it is the key of any existing data.",
        )
        return source.inline(module, title, module.spec.encryption_key)
    if setting := source.settings.find("payments.encryption-key"):
        return source.inline_variable(setting, title, setting.value)
    reference = source.vault.keep(f"{source.name} {title}", None)
    source.report.note(
        module.place,
        "the input has no encryption key, and a new one could not read existing data. "
        f"Supply it as {reference[source.vault.kind]}, or for an empty database remove the option `encryptionKey`.",
    )
    return reference


def _auth(source: Source, module: Resource) -> Config:
    spec, provider = module.spec, None
    key = source.secret_or_inline(module, "auth signing key", spec.signing_key_from_secret, spec.signing_key)
    is_running = bool(source.stack.status.modules)
    if key is None and is_running:
        source.report.note(
            module.place,
            "it signs with the key published in auth's source, so anyone can forge a token. `publishedSigningKey` "
            "keeps issued tokens valid during the takeover; remove it afterwards.",
        )
    elif key is None:
        source.report.note(
            module.place,
            "it signs with the key published in auth's source. A key will be generated, so clients need new tokens.",
        )
    if spec.enable_scopes:
        source.report.note(module.place, "`enableScopes` is left out: only `checkScopes` makes a module check them.")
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


def module_client_ids(source: Source) -> dict[str, str]:
    """By module. The operator draws them at random, and running pods log in with them."""
    ids = {each.name: each.spec.id for each in source.all("AuthClient")}
    names = (name for name in source.modules if name in _WITH_OWN_CLIENT)
    return {name: id_ for name in names if (id_ := ids.get(f"{source.name}-{name}"))}


def own_clients(source: Source) -> list[Resource]:
    """Without those that the operator makes for modules, which are known by name where owners were stripped."""
    generated = {f"{source.name}-{name}" for name in source.modules if name in _WITH_OWN_CLIENT}
    return [each for each in source.all("AuthClient") if not each.is_derived and each.name not in generated]


def _clients(source: Source) -> Config:
    clients: Config = {}
    for client in own_clients(source):
        spec, secret_name = client.spec, f"auth-client-{client.name}"
        if spec.id in clients:
            source.report.gap(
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


def _stargate(source: Source, module: Resource) -> Config:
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


_PARTICULAR: dict[str, Callable[[Source, Resource], Config]] = {
    "auth": _auth,
    "gateway": lambda source, _: gateway_options(source),
    "ledger": _ledger,
    "orchestration": lambda source, _: {
        "maxParallelActivities": source.settings.number("orchestration.max-parallel-activities")
    },
    "payments": _payments,
    "stargate": _stargate,
    "transactionplane": lambda source, _: {"embeddedWorker": source.settings.flag("transactionplane.worker-enabled")},
}
