"""DaprService: registers the `<app-id>-dapr` Services of workloads that belong to no stack."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi

from eventstack.dapr.listing import list_workloads, namespaces_of
from eventstack.dapr.observe import shared_with_operator
from eventstack.dapr.plan import DaprObserved, declared_workloads, plan_dapr
from eventstack.dapr.resources import manifests_of
from eventstack.dapr.spec import DaprSpec
from eventstack.dapr.workloads import Key, Workload
from eventstack.engine.component import Component
from eventstack.engine.guard.loss_guard import LossGuard
from eventstack.engine.namespaces import require_namespaces
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.problems import ConfigPath
from eventstack.model.spec import require


class DaprService(Component):
    """One headless Service for each Dapr app among the spec's files and namespaces, and among `workloads`.

    `workloads` are Kubernetes resources or manifests. `after` orders only the Services, and suits their Namespace.
    `stack_workloads` are the manifests that this program's stacks plan: their apps get no second Service.
    """

    def __init__(
        self,
        name: str,
        spec: DaprSpec | Mapping[str, Any] | None = None,
        opts: pulumi.ResourceOptions | None = None,
        *,
        workloads: Sequence[pulumi.Resource | Mapping[str, Any]] = (),
        after: Sequence[pulumi.Resource] = (),
        stack_workloads: Sequence[Manifest] = (),
        config_path: ConfigPath | None = None,
        guard: LossGuard | None = None,
    ) -> None:
        after = [*after, *(source for source in workloads if isinstance(source, pulumi.Resource))]
        super().__init__("DaprService", name, opts, config_path, guard, after=after)
        with self.building():
            self.spec = require(DaprSpec, {} if spec is None else spec, self.findings)
            given = [
                manifest
                for index, source in enumerate(workloads)
                for manifest in manifests_of(source, self.findings.at("workloads", index))
            ]
            declared = declared_workloads(self.spec, given, self.findings)
            observed = self._observe(declared, after)
            plan = plan_dapr(
                name, self.spec, observed, self.findings, declared=declared, stack_workloads=stack_workloads
            )
            self.hand_over(self.vetted(shared_with_operator(self, plan)))
            self.services = self.registered("Service")

    def _observe(self, declared: Mapping[Key, Workload], after: Sequence[pulumi.Resource]) -> DaprObserved | None:
        if self.cluster is None:
            return None
        if self.spec.namespaces and not self.prerequisites_exist:
            self.findings.at("namespaces").assume(
                "workloads that `depends_on` is yet to deploy are listed only in `up`"
            )
        namespaces = namespaces_of(self.spec, declared, self.findings)
        require_namespaces(self, namespaces, after)
        return list_workloads(self.cluster, namespaces, declared, self.findings)
