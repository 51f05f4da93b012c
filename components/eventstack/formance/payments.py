"""Payments: a proxy before two back ends up to v2, and an API with a Temporal worker from v3."""

from pydantic import Field

from eventstack.formance import caddyfile
from eventstack.formance.caddyfile import METRICS_PORT, caddy_service
from eventstack.formance.groups import variables
from eventstack.formance.module_parts import (
    OLDEST_VERSION,
    Config,
    api,
    database,
    has_consumers,
    http,
    module,
    require_temporal,
    service,
    token_issuers,
    url_of,
)
from eventstack.formance.options import ApiOptions, stack_options
from eventstack.model.sensitive import Sensitive
from eventstack.model.spec import Count, Spec
from eventstack.stack.definition import ModuleContext, ModuleDefinition
from eventstack.stack.modules.images import may_move
from eventstack.stack.spec.values import ImageName

TEMPORAL_SINCE = "v3.0.0"
_PROXY_IMAGE = "docker.io/caddy:2.7.6-alpine"

_HTTP = http(info="/_info", routes=[{"path": "/connectors/webhooks", "methods": ["POST"], "secured": True}])
_CONNECTOR_ROUTES = {
    "/connectors": (),
    "/configs": (),
    "/bank-accounts": ("POST", "PATCH"),
    "/transfer-initiations": ("POST", "DELETE"),
}


class PaymentsWorker(Spec):
    max_concurrent_workflow_task_pollers: Count = Field(default=4, description="Pollers of workflow tasks.")
    max_concurrent_activity_task_pollers: Count = Field(default=4, description="Pollers of activity tasks.")
    max_slots_per_poller: Count = Field(default=10, description="Tasks that run at once, for each poller.")
    max_local_activity_slots: Count = Field(default=50, description="Local activities that run at once.")


class PaymentsOptions(ApiOptions):
    encryption_key: Sensitive | None = Field(
        default=None, description="Encrypts connectors' settings. By default generated."
    )
    worker: PaymentsWorker = Field(default=PaymentsWorker.model_construct(), description="Temporal tuning, from v3.")
    proxy_image: ImageName = Field(default=_PROXY_IMAGE, description="Stock Caddy, for the proxy of v2.")


def _v2(context: ModuleContext) -> Config:
    def back_end(*groups: str, **rest: object) -> Config:
        return service(*groups, http=http(internal=True), liveness="legacy", readiness=None, env=_env(context), **rest)

    proxy = caddy_service(
        context.name,
        _proxy_caddyfile(context),
        "-postgres",
        "-broker",
        metrics=not context.stack.spec.light,  # In a light stack the gateway has this port.
        image=context.options.proxy_image,
        http=_HTTP,
        after=["connectors", "read"],
    )
    services = {
        context.name: proxy if may_move(context.options.proxy_image) else proxy | {"imagePullPolicy": "IfNotPresent"},
        "read": back_end("protected", "-broker", containerName="api", args=["api", "serve"]),
        "connectors": back_end(containerName="connectors", args=["connectors", "serve"], single=True),
    }
    return _payments(context, services)


def _proxy_caddyfile(context: ModuleContext) -> str:
    read, connectors = (caddyfile.address(url_of(context, context.name, key)) for key in ("read", "connectors"))
    rules = [caddyfile.ProxyRule(path, methods, connectors) for path, methods in _CONNECTOR_ROUTES.items()]
    site = [*caddyfile.observability(context), *caddyfile.routes(rules, [f"reverse_proxy {read}"])]
    return caddyfile.render(
        context,
        options=caddyfile.block("servers", ["metrics"]),
        site=site,
        metrics_port=None if context.stack.spec.light else METRICS_PORT,
    )


def _v3(context: ModuleContext) -> Config:
    require_temporal(context)
    shared = stack_options(context.stack)
    payload_key = shared.temporal.encryption_key if shared.temporal else None
    env = _env(context) | variables(
        TEMPORAL_ENCRYPTION_ENABLED=payload_key is not None or None,
        TEMPORAL_ENCRYPTION_KEY=payload_key,
        **{f"TEMPORAL_{name.upper()}": value for name, value in context.options.worker},
    )
    is_enterprise = shared.licence is not None and context.at_least("v3.2.0-beta.0")
    groups = ("protected", "temporal", *(["licence"] if is_enterprise else []))
    services = {
        context.name: api(
            *groups, containerName="payments-api", args=["server"], env=env, http=_HTTP, after=["worker"]
        ),
        "worker": service(*groups, containerName="payments-worker", args=["worker"], env=env),
    }
    if context.at_least("v3.1.0-alpha.1"):
        # An old worker cannot be trusted with a new version's workflows.
        services["worker"]["strategy"] = "Recreate"
    return _payments(context, services, "payments-ee" if is_enterprise else None) | {"stopRemovedServices": True}


def _encryption_key_variable(context: ModuleContext) -> Config:
    return {"CONFIG_ENCRYPTION_KEY": {"secret": f"{context.first_name}-keys", "key": "encryption-key"}}


def _env(context: ModuleContext) -> Config:
    return {"POSTGRES_DATABASE_NAME": "$(POSTGRES_DATABASE)", **_encryption_key_variable(context)}


def _payments(context: ModuleContext, services: dict[str, Config], image: str | None = None) -> Config:
    # A given key goes in the same Secret as a generated one, where it is found again if the option is ever removed.
    key = context.options.encryption_key or {"generate": "password", "encrypts": True}
    return module(
        context,
        services,
        image,
        database=database(env=_encryption_key_variable(context)),
        secrets={"keys": {"data": {"encryption-key": key}}},
        publishes=has_consumers(context),
        dependsOn=token_issuers(context),
    )


PAYMENTS = ModuleDefinition({OLDEST_VERSION: _v2, TEMPORAL_SINCE: _v3}, PaymentsOptions)
