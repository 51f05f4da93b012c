"""StackComponent: a set of modules in one namespace."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import pulumi

from eventstack.adoption.stack import adopt_stack
from eventstack.api import built_in_catalogs
from eventstack.api.base import CheckedEntry, Component
from eventstack.api.broker import entries_behind_broker_outputs
from eventstack.api.outputs import AsOutputs, OutputPath, StackContents
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.dapr.observe import leave_to_operator
from eventstack.dapr.service import service_name
from eventstack.engine.builder import ComponentBuilder
from eventstack.engine.context import require_namespaces
from eventstack.engine.loss_guard import LossGuard
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.names import MODULE_LABEL, STACK_LABEL, service_address
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.model.kubernetes.used_keys import UsedKeys, keys_used_by
from eventstack.model.kubernetes.workloads import KEDA_API_VERSION, SCALED_OBJECT
from eventstack.model.opaque import Opaque
from eventstack.model.problems import Findings
from eventstack.model.sensitive import references_in
from eventstack.model.spec import require, to_data
from eventstack.objects.validation import outside_namespaces
from eventstack.stack.charts.settle import own_name
from eventstack.stack.control_characters import with_controls_encoded
from eventstack.stack.definition import Catalog
from eventstack.stack.lag import with_lag_source
from eventstack.stack.names import resolve_names, written_names
from eventstack.stack.observe import observe_and_plan_stack
from eventstack.stack.plan import StackPlan, secret_outputs
from eventstack.stack.running import keep_what_runs
from eventstack.stack.spec.stack import StackSpec, with_versions_read
from eventstack.stack.spec.values import seconds
from eventstack.stack.stranding import refuse_other_stack, refuse_stranding
from eventstack.stack.superseded import supersede_deployments


class NamespaceResource(pulumi.CustomResource):
    """This tells type checkers which output a stack's Namespace resource has."""

    name: pulumi.Output[str]


class StackComponent(Component, StackContents[AsOutputs]):
    """`name` is the stack's name: by default also its namespace, and the prefix of its streams and databases."""

    _holds_data = True

    def __init__(
        self,
        name: str,
        spec: StackSpec | Mapping[str, Any],
        opts: pulumi.ResourceOptions | None = None,
        *,
        catalogs: Iterable[Catalog] = (),
        allow_loss: str | Iterable[str] = (),
        guard: LossGuard | None = None,
        _entry: CheckedEntry | None = None,
    ) -> None:
        former = written_names(spec)
        super().__init__("StackComponent", name, opts, guard, _entry, allow_loss=allow_loss, renamed_from=former)
        builder, findings = self._builder, self._builder.findings
        with builder.reporting():
            valid = require(StackSpec, with_versions_read(spec, findings), findings)
            builder.sources.namespace = valid.namespace or resolve_names(name, valid).data_name
            builder.sources.patience = seconds(valid.workloads.timeout or "5m")
            catalogs, offline_plan = [*built_in_catalogs(), *catalogs], _entry.offline_plan if _entry else None
            plan = observe_and_plan_stack(
                builder, name, valid, catalogs, builder.guard.former_environments, offline_plan
            )
            findings.raise_errors()
            _check_references(builder, plan)
            self._stack_plan = plan
            plan = self._checked_against_cluster(plan)
            if cluster := builder.cluster:
                outside = outside_namespaces(cluster, plan, _entry.namespaces if _entry else ())
                require_namespaces(builder, dict.fromkeys(outside, findings), ())
            self._deploy(plan)

    @property
    def namespace(self) -> NamespaceResource:
        """This is the resource, for `after` and `depends_on`. Its output `name` is the namespace's name."""
        return cast(NamespaceResource, self._builder.registered("Namespace")[0])

    @cached_property
    def secret_outputs(self) -> dict[str, Any]:
        resolved: dict[str, Any] = self._builder.sources.resolve(secret_outputs(self._stack_plan.modules))
        return resolved

    def _checked_against_cluster(self, plan: StackPlan) -> StackPlan:
        builder = self._builder
        if (cluster := builder.cluster) is None:
            return plan
        if (live := cluster.get(ObjectId("v1", "Namespace", None, plan.stack.namespace))) is not None:
            refuse_other_stack(cluster, plan.names, live, builder.owner)
            plan = supersede_deployments(cluster, plan, builder.owner)
        refuse_stranding(cluster, plan, live, builder.owner, builder.findings)
        _refuse_unknown_kinds(builder, cluster, plan)
        _refuse_removing_broker(builder, cluster, plan)
        _refuse_second_autoscaler(builder, cluster, plan.manifests)
        plan = with_lag_source(builder, cluster, with_controls_encoded(keep_what_runs(cluster, plan), builder.findings))
        shared = leave_to_operator(builder, plan, partial(pulumi.log.info, resource=self))
        return adopt_stack(self._adoption, replace(plan, resources=shared.resources), live)

    def _entries_behind_outputs(self) -> dict[OutputPath, list[str]]:
        plan = self._stack_plan
        of_broker = entries_behind_broker_outputs(plan.outputs.get("broker", {}))
        behind = {("broker", *path): keys for path, keys in of_broker.items()}
        for name in plan.modules:
            behind["modules", name] = list(plan.ready.get(name, ()))
        for name in plan.files.charts:
            behind["charts", name] = [f"ConfigMap {plan.stack.namespace}/{own_name(name)}"]
        routes = [*plan.of("Ingress"), *plan.of("HTTPRoute")]
        for name, service in plan.outputs["services"].items():
            own = f"Service {plan.stack.namespace}/{name}"
            keys = [*plan.ready.get(service["module"], ()), own, *(each.key for each in routes if own in each.after)]
            if dapr := service.get("dapr"):
                keys.append(f"Service {plan.stack.namespace}/{service_name(dapr['appId'])}")
            behind["services", name] = keys
        return behind


def _check_references(builder: ComponentBuilder, plan: StackPlan) -> None:
    """Checks only those that the plan uses, because defaults may name a value that this stack does not need."""
    config = to_data(plan.stack.spec) | {"catalogs": to_data(plan.stack.catalog_options)}
    for name, declared in plan.stack.declarations.items():
        config["modules"][name]["options"] = to_data(declared.options)
    places = {reference.label: path for path, reference in reversed(list(references_in(config)))}

    def place_of(leaf: Opaque, module: str | None = None) -> Findings:
        label = f"secret {leaf.name} key {(leaf.keys or ('',))[0]}" if isinstance(leaf, UsedKeys) else leaf.label
        return builder.findings.at(*places.get(label) or (("modules", module) if module else ()))

    pods = (each for each in plan.manifests if each["kind"] in ("Deployment", "StatefulSet", "Job", "CronJob"))
    by_label = {module.data_name: name for name, module in plan.all_modules.items()}
    uses: dict[Opaque, str | None] = {}
    for manifest in pods:
        labels = manifest["metadata"]["labels"]
        if STACK_LABEL in labels:  # The user's own objects lack it.
            uses |= dict.fromkeys(keys_used_by(manifest), by_label.get(labels.get(MODULE_LABEL)))
    builder.sources.check_plan(plan, lambda leaf: place_of(leaf, uses.get(leaf)), uses)


def _refuse_unknown_kinds(builder: ComponentBuilder, cluster: Cluster, plan: StackPlan) -> None:
    manifests = plan.manifests
    places = {(each["apiVersion"], each["kind"]): f"{place}: " for place, each in reversed(plan.files.objects.items())}
    defined = {dig(each, "spec", "names", "kind") for each in manifests}
    for api_version, kind in dict.fromkeys((each["apiVersion"], each["kind"]) for each in manifests):
        if kind not in cluster.resources(api_version) and kind not in defined and builder.prerequisites_exist:
            fix = "Install its CRD first, or correct the object."
            if (api_version, kind) == (KEDA_API_VERSION, SCALED_OBJECT):
                fix = "`autoscaler.lag` needs KEDA. Install it first, or remove `lag`."
            place = places.get((api_version, kind), "")
            builder.findings.error(f"{place}the cluster has no kind {kind} in {api_version}", fix)


def _refuse_removing_broker(builder: ComponentBuilder, cluster: Cluster, plan: StackPlan) -> None:
    """The guard would find the streams still at their address, and the server would go with their messages."""
    url = plan.stack.broker.url if plan.stack.broker else None
    if url and (address := service_address(url.addresses[0].host if url.addresses else "")):
        service = ObjectId("v1", "Service", address[1], address[0])
        is_unplanned = address[1] == plan.stack.namespace and service not in map(identify, plan.manifests)
        if is_unplanned and is_ours(cluster.get(service), builder.owner):
            builder.findings.at("broker", "url").error(
                f"this run would remove {service}, which is the stack's broker",
                "Keep what makes it. To leave that server, first deploy another `url`, or no `broker`.",
            )


def _refuse_second_autoscaler(builder: ComponentBuilder, cluster: Cluster, manifests: list[Manifest]) -> None:
    """Pulumi would delete the old one only afterwards, and KEDA's webhook refuses to share a workload with it."""
    for each in (each["metadata"] for each in manifests if each["kind"] == SCALED_OBJECT):
        if cluster.get(ObjectId("autoscaling/v2", "HorizontalPodAutoscaler", each["namespace"], each["name"])):
            builder.findings.error(
                f"KEDA cannot scale {each['name']} while its HorizontalPodAutoscaler is there",
                "First deploy it without `autoscaler`, which keeps its pods; then add that again with `lag`.",
            )
