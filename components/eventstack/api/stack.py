"""StackComponent: a set of modules in one namespace."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import pulumi

from eventstack.api.base import Component
from eventstack.api.catalogs import built_in_catalogs
from eventstack.api.stack_checks import check_cluster, check_references, observe_stack
from eventstack.engine.loss_guard import LossGuard
from eventstack.model.problems import ConfigPath
from eventstack.model.spec import require
from eventstack.stack.definition import Catalog
from eventstack.stack.names import Relatives, written_names
from eventstack.stack.plan import StackPlan, plan_stack, secret_outputs
from eventstack.stack.spec.stack import StackSpec, with_versions_read


class StackComponent(Component):
    """`name` is the stack's name: by default also its namespace, and the prefix of its streams and databases."""

    exposes_objects = False
    holds_data = True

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
        offline_plan: StackPlan | None = None,
    ) -> None:
        former = written_names(spec)
        super().__init__("StackComponent", name, opts, config_path, guard, allow_loss=allow_loss, renamed_from=former)
        relatives = offline_plan.stack.lineage.relatives if offline_plan else Relatives(self.guard.former_environments)
        with self.building():
            valid = require(StackSpec, with_versions_read(spec, self.findings), self.findings)
            observed = observe_stack(self, name, valid, relatives)
            if offline_plan and observed.confirms(offline_plan):
                plan = offline_plan
            else:
                others = offline_plan.others if offline_plan else None
                known = [*built_in_catalogs(), *catalogs]
                plan = plan_stack(name, valid, observed, self.findings, known, others, relatives)
            self.findings.raise_errors()
            check_references(self, plan)
            self._secret_outputs = secret_outputs(plan.modules)
            self.hand_over(check_cluster(self, plan))

    @cached_property
    def secret_outputs(self) -> dict[str, Any]:
        resolved: dict[str, Any] = self.sources.resolve(self._secret_outputs)
        return resolved

    @property
    def namespace(self) -> Any:
        """The resource, for `after` and `depends_on`. Its output `name` is the namespace's."""
        return self.registered("Namespace")[0]
