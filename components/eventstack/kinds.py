"""Where each kind of resource lives. Its folder has `kind.py`, which is pure, and `handler.py`, its live side."""

import importlib.util
import pkgutil
from functools import cache
from typing import Any

from eventstack.core.kind import OWN_TYPE, ForeignKind, Kind

HOMES = {
    "Adopted": "objects.adopted",
    "Adoption": "objects.adoption",
    "BrokerMode": "broker.kinds.mode",
    "Bucket": "broker.kinds.bucket",
    "Consumer": "broker.kinds.consumer",
    "DeadLetterCopy": "broker.kinds.copy",
    "Generated": "stack.kinds.generated",
    "Guard": "engine.guard",
    "Inventory": "engine.guard.inventory",
    "Keeper": "objects.keeper",
    "Listeners": "emqx.kinds.listeners",
    "Namespace": "stack.kinds.namespace",
    "OperatorPause": "formance.takeover.pause",
    "Pin": "emqx.kinds.pin",
    "Publishers": "broker.kinds.publishers",
    "Resume": "stack.kinds.resume",
    "Run": "stack.kinds.run",
    "Stream": "broker.kinds.stream",
}

# Of any other Kubernetes object, the status tells whether it exists.
_OBJECT_STATUS = {
    "kubernetes:apps/v1:Deployment": "stack.status.workload",
    "kubernetes:apps/v1:StatefulSet": "stack.status.workload",
    "kubernetes:batch/v1:CronJob": "stack.status.cron_job",
    "kubernetes:batch/v1:Job": None,  # a finished one may have been cleaned up
    "kubernetes:core/v1:Service": "dapr.status",
}


def kind_of(type_: str) -> Kind:
    """By Pulumi's type token."""
    kind: Kind = ForeignKind(type_)
    if type_.startswith("kubernetes:"):
        _, api_version, name = type_.split(":")
        kind = pkgutil.resolve_name("eventstack.objects.plan:object_kind")(api_version.removeprefix("core/"), name)
    elif type_.startswith(OWN_TYPE) and (home := HOMES.get(type_.removeprefix(OWN_TYPE))):
        kind = pkgutil.resolve_name(f"eventstack.{home}.kind:KIND")
    return kind


@cache
def status_reader(type_: str) -> Any:
    """The `read` in the `status.py` of the kind's folder. None for a kind that has nothing to tell."""
    module = _OBJECT_STATUS.get(type_, "objects.status") if type_.startswith("kubernetes:") else None
    if (home := HOMES.get(type_.removeprefix(OWN_TYPE))) and importlib.util.find_spec(f"eventstack.{home}.status"):
        module = f"{home}.status"
    return module and pkgutil.resolve_name(f"eventstack.{module}:read")


def handler_of(name: str) -> Any:
    """By the kind's name. Kubernetes objects share one."""
    home = f"{HOMES[name]}.handler:{name}Handler" if name in HOMES else "objects.handler:ObjectHandler"
    return pkgutil.resolve_name(f"eventstack.{home}")()
