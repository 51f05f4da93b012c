"""Event-driven service stacks on Kubernetes, as Pulumi components.

The exports are lazy, because the provider process and the offline commands import this package too.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eventstack.broker.component import BrokerComponent as BrokerComponent
    from eventstack.broker.spec import BrokerSpec as BrokerSpec
    from eventstack.core.opaque import concat as concat
    from eventstack.core.opaque import derive as derive
    from eventstack.core.spec import Spec as Spec
    from eventstack.dapr.component import DaprService as DaprService
    from eventstack.dapr.spec import DaprSpec as DaprSpec
    from eventstack.emqx.component import EmqxListener as EmqxListener
    from eventstack.emqx.spec import EmqxSpec as EmqxSpec
    from eventstack.engine.guard import LossGuard as LossGuard
    from eventstack.engine.kubernetes import KubernetesProvider as KubernetesProvider
    from eventstack.program.reference import EnvironmentReference as EnvironmentReference
    from eventstack.program.stack import StackComponent as StackComponent
    from eventstack.stack.definition import Catalog as Catalog
    from eventstack.stack.definition import ContainerContext as ContainerContext
    from eventstack.stack.definition import ModuleContext as ModuleContext
    from eventstack.stack.definition import ModuleDefinition as ModuleDefinition
    from eventstack.stack.spec.module import ModuleSpec as ModuleSpec
    from eventstack.stack.spec.service import ServiceSpec as ServiceSpec
    from eventstack.stack.spec.stack import StackSpec as StackSpec
    from eventstack.stack.spec.values import verbatim as verbatim

_HOMES = {
    "BrokerComponent": "broker.component",
    "BrokerSpec": "broker.spec",
    "Catalog": "stack.definition",
    "ContainerContext": "stack.definition",
    "DaprService": "dapr.component",
    "DaprSpec": "dapr.spec",
    "EmqxListener": "emqx.component",
    "EmqxSpec": "emqx.spec",
    "EnvironmentReference": "program.reference",
    "KubernetesProvider": "kube.register",
    "LossGuard": "engine.guard",
    "ModuleContext": "stack.definition",
    "ModuleDefinition": "stack.definition",
    "ModuleSpec": "stack.spec.module",
    "ServiceSpec": "stack.spec.service",
    "Spec": "core.spec",
    "StackComponent": "program.stack",
    "StackSpec": "stack.spec.stack",
    "concat": "core.late",
    "derive": "core.late",
    "verbatim": "stack.spec.values",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'eventstack' has no attribute {name!r}")
    return getattr(importlib.import_module(f"eventstack.{_HOMES[name]}"), name)
