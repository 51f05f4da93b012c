"""DaprService: registers the `<app-id>-dapr` Services of workloads that belong to no stack."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pulumi
from pulumi.output import Unknown

from eventstack.api.base import Component
from eventstack.dapr.observe import leave_to_operator, list_workloads, namespaces_of
from eventstack.dapr.plan import declared_workloads, plan_dapr
from eventstack.dapr.spec import DaprSpec
from eventstack.dapr.workloads import makes_pods
from eventstack.engine import sdk
from eventstack.engine.context import require_namespaces
from eventstack.engine.loss_guard import LossGuard
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.opaque import Given
from eventstack.model.problems import ConfigPath, Findings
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
            if self.cluster is not None:
                require_namespaces(self, namespaces_of(self.spec, declared, self.findings), after)
            observed = (
                None
                if self.cluster is None
                else list_workloads(
                    self.cluster, namespaces_of(self.spec, declared, self.findings), declared, self.findings
                )
            )
            if self.cluster and self.spec.namespaces and not self.prerequisites_exist:
                self.findings.at("namespaces").assume(
                    "workloads that `depends_on` is yet to deploy are listed only in `up`"
                )
            plan = plan_dapr(
                name, self.spec, observed, self.findings, declared=declared, stack_workloads=stack_workloads
            )
            self.hand_over(self.vetted(leave_to_operator(self, plan, lambda text: pulumi.log.info(text, self))))  # type: ignore[arg-type]
            self.services = self.registered("Service")


def manifests_of(source: object, findings: Findings) -> list[Manifest]:
    """Waits for the source. What a preview cannot know stays opaque, which matters only if Dapr reads it."""
    manifests = list(_manifests(source))
    if not any(map(makes_pods, manifests)):
        findings.error(
            "this is no workload and holds none",
            "Pass a Deployment, StatefulSet, DaemonSet or Rollout, as a resource or a manifest, or a ConfigFile.",
        )
    return manifests


def _manifests(source: object) -> Iterator[Manifest]:
    if isinstance(source, Mapping):
        yield _plain(source)
    elif isinstance(source, pulumi.CustomResource):
        package, _, token = source.pulumi_resource_type.partition(":")
        api_version, _, kind = token.removeprefix("core/").rpartition(":")
        header = {"apiVersion": api_version, "kind": kind}
        if package == "kubernetes" and makes_pods(header):
            yield header | {part: _plain(getattr(source, part, None)) for part in ("metadata", "spec", "template")}
    elif isinstance(source, pulumi.ComponentResource):
        # A ConfigFile, ConfigGroup, Directory or Chart.
        members = _plain(getattr(source, "resources", None))
        for member in members.values() if isinstance(members, dict) else members if isinstance(members, list) else ():
            yield from _manifests(member)


def _plain(value: Any) -> Any:
    if isinstance(value, pulumi.Output):
        resolved = sdk.known_parts(value)
        return _plain(sdk.wait_for(value) if resolved is None else resolved)
    if isinstance(value, Unknown):
        return Given(value)
    if isinstance(value, Mapping):
        names = sdk.api_names(type(value))
        return {names.get(key, key): _plain(item) for key, item in dict(value).items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
