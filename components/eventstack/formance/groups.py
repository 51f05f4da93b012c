"""The groups of variables that Formance's programs read. Any module can use one as `formance/<group>`."""

import re
from collections.abc import Mapping
from typing import Any

from eventstack.formance.module_parts import enabled_module, origin_of
from eventstack.formance.options import ConnectionPool, stack_options
from eventstack.model.opaque import Opaque
from eventstack.model.versions import at_least
from eventstack.stack.definition import ContainerContext, Module, VariableGroup
from eventstack.stack.pods.variables import BUILT_IN_GROUPS, escape
from eventstack.stack.spec.values import FromField, Variable, Verbatim, verbatim

Variables = Mapping[str, Variable]

_NODE_IP = re.compile(r"\$\(NODE_IP\)", re.IGNORECASE)  # It is the host of a collector that runs on every node.
_ATTRIBUTE_ESCAPES = str.maketrans({"%": "%25", ",": "%2C", "=": "%3D", " ": "%20"})
# Login to NATS by nkey came with v3.6.0 of the library that the programs share.
_NKEY_SINCE = {"ledger": "v2.3.14", "payments": "v3.2.1"}
# The gateway's audit has a client of its own. The other two publish with an older library as of v2.6.0 and v2.5.3.
_NKEY_UNSUPPORTED = ("gateway", "orchestration", "webhooks")


def variables(**values: str | int | Opaque | None) -> dict[str, Variable]:
    """Leaves out the unset values, and keeps Kubernetes from expanding `$(VAR)` in the others."""
    return {name: _variable(value) for name, value in values.items() if value is not None and value != ""}


def _variable(value: str | int | Opaque) -> Variable:
    return str(value).lower() if isinstance(value, int) else verbatim(value)


def _option(context: ContainerContext, name: str) -> Any:
    declared = context.module.declared
    own = getattr(declared.options, name, None) if origin_of(declared) else None
    return getattr(stack_options(context.stack), name) if own is None else own


def _base(context: ContainerContext) -> Variables:
    return {
        "NODE_IP": FromField.model_construct(field="status.hostIP"),
        **variables(
            JSON_FORMATTING_LOGGER=stack_options(context.stack).json_logs or None,
            SEMCONV_METRICS_NAME=_option(context, "semconv_metrics_names") or None,
            GRACE_PERIOD=_option(context, "grace_period"),
        ),
    }


def _postgres(context: ContainerContext) -> Variables:
    connection = BUILT_IN_GROUPS["postgres"](context)
    pool: ConnectionPool | None = _option(context, "connection_pool")
    if not connection or pool is None:
        return connection
    return dict(connection) | variables(
        POSTGRES_MAX_OPEN_CONNS=pool.max_open,
        POSTGRES_MAX_IDLE_CONNS=pool.max_idle,
        POSTGRES_CONN_MAX_IDLE_TIME=pool.max_idle_time,
        POSTGRES_CONN_MAX_LIFETIME=pool.max_lifetime,
    )


def _protected(context: ContainerContext) -> Variables:
    if enabled_module(context.stack, "auth") is None:
        return {}
    check_scopes = _option(context, "check_scopes") or None
    return variables(
        AUTH_ENABLED=True,
        AUTH_ISSUERS=",".join(stack_options(context.stack).issuers),
        AUTH_READ_KEY_SET_MAX_RETRIES=_option(context, "read_key_set_max_retries"),
        AUTH_CHECK_SCOPES=check_scopes,
        AUTH_SERVICE=check_scopes and (origin_of(context.module.declared) or context.module.name),
    )


def _licence(context: ContainerContext) -> Variables:
    if (licence := stack_options(context.stack).licence) is None:
        return {}
    return variables(LICENCE_TOKEN=licence.token, LICENCE_ISSUER=licence.issuer, LICENCE_VALIDATE_TICK="24h")


def _temporal(context: ContainerContext) -> Variables:
    if (temporal := stack_options(context.stack).temporal) is None:
        return {}
    return variables(
        TEMPORAL_ADDRESS=temporal.address,
        TEMPORAL_NAMESPACE=temporal.namespace,
        TEMPORAL_SSL_CLIENT_CERT=temporal.tls.cert if temporal.tls else None,
        TEMPORAL_SSL_CLIENT_KEY=temporal.tls.key if temporal.tls else None,
        TEMPORAL_INIT_SEARCH_ATTRIBUTES=temporal.init_search_attributes or None,
    )


def _broker(context: ContainerContext) -> Variables:
    found = dict(BUILT_IN_GROUPS["broker"](context))
    if origin_of(context.module.declared) == "webhooks" and "TOPICS" in found:
        found["KAFKA_TOPICS"] = found.pop("TOPICS")  # Webhooks reads this name on NATS too.
    if "PUBLISHER_NATS_NKEY_FILE" in found:
        _warn_if_nkey_unsupported(context.module)
    return found


def _warn_if_nkey_unsupported(module: Module) -> None:
    origin, other_login = origin_of(module.declared), "give the broker a `password` or a `token` instead"
    if origin in _NKEY_UNSUPPORTED:
        cause = f"no known version of {origin} can log in to NATS by `nkey`"
        module.findings.warn(cause, f"If NATS refuses it, {other_login}.")
    elif origin in _NKEY_SINCE and not at_least(module.version, _NKEY_SINCE[origin]):
        cause = f"{origin} {module.version} cannot log in to NATS by `nkey`"
        module.findings.warn(cause, f"Use {_NKEY_SINCE[origin]} or later, or {other_login}.")


def _telemetry(context: ContainerContext) -> Variables:
    found, telemetry = dict(BUILT_IN_GROUPS["telemetry"](context)), context.stack.spec.telemetry
    if not found or telemetry is None:
        return {}
    for name, value in found.items():
        if isinstance(value, Verbatim) and isinstance(value.text, str) and _NODE_IP.search(value.text):
            found[name] = "$(NODE_IP)".join(map(escape, _NODE_IP.split(value.text)))
    attributes = {
        key: escape(text.translate(_ATTRIBUTE_ESCAPES)) for key, text in telemetry.resource_attributes.items()
    }
    attributes |= {"stack": context.stack.name, "pod-name": context.expand("POD_NAME")}
    name = context.module.name
    found |= variables(
        OTEL_TRACES_BATCH=bool(telemetry.traces) or None,
        OTEL_METRICS_BATCH=bool(telemetry.metrics) or None,
        OTEL_METRICS_RUNTIME=bool(telemetry.metrics) or None,
        OTEL_SERVICE_NAME="transactionPlane" if name == "transactionplane" else name,
    )
    is_caddy = context.settings.groups.get("caddy", False)
    if is_caddy and telemetry.traces:
        found["OTEL_EXPORTER_OTLP_PROTOCOL"] = found["OTEL_TRACES_EXPORTER_OTLP_MODE"]
    found["POD_NAME"] = FromField.model_construct(field="metadata.name")
    pairs = sorted(f"{escape(key)}={text}" for key, text in attributes.items())
    found["OTEL_RESOURCE_ATTRIBUTES"] = ("," if is_caddy else " ").join(pairs)
    return found


def _caddy(_: ContainerContext) -> Variables:
    """The root file system is read-only, and Caddy saves a copy of its config. `telemetry` adapts to this group."""
    return {"XDG_CONFIG_HOME": "/data", "XDG_DATA_HOME": "/data"}


GROUPS: Mapping[str, VariableGroup] = {
    "base": _base,
    "broker": _broker,
    "caddy": _caddy,
    "licence": _licence,
    "postgres": _postgres,
    "protected": _protected,
    "telemetry": _telemetry,
    "temporal": _temporal,
}
