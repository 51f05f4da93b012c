"""Dapr's own resources, for a stack's apps."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from eventstack.model.kubernetes.names import DnsLabel, ObjectName
from eventstack.model.opaque import Value
from eventstack.model.problems import InvalidError
from eventstack.model.sensitive import AnyReference
from eventstack.model.spec import Count, Shape, Spec
from eventstack.stack.spec.composed import Composed, parse_composable
from eventstack.stack.spec.values import DataKey, Duration, UrlPath, matching


def _setting(value: Any) -> Value:
    return str(value).lower() if isinstance(value, int) else parse_composable(value)


_Setting = Annotated[Value, PlainValidator(_setting, json_schema_input_type=str | int | bool | AnyReference | Composed)]
_Type = Annotated[str, matching(r"[a-z]+(\.[-\w]+)+", "a component's type", "Write it like `state.redis`.")]


class DaprComponent(Spec):
    rivals = ("origin", "type")

    origin: Literal["broker"] | None = Field(
        default=None, alias="from", description="Makes it pub/sub on the stack's broker."
    )
    type: _Type | None = Field(default=None, description="Such as `state.redis`.")
    version: str = Field(default="v1", description="The version of that type.")
    metadata: dict[DataKey, _Setting] = Field(
        default={}, description="Its settings by name. They may be sensitive values."
    )
    scopes: tuple[str, ...] | None = Field(
        default=None, min_length=1, description="App ids. By default all the stack's."
    )
    init_timeout: Duration | None = Field(default=None, description="As in a Component.")
    ignore_errors: bool | None = Field(default=None, description="As in a Component.")

    @model_validator(mode="after")
    def _has_type(self) -> Self:
        if not (self.origin or self.type):
            raise InvalidError("this component has no type", "Add `type`, or `from: broker`.")
        return self


class DaprRule(Spec):
    match: str = Field(description="A CEL expression on the event.")
    path: UrlPath = Field(description="Where the app takes the events that match.")


class DaprBulk(Spec):
    enabled: bool = Field(default=True, description="As in a Subscription.")
    max_messages_count: Count | None = Field(default=None, description="As in a Subscription.")
    max_await_duration_ms: Count | None = Field(default=None, description="As in a Subscription.")


class DaprSubscription(Spec):
    pubsub: ObjectName = Field(description="The name of a pub/sub component.")
    topic: str = Field(min_length=1, description="On NATS, a subject.")
    route: UrlPath | None = Field(default=None, description="Where the app takes the events that no rule matches.")
    rules: tuple[DaprRule, ...] = Field(default=(), description="Routes by content. The first that matches wins.")
    scopes: tuple[str, ...] = Field(min_length=1, description="The ids of the apps that subscribe.")
    dead_letter_topic: str | None = Field(default=None, description="As in a Subscription.")
    bulk_subscribe: DaprBulk | None = Field(default=None, description="As in a Subscription.")
    metadata: dict[str, str] = Field(default={}, description="As in a Subscription.")

    @model_validator(mode="after")
    def _has_route(self) -> Self:
        if not (self.route or self.rules):
            raise InvalidError("its events have nowhere to go", "Add `route`, such as `route: /events`.")
        return self


class DaprResources(Spec):
    components: dict[DnsLabel, DaprComponent] = Field(default={}, description="Components, by name.")
    subscriptions: dict[DnsLabel, DaprSubscription] = Field(default={}, description="Subscriptions, by name.")
    configurations: dict[DnsLabel, Shape] = Field(
        default={}, description="The `spec` of each Configuration, for a service's `dapr.configuration`."
    )
