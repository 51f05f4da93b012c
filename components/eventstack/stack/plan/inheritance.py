"""How settings pass from a stack to its modules, and on to their services and Jobs."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeVar

from pydantic.alias_generators import to_camel

from eventstack.core.merge import merge
from eventstack.stack.spec.pods import ContainerSettings, WorkloadSettings

Settings = TypeVar("Settings", bound=ContainerSettings)

_INHERITED = tuple(WorkloadSettings.model_fields)
_INHERITED_KEYS = frozenset(map(to_camel, _INHERITED))
_SCALING = {"replicas", "autoscaler"}
_NOT_FOR_SINGLE = {*_SCALING, "disruption_budget", "strategy"}


def inherit(child: Settings, *parents: ContainerSettings) -> Settings:
    """`parents` go from the nearest to the farthest."""
    layers: tuple[ContainerSettings, ...] = (*reversed(parents), child)
    skipped = _NOT_FOR_SINGLE if getattr(child, "single", False) else set()
    # The two ways to scale exclude each other, so the nearest layer that names either decides both.
    scaling = next((layer for layer in reversed(layers) if layer.model_fields_set & _SCALING), child)
    offered = set().union(*(parent.model_fields_set for parent in parents))
    update = {}
    for name in offered.intersection(_INHERITED, type(child).model_fields) - skipped:
        sources = (scaling,) if name in _SCALING else layers
        if values := [getattr(layer, name) for layer in sources if name in layer.model_fields_set]:
            update[name] = reduce(merge, values)
    return child.model_copy(update=update)


def override(definition: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """Merges a module's config over its definition. The config's module-wide settings reach the definition's
    services and migration too, which would otherwise win by being nearer.
    """
    wide = {key: value for key, value in config.items() if key in _INHERITED_KEYS}

    def reach(part: Any) -> Any:
        if not isinstance(part, Mapping) or not wide:
            return part
        if part.get("single"):
            return merge(part, {key: wide[key] for key in wide.keys() & part.keys() - _SCALING - {"strategy"}})
        kept = {key: value for key, value in part.items() if not (key in _SCALING and _SCALING & wide.keys())}
        return merge(kept, {key: wide[key] for key in wide.keys() & kept.keys()})

    base = dict(reach(definition))
    if base.get("services"):
        base["services"] = {key: reach(service) for key, service in base["services"].items()}
    if (base.get("database") or {}).get("migrate"):
        base["database"] = {**base["database"], "migrate": reach(base["database"]["migrate"])}
    merged: dict[str, Any] = merge(base, config)
    return merged
