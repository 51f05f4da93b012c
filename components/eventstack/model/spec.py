"""The base of every config model, and the wording of its errors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Self, TypeVar, Union, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from eventstack.model.opaque import Opaque, is_output, wrap_outputs
from eventstack.model.problems import Findings, InvalidError, choose_from
from eventstack.model.synonyms import instead_of

Count = Annotated[int, Field(strict=True, ge=0)]
Port = Annotated[int, Field(strict=True, ge=1, le=65535)]
Shape = Annotated[dict[str, Any], AfterValidator(wrap_outputs)]
"""A piece of a Kubernetes object, in Kubernetes' own shape. The API server validates it."""


@dataclass(frozen=True)
class _UnknownKey:
    """Takes the place of an unknown key's value, to bring the model's keys into the error."""

    known: tuple[str, ...]


class Spec(BaseModel):
    """Frozen, camelCase in config and snake_case in Python. A `null` counts as left out, but see `as_layer`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        populate_by_name=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=False,  # reading the source slows every start; use Field(description=)
        defer_build=True,
    )

    keeps_nulls: ClassVar[frozenset[str]] = frozenset()
    """The keys of mappings in which `null` has a meaning of its own."""
    rivals: ClassVar[tuple[str, ...]] = ()
    """Two fields that exclude each other: a layer that sets one removes the other from the layers below."""

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        keys = config_keys(cls)
        tidy: dict[Any, Any] = {}
        for key, value in data.items():
            if key not in keys:
                tidy[key] = _UnknownKey(tuple(set(keys.values())))
            elif isinstance(value, Mapping) and keys[key] not in cls.keeps_nulls:
                inner = config_keys(type_at(cls, key))  # a spec sees to its own
                tidy[key] = {name: entry for name, entry in value.items() if entry is not None or name in inner}
            elif value is not None:
                tidy[key] = value
        return tidy

    @model_validator(mode="wrap")
    @classmethod
    def _finish(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        spec = validate(data)
        if cls.rivals and all(getattr(spec, name) is not None for name in cls.rivals):
            raise InvalidError("both `{}` and `{}` are set".format(*map(to_camel, cls.rivals)), "Keep one.")
        if isinstance(data, Mapping):
            vars(spec)["_written"] = data  # a private attribute would count in comparisons
        return spec

    def as_layer(self, only: set[str] | None = None) -> dict[str, Any]:
        """The config again, with the `null`s that remove something from the layers below. `only` names fields."""
        keys, fields = config_keys(type(self)), self.model_fields_set
        layer = {
            keys[name]: to_data(value, Spec.as_layer)
            for name, value in vars(self).items()
            if name in fields and (only is None or name in only)
        }
        for written, value in vars(self).get("_written", {}).items():
            if value is None and written in keys and (only is None or keys[written] in map(keys.get, only)):
                layer.setdefault(keys[written], None)
            elif isinstance(value, dict) and isinstance(entries := layer.get(keys.get(written, "")), dict):
                entries |= {name: None for name in value if value[name] is None and name not in entries}
        return layer


@cache
def config_keys(kind: Any) -> dict[str, str]:
    """Each accepted spelling of a spec's keys, with its spelling in config. Empty for any other type."""
    fields = kind.model_fields if isinstance(kind, type) and issubclass(kind, Spec) else {}
    aliases = {name: field.alias or to_camel(name) for name, field in fields.items()}
    return aliases | {alias: alias for alias in aliases.values()}


@lru_cache(4096)
def type_at(kind: Any, key: str) -> Any:
    """The spec or `dict[…]` under a key of a `kind`. `Any` where it is neither, or may be the source of a value."""
    if keys := config_keys(kind):
        fields = [field for name, field in kind.model_fields.items() if keys[name] == keys.get(key)]
        return _mapping_type(fields[0].annotation) if fields else Any
    return _mapping_type(get_args(kind)[1]) if get_origin(kind) in (dict, Mapping) else Any


def _mapping_type(kind: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return kind if parts[0] is Any and isinstance(parts[1], str) else _mapping_type(parts[0])
    if origin in (Union, UnionType):
        first, *others = (part for part in parts if part is not NoneType)
        return Any if others else _mapping_type(first)
    return kind if origin in (dict, Mapping) or (config_keys(kind) and not issubclass(kind, Opaque)) else Any


SpecT = TypeVar("SpecT", bound=Spec)


def parse(model: type[SpecT], data: object, findings: Findings) -> SpecT | None:
    """Validates `data`, or records every mistake in it and gives None."""
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        for error in invalid.errors(include_url=False):
            findings.at(*(part for part in error["loc"] if part != "[key]")).error(*_explain(error))
        return None


def require(model: type[SpecT], data: object, findings: Findings) -> SpecT:
    spec = parse(model, data, findings)
    findings.raise_errors()
    assert spec is not None
    return spec


def to_data(value: Any, of_spec: Callable[[Spec], Any] | None = None) -> Any:
    """The keys that were set, as config would give them. Opaque values stay as they are."""
    if isinstance(value, str | int | Opaque):
        return value
    if isinstance(value, list | tuple):
        return [to_data(item, of_spec) for item in value]
    if isinstance(value, Mapping):
        return {key: to_data(item, of_spec) for key, item in value.items()}
    if not isinstance(value, Spec):
        return value
    if of_spec:
        return of_spec(value)
    keys = config_keys(type(value))
    return {keys[name]: to_data(item) for name, item in value if name in value.model_fields_set}


_EXPECTED = {
    "bool": ("true or false", "Write `true` or `false`."),
    "dict": ("a mapping", "Write `key: value` lines under it."),
    "model": ("a mapping", "Write `key: value` lines under it, or `{}` for the defaults."),
    "int": ("a whole number", "Write it without quotes or a unit."),
    "list": ("a list", "Write it as `[a, b]`."),
    "tuple": ("a list", "Write it as `[a, b]`."),
    "string": ("text", "Write a single value."),
}


def wrong_type(value: object, expected: str, fix: str) -> InvalidError:
    """Never repeats text, which may be a secret in the wrong place."""
    if is_output(value) or isinstance(value, Opaque):
        return InvalidError(
            "this must be a plain value, because the preview has to know it",
            "Pass a literal instead of an Output or a reference.",
        )
    if isinstance(value, Mapping) and "secure" in value:
        return InvalidError(
            "an encrypted value cannot stand here", "Move it to `eventstack:secrets` and write `{config: NAME}` here."
        )
    if expected == "text" and isinstance(value, bool | int | float):
        found = str(value).lower() if isinstance(value, bool) else f"the number {value}"
        return InvalidError(
            f"expected text, but YAML read {found}",
            'Put it in quotes and check its digits: without them, "1.10" arrives as 1.1.',
        )
    kinds = {str: "text", dict: "a mapping", list: "a list", type(None): "nothing", bool: "true or false"}
    found = kinds.get(type(value), "a number" if isinstance(value, int | float) else f"a {type(value).__name__}")
    return InvalidError(f"expected {expected}, found {found}", fix)


def satisfying(is_valid: Callable[[str], object], what: str, fix: str) -> AfterValidator:
    """For text that is no secret, since the error repeats it. An opaque value passes."""

    def check(value: Any) -> Any:
        if isinstance(value, str) and not is_valid(value):
            raise InvalidError(f"{value!r} is not {what}", fix)
        return value

    return AfterValidator(check)


def _explain(error: ErrorDetails) -> tuple[str, str]:
    kind, value, context = error["type"], error["input"], error.get("ctx", {})
    family = kind.split("_")[0]
    if isinstance(value, _UnknownKey):
        return "unknown key", instead_of(str(error["loc"][-1]), value.known)
    if kind == "missing":
        return "this key is required", "Add it."
    if isinstance(invalid := context.get("error"), InvalidError):
        return invalid.cause, invalid.fix
    if kind == "literal_error" and not is_output(value):
        choices = [choice.strip("'") for choice in context["expected"].replace(" or ", ", ").split(", ")]
        return "not a known choice", choose_from(str(value), choices)
    if is_output(value) or (family in _EXPECTED and kind.endswith(("_type", "_parsing", "_from_float"))):
        invalid = wrong_type(value, *_EXPECTED.get(family, _EXPECTED["string"]))
        return invalid.cause, invalid.fix
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "this must")
    return message[0].lower() + message[1:], "Change the value."
