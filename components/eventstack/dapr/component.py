"""DaprService: registers the `<app-id>-dapr` Services of workloads that belong to no stack."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pulumi

from eventstack.core.problems import ConfigPath
from eventstack.core.spec import require
from eventstack.dapr.plan import DaprObserved, DaprPlan, declared_workloads, plan_declared
from eventstack.dapr.resources import manifests_of
from eventstack.dapr.service import service_name
from eventstack.dapr.sidecar import APP_ID, is_enabled
from eventstack.dapr.spec import EVERY_APP, DaprSpec
from eventstack.dapr.workloads import NEIGHBOUR_KINDS, TEMPLATE_KINDS, WORKLOAD_KINDS, Key, Workload, read_workload
from eventstack.engine import values
from eventstack.engine.component import Component
from eventstack.engine.guard import LossGuard
from eventstack.engine.namespaces import require_namespaces
from eventstack.kube.cluster import Cluster
from eventstack.kube.manifests import Manifest, ObjectId, annotated, annotation, identify
from eventstack.kube.names import OWNER
from eventstack.kube.ownership import refuse_foreign
from eventstack.providers import AdoptionProvider


class _Adoption(pulumi.dynamic.Resource, module="eventstack", name="Adoption"):
    pass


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
        super().__init__("DaprService", name, opts, config_path, guard)
        with self.building():
            self.spec = require(DaprSpec, {} if spec is None else spec, self.findings)
            given = [
                manifest
                for index, source in enumerate(workloads)
                for manifest in manifests_of(source, self.findings.at("workloads", index))
            ]
            declared = declared_workloads(self.spec, given, self.findings)
            after = [*after, *(source for source in workloads if isinstance(source, pulumi.Resource))]
            plan = plan_declared(self.spec, declared, self._observe(declared, after), self.findings, stack_workloads)
            self._foreign: set[ObjectId] = set()
            self._check_ownership(plan.manifests)
            self.findings.raise_errors()
            self.services = [self._register(service, [*self.prerequisites, *after]) for service in plan.manifests]
            self.outputs: dict[str, Any] = _outputs(plan)
            self.register_outputs(self.outputs)

    def _observe(self, declared: Mapping[Key, Workload], after: Sequence[pulumi.Resource]) -> DaprObserved | None:
        if self.cluster is None:
            return None
        if self.spec.namespaces and not self.prerequisites_exist:
            self.findings.at("namespaces").assume(
                "workloads that `depends_on` is yet to deploy are listed only in `up`"
            )
        namespaces = {w.namespace: w.findings for w in declared.values() if is_enabled(w) or w.reference}
        namespaces |= {name: self.findings.at("namespaces", i) for i, name in enumerate(self.spec.namespaces)}
        require_namespaces(self, namespaces, after)
        cluster = self.cluster
        objects = [
            live
            for namespace in sorted(namespaces)
            for kind, api_version in (WORKLOAD_KINDS | NEIGHBOUR_KINDS).items()
            for live in cluster.select(api_version, kind, namespace, metadata_only=kind == "Pod")
            # What a Job, a CronJob or a workload made is stood for by that.
            if kind in WORKLOAD_KINDS or not _owners(live) & {"ReplicaSet", *WORKLOAD_KINDS, *NEIGHBOUR_KINDS}
        ]
        rollouts = (read_workload(live, self.findings) for live in objects if live["kind"] == "Rollout")
        return DaprObserved([*objects, *_referenced_templates(cluster, [*declared.values(), *filter(None, rollouts)])])

    def _adopts(self, service: Manifest) -> bool:
        return not {EVERY_APP, annotation(service, APP_ID)}.isdisjoint(self.spec.adopt)

    def _check_ownership(self, services: Sequence[Manifest]) -> None:
        if (cluster := self.cluster) is None:
            return
        namespaces = sorted({service["metadata"]["namespace"] for service in services})
        existing = {identify(live): live for each in namespaces for live in cluster.select("v1", "Service", each)}
        for service in services:
            if (live := existing.get(identify(service))) is not None:
                self._check_existing(service, live)

    def _check_existing(self, service: Manifest, live: Manifest) -> None:
        identity, owner, app_id = identify(service), annotation(live, OWNER), annotation(service, APP_ID)
        controller = next(iter(live["metadata"].get("ownerReferences") or ()), None)
        if controller or owner is None:
            self._foreign.add(identity)
        if owner not in (None, self.owner):
            refuse_foreign(identity, live, self.findings)
        elif live["spec"].get("clusterIP") != "None":
            self.findings.error(f"{identity} exists and is not headless, which cannot be changed", "Delete it.")
        elif identity in self._foreign and not self._adopts(service):
            holder = controller and f"the Dapr operator, for the {controller['kind']} `{controller['name']}`"
            self.findings.error(
                f"{identity} belongs to {holder}" if holder else f"{identity} exists, and Eventstack did not make it",
                "To take it over, turn the operator's Service reconciler off (Helm value "
                f"`dapr_operator.serviceReconciler.enabled=false`) and add `{app_id}` to `adopt`. "
                "To leave it as it is, add the id to `exclude`.",
            )
        elif controller:
            self.findings.at("adopt").warn(
                f"{identity} is taken over from the Dapr operator",
                "If its Service reconciler is still on, it will take the Service back.",
            )

    def _register(self, service: Manifest, after: list[pulumi.Resource]) -> pulumi.CustomResource:
        identity = identify(service)
        key = f"{identity.namespace}/{identity.name}"
        if self._adopts(service):
            props = {"namespace": identity.namespace, "service": identity.name, "cluster": self.cluster_input}
            adoption = _Adoption(AdoptionProvider(), f"{self.component_name}/{key}", props, self.child_options(after))
            after = [*after, self.track(adoption)]
        if identity in self._foreign and pulumi.runtime.is_dry_run():
            # An unknown value turns off the plugin's dry run, which would still meet the operator's ports.
            service = annotated(service, {APP_ID: values.unknown()})  # type: ignore[dict-item]
        return self.add_manifest(service, after, key)


def _owners(live: Manifest) -> set[str]:
    return {owner["kind"] for owner in live["metadata"].get("ownerReferences") or ()}


def _referenced_templates(cluster: Cluster, workloads: Iterable[Workload]) -> list[Manifest]:
    references = sorted({w.reference for w in workloads if w.reference and w.reference[1] in TEMPLATE_KINDS})
    found = (cluster.get(ObjectId(TEMPLATE_KINDS[kind], kind, namespace, name)) for namespace, kind, name in references)
    return list(filter(None, found))


def _outputs(plan: DaprPlan) -> dict[str, Any]:
    apps: dict[str, dict[str, Any]] = {}
    for (namespace, app_id), workloads in plan.apps.items():
        service = service_name(app_id)
        details = {"service": service, "host": f"{service}.{namespace}.svc", "workloads": list(workloads)}
        apps.setdefault(namespace, {})[app_id] = details
    return {"apps": apps}
