"""Refuses a `renamedFrom` by which a stack or a module would start afresh beside the data that it has.

It goes by the namespace's record and by the labels of what runs, so it needs no state.
"""

from functools import cache

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.model.kubernetes.manifests import Manifest, ObjectId
from eventstack.model.kubernetes.names import MODULE_LABEL, STACK_LABEL
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.model.owner import Owner, with_title
from eventstack.model.problems import EventstackError, Findings, did_you_mean, listed
from eventstack.stack.names import StackNames
from eventstack.stack.namespace import module_origins, renamed_from_advice, stack_names
from eventstack.stack.namespace_handler import refuse_other_owner
from eventstack.stack.plan import StackPlan

_LABELLED = (("apps/v1", "Deployment"), ("batch/v1", "Job"), ("v1", "Service"), ("v1", "Secret"))
_AFRESH = "To start afresh instead, deploy its removal first."
_BEGIN_WITH_IT = f"Begin with that name, or remove the key. {_AFRESH}"


def refuse_other_stack(cluster: Cluster, names: StackNames, namespace: Manifest, owner: Owner) -> None:
    """Refuses another owner's namespace. After a rename is reverted, that owner is this stack under its later name."""
    history = stack_names(namespace["metadata"])
    if names.name in history and history[-1] not in names.history:
        refuse_other_owner(cluster, namespace, with_title(owner, f"StackComponent/{history[-1]}"))
        raise EventstackError(
            f"this stack was renamed to {history[-1]}, and its resources and marks have that name. "
            f"To go back, give {names.name} `renamedFrom: [{', '.join(history)}]`"
        )
    refuse_other_owner(cluster, namespace, owner)


def refuse_stranding(
    cluster: Cluster, plan: StackPlan, namespace: Manifest | None, owner: Owner, findings: Findings
) -> None:
    stack, names, live = plan.stack, plan.names, _LiveModules(cluster)
    metadata = namespace["metadata"] if namespace else {}
    history = stack_names(metadata)
    if history and history[0] != stack.name:
        cause = f"the data of this stack has the name {history[0]}, and would be left behind"
        findings.error(cause, f"{renamed_from_advice(names.name, history)} {_AFRESH}")
        return
    if names.former_names and not history:
        for place in dict.fromkeys(stack.spec.namespace or name for name in names.history):
            used = {each["metadata"]["labels"][STACK_LABEL] for each in live.objects(place) if is_ours(each, owner)}
            if others := sorted(used - {stack.name}):
                cause = f"this stack runs as {others[0]} already, with data under that name"
                findings.at("renamedFrom").error(cause, _BEGIN_WITH_IT)
                return
    recorded = module_origins(metadata)
    for name in stack.declarations:
        is_newly_renamed = name in names.modules and name not in recorded
        if _keeps_origin(live, names, name, recorded, findings.at("modules", name)) and is_newly_renamed:
            _check_new_rename(live, plan, name, findings.at("modules", name, "renamedFrom"))


class _LiveModules:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self.objects = cluster, cache(self._objects)

    def _objects(self, namespace: str) -> list[Manifest]:
        found: list[Manifest] = []
        for api_version, kind in _LABELLED:
            found += self._cluster.select(api_version, kind, namespace, STACK_LABEL, metadata_only=True)
        return found

    def modules(self, namespace: str, *kinds: str) -> set[str]:
        """Returns the data names of the modules that have an object there, of one of `kinds` if any are given."""
        found = (each for each in self.objects(namespace) if each["kind"] in kinds or not kinds)
        return {each["metadata"]["labels"].get(MODULE_LABEL) for each in found} - {None}

    def origins(self, namespace: str) -> dict[str, str]:
        return module_origins((self._cluster.get(ObjectId("v1", "Namespace", None, namespace)) or {}).get("metadata"))


def _keeps_origin(
    live: _LiveModules, names: StackNames, name: str, recorded: dict[str, str], findings: Findings
) -> bool:
    """Reports an error unless the module's data keeps the name that is recorded under any of the module's names."""
    known = {"": recorded.get(name)}  # by the former name as the user would write it
    for stack, former in names.modules.get(name, ()) if name not in recorded else ():
        written = f"{stack.name}/{former}" if stack else former
        known[written] = (live.origins(stack.namespace) if stack else recorded).get(former)
    for written, origin in known.items():
        if origin not in (None, names.origin(name)):
            first = str(origin).removeprefix(f"{names.data_name}/")
            findings.error(
                f"the data of this module has the name {first}, and would be left behind",
                f"To keep it, set `renamedFrom: {f'[{first}, {written}]' if written else first}`. {_AFRESH}",
            )
            return False
    return True


def _check_new_rename(live: _LiveModules, plan: StackPlan, name: str, findings: Findings) -> None:
    """In an environment that never had the old name there is nothing to carry on, and that is no mistake."""
    stack, names = plan.stack, plan.names
    first, own = names.first(name), {name, *names.local_names(name)}
    if taken := sorted(live.modules(stack.namespace) & (own if first.stack else own - {first.name})):
        findings.error(f"the module `{taken[0]}` runs here already, with data under that name", _BEGIN_WITH_IT)
        return
    planned = {stack.namespace: {module.data_name for module in plan.all_modules.values()}}
    planned |= {former.namespace: set(former.modules) for former in names.former_stacks(name)}
    if any(first.name in live.modules(namespace) for namespace in planned):
        _warn_of_what_stays(plan, name, findings)
        return
    # A Job that failed long ago is no sign of a module.
    running = {namespace: live.modules(namespace, "Deployment", "Service") for namespace in planned}
    if gone := sorted(each for namespace in planned for each in running[namespace] - planned[namespace]):
        findings.error(
            f"no module `{first.name}` runs here, so this one would start empty, while {listed(gone)} is removed",
            did_you_mean(first.name, gone) or "Correct the name, or deploy that removal first.",
        )


def _warn_of_what_stays(plan: StackPlan, name: str, findings: Findings) -> None:
    stack, module = plan.stack, plan.all_modules[name]
    for former in plan.names.former_stacks(name)[-1:]:
        if any(service.spec.storage for service in module.services):
            findings.warn(
                f"a claim cannot change namespaces, so {name} starts with empty volumes in {stack.namespace}",
                f"Copy the data yourself. The claims in {former.namespace} go only with consent.",
            )
        if any(service.is_exposed for service in module.services):
            findings.warn(
                f"a Service cannot change namespaces, so {name} gets another outside address or node port",
                "Point its clients there.",
            )
