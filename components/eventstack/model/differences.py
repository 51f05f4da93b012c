"""The difference between two sets of inputs, field by field."""

import json
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from eventstack.model.opaque import substitute


@dataclass(frozen=True)
class Hidden:
    """Stands for a value that is secret, or not known yet."""

    label: str
    identity: Hashable = None
    """Tells two values with one label apart. It is never printed."""


SECRET = Hidden("[secret]")
UNKNOWN = Hidden("[known during up]")

FieldPath = tuple[str, ...]
"""Each part is in its printed form: `.key`, `["dotted.key"]`, `[name]` or `[0]`."""

_BARE = re.compile(r"[\w-]+")


@dataclass(frozen=True)
class FieldChange:
    path: FieldPath
    old: Any
    new: Any
    """A side is None where the field is absent."""

    @property
    def name(self) -> str:
        return "".join(self.path).removeprefix(".")

    def is_under(self, *keys: str) -> bool:
        return self.path[: len(keys)] == tuple(map(key_part, keys))

    def overlaps(self, others: Iterable["FieldChange"]) -> bool:
        return any(all(mine == theirs for mine, theirs in zip(self.path, o.path, strict=False)) for o in others)


def key_part(key: str) -> str:
    return f".{key}" if _BARE.fullmatch(key) else f"[{json.dumps(key, ensure_ascii=False)}]"


def differences(old: Any, new: Any, path: FieldPath = ()) -> Iterator[FieldChange]:
    if old == new:
        return
    if (children := _children(old, new)) is None:
        yield FieldChange(path, old, new)
        return
    before, after = children
    for part in dict.fromkeys((*before, *after)):
        yield from differences(before.get(part), after.get(part), (*path, part))
    kept_before, kept_after = ([part for part in one if part in other] for one, other in (children, children[::-1]))
    if isinstance(old, list) and kept_before != kept_after:
        yield FieldChange((*path, " (order)"), *([part[1:-1] for part in kept] for kept in (kept_before, kept_after)))


def _children(old: Any, new: Any) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Returns None for values that are compared whole."""
    if (old is None and isinstance(new, dict) and new) or (new is None and isinstance(old, dict) and old):
        old, new = old or {}, new or {}
    if isinstance(old, dict) and isinstance(new, dict):
        return {key_part(str(k)): v for k, v in old.items()}, {key_part(str(k)): v for k, v in new.items()}
    if not (isinstance(old, list) and isinstance(new, list) and all(isinstance(item, dict) for item in old + new)):
        return None
    if _has_names(old) and _has_names(new):
        return {f"[{item['name']}]": item for item in old}, {f"[{item['name']}]": item for item in new}
    return {f"[{i}]": item for i, item in enumerate(old)}, {f"[{i}]": item for i, item in enumerate(new)}


def _has_names(items: list[dict[str, Any]]) -> bool:
    return len({item["name"] for item in items if isinstance(item.get("name"), str)}) == len(items)


def dig(tree: Any, *keys: str) -> Any:
    """Returns the value at a path, or None where that leads nowhere or into a hidden value."""
    for key in keys:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def mappings_at(tree: Any, *keys: str) -> list[dict[str, Any]]:
    items = dig(tree, *keys)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def shown(value: Any) -> Any:
    """Returns plain data, with labels for what is hidden."""
    return substitute(value, lambda hidden: hidden.label, lambda part: isinstance(part, Hidden))


def inline(value: Any) -> str:
    plain = shown(value)
    return plain if isinstance(plain, str) and plain else json.dumps(plain, ensure_ascii=False)
