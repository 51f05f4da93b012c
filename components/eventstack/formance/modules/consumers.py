"""The modules that read the stack's events: webhooks, orchestration and transactionplane."""

from pydantic import Field

from eventstack.formance.groups import variables
from eventstack.formance.modules.shapes import OLDEST, Config, api, database, module, read_and_write, service
from eventstack.formance.neighbours import find, need_modules, need_temporal, sources_of, token_issuers
from eventstack.formance.options import ApiOptions
from eventstack.model.spec import Count
from eventstack.stack.definition import ANY_VERSION, ModuleContext, ModuleDefinition


class OrchestrationOptions(ApiOptions):
    max_parallel_activities: Count = Field(default=10, description="Temporal activities that run at once.")


class TransactionPlaneOptions(ApiOptions):
    embedded_worker: bool = Field(default=False, description="Runs the worker in the API's pods, not in its own.")


def _consumer(context: ModuleContext, *scopes: str) -> Config:
    return {
        "database": database(),
        "consumes": {"from": sources_of(context, context.name)},
        "dependsOn": token_issuers(context),
        "oauthClient": {"scopes": scopes} if scopes and find(context.stack, "auth") else None,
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
    need_modules(context, "gateway")
    need_temporal(context)
    env = {"POSTGRES_DSN": "$(POSTGRES_URI)"} | variables(
        WORKER=True,
        TEMPORAL_TASK_QUEUE=context.stack.name,
        TEMPORAL_MAX_PARALLEL_ACTIVITIES=context.options.max_parallel_activities,
    )
    server = api("protected", "licence", "temporal", containerName="api", env=env)
    scopes = read_and_write("ledger", "payments", "wallets")
    return module(context, {context.name: server}, publishes=True, **_consumer(context, *scopes))


def _transaction_plane(context: ModuleContext) -> Config:
    need_modules(context, "gateway")
    server = api("protected", args=["serve"])
    is_embedded = context.options.embedded_worker
    if is_embedded:
        services = {context.name: server | {"env": {"WORKER_ENABLED": "true"}}}
    else:
        services = {context.name: server | {"after": ["worker"]}, "worker": service("protected", args=["worker"])}
    consumer = _consumer(context, *read_and_write("ledger", "payments"))
    return module(context, services, "transaction-plane", publishes=True, stopRemovedServices=is_embedded, **consumer)


WEBHOOKS = ModuleDefinition({OLDEST: _webhooks}, ApiOptions)
ORCHESTRATION = ModuleDefinition({OLDEST: _orchestration}, OrchestrationOptions)
TRANSACTION_PLANE = ModuleDefinition({ANY_VERSION: _transaction_plane}, TransactionPlaneOptions)
