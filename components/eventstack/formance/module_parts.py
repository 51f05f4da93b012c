"""What the module definitions share: builders of their config, and look-ups of the stack's other modules."""

from collections.abc import Mapping
from typing import Any

from eventstack.formance.options import CATALOG_NAME, stack_options
from eventstack.model.problems import choose_from
from eventstack.stack.definition import Declaration, ModuleContext, Stack
from eventstack.stack.spec.module import ModuleSpec

Config = dict[str, Any]

OLDEST_VERSION = "v2.0.0-alpha"
"""The modules had other commands and variables before this version."""
PUBLISHERS = ("ledger", "orchestration", "payments", "transactionplane")
CONSUMERS = ("orchestration", "transactionplane", "webhooks")


def module(context: ModuleContext, services: Mapping[str, Config], image: str | None = None, **rest: Any) -> Config:
    for key, own in context.declared.spec.services.items():
        if key not in services and not own.model_fields_set & {"image", "command", "args"}:
            context.findings.at("services", key).error(
                f"{context.declared.origin} {context.version} has no such service",
                f"{choose_from(key, services)} To add one, give it `args` or `image`.",
            )
    return {"image": f"ghcr.io/formancehq/{image or context.declared.origin}", "services": services, **rest}


def service(*groups: str, **rest: Any) -> Config:
    """Returns a service with the usual port and probes. A group written `-name` is turned off."""
    return {
        "listen": "LISTEN",
        "liveness": "default",
        "readiness": "default",
        "groups": {"base": True} | {name.lstrip("-"): not name.startswith("-") for name in groups},
        **rest,
    }


def api(*groups: str, **rest: Any) -> Config:
    return service(*groups, **{"http": http(info="/_info"), **rest})


def http(**keys: Any) -> Config:
    """Sets no `appProtocol`, like the operator, because it would change how a mesh treats the Service."""
    return {"appProtocol": "", **keys}


def database(**migrate: Any) -> Config:
    return {"migrate": {"allowDowngrade": False, "groups": {"broker": False, "telemetry": False}, **migrate}}


def read_and_write(*modules: str) -> list[str]:
    return [f"{name}:{access}" for name in modules for access in ("read", "write")]


def origin_of(declared: Declaration) -> str | None:
    """Returns the module's name in the Formance catalog, whatever the stack calls it."""
    return declared.origin if declared.catalog and declared.catalog.name == CATALOG_NAME else None


def enabled_module(stack: Stack, origin: str) -> str | None:
    """Returns the stack's name for a module of the catalog, or None if it is absent or disabled."""
    return next((name for name, each in stack.declarations.items() if each.enabled and origin_of(each) == origin), None)


def url_of(context: ModuleContext, name: str, key: str | None = None) -> str:
    """Returns a service's URL inside the namespace. It is a guess until the module has been resolved."""
    services = context.modules[name].services if name in context.modules else ()
    return next((service.url for service in services if service.key == (key or name)), f"http://{name}:8080")


def require_modules(context: ModuleContext, *origins: str) -> None:
    """Reports each missing module. A user's own module of the same name counts too."""
    for origin in origins:
        namesake = context.stack.declarations.get(origin)
        if enabled_module(context.stack, origin) is None and not (namesake and namesake.enabled):
            off = [name for name, each in context.stack.declarations.items() if origin_of(each) == origin]
            add = f"Add to `modules`: `{origin}: {{from: {CATALOG_NAME}}}`."
            context.findings.error(f"the module needs {origin}", f"Enable the module `{off[0]}`." if off else add)


def require_temporal(context: ModuleContext) -> None:
    if stack_options(context.stack).temporal is None:
        context.findings.error(
            "the module needs Temporal",
            "Add to the stack: `catalogs: {formance: {temporal: {address: HOST:7233, namespace: NAME}}}`.",
        )


def token_issuers(context: ModuleContext) -> list[str]:
    """Names the modules that must be up first, because a module fetches its issuer's discovery document at start."""
    auth, gateway = enabled_module(context.stack, "auth"), enabled_module(context.stack, "gateway")
    return [name for name in (auth, gateway) if name] if auth else []


def sources_of(context: ModuleContext, reader: str) -> list[str]:
    """Names the modules whose events a module reads. A disabled one counts, since its events may still be waiting."""
    declarations, specs = context.stack.declarations, _specs(context)
    origin, consumes = origin_of(declarations[reader]), specs[reader].consumes
    if origin not in CONSUMERS or (consumes and "sources" in consumes.model_fields_set):
        return list(consumes.sources) if consumes else []

    def publishes(name: str) -> bool:
        if origin_of(declarations[name]) == "gateway":
            return False  # Only a module that asks for audit records gets them.
        is_configured = "publishes" in specs[name].model_fields_set
        return specs[name].has_topic if is_configured else origin_of(declarations[name]) in PUBLISHERS

    return [name for name in declarations if publishes(name) and (name != reader or origin == "transactionplane")]


def has_consumers(context: ModuleContext) -> bool:
    """A disabled reader that has kept its consumer counts, since it is to get what it has missed."""
    stack, broker = context.stack, context.stack.broker
    readers = (
        name
        for name, each in stack.declarations.items()
        if each.enabled or (each.spec.disabled and broker and broker.keeps_consumer(broker.data_name(name)))
    )
    return any(context.name in consumer.sources for consumer in stack.spec.consumers.values()) or any(
        context.name in sources_of(context, name) for name in readers
    )


def _specs(context: ModuleContext) -> Mapping[str, ModuleSpec]:
    """Reads `context.modules` only where the config does not say all, because that calls definitions again."""
    specs = {}
    for name, each in context.stack.declarations.items():
        is_computed = not origin_of(each) and (each.definition or each.spec.versions)
        specs[name] = context.modules[name].spec if is_computed and name in context.modules else each.spec
    return specs
