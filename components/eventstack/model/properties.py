"""Typed access to the properties that Pulumi stores for a resource."""

import inspect
from collections.abc import Mapping
from types import NoneType
from typing import Any, Self, get_args

from pydantic.alias_generators import to_camel

_REQUIRED: Any = object()


class Properties(dict[str, Any]):
    """A subclass declares each property as an annotated attribute, which reads the camelCase key of its name.

    It stays the stored mapping, so a default is never written to the state. Nothing is validated, because a preview
    passes unknown values. An attribute whose type is another subclass is loaded as that.
    """

    def __init_subclass__(cls) -> None:
        for name, annotation in inspect.get_annotations(cls).items():
            default = vars(cls).get(name, _REQUIRED)
            key, default = (default.key, default.default) if isinstance(default, _Field) else (to_camel(name), default)
            setattr(cls, name, _Field(key, default, _nested_class(annotation)))

    @classmethod
    def load(cls, stored: Mapping[str, Any] | None) -> Self:
        return cls(cls.upgrade(dict(stored or {})))

    @classmethod
    def upgrade(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Turns what an earlier release stored into today's form. No other code knows the earlier forms."""
        return stored

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with these attributes changed."""
        return type(self)(self | {getattr(type(self), name).key: value for name, value in changes.items()})


class _Field:
    def __init__(self, key: str, default: Any, nested: type[Properties] | None = None) -> None:
        self.key, self.default, self._nested = key, default, nested

    def __get__(self, properties: Properties | None, _owner: type) -> Any:
        if properties is None:
            return self
        value = properties[self.key] if self.default is _REQUIRED else properties.get(self.key, self.default)
        return self._nested.load(value) if self._nested and isinstance(value, Mapping) else value


def stored_as(key: str, default: Any = _REQUIRED) -> Any:
    """Declares a property whose key cannot be its attribute's name, such as `items`, which every mapping has."""
    return _Field(key, default)


def _nested_class(annotation: Any) -> type[Properties] | None:
    first = get_args(annotation)[0] if NoneType in get_args(annotation) else annotation
    return first if isinstance(first, type) and issubclass(first, Properties) else None
