"""A stack's broker, and the settings of its modules' consumers."""

from typing import Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from eventstack.broker.connection_spec import ConnectionSpec
from eventstack.broker.settings import DeliverySettings, StreamSettings
from eventstack.broker.subjects import LiteralSubject
from eventstack.core.problems import InvalidError

Mode = Literal["OneStreamByStack", "OneStreamByService"]
BY_STACK: Mode = "OneStreamByStack"
BY_SERVICE: Mode = "OneStreamByService"
OFF_TOPIC = ".deliver"
"""Ends the deliver subject of a module whose own topic it would otherwise be."""


class ConsumerSettings(DeliverySettings):
    pull: StrictBool = Field(False, description="Makes a pull consumer. By default it pushes to a queue group.")
    deliver_subject: LiteralSubject | None = Field(None, description="Where it pushes. By default `<stack>-<module>`.")

    @model_validator(mode="after")
    def _pulled_or_pushed(self) -> Self:
        if self.pull and self.deliver_subject:
            raise InvalidError("a pull consumer has no `deliverSubject`", "Remove one of them.")
        return self


def or_its_sources(model: type[ConsumerSettings]) -> BeforeValidator:
    """Lets `[a, b]` stand for `{from: [a, b]}`."""
    return BeforeValidator(
        lambda value: {"from": value} if isinstance(value, list | tuple) else value,
        json_schema_input_type=list[str] | model,
    )


class StackBrokerSpec(ConnectionSpec):
    mode: Mode | None = Field(None, description="By default, what the server has, or else what the versions need.")
    stream: StreamSettings | None = Field(None, description="Settings for the stack's stream, or for each of them.")
