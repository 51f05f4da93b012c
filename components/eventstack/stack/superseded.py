"""Orders the change-over from a module's Deployments that the plan lacks to those that take their place.

`renamedFrom` tells the planner of a former name. After a rename is reverted, or a service gets another key, only the
cluster knows of it.
"""

from collections.abc import Iterator
from dataclasses import replace

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.model.differences import dig
from eventstack.model.kind import Planned
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation, identify
from eventstack.model.kubernetes.names import MODULE_LABEL
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.model.owner import Owner
from eventstack.stack.namespace import present_module_names
from eventstack.stack.plan import StackPlan
from eventstack.stack.rollout.resume import STOPPED_AT
from eventstack.stack.rollout.run import STOP_OTHER_LAYOUT, RunProperties
from eventstack.stack.rollout.schedule import leads_outside_traffic


def supersede_deployments(cluster: Cluster, plan: StackPlan, owner: Owner) -> StackPlan:
    """Stops old pods first where the two must never run together, and turns routes only once the new ones are ready."""
    listed = cluster.select("apps/v1", "Deployment", plan.stack.namespace, MODULE_LABEL, metadata_only=True)
    live = {each["metadata"]["name"]: each for each in listed if is_ours(each, owner)}
    planned = {entry.name: entry.inputs for entry in plan.of("Deployment")}
    coming = [each for name, each in planned.items() if name not in live or annotation(live[name], STOPPED_AT)]
    stopping: list[str] = []
    ready = {}
    for name, module in plan.modules.items():
        new = [each for each in coming if _module_of(each) == module.data_name]
        old = [each for key, each in live.items() if key not in planned and _module_of(each) == module.data_name]
        if new and old and name not in plan.names.modules:
            ready[module.data_name] = plan.ready[name]
            if not module.spec.stop_removed_services:  # that has a step of its own, at the module's turn
                stopping += _renamed_exclusive(cluster, old, list(filter(_is_exclusive, new)))
    entries: list[Planned] = []
    routes: list[Planned] = []
    for entry in plan.resources:
        if entry.key == f"Run {STOP_OTHER_LAYOUT}" and stopping:
            entries.append(replace(entry, inputs=dict(RunProperties(entry.inputs).replace(superseded=stopping))))
        elif _module_of(entry.inputs) in ready and leads_outside_traffic(entry.inputs):
            routes.append(replace(entry, after=(*entry.after, *ready[_module_of(entry.inputs)])))
        else:
            entries.append(entry)
    return replace(plan, resources=[*entries, *routes])


def _renamed_exclusive(cluster: Cluster, old: list[Manifest], new: list[Manifest]) -> Iterator[str]:
    """A service that an upgrade removes must not stop this early. It has another image, and no rename on record."""
    for each in filter(None, (cluster.get(identify(each)) for each in old if new)):
        namespace = cluster.get(ObjectId("v1", "Namespace", None, each["metadata"]["namespace"]))
        was_renamed = _module_of(each) in present_module_names(dig(namespace, "metadata"))
        if _is_exclusive(each) and (was_renamed or _image_of(each) in map(_image_of, new)):
            yield each["metadata"]["name"]


def _image_of(deployment: Manifest) -> object:
    return deployment["spec"]["template"]["spec"]["containers"][0]["image"]


def _module_of(manifest: Manifest) -> str:
    return str(dig(manifest, "metadata", "labels", MODULE_LABEL))


def _is_exclusive(deployment: Manifest | None) -> bool:
    return bool(dig(deployment, "spec", "strategy", "type") == "Recreate")
