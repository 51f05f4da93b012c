"""Config for Formance stacks, and their plans."""

import yaml

from eventstack.formance.catalog import CATALOG
from tests.stack import planning

EVERY_V2_MODULE = ("gateway", "auth", "ledger", "payments", "wallets", "webhooks", "orchestration", "reconciliation")
TEMPORAL = {"address": "temporal.infra.svc:7233", "namespace": "acme"}


def stack(*names, options=None, modules=None, **keys):
    """The named catalog modules with all that they need. `modules` adds to them, and `options` are the catalog's."""
    listed = {name: {"from": "formance"} for name in names}
    for name, own in (modules or {}).items():
        listed[name] = listed.get(name, {}) | own
    return {
        "versionSet": "v3.2",
        "postgres": planning.POSTGRES,
        "broker": planning.NATS,
        "catalogs": {"formance": {"temporal": TEMPORAL, **(options or {})}},
        "modules": listed,
        **keys,
    }


def plan(config, values=None):
    return planning.Planned(config, values, catalogs=[CATALOG])


def errors(config):
    return planning.errors(config, catalogs=[CATALOG])


def caddyfile(planned, name="gateway"):
    return planned.get("ConfigMap", name)["data"]["Caddyfile"]


def clients(planned):
    listed = yaml.safe_load(planned.get("ConfigMap", "auth-configuration")["data"]["config.yaml"])["clients"]
    return {client["id"]: client for client in listed}
