"""Whether a stack has to ask its broker which mode it is in."""

from eventstack.stack.names import Relatives, first_name_of
from eventstack.stack.spec.module import ModuleSpec
from eventstack.stack.spec.stack import StackSpec


def topics_of(name: str, spec: StackSpec, relatives: Relatives) -> tuple[str, list[str]] | None:
    """The first names of the stack and its modules. None where the defaults name a broker that it has no use for."""
    if not (spec.consumers or relatives.guests or any(map(_may_use_broker, spec.modules.values()))):
        return None
    modules = [*map(first_name_of, spec.modules, spec.modules.values())]
    return (*spec.renamed_from, name)[0], sorted([*modules, *(each.first_name for each in relatives.guests.values())])


def _may_use_broker(module: ModuleSpec) -> bool:
    return bool(module.has_topic or module.consumes or module.origin or module.definition or module.versions)
