"""Checks the plan of a stack against the cluster, before anything is registered."""

from dataclasses import replace
from typing import Any, cast

import pulumi

from eventstack.adoption.predecessor import predecessors_of
from eventstack.adoption.stacks import with_adoption
from eventstack.api.base import Component
from eventstack.broker.observe import observe_broker
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.dapr.observe import leave_to_operator
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, ObjectId
from eventstack.model.kubernetes.names import MODULE_LABEL, STACK_LABEL
from eventstack.model.kubernetes.used_keys import UsedKeys, keys_used_by
from eventstack.model.kubernetes.workloads import KEDA_API_VERSION, SCALED_OBJECT
from eventstack.model.opaque import Opaque
from eventstack.model.problems import Findings
from eventstack.model.sensitive import references_in
from eventstack.model.spec import to_data
from eventstack.stack.names import Relatives
from eventstack.stack.namespace_handler import refuse_other_owner
from eventstack.stack.plan import ObservedStack, StackPlan
from eventstack.stack.pods.data import SOURCE_LABEL
from eventstack.stack.spec.stack import StackSpec
from eventstack.stack.spec.values import seconds
from eventstack.stack.stranding import refuse_stranding
from eventstack.stack.topics import topics_of


def observe_stack(component: Component, name: str, spec: StackSpec, relatives: Relatives) -> ObservedStack:
    first_name = (*spec.renamed_from, name)[0]
    component.sources.namespace = spec.namespace or first_name
    component.sources.patience = seconds(spec.workloads.timeout or "5m")
    topics = topics_of(name, spec, relatives)
    broker = observe_broker(component, spec.broker, component.findings.at("broker"), topics) if spec.broker else None
    return ObservedStack(broker, _secrets_to_copy(component, first_name, spec))


def _secrets_to_copy(component: Component, name: str, spec: StackSpec) -> list[Manifest] | None:
    if spec.secret_copy is None or component.cluster is None:
        return None
    if not component.prerequisites_exist:
        component.findings.at("secretCopy").assume("a source that `depends_on` is yet to make is copied only in `up`")
    selector = f"{SOURCE_LABEL} in ({spec.secret_copy.configuration or name},any)"
    namespaces = dict.fromkeys(spec.secret_copy.namespaces)
    return [each for namespace in namespaces for each in component.cluster.select("v1", "Secret", namespace, selector)]


def check_references(component: Component, plan: StackPlan) -> None:
    """Only what the plan uses: defaults may name a value that this stack has no need of."""
    config = to_data(plan.stack.spec) | {"catalogs": to_data(plan.stack.catalog_options)}
    for name, declared in plan.stack.declarations.items():
        config["modules"][name]["options"] = to_data(declared.options)
    places = {reference.label: path for path, reference in reversed(list(references_in(config)))}

    def place_of(leaf: Opaque, module: str | None = None) -> Findings:
        label = f"secret {leaf.name} key {(leaf.keys or ('',))[0]}" if isinstance(leaf, UsedKeys) else leaf.label
        return component.findings.at(*places.get(label) or (("modules", module) if module else ()))

    pods = (each for each in plan.manifests if each["kind"] in ("Deployment", "StatefulSet", "Job", "CronJob"))
    by_label = {module.first_name: name for name, module in plan.all_modules.items()}
    uses: dict[Opaque, str | None] = {
        use: by_label.get(each["metadata"]["labels"].get(MODULE_LABEL))
        for each in pods
        if STACK_LABEL in each["metadata"]["labels"]  # not the user's own objects
        for use in keys_used_by(each)
    }
    component.sources.check_plan(plan, lambda leaf: place_of(leaf, uses.get(leaf)), uses)


def check_cluster(component: Component, plan: StackPlan) -> StackPlan:
    if (cluster := component.cluster) is None:
        return plan
    for predecessor in predecessors_of(plan):
        plan = predecessor.out_of_its_way(cluster, plan)
    name, manifests = plan.stack.namespace, plan.manifests
    if (live := cluster.get(ObjectId("v1", "Namespace", None, name))) is not None:
        refuse_other_owner(cluster, live, component.owner)
        namespace, *rest = plan.resources
        plan = replace(
            plan, resources=[namespace.kind.fit_to_live(namespace, live, component.owner, component.findings), *rest]
        )
    refuse_stranding(cluster, plan, live, component.owner, component.findings)
    defined = {dig(each, "spec", "names", "kind") for each in manifests}
    for api_version, kind in dict.fromkeys((each["apiVersion"], each["kind"]) for each in manifests):
        if kind not in cluster.resources(api_version) and kind not in defined and component.prerequisites_exist:
            fix = "Install its CRD first, or correct the object."
            if (api_version, kind) == (KEDA_API_VERSION, SCALED_OBJECT):
                fix = "`autoscaler.lag` needs KEDA. Install it first, or remove `lag`."
            component.findings.error(f"the cluster has no kind {kind} in {api_version}", fix)
    _refuse_second_autoscaler(component, cluster, manifests)
    vetted = component.vetted(
        leave_to_operator(cast(Any, component), plan, lambda text: pulumi.log.info(text, component)),
        absent_namespace=None if live else name,
    )
    return with_adoption(component, cluster, replace(plan, resources=vetted.resources))


def _refuse_second_autoscaler(component: Component, cluster: Cluster, manifests: list[Manifest]) -> None:
    """Pulumi would delete the old one only afterwards, and KEDA's webhook refuses to share a workload with it."""
    for each in (each["metadata"] for each in manifests if each["kind"] == SCALED_OBJECT):
        if cluster.get(ObjectId("autoscaling/v2", "HorizontalPodAutoscaler", each["namespace"], each["name"])):
            component.findings.error(
                f"KEDA cannot scale {each['name']} while its HorizontalPodAutoscaler is there",
                "First deploy it without `autoscaler`, which keeps its pods; then add that again with `lag`.",
            )
