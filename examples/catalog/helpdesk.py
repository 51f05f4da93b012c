"""A catalog: how each release of a product is deployed, so that a tenant's config only chooses one."""

from typing import Any

from eventstack import Catalog, ModuleContext, ModuleDefinition, Spec, verbatim


class TicketsOptions(Spec):
    page_size: int = 20  # `pageSize` in the config
    greeting: str = "Hello"


def tickets_v1(context: ModuleContext) -> dict[str, Any]:
    options = context.options
    if options.page_size > 500:
        context.findings.at("options", "pageSize").error("tickets serves at most 500 a page", "Use 500 or less.")
    return {
        "image": "registry.example.com/helpdesk/tickets",
        "env": {"PAGE_SIZE": str(options.page_size), "GREETING": verbatim(options.greeting)},
        "publishes": True,
        "services": {"tickets": {"http": {"path": "/tickets"}}},
    }


def tickets_v2(context: ModuleContext) -> dict[str, Any]:
    """From v2 on, reminders are sent by a process of their own."""
    module = tickets_v1(context)
    module["services"]["reminders"] = {"args": ["remind"], "single": True}
    return module


def mail(context: ModuleContext) -> dict[str, Any]:
    """Reads every module of the stack that publishes, the tenant's own included."""
    publishers = [name for name, module in context.modules.items() if module.spec.publishes]
    return {"image": "registry.example.com/helpdesk/mail", "http": False, "consumes": publishers}


CATALOG = Catalog(
    "helpdesk",
    {
        "tickets": ModuleDefinition({"v1.0.0": tickets_v1, "v2.0.0": tickets_v2}, options=TicketsOptions),
        "mail": ModuleDefinition({"v1.0.0": mail}),
    },
    version_sets={
        "spring": {"tickets": "v1.8.0", "mail": "v1.2.0"},
        "autumn": {"tickets": "v2.1.0", "mail": "v1.3.0"},
    },
)
