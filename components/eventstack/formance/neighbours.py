"""What a Formance module needs to know of the others: which exist, which it needs, and who reads whose events."""

from collections.abc import Mapping

from eventstack.formance.options import CATALOG_NAME, stack_options
from eventstack.stack.definition import Declaration, ModuleContext, Stack
from eventstack.stack.spec.module import ModuleSpec

PUBLISHERS = ("ledger", "orchestration", "payments", "transactionplane")
READERS = ("orchestration", "transactionplane", "webhooks")


def origin_of(declared: Declaration) -> str | None:
    """Its name in the Formance catalog, whatever the stack calls it."""
    return declared.origin if declared.catalog and declared.catalog.name == CATALOG_NAME else None


def find(stack: Stack, origin: str) -> str | None:
    """The stack's name for an enabled Formance module."""
    return next((name for name, each in stack.declarations.items() if each.enabled and origin_of(each) == origin), None)


def url_of(context: ModuleContext, name: str, key: str | None = None) -> str:
    """Inside the namespace. Until the module has been resolved, a guess."""
    services = context.modules[name].services if name in context.modules else ()
    return next((service.url for service in services if service.key == (key or name)), f"http://{name}:8080")


def need_modules(context: ModuleContext, *origins: str) -> None:
    """A module of the user's own may stand in for one, under its name."""
    for origin in origins:
        namesake = context.stack.declarations.get(origin)
        if find(context.stack, origin) is None and not (namesake and namesake.enabled):
            off = [name for name, each in context.stack.declarations.items() if origin_of(each) == origin]
            add = f"Add to `modules`: `{origin}: {{from: {CATALOG_NAME}}}`."
            context.findings.error(f"the module needs {origin}", f"Enable the module `{off[0]}`." if off else add)


def need_temporal(context: ModuleContext) -> None:
    if stack_options(context.stack).temporal is None:
        context.findings.error(
            "the module needs Temporal",
            "Add to the stack: `catalogs: {formance: {temporal: {address: HOST:7233, namespace: NAME}}}`.",
        )


def token_issuers(context: ModuleContext) -> list[str]:
    """A module fetches its issuer's discovery document as it starts, so these come up before it."""
    auth, gateway = find(context.stack, "auth"), find(context.stack, "gateway")
    return [name for name in (auth, gateway) if name] if auth else []


def sources_of(context: ModuleContext, reader: str) -> list[str]:
    """The modules whose events a module reads. A disabled publisher counts, since its events may still be waiting."""
    declarations, specs = context.stack.declarations, _specs(context)
    origin, consumes = origin_of(declarations[reader]), specs[reader].consumes
    if origin not in READERS or (consumes and "sources" in consumes.model_fields_set):
        return list(consumes.sources) if consumes else []

    def publishes(name: str) -> bool:
        if origin_of(declarations[name]) == "gateway":
            return False  # audit records are for those who ask for them
        is_said = "publishes" in specs[name].model_fields_set
        return specs[name].has_topic if is_said else origin_of(declarations[name]) in PUBLISHERS

    return [name for name in declarations if publishes(name) and (name != reader or origin == "transactionplane")]


def is_read(context: ModuleContext) -> bool:
    stack = context.stack
    return any(context.name in consumer.sources for consumer in stack.spec.consumers.values()) or any(
        context.name in sources_of(context, name) for name, each in stack.declarations.items() if each.enabled
    )


def _specs(context: ModuleContext) -> Mapping[str, ModuleSpec]:
    """Looking at `context.modules` costs further calls, so it is done only where the config does not say all."""
    specs = {}
    for name, each in context.stack.declarations.items():
        is_computed = not origin_of(each) and (each.definition or each.spec.versions)
        specs[name] = context.modules[name].spec if is_computed and name in context.modules else each.spec
    return specs
