"""A stack's broker, and the settings of its modules' consumers."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from eventstack.broker.connection import ConnectionSpec
from eventstack.broker.nats.settings import DeliverySettings, StreamSettings
from eventstack.broker.nats.subjects import LiteralSubject
from eventstack.model.problems import InvalidError
from eventstack.model.spec import Spec, satisfying

Mode = Literal["OneStreamByStack", "OneStreamByService"]
BY_STACK: Mode = "OneStreamByStack"
BY_SERVICE: Mode = "OneStreamByService"
OFF_TOPIC = ".deliver"
"""Ends the deliver subject of a module whose own topic it would otherwise be."""


class ConsumerSettings(DeliverySettings):
    pull: StrictBool = Field(default=False, description="Makes a pull consumer. By default it pushes to a queue group.")
    deliver_subject: LiteralSubject | None = Field(
        default=None, description="Where it pushes. By default `<stack>-<module>`."
    )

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


_MonitoringUrl = Annotated[
    str,
    satisfying(
        re.compile(r"https?://[-\w.]+(:[0-9]{1,5})?/?").fullmatch,
        "a monitoring address",
        "Write it like `http://nats.infra.svc:8222`.",
    ),
]


class Monitoring(Spec):
    url: _MonitoringUrl | None = Field(
        default=None,
        description="NATS' monitoring port, as KEDA reaches it. By default 8222 on the first host of `url`.",
    )
    account: str = Field(default="$G", min_length=1, description="The NATS account that has the streams.")


class StackBrokerSpec(ConnectionSpec):
    monitoring: Monitoring = Field(default=Monitoring.model_construct(), description="Where `autoscaler.lag` is read.")
    mode: Mode | None = Field(
        default=None, description="By default, what the server has, or else what the versions need."
    )
    stream: StreamSettings | None = Field(
        default=None, description="Settings for the stack's stream, or for each of them."
    )
