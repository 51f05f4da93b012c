"""How settings pass from a stack to its modules, and on to their services and Jobs."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic.alias_generators import to_camel

from eventstack.model.merge import merge, merge_specs
from eventstack.stack.spec.module import ModuleSpec
from eventstack.stack.spec.pods import ContainerSettings, WorkloadSettings

Settings = TypeVar("Settings", bound=ContainerSettings)

_INHERITED = set(WorkloadSettings.model_fields)
_INHERITED_KEYS = set(map(to_camel, _INHERITED))
_SCALING = set(WorkloadSettings.exclusive_fields)


def inherit(child: Settings, *parents: ContainerSettings) -> Settings:
    """`parents` go from the nearest to the farthest."""
    names = _INHERITED & set().union(*(parent.model_fields_set for parent in parents))
    names |= _SCALING if names & _SCALING else set()
    names -= {*_SCALING, "disruption_budget", "strategy"} if getattr(child, "single", False) else set()
    if not (names := names & type(child).model_fields.keys()):
        return child
    merged = merge_specs(WorkloadSettings, *reversed(parents), child, only=names)
    return child.model_copy(update={name: getattr(merged, name) for name in names})


def override(definition: Mapping[str, Any], config: Mapping[str, Any]) -> Any:
    """Merges a module's config over its definition. The config's module-wide settings reach the definition's
    services and migration too, which would otherwise win by being nearer.
    """

    def reach(part: Any) -> Any:
        if not isinstance(part, Mapping):
            return part
        keys = part.keys() | (_SCALING if part.keys() & _SCALING else set())
        keys -= {*_SCALING, "strategy"} if part.get("single") else set()
        return merge(part, {key: config[key] for key in keys & _INHERITED_KEYS & config.keys()}, WorkloadSettings)

    base = dict(definition)
    if config.keys() & _INHERITED_KEYS and base.get("services"):
        base["services"] = {key: reach(service) for key, service in base["services"].items()}
    if config.keys() & _INHERITED_KEYS and (base.get("database") or {}).get("migrate"):
        base["database"] = {**base["database"], "migrate": reach(base["database"]["migrate"])}
    return merge(base, config, ModuleSpec)
