"""A stack's broker, and the settings of its modules' consumers."""

from typing import Literal

from pydantic import BeforeValidator, Field, StrictBool

from eventstack.broker.connection_spec import ConnectionSpec
from eventstack.broker.settings import DeliverySettings, StreamSettings

Mode = Literal["OneStreamByStack", "OneStreamByService"]
BY_STACK: Mode = "OneStreamByStack"
BY_SERVICE: Mode = "OneStreamByService"


class ConsumerSettings(DeliverySettings):
    pull: StrictBool = Field(False, description="Makes a pull consumer. By default it pushes to a queue group.")


def or_its_sources(model: type[ConsumerSettings]) -> BeforeValidator:
    """Lets `[a, b]` stand for `{from: [a, b]}`."""
    return BeforeValidator(
        lambda value: {"from": value} if isinstance(value, list | tuple) else value,
        json_schema_input_type=list[str] | model,
    )


class StackBrokerSpec(ConnectionSpec):
    mode: Mode | None = Field(None, description="By default, what the server has, or else what the versions need.")
    stream: StreamSettings | None = Field(None, description="Settings for the stack's stream, or for each of them.")
