"""Lists a stack's modules for the guard, which can then see a database that is left behind, or a reverted move.

A module is no resource, and one that leaves the program is not asked. So these items stand for no entry of the plan.
"""

from collections.abc import Mapping, Sequence

from eventstack.model.kind import Inputs
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.opaque import Given
from eventstack.model.sensitive import FromSecret
from eventstack.stack.database import postgres
from eventstack.stack.definition import Module, Stack
from eventstack.stack.names import StackNames
from eventstack.stack.rollout.schedule import StackParts


def module_items(names: StackNames, stack: Stack, modules: Mapping[str, Module], parts: StackParts) -> Inputs:
    """Returns each module's `ModuleItem` by its key in the inventory."""
    items = {}
    for name, module in modules.items():
        database = postgres.describe_database(stack, module)
        if database and not (module.declared.enabled and _has_address_in_advance(stack, module, parts)):
            del database["id"]
        items[f"Module {module.data_name}"] = non_empty(
            name=name,
            namespace=stack.namespace,
            origin=names.origin(name),
            stacks=_stacks_of(names, name),
            renamedFrom=[f"{(each.stack or names).name}/{each.name}" for each in names.modules.get(name, ())],
            database=database,
        )
    return items


def _stacks_of(names: StackNames, module: str) -> Sequence[str]:
    """Returns every name of every stack that the module says it was in, with the present one last."""
    return [*(name for stack in names.former_stacks(module) for name in stack.names), *names.history]


def _has_address_in_advance(stack: Stack, module: Module, parts: StackParts) -> bool:
    """Everything waits for the inventory, so it cannot wait for a URL that this run may have to make."""
    server = postgres.server_of(stack, module)
    url = server and server.url
    if isinstance(url, FromSecret) and url.namespace in (None, stack.namespace):
        planned = (*parts.prerequisites, *parts.data)
        return not parts.producers and all(each["metadata"]["name"] != url.secret for each in planned)
    return not isinstance(url, Given)
