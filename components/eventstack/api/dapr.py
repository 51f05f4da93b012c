"""DaprService: registers the `<app-id>-dapr` Services of workloads that belong to no stack."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pulumi
from pulumi.output import Unknown

from eventstack.adoption.plan import vet_plan
from eventstack.api.base import CheckedEntry, Component
from eventstack.api.outputs import AsOutputs, DaprOutputs, OutputPath
from eventstack.dapr.observe import leave_to_operator, namespaces_of, observe_and_plan_dapr
from eventstack.dapr.plan import declared_workloads
from eventstack.dapr.spec import DaprSpec
from eventstack.dapr.workloads import makes_pods
from eventstack.engine import sdk
from eventstack.engine.context import require_namespaces
from eventstack.engine.loss_guard import LossGuard
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.opaque import Given
from eventstack.model.problems import Findings
from eventstack.model.spec import require


class DaprService(Component, DaprOutputs[AsOutputs]):
    """Makes one headless Service for each Dapr app in the spec's files and namespaces, and among `workloads`.

    `workloads` are Kubernetes resources or manifests. `after` orders only the Services, and suits their Namespace.
    """

    def __init__(
        self,
        name: str,
        spec: DaprSpec | Mapping[str, Any] | None = None,
        opts: pulumi.ResourceOptions | None = None,
        *,
        workloads: Sequence[pulumi.Resource | Mapping[str, Any]] = (),
        after: Sequence[pulumi.Resource] = (),
        guard: LossGuard | None = None,
        _entry: CheckedEntry | None = None,
    ) -> None:
        after = [*after, *(source for source in workloads if isinstance(source, pulumi.Resource))]
        super().__init__("DaprService", name, opts, guard, _entry, after=after)
        builder, findings = self._builder, self._builder.findings
        with builder.reporting():
            valid = require(DaprSpec, {} if spec is None else spec, findings)
            given: list[Manifest] = []
            for index, source in enumerate(workloads):
                given += _workload_manifests(source, findings.at("workloads", index))
            declared = declared_workloads(valid, given, findings)
            require_namespaces(builder, namespaces_of(valid, declared, findings), after)
            plan = observe_and_plan_dapr(builder, name, valid, declared, _entry.stack_workloads if _entry else ())
            plan = leave_to_operator(builder, plan, partial(pulumi.log.info, resource=self))
            self._deploy(vet_plan(self._adoption, plan))

    def _entries_behind_outputs(self) -> dict[OutputPath, list[str]]:
        behind: dict[OutputPath, list[str]] = {}
        for namespace, apps in self._builder.plan.outputs["apps"].items():
            for app_id, app in apps.items():
                behind["apps", namespace, app_id] = [f"Service {namespace}/{app['service']}"]
        return behind


def _workload_manifests(source: object, findings: Findings) -> list[Manifest]:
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
        # This is a ConfigFile, a ConfigGroup, a Directory or a Chart.
        members = _plain(getattr(source, "resources", None))
        if isinstance(members, dict):
            members = list(members.values())
        for member in members if isinstance(members, list) else ():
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
