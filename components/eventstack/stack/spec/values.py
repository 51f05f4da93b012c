"""Defines the values of variables, configs and secrets, and the other small types of a stack's config."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import AfterValidator, BaseModel, Field, PlainValidator, StrictStr, model_validator

from eventstack.model.kubernetes.names import AnyText, checked_metadata
from eventstack.model.opaque import Opaque, Value, concat, derive, holds_secret, is_output, wrap_outputs
from eventstack.model.problems import InvalidError, choose_from
from eventstack.model.sensitive import (
    REFERENCES,
    AnyReference,
    Text,
    TextOrSensitive,
    as_bytes,
    parse_sensitive,
    parse_text_or_sensitive,
)
from eventstack.model.spec import Spec, satisfying
from eventstack.model.units import SECOND, nanoseconds
from eventstack.model.versions import parse_version


class UrlEncoded(Spec):
    url_encoded: TextOrSensitive = Field(description="A value to percent-encode, such as the password in a URL.")


def _parse_part(value: Any) -> Value:
    if isinstance(value, Mapping) and "urlEncoded" in value:
        encoded: Value = derive(_percent_encode, UrlEncoded.model_validate(value).url_encoded)
        return encoded
    if isinstance(value, Mapping) and "generate" in value:
        raise InvalidError(
            "a generated value needs a key of its own",
            "Generate it under `secrets`, and write `{secret: NAME, key: KEY}` here.",
        )
    return parse_text_or_sensitive(value)


def _percent_encode(text: str) -> str:
    return quote(as_bytes(text), safe="")


_Part = Annotated[Value, PlainValidator(_parse_part, json_schema_input_type=str | AnyReference | UrlEncoded)]


class Composed(Spec):
    concat: tuple[_Part, ...] = Field(description="Text and sensitive values, joined as they are.")

    @model_validator(mode="after")
    def _check_has_secret(self) -> Self:
        if not holds_secret(self.concat):
            raise InvalidError("no part of this is a sensitive value", "Add a reference, such as `{config: NAME}`.")
        return self


def _is_composed(value: Any) -> bool:
    return isinstance(value, Mapping) and "concat" in value


def parse_composable(value: Any) -> Value:
    return concat(*Composed.model_validate(value).concat) if _is_composed(value) else parse_text_or_sensitive(value)


_QUANTITY = re.compile(r"([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?")


def matching(pattern: str, what: str, fix: str) -> AfterValidator:
    return satisfying(lambda text: re.fullmatch(pattern, text), what, fix)


VariableName = Annotated[
    str, matching(r"[-._a-zA-Z][-._a-zA-Z0-9]{0,127}", "a variable's name", "Use letters, digits and `_`.")
]
DATA_KEY = r"(?!\.\.|\.$)[-._a-zA-Z0-9]{1,253}"
DataKey = Annotated[str, matching(DATA_KEY, "a valid key", "Use letters, digits, `-`, `_` and `.`.")]
AbsolutePath = Annotated[
    str, matching(r"/[^\s:]*", "an absolute path", "Start it with `/`, and use no space or colon.")
]
UrlPath = Annotated[
    str,
    matching(r"/[-\w.~/]*", "a path such as /orders", "Start it with `/`, and use letters, digits and `-_.~/` only."),
]
Tag = Annotated[
    str,
    matching(
        r"[a-zA-Z0-9_][-a-zA-Z0-9_.]{0,127}(@sha256:[0-9a-f]{64})?",
        "an image tag",
        "Use up to 128 letters, digits, `_`, `.` and `-`.",
    ),
]
ImageName = Annotated[
    str,
    matching(
        r"([-a-zA-Z0-9.]+(:[0-9]+)?/)?[a-z0-9][-a-z0-9._/]*(:[a-zA-Z0-9_][-a-zA-Z0-9_.]{0,127})?(@sha256:[0-9a-f]{64})?",
        "an image name",
        "Write it like `registry.example.com:5000/team/orders`, in lower case.",
    ),
]
Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


def seconds(duration: str) -> int:
    return nanoseconds(duration) // SECOND


def _duration(value: str) -> str:
    if not seconds(value):
        raise InvalidError("this is less than a second", "Write it like `90s` or `30m`.")
    return value


Threshold = Annotated[str, satisfying(parse_version, "a version", "Write it like `v1.2.0`, with the `v`.")]
Duration = Annotated[str, AfterValidator(_duration)]


def _quantity(value: object) -> str:
    if isinstance(value, bool) or not _QUANTITY.fullmatch(str(value)):
        raise InvalidError(f"{value!r} is not a quantity", "Write it like `500m`, `2` or `256Mi`.")
    return str(value)


Quantity = Annotated[str, PlainValidator(_quantity, json_schema_input_type=str | float)]
Resources = dict[Literal["requests", "limits"], dict[str, Quantity | None]]


class FromConfigMap(Spec):
    config_map: str = Field(description="The name of a ConfigMap in the stack's namespace.")
    key: DataKey = Field(description="The key in that ConfigMap.")


class FromField(Spec):
    field: str = Field(description="A field of the pod, such as `status.hostIP`.")


class Verbatim(Spec):
    text: Text = Field(description="Text in which `$(VAR)` and `$$` have no meaning.")


class Generate(Spec):
    generate: Literal["password", "uuid", "rsa"] = Field(
        description="32 letters and digits, a random UUID, or a 2048-bit key as PKCS#1 PEM. Made once."
    )
    encrypts: bool = Field(default=False, description="Kept data depends on it, so its removal needs consent by name.")


Variable = str | Opaque | FromConfigMap | FromField | Verbatim
_VARIABLE_SOURCES: dict[str, type[BaseModel]] = {"configMap": FromConfigMap, "field": FromField, "text": Verbatim}


def _variable(value: Any) -> Any:
    if isinstance(value, FromConfigMap | FromField | Verbatim):
        return value
    if isinstance(value, Mapping) and not value.keys() & {*REFERENCES, "secure", "concat"}:
        for key, model in _VARIABLE_SOURCES.items():
            if key in value:
                return model.model_validate(value)
        sources = [*REFERENCES, *_VARIABLE_SOURCES, "concat"]
        raise InvalidError("this is not a source of a value", choose_from(str(next(iter(value), "")), sources))
    return parse_composable(value)


def _secret_entry(value: Any) -> Generate | Opaque:
    if isinstance(value, Generate) or (isinstance(value, Mapping) and "generate" in value):
        return Generate.model_validate(value)
    return parse_sensitive(parse_composable(value) if _is_composed(value) else value)


VariableValue = Annotated[
    Variable,
    PlainValidator(
        _variable, json_schema_input_type=str | AnyReference | Composed | FromConfigMap | FromField | Verbatim
    ),
]
SecretEntry = Annotated[
    Generate | Opaque, PlainValidator(_secret_entry, json_schema_input_type=AnyReference | Composed | Generate)
]


class _TextData(BaseModel):
    data: dict[StrictStr, AnyText] | None = None


class _SecretData(BaseModel):
    stringData: dict[StrictStr, Annotated[Any, AfterValidator(parse_text_or_sensitive)]] = {}  # noqa: N815


def _manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    metadata = manifest.get("metadata")
    identity = {key: manifest.get(key) for key in ("apiVersion", "kind")}
    identity["metadata.name"] = metadata.get("name") if isinstance(metadata, Mapping) else None
    for key, value in identity.items():
        if is_output(value) or not value or not isinstance(value, str):
            raise InvalidError(f"this object has no `{key}`", "Give it one, as plain text.")
    manifest = manifest | {"metadata": checked_metadata(manifest)}
    if manifest["kind"] in ("Secret", "ConfigMap"):
        _TextData.model_validate(manifest)
    if manifest["kind"] == "Secret" and "stringData" in manifest:
        manifest = manifest | {"stringData": _SecretData.model_validate(manifest).stringData}
    wrapped: dict[str, Any] = wrap_outputs(manifest)
    return wrapped


ExtraObject = Annotated[dict[str, Any], AfterValidator(_manifest)]


def verbatim(value: Value) -> Variable:
    """Returns a variable that reaches the program exactly as it is, even if it holds `$(VAR)`."""
    return Verbatim.model_construct(text=value) if isinstance(value, str) and "$" in value else value
