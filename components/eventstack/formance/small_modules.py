"""The modules with short definitions.

Wallets, reconciliation and stargate only call others through the gateway. Webhooks, orchestration and transactionplane
read the stack's events.
"""

from pydantic import Field

from eventstack.formance.groups import variables
from eventstack.formance.module_parts import (
    OLDEST_VERSION,
    Config,
    api,
    database,
    enabled_module,
    module,
    read_and_write,
    require_modules,
    require_temporal,
    service,
    sources_of,
    token_issuers,
    url_of,
)
from eventstack.formance.options import ApiOptions, ModuleOptions, ProtectedOptions
from eventstack.model.sensitive import Sensitive, Text
from eventstack.model.spec import Count
from eventstack.model.urls import PublicUrl
from eventstack.stack.definition import ANY_VERSION, ModuleContext, ModuleDefinition


class StargateOptions(ModuleOptions):
    server_url: PublicUrl = Field(description="The Stargate server, as `host:port`.")
    organization_id: Text = Field(description="The organization that the server knows the stack under.")
    stack_id: Text = Field(description="The stack's id there.")
    issuer: PublicUrl = Field(description="The OpenID provider that issues its tokens.")
    client_id: Text = Field(description="Its client at that provider.")
    client_secret: Sensitive = Field(description="That client's secret.")
    tls: bool = Field(default=True, description="Whether it connects to the server by TLS.")


class OrchestrationOptions(ApiOptions):
    max_parallel_activities: Count = Field(default=10, description="Temporal activities that run at once.")


class TransactionPlaneOptions(ApiOptions):
    embedded_worker: bool = Field(default=False, description="Runs the worker in the API's pods, not in its own.")


def _wallets(context: ModuleContext) -> Config:
    require_modules(context, "gateway", "ledger")
    return module(
        context,
        {context.name: api("protected", "licence", args=["serve"])},
        oauthClient={"scopes": read_and_write("ledger")} if enabled_module(context.stack, "auth") else None,
        dependsOn=token_issuers(context),
    )


def _reconciliation(context: ModuleContext) -> Config:
    require_modules(context, "gateway", "ledger", "payments")
    return module(
        context,
        {context.name: api("protected", "licence", env={"POSTGRES_DATABASE_NAME": "$(POSTGRES_DATABASE)"})},
        database=database(),
        oauthClient={"scopes": ["ledger:read", "payments:read"]},
        dependsOn=token_issuers(context),
    )


def _stargate(context: ModuleContext) -> Config:
    require_modules(context, "gateway")
    options: StargateOptions = context.options
    env = variables(
        ORGANIZATION_ID=options.organization_id,
        STACK_ID=options.stack_id,
        STARGATE_SERVER_URL=options.server_url,
        GATEWAY_URL=url_of(context, enabled_module(context.stack, "gateway") or "gateway"),
        STARGATE_AUTH_CLIENT_ID=options.client_id,
        STARGATE_AUTH_CLIENT_SECRET=options.client_secret,
        STARGATE_AUTH_ISSUER_URL=options.issuer,
        TLS_ENABLED=None if options.tls else False,
    )
    return module(context, {context.name: service("licence", listen="BIND", env=env)})


def _consumer(context: ModuleContext, *scopes: str) -> Config:
    return {
        "database": database(),
        "consumes": {"from": sources_of(context, context.name)},
        "dependsOn": token_issuers(context),
        "oauthClient": {"scopes": scopes} if scopes and enabled_module(context.stack, "auth") else None,
    }


def _webhooks(context: ModuleContext) -> Config:
    if not sources_of(context, context.name):
        context.findings.error(
            "the module needs events to read, and no module publishes any",
            "Add to `modules`: `ledger: {from: formance}`, or a module with `publishes: true`.",
        )
    env = {"WORKER": "true", "STORAGE_POSTGRES_CONN_STRING": "$(POSTGRES_URI)"}
    server = api("protected", "licence", containerName="api", args=["serve"], env=env)
    return module(context, {context.name: server}, **_consumer(context))


def _orchestration(context: ModuleContext) -> Config:
    require_modules(context, "gateway")
    require_temporal(context)
    env = {"POSTGRES_DSN": "$(POSTGRES_URI)"} | variables(
        WORKER=True,
        TEMPORAL_TASK_QUEUE=context.stack.name,
        TEMPORAL_MAX_PARALLEL_ACTIVITIES=context.options.max_parallel_activities,
    )
    server = api("protected", "licence", "temporal", containerName="api", env=env)
    scopes = read_and_write("ledger", "payments", "wallets")
    return module(context, {context.name: server}, publishes=True, **_consumer(context, *scopes))


def _transaction_plane(context: ModuleContext) -> Config:
    require_modules(context, "gateway")
    server = api("protected", args=["serve"])
    is_embedded = context.options.embedded_worker
    if is_embedded:
        services = {context.name: server | {"env": {"WORKER_ENABLED": "true"}}}
    else:
        services = {context.name: server | {"after": ["worker"]}, "worker": service("protected", args=["worker"])}
    consumer = _consumer(context, *read_and_write("ledger", "payments"))
    return module(context, services, "transaction-plane", publishes=True, stopRemovedServices=is_embedded, **consumer)


WALLETS = ModuleDefinition({OLDEST_VERSION: _wallets}, ProtectedOptions)
RECONCILIATION = ModuleDefinition({OLDEST_VERSION: _reconciliation}, ApiOptions)
STARGATE = ModuleDefinition({ANY_VERSION: _stargate}, StargateOptions)
WEBHOOKS = ModuleDefinition({OLDEST_VERSION: _webhooks}, ApiOptions)
ORCHESTRATION = ModuleDefinition({OLDEST_VERSION: _orchestration}, OrchestrationOptions)
TRANSACTION_PLANE = ModuleDefinition({ANY_VERSION: _transaction_plane}, TransactionPlaneOptions)
