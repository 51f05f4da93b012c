"""StackComponent: a set of modules in one namespace."""

from collections.abc import Iterable, Mapping
from typing import Any

import pulumi

from eventstack.core.opaque import Opaque
from eventstack.core.problems import ConfigPath
from eventstack.core.spec import require
from eventstack.dapr.takeover import Takeover, is_dapr_service
from eventstack.engine.component import Component
from eventstack.engine.guard import LossGuard
from eventstack.kube.manifests import Manifest
from eventstack.stack.definition import Catalog
from eventstack.stack.observe import check_cluster, check_references, observe_stack
from eventstack.stack.plan.outputs import secret_outputs
from eventstack.stack.plan.stack import StackPlan, plan_stack
from eventstack.stack.register import Registrar
from eventstack.stack.spec.stack import StackSpec
from eventstack.stack.values import StackValues

_HOW_TO_ADOPT = "set `dapr.adopt: true` on the service with the app id `{app_id}`."


class StackComponent(Component):
    """`name` is the stack's name: by default also its namespace, and the prefix of its streams and databases."""

    def __init__(
        self,
        name: str,
        spec: StackSpec | Mapping[str, Any],
        opts: pulumi.ResourceOptions | None = None,
        *,
        catalogs: Iterable[Catalog] = (),
        allow_loss: Iterable[str] = (),
        config_path: ConfigPath | None = None,
        guard: LossGuard | None = None,
    ) -> None:
        super().__init__("StackComponent", name, opts, config_path, guard)
        self.guard.allow_loss |= {allow_loss} if isinstance(allow_loss, str) else set(allow_loss)
        self._values: StackValues | None = None
        with self.building():
            valid = require(StackSpec, spec, self.findings)
            self.default_namespace = valid.namespace or name
            observed = observe_stack(self, name, valid)
            self.plan = plan_stack(name, valid, observed, self.findings, self.catalogs_with(catalogs))
            self.findings.raise_errors()
            self._values = StackValues(self, self.plan)
            check_references(self, self.plan)
            self._takeover = Takeover(self, _adopted_apps(self.plan), _HOW_TO_ADOPT)
            check_cluster(self, self.plan)
            self.findings.raise_errors()
            self.namespace = Registrar(self, self.plan, self._values, self._takeover).register()
            self.register_guard()
            self.outputs: dict[str, Any] = self.resolve(self.plan.outputs)
            self.secret_outputs: dict[str, Any] = self.resolve(secret_outputs(self.plan.modules))
            self.register_outputs(self.outputs)

    def catalogs_with(self, given: Iterable[Catalog]) -> Iterable[Catalog]:
        return given

    def refuse_foreign_objects(self, manifests: Iterable[Manifest]) -> None:
        planned = list(manifests)
        self._takeover.check(list(filter(is_dapr_service, planned)))
        super().refuse_foreign_objects(manifest for manifest in planned if not is_dapr_service(manifest))

    def lookup(self, leaf: Opaque) -> Any:
        return self._values.lookup(leaf) if self._values and self._values.covers(leaf) else super().lookup(leaf)


def _adopted_apps(plan: StackPlan) -> set[str]:
    services = (service for module in plan.modules.values() for service in module.services)
    return {dapr.app_id or service.name for service in services if (dapr := service.spec.dapr) and dapr.adopt}
