"""The one rule for layers of config: mappings merge, lists replace, and `null` removes."""

from collections.abc import Mapping
from functools import reduce
from typing import Annotated, Any

from eventstack.model.spec import Spec, SpecT, fields_by_key, keys_by_name, type_at

_Option = Annotated[Any, "option"]
Options = dict[str, _Option]
"""Only a catalog knows the model of this mapping, so read it through `with_model`."""
KubernetesObject = Annotated[Any, "object"]
"""As in Kubernetes' own patches, lists of named items merge by name, and `$patch: delete` removes an item."""

_SOURCE_KEYS = {"config", "secret", "env", "file", "configMap", "field", "text", "generate"}


def merge(base: Any, over: Any, kind: Any = Any) -> Any:
    """Merges data of the type `kind`. A `null` stays in the result, to reach any layer further down."""
    if kind is KubernetesObject and is_named_list(base) and is_named_list(over):
        return _merge_named(base, over)
    if isinstance(over, Mapping) and fields_by_key(kind) and isinstance(base, Spec):
        base = base.as_layer()
    if not isinstance(base, Mapping) or not isinstance(over, Mapping):
        return over
    if kind == _Option:
        return _UntypedMerge(base, over)
    if kind is Any and _is_source(base) and _is_source(over):
        return over
    if fields_by_key(kind):
        exclusive = {keys_by_name(kind)[name] for name in kind.exclusive_fields}
        displaced = [key for key in exclusive if any(over.get(other) is not None for other in exclusive - {key})]
        base = {key: value for key, value in base.items() if key not in displaced}
    merged = {**base, **over}
    for key in base.keys() & over.keys():
        merged[key] = merge(base[key], over[key], kind if kind is KubernetesObject else type_at(kind, key))
    return merged


def _merge_named(base: list[dict[str, Any]], over: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A chart may define a variable twice and read the first in between, so only the last is patched."""
    # Mounts may share a name, and are told apart by their path.
    keys = [item.get("mountPath", item["name"]) for item in base]
    patches = {item.get("mountPath", item["name"]): item for item in over}
    last = {key: index for index, key in enumerate(keys)}
    items = [
        (key, merge(item, patches[key], KubernetesObject) if key in patches and last[key] == index else item)
        for index, (key, item) in enumerate(zip(keys, base, strict=True))
    ]
    items += ((key, item) for key, item in patches.items() if key not in last)
    return [without_nulls(item) for key, item in items if patches.get(key, item).get("$patch") != "delete"]


def merge_specs(model: type[SpecT], *layers: Spec | None, only: set[str] | None = None) -> SpecT:
    """Merges specs, of which the last one wins. `only` names the fields to take."""
    data = (layer.as_layer(only) for layer in layers if layer is not None)
    return model.model_validate(reduce(lambda base, over: merge(base, over, model), data, {}))


class _UntypedMerge(dict[str, Any]):
    """Two layers set this option. It keeps both, so that they can be merged again once their model is known."""

    def __init__(self, base: Mapping[str, Any], over: Mapping[str, Any]) -> None:
        super().__init__(merge(base, over))
        self.layers = base, over


def with_model(options: Mapping[str, Any], model: type[Spec]) -> dict[str, Any]:
    """Merges the layers of each option again, by the types that `model` gives them."""
    return {
        key: merge(*value.layers, type_at(model, key)) if isinstance(value, _UntypedMerge) else value
        for key, value in options.items()
    }


def without_nulls(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: without_nulls(value) for key, value in tree.items() if value is not None}
    return tree


def _is_source(mapping: Mapping[str, Any]) -> bool:
    """Sources of a value replace each other: `{env: A}` over `{secret: B, key: C}` gives `{env: A}`."""
    names_source = any(isinstance(mapping.get(key), str) for key in _SOURCE_KEYS)
    has_other_keys = mapping.keys() - _SOURCE_KEYS - {"key", "namespace", "encrypts", "concat"}
    return (names_source or isinstance(mapping.get("concat"), list)) and not has_other_keys


def is_named_list(value: Any) -> bool:
    return bool(isinstance(value, list) and value) and all(isinstance(item, dict) and "name" in item for item in value)
