"""Event-driven service stacks on Kubernetes, as Pulumi components.

The exports are lazy, because the provider process and the offline commands import this package too.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eventstack.broker.component import BrokerComponent as BrokerComponent
    from eventstack.dapr.component import DaprService as DaprService
    from eventstack.emqx.component import EmqxListener as EmqxListener
    from eventstack.engine.guard import LossGuard as LossGuard
    from eventstack.kube.register import KubernetesProvider as KubernetesProvider

_HOMES = {
    "BrokerComponent": "broker.component",
    "DaprService": "dapr.component",
    "EmqxListener": "emqx.component",
    "KubernetesProvider": "kube.register",
    "LossGuard": "engine.guard",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'eventstack' has no attribute {name!r}")
    return getattr(importlib.import_module(f"eventstack.{_HOMES[name]}"), name)
