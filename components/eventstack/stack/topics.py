"""Whether a stack has to ask its broker which mode it is in."""

from eventstack.stack.spec.module import ModuleSpec
from eventstack.stack.spec.stack import StackSpec


def topics_of(name: str, spec: StackSpec) -> tuple[str, list[str]] | None:
    """The stack and its modules. None where the defaults name a broker that this stack has no use for."""
    return (name, sorted(spec.modules)) if spec.consumers or any(map(_may_use_broker, spec.modules.values())) else None


def _may_use_broker(module: ModuleSpec) -> bool:
    return bool(module.has_topic or module.consumes or module.origin or module.definition or module.versions)
