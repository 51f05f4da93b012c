"""What a stack looks up before it plans, and checks against the cluster before it registers."""

from dataclasses import replace

from eventstack.broker.observe import observe_stack_broker, observe_url
from eventstack.core.opaque import leaves
from eventstack.core.sensitive import references_in
from eventstack.core.spec import to_data
from eventstack.engine.component import Component
from eventstack.kube.manifests import Manifest, annotation, identify
from eventstack.kube.names import OWNER
from eventstack.stack.kinds.namespace.lease import refuse_rival
from eventstack.stack.labels import MODULE
from eventstack.stack.plan.data import SOURCE_LABEL
from eventstack.stack.plan.restarts import uses_of
from eventstack.stack.plan.stack import ObservedStack, StackPlan
from eventstack.stack.spec.module import ModuleSpec
from eventstack.stack.spec.stack import StackSpec


def observe_stack(component: Component, name: str, spec: StackSpec) -> ObservedStack:
    broker = None
    if spec.broker is not None:
        for path, reference in references_in(to_data(spec.broker)):
            component.check_lookup(reference, component.findings.at("broker", *path))
        component.findings.raise_errors()
        if spec.consumers or any(map(_may_use_broker, spec.modules.values())):
            broker = observe_stack_broker(component, name, spec.broker, sorted(spec.modules))
        else:
            # The defaults may name a broker that this stack has no use for, so there is nothing to ask it.
            broker = replace(observe_url(component, spec.broker), reached=True)
    return ObservedStack(broker, _secrets_to_copy(component, name, spec))


def _may_use_broker(module: ModuleSpec) -> bool:
    return bool(module.publishes or module.consumes or module.origin or module.definition or module.versions)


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
    manifests = plan.manifests
    wanted = {leaf.label: leaf for leaf in leaves(manifests) if leaf.label in places}
    for label, leaf in wanted.items():
        component.check_lookup(leaf, component.findings.at(*places[label]))
    for manifest in manifests:
        if manifest["kind"] in ("Deployment", "Job", "CronJob") and manifest not in plan.extra:
            module = manifest["metadata"]["labels"].get(MODULE)
            for use in uses_of(manifest):
                label = f"secret {use.name} key {(use.keys or ('',))[0]}"
                path = places.get(label) or (("modules", module) if module else ())
                if not use.name.endswith("-eventstack"):
                    component.check_lookup(use, component.findings.at(*path))


def check_cluster(component: Component, plan: StackPlan) -> None:
    if (cluster := component.cluster) is None:
        return
    namespace, *manifests = plan.manifests
    live = cluster.get(identify(namespace))
    if live is not None and (owner := annotation(live, OWNER)) not in (None, component.owner):
        component.findings.error(f"{identify(namespace)} belongs to {owner}", "Give this stack another `namespace`.")
        return
    defined = {each.get("spec", {}).get("names", {}).get("kind") for each in plan.extra}
    for api_version, kind in dict.fromkeys(identify(manifest)[:2] for manifest in manifests):
        if kind not in cluster.resources(api_version) and kind not in defined and component.prerequisites_exist:
            component.findings.error(
                f"the cluster has no kind {kind} in {api_version}", "Install its CRD first, or correct the object."
            )
    component.refuse_foreign_objects(manifests if live is not None else plan.extra)
    if live is not None and annotation(live, OWNER) is None:
        refuse_rival(cluster, plan.stack.namespace, component.owner)
