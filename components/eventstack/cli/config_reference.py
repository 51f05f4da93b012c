"""The reference of every config key as a Markdown page, from the models."""

import json
import re
from collections.abc import Iterator

from pydantic import BaseModel

from eventstack.cli.config_schema import Definitions, Schema, definitions, option_models, section_schemas
from eventstack.model.sensitive import REFERENCES, Reference
from eventstack.model.spec import Spec

_INTRODUCTION = """\
# Config reference

Every key of `Pulumi.<stack>.yaml`. Mappings merge over `eventstack:defaults`, lists replace them, and `null` removes
one. A required key may come from the defaults or from a catalog. A *reference* is a sensitive value: {references}.

This page is generated from the models. To write it and the JSON Schema again, run
`eventstack schema --output eventstack.schema.json --reference docs/config.md`.
"""
_WORDS = {"string": "text", "integer": "whole number", "number": "number", "boolean": "true or false"}


def reference_text() -> str:
    models = definitions().names
    return _Page(definitions(base for model in models for base in _ancestors(model))).text()


def _ancestors(model: type[BaseModel]) -> list[type[BaseModel]]:
    """Those that are worth a table of their own. A few keys are quicker read in place."""
    bases = (base for base in model.__mro__[1:] if issubclass(base, Spec) and not issubclass(base, Reference))
    return [base for base in bases if len(base.model_fields) > 4]


class _Page:
    def __init__(self, known: Definitions) -> None:
        self._known = known
        self._models = {name: model for model, name in known.names.items()}
        self._linked: list[str] = []
        self._references = [known.reference(model) for model in REFERENCES.values()]

    def text(self) -> str:
        sections = self._table(section_schemas(self._known), ())
        options = [
            f"| `{f'modules.<name>.options` with `from: {catalog}/{module}' if module else f'catalogs.{catalog}'}` "
            f"| {self._type(self._known.reference(model))} |"
            for (catalog, module), model in option_models().items()
        ]
        blocks = [
            _INTRODUCTION.format(references=", ".join(map(self._type, self._references))).rstrip(),
            "## Under `config`",
            sections,
            "## Catalog options",
            "\n".join(("| In a stack | Type |", "| --- | --- |", *options)),
        ]
        # The list grows while it is read, by the links in each section.
        blocks += (block for name in self._linked for block in self._section(name))
        return "\n\n".join(blocks) + "\n"

    def _title(self, name: str) -> str:
        model = self._models[name]
        has_namesake = sum(other.__name__ == model.__name__ for other in self._models.values()) > 1
        package = model.__module__.split(".")[1].capitalize() if has_namesake else ""
        return package + model.__name__.lstrip("_")

    def _link(self, name: str) -> str:
        if name not in self._linked:
            self._linked.append(name)
        return f"[{self._title(name)}](#{self._title(name).lower()})"

    def _section(self, name: str) -> Iterator[str]:
        schema, ancestors = self._known.schemas[name], _ancestors(self._models[name])
        nearest = [base for base in ancestors if not any(base in other.__mro__[1:] for other in ancestors)]
        bases = [self._known.names[base] for base in nearest]
        own = {
            key: each
            for key, each in schema["properties"].items()
            if all(self._known.schemas[base]["properties"].get(key) != each for base in bases)
        }
        yield f"## {self._title(name)}"
        inherited = [f"It has the keys of {' and '.join(map(self._link, bases))}."] if bases else []
        if introduction := " ".join((*schema.get("description", "").split(), *inherited)):
            yield _prose(introduction)
        if own:
            yield self._table(own, schema.get("required", ()))

    def _table(self, properties: dict[str, Schema], required: tuple[str, ...]) -> str:
        rows = [("Key", "Type", "Default", "Meaning"), ("---",) * 4]
        for key, schema in properties.items():
            default = "required" if key in required else ""
            if schema.get("default") not in (None, [], {}, ""):
                default = f"`{json.dumps(schema['default'])}`"
            rows.append((f"`{key}`", self._type(schema), default, _prose(schema.get("description", ""))))
        return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows)

    def _type(self, schema: Schema) -> str:
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            return self._link(name) if name in self._models else self._type(self._known.schemas[name])
        if "anyOf" in schema:
            choices = [each for each in _choices(schema) if each != {"type": "null"}]
            if all(each in choices for each in self._references):
                choices = [{"type": "reference"} if each in self._references else each for each in choices]
            return " or ".join(dict.fromkeys(map(self._type, choices)))
        if values := [schema["const"]] if "const" in schema else schema.get("enum"):
            return ", ".join(f"`{value if isinstance(value, str) else json.dumps(value)}`" for value in values)
        if schema.get("type") == "array":
            return f"list of {self._type(schema.get('items', {}))}"
        if schema.get("type") == "object":
            values = schema.get("additionalProperties") or next(iter(schema.get("patternProperties", {}).values()), 0)
            return f"names to {self._type(values)}" if isinstance(values, dict) and values else "mapping"
        kind: str = schema.get("type", "anything")
        return _WORDS.get(kind, kind)


def _choices(schema: Schema) -> Iterator[Schema]:
    for each in schema["anyOf"]:
        yield from _choices(each) if "anyOf" in each else (each,)


def _prose(text: str) -> str:
    """Outside code, `<name>` would vanish as a tag."""
    return re.sub(r"(`[^`]*`)|<", lambda found: found[1] or "&lt;", " ".join(text.split()))
