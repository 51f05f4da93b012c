"""Accounts for the Settings that nothing asked for."""

from collections.abc import Collection, Iterable

from eventstack.importer.formance.settings import Setting, split_key
from eventstack.importer.report import Report

_CONTAINER = ("env-vars", "run-as", "resource-requirements.limits", "resource-requirements.requests")
_GROUPED = {
    "auth": ("*.check-scopes", "issuers"),
    "aws": ("service-account",),
    "broker": ("dsn",),
    "caddy": ("image",),
    "deployments.*": (
        *(f"{kind}.*.{name}" for kind in ("containers", "init-containers") for name in _CONTAINER),
        "pod-disruption-budget",
        "replicas",
        "semconv-metrics-names",
        "spec.template.annotations",
        "spec.template.spec.termination-grace-period-seconds",
        "topology-spread-constraints",
    ),
    "gateway.caddyfile": ("grace-period", "shutdown-delay", "trusted-proxies", "trusted-proxies-strict"),
    "gateway.config": ("idle-timeout",),
    "gateway.dns.*": ("annotations", "dns-names", "enabled", "provider-specific", "record-type", "targets"),
    "gateway.ingress": ("annotations", "class", "hosts", "labels", "tls.enabled"),
    "jobs": (
        *(f"*.{kind}.*.{name}" for kind in ("containers", "init-containers") for name in ("env-vars", "run-as")),
        "*.spec.template.annotations",
        "nodeSelector",
    ),
    "ledger": (
        *(f"experimental-{name}" for name in ("exporters", "features", "numscript", "numscript-flags")),
        *(f"api.{name}" for name in ("bulk-max-size", "default-page-size", "max-page-size")),
        *(f"worker.{name}" for name in ("async-block-hasher", "bucket-cleanup", "pipelines")),
        "disable-ledger-scope-optimization",
        "schema-enforcement-mode",
    ),
    "logging": ("json",),
    "modules.*": ("database.connection-pool", "grace-period"),
    "namespace": ("annotations", "labels"),
    "networkpolicies": ("enabled",),
    "opentelemetry.*": ("dsn", "resource-attributes"),
    "orchestration": ("max-parallel-activities",),
    "payments": (
        "encryption-key",
        *(f"worker.temporal-max-concurrent-{kind}-task-pollers" for kind in ("activity", "workflow")),
        *(f"worker.temporal-max-{name}" for name in ("local-activity-slots", "slots-per-poller")),
    ),
    "postgres": ("*.uri",),
    "registries.*": ("endpoint", "images.*.rewrite"),
    "services.*": ("annotations", "traffic-distribution"),
    "temporal": ("dsn", "tls.crt", "tls.key"),
    "transactionplane": ("worker-enabled",),
}
IMPORTED_KEYS = tuple(f"{prefix}.{rest}" for prefix, names in _GROUPED.items() for rest in names)

_DESTRUCTIVE = {
    "clear-database": "a database is dropped only with a stack that says `ephemeral: true`",
    "payments.clear-temporal": "Temporal's workflows are never wiped",
}
_SEARCH = "it is for search, which Formance has retired"
_REASONS = {
    **_DESTRUCTIVE,
    "elasticsearch.dsn": _SEARCH,
    "search.batching": _SEARCH,
    "ledger.deployment-strategy": "the ledger's version decides its layout",
    "ledger.v3.preview-version": "ledger v3 cannot be deployed",
}


def report_leftovers(settings: Iterable[Setting], stacks: Collection[str], report: Report) -> None:
    for setting in settings:
        if setting.is_used:
            continue
        if not any(map(setting.applies_to, stacks)):
            report.note(setting.place, "left out: it is for no stack in the input.")
        elif any(setting.matches(split_key(key)) for key in IMPORTED_KEYS):
            report.note(setting.place, "left out: another setting wins, or nothing that is deployed reads it.")
        elif setting.key not in _DESTRUCTIVE or setting.value == "true":
            reason = f": {_REASONS[setting.key]}" if setting.key in _REASONS else ""
            report.gap(setting.place, f"this setting has no equivalent{reason}", setting.key)
