"""Generates the constructors that type checkers see for the specs: `.venv/bin/python -m tests.package.spec_stub`."""

from collections import defaultdict
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic_core import PydanticUndefined

from eventstack.api import specs
from eventstack.model.opaque import Opaque
from eventstack.model.spec import Spec

STUB = Path(specs.__file__).with_suffix(".pyi")
EXPORTED = {model: name for name, model in sorted(vars(specs).items()) if isinstance(model, type)}

_HEADER = """\
# Generated from the models by `python -m tests.package.spec_stub`. Do not edit it.
# Each class adds to its model the types that the constructor accepts. At run time it is the model itself.
# mypy: disable-error-code="assignment"
# pyright: reportIncompatibleVariableOverride=false
# ruff: noqa: E501, I001
# fmt: off

from collections.abc import Iterator, Mapping
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from pulumi import Output

from eventstack.model.opaque import Opaque
from eventstack.stack.definition import Define, ModuleDefinition
{imports}

_T_co = TypeVar("_T_co", covariant=True)
_Config: TypeAlias = Mapping[str, Any]

class _List(Protocol[_T_co]):
    # This is a Sequence that is not text: `str.__contains__` takes only text.
    def __contains__(self, value: object, /) -> bool: ...
    def __getitem__(self, index: int, /) -> _T_co: ...
    def __iter__(self) -> Iterator[_T_co]: ...
"""

# The annotations of these fields describe the config, and Python takes something else.
_IN_PYTHON = {
    (specs.ModuleSpec, "definition"): ["ModuleDefinition", "Define"],
    (specs.ModuleSpec, "version"): ["str"],
    (specs.ModuleSpec, "digest"): ["str", "Output[str]"],
}


def stub_text():
    by_module = defaultdict(list)
    for model, name in EXPORTED.items():
        by_module[model.__module__].append(f"{model.__name__} as _{name}")
    imports = (f"from {module} import {', '.join(names)}" for module, names in sorted(by_module.items()))
    return "\n".join([_HEADER.format(imports="\n".join(imports)), *map(_class_text, EXPORTED)])


def _class_text(model):
    model.model_rebuild()
    attributes, parameters = [], []
    for name, field in model.model_fields.items():
        # What is read from a spec has to pass for the exported class, too.
        if set(specs_in(field.annotation)) & EXPORTED.keys() and Opaque not in _parts(field.annotation):
            attributes.append(f"    {name}: {_stored(field.annotation)}")
        choices = _IN_PYTHON.get((model, name)) or _accepted(field.rebuild_annotation())
        annotation = _union(choices) if field.is_required() else f"{_union([*choices, 'None'])} = ..."
        parameters.append(f"        {name}: {annotation},")
    constructor = ["    def __init__(", "        self,", "        *,", *parameters, "    ) -> None: ...", ""]
    return "\n".join([f"class {EXPORTED[model]}(_{EXPORTED[model]}):", *attributes, *constructor])


def specs_in(annotation):
    return [part for part in _parts(annotation) if isinstance(part, type) and issubclass(part, Spec)]


def _parts(annotation):
    """Lists a type and all the types in it."""
    return [annotation, *(part for argument in get_args(annotation) for part in _parts(argument))]


def _accepted(annotation):
    """Lists the types that validation turns into the annotated one."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _accepted_by_validators(arguments[0], arguments[1:])
    if origin in (Union, UnionType):
        return [choice for argument in arguments for choice in _accepted(argument)]
    if origin in (tuple, list):
        return [f"_List[{_union(_accepted(arguments[0]))}]"]
    if origin is dict:
        values = _accepted(arguments[1])
        return ["_Config" if values == ["Any"] else f"Mapping[str, {_union([*values, 'None'])}]"]
    if origin is Literal:
        return [f"Literal[{', '.join(map(repr, arguments))}]".replace("'", '"')]
    if annotation is not Any and issubclass(annotation, Spec):
        # A reference, such as FromEnv, is an Opaque.
        is_named = annotation in EXPORTED and not issubclass(annotation, Opaque)
        return [f"_{EXPORTED[annotation]}", "_Config"] if is_named else ["_Config"]
    return ["None" if annotation is NoneType else annotation.__name__]


def _accepted_by_validators(stored, metadata):
    """A validator that converts its input declares that input's type for the JSON Schema."""
    declared = [getattr(each, "json_schema_input_type", PydanticUndefined) for each in metadata]
    declared = [each for each in declared if each is not PydanticUndefined]
    takes_outputs = Opaque in (stored, *get_args(stored))
    return [*_accepted(declared[-1] if declared else stored), *(["Output[str]", "Opaque"] if takes_outputs else [])]


def _stored(annotation):
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _stored(arguments[0])
    if origin in (Union, UnionType):
        return _union(map(_stored, arguments))
    if origin is tuple:
        return f"tuple[{_stored(arguments[0])}, ...]"
    if origin is dict:
        return f"dict[str, {_stored(arguments[1])}]"
    return EXPORTED.get(annotation) or _union(_accepted(annotation))


def _union(choices):
    return " | ".join(sorted(dict.fromkeys(choices), key=lambda choice: choice == "None"))


if __name__ == "__main__":
    STUB.write_text(stub_text())
