"""The one rule for layers of config: mappings merge, lists replace, and `null` removes."""

from collections.abc import Mapping
from typing import Any

# A mapping with one of these keys is a single value, so `{env: A}` over `{secret: B, key: C}` gives `{env: A}`.
_SOURCE_KEYS = ("config", "secret", "env", "file", "configMap", "field", "text", "generate")


def _is_one_value(mapping: Mapping[str, Any]) -> bool:
    return any(isinstance(mapping.get(key), str) for key in _SOURCE_KEYS) and set(mapping) <= {
        *_SOURCE_KEYS,
        *("key", "namespace", "encrypts"),
    }


def merge(base: Any, over: Any) -> Any:
    """A `null` stays in the result, so that it also reaches any layer further down. Specs drop it."""
    if not isinstance(base, Mapping) or not isinstance(over, Mapping):
        return over
    if _is_one_value(base) and _is_one_value(over):
        return over
    return {**base, **{key: merge(base.get(key), value) for key, value in over.items()}}


def without_nulls(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: without_nulls(value) for key, value in tree.items() if value is not None}
    return tree
