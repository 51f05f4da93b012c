"""The ledger, and from v2.3 its worker."""

from typing import Annotated, Literal

from pydantic import Field

from eventstack.formance.groups import variables
from eventstack.formance.module_parts import (
    OLDEST_VERSION,
    Config,
    api,
    database,
    has_consumers,
    module,
    service,
    token_issuers,
)
from eventstack.formance.options import ApiOptions, GoDuration
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.spec import Count, Spec
from eventstack.model.versions import parse_version
from eventstack.stack.definition import ModuleContext, ModuleDefinition
from eventstack.stack.spec.values import matching

_STATELESS = "v2.2.0-alpha"
_WITH_WORKER = "v2.3.0-alpha.0"
_GRPC_PORT = 8081
_STORAGE = {"STORAGE_DRIVER": "postgres", "STORAGE_POSTGRES_CONN_STRING": "$(POSTGRES_URI)"}
_OPTIONS_SINCE = {
    "experimentalExporters": "v2.3.0",
    "worker": "v2.3.0",
    "schemaEnforcementMode": "v2.4.0",
    "audit": "v2.4.7",
}

_Schedule = Annotated[
    str, matching(r"@\w+( \S+)?|(\S+ +){5}\S+", "a schedule", "Write six fields, seconds first, like `0 0 * * * *`.")
]


class BlockHasher(Spec):
    max_block_size: Count | None = Field(default=None, description="The most logs in one block.")
    schedule: _Schedule | None = Field(default=None, description="Six cron fields, seconds first.")


class Pipelines(Spec):
    pull_interval: GoDuration | None = Field(default=None, description="How often new logs are fetched.")
    push_retry_period: GoDuration | None = Field(
        default=None, description="The wait before a failed export is retried."
    )
    sync_period: GoDuration | None = Field(default=None, description="How often the list of pipelines is read.")
    logs_page_size: Count | None = Field(default=None, description="Logs in one fetch.")


class BucketCleanup(Spec):
    retention_period: GoDuration | None = Field(default=None, description="How long a deleted bucket is kept.")
    schedule: _Schedule | None = Field(default=None, description="Six cron fields, seconds first.")


class LedgerWorker(Spec):
    async_block_hasher: BlockHasher = Field(
        default=BlockHasher.model_construct(), description="Hashing of logs in blocks."
    )
    pipelines: Pipelines = Field(default=Pipelines.model_construct(), description="Exports of logs.")
    bucket_cleanup: BucketCleanup = Field(default=BucketCleanup.model_construct(), description="From v2.4.")


class LedgerOptions(ApiOptions):
    experimental_features: bool = Field(default=False, description="Allows per-ledger features.")
    experimental_numscript: bool = Field(default=False, description="Uses the new Numscript interpreter.")
    experimental_numscript_flags: tuple[str, ...] = Field(default=(), description="Feature flags of that interpreter.")
    experimental_exporters: bool = Field(default=False, description="Allows exporters, and gives the worker a Service.")
    disable_ledger_scope_optimization: bool = Field(
        default=False, description="Filters by ledger even if a bucket has one."
    )
    schema_enforcement_mode: Literal["audit", "strict"] | None = Field(default=None, description="From v2.4.")
    audit: bool | None = Field(default=None, description="Whether HTTP audit events are published. From v2.4.7.")
    default_page_size: Count | None = Field(default=None, description="Items in a page, unless a request says.")
    max_page_size: Count | None = Field(default=None, description="The most items in a page.")
    bulk_max_size: Count | None = Field(default=None, description="The most elements in a bulk request.")
    worker: LedgerWorker = Field(default=LedgerWorker.model_construct(), description="From v2.3.")


def _single_writer(context: ModuleContext) -> Config:
    """Runs one pod, because these versions lock in memory and their migration needs the database to itself."""
    return _ledger(context, {context.name: _api(context) | {"single": True}}, shutdown=True)


def _stateless(context: ModuleContext) -> Config:
    # New pods fail their health check until the migration is far enough, which a liveness probe would not wait for.
    services = {context.name: _api(context) | {"startup": "default"}}
    if context.at_least(_WITH_WORKER):
        services["worker"] = _worker(context.options)
    return _ledger(context, services, concurrent=True)


def _ledger(context: ModuleContext, services: dict[str, Config], **order: bool) -> Config:
    if (version := parse_version(context.version)) is not None and version.major >= 3:
        context.findings.at("version").error(
            "ledger v3 cannot be deployed: it is a Raft cluster on local storage, not a service on PostgreSQL",
            "Use a v2 version.",
        )
    for key, since in _OPTIONS_SINCE.items():
        if context.declared.spec.options.get(key) is not None and not context.at_least(f"{since}-0"):
            context.findings.at("options", key).warn(f"this has no effect before {since}", "Remove it, or upgrade.")
    return module(
        context,
        services,
        database=database(env=_STORAGE, **order),
        publishes=has_consumers(context),
        dependsOn=token_issuers(context),
    )


def _api(context: ModuleContext) -> Config:
    options: LedgerOptions = context.options
    worker = f"{fit_name(context.name, 'worker')}.{context.stack.namespace}:{_GRPC_PORT}"
    env = variables(
        EXPERIMENTAL_FEATURES=options.experimental_features or None,
        EXPERIMENTAL_NUMSCRIPT_INTERPRETER=options.experimental_numscript or None,
        EXPERIMENTAL_NUMSCRIPT_INTERPRETER_FLAGS=" ".join(options.experimental_numscript_flags),
        EXPERIMENTAL_EXPORTERS=options.experimental_exporters or None,
        WORKER_GRPC_ADDRESS=worker if options.experimental_exporters else None,
        DISABLE_LEDGER_SCOPE_OPTIMIZATION=options.disable_ledger_scope_optimization or None,
        SCHEMA_ENFORCEMENT_MODE=options.schema_enforcement_mode,
        AUDIT_ENABLED=options.audit,
        DEFAULT_PAGE_SIZE=options.default_page_size,
        MAX_PAGE_SIZE=options.max_page_size,
        BULK_MAX_SIZE=options.bulk_max_size,
    )
    return api("protected", listen="BIND", env=_STORAGE | env)


def _worker(options: LedgerOptions) -> Config:
    tuning = {f"WORKER_{task}_{name}".upper(): value for task, settings in options.worker for name, value in settings}
    return service(
        "-broker",
        args=["worker"],
        single=True,
        listen=None,
        liveness=None,
        readiness=None,
        ports={"grpc": {"port": _GRPC_PORT}} if options.experimental_exporters else {},
        env=_STORAGE | variables(SCHEMA_ENFORCEMENT_MODE=options.schema_enforcement_mode, **tuning),
    )


LEDGER = ModuleDefinition({OLDEST_VERSION: _single_writer, _STATELESS: _stateless}, LedgerOptions)
