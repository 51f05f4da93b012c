"""A sensitive value that is made of text and other values, such as a connection string."""

from collections.abc import Mapping
from typing import Annotated, Any, Self
from urllib.parse import quote

from pydantic import Field, PlainValidator, model_validator

from eventstack.model.opaque import Value, concat, derive, holds_secret
from eventstack.model.problems import InvalidError
from eventstack.model.sensitive import AnyReference, TextOrSensitive, as_bytes, parse_text_or_sensitive
from eventstack.model.spec import Spec


class UrlEncoded(Spec):
    url_encoded: TextOrSensitive = Field(description="A value to percent-encode, such as the password in a URL.")


def _part(value: Any) -> Value:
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


_Part = Annotated[Value, PlainValidator(_part, json_schema_input_type=str | AnyReference | UrlEncoded)]


class Composed(Spec):
    concat: tuple[_Part, ...] = Field(description="Text and sensitive values, joined as they are.")

    @model_validator(mode="after")
    def _has_a_secret(self) -> Self:
        if not holds_secret(self.concat):
            raise InvalidError("no part of this is a sensitive value", "Add a reference, such as `{config: NAME}`.")
        return self


def is_composed(value: Any) -> bool:
    return isinstance(value, Mapping) and "concat" in value


def parse_composable(value: Any) -> Value:
    return concat(*Composed.model_validate(value).concat) if is_composed(value) else parse_text_or_sensitive(value)
