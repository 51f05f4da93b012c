"""Registers a broker plan under any component."""

from typing import Any

import pulumi
from pydantic.alias_generators import to_camel

from eventstack.broker.connection_spec import ConnectionSpec
from eventstack.broker.planned import BrokerPlan, PlannedConsumer, PlannedStream
from eventstack.broker.url import parse_url
from eventstack.core.sensitive import FromSecret, references_in
from eventstack.core.spec import to_data
from eventstack.engine import values
from eventstack.engine.component import Component
from eventstack.kube.tunnel import service_address
from eventstack.providers import BrokerModeProvider, ConsumerProvider, StreamProvider

_CONNECTION_KEYS = {to_camel(name) for name in ConnectionSpec.model_fields}


class _Stream(pulumi.dynamic.Resource, module="eventstack", name="Stream"):
    pass


class _Consumer(pulumi.dynamic.Resource, module="eventstack", name="Consumer"):
    pass


class _BrokerMode(pulumi.dynamic.Resource, module="eventstack", name="BrokerMode"):
    pass


def stream_owner() -> str:
    return f"{pulumi.get_project()}/{pulumi.get_stack()}"


def server_settings(component: Component, spec: ConnectionSpec) -> dict[str, Any]:
    """The connection's keys, with `cluster` if the address or a credential may lie there."""
    settings = {key: value for key, value in to_data(spec).items() if key in _CONNECTION_KEYS}
    may_tunnel = not spec.direct and (
        not isinstance(spec.url, str) or any(service_address(host) for host, _ in parse_url(spec.url).addresses)
    )
    if may_tunnel or any(isinstance(reference, FromSecret) for _, reference in references_in(settings)):
        settings["cluster"] = component.cluster_input
    return settings


def register_broker(component: Component, plan: BrokerPlan, *, expendable: bool = False) -> list[pulumi.Resource]:
    """Whatever publishes has to depend on the result: an interest stream drops what no consumer covers yet."""
    registrar = _Registrar(component, plan, expendable)
    mode = registrar.mode() if plan.topics else []
    streams = {stream.name: registrar.stream(stream, mode) for stream in plan.streams}
    consumers = [registrar.consumer(consumer, streams.get(consumer.stream)) for consumer in plan.consumers]
    registrar.watch()
    return [*mode, *streams.values(), *consumers]


class _Registrar:
    def __init__(self, component: Component, plan: BrokerPlan, expendable: bool) -> None:
        self._component, self._plan, self._expendable = component, plan, expendable
        self._kept = {stream.name for stream in plan.streams if stream.keep_on_delete}
        self._watched: dict[str, Any] = {}
        server = component.provider_input(server_settings(component, plan.connection))
        if not component.prerequisites_exist:
            server["url"] = values.unknown()
        if (plan.streams or plan.consumers) and not _is_known(server):
            component.findings.assume(
                "the checks against NATS wait until `pulumi up` has made what the connection depends on"
            )
        holder = component.owner.removeprefix(f"{stream_owner()}/")
        self._context = {"server": server, "owner": stream_owner(), "component": holder}

    def mode(self) -> list[pulumi.Resource]:
        props = {"stack": self._plan.stack, "mode": self._plan.mode, **self._consent(f"{self._plan.stack}.mode")}
        name = f"{self._component.component_name}/mode"
        return [self._component.track(_BrokerMode(BrokerModeProvider(), name, props, self._component.child_options()))]

    def stream(self, stream: PlannedStream, after: list[pulumi.Resource]) -> pulumi.CustomResource:
        props = self._props(stream.name, stream.name, self._component.resolve(stream.config), stream.adopt)
        name = f"{self._component.component_name}/{stream.name}"
        opts = self._component.child_options(after, delete_before_replace=True)
        return self._component.track(_Stream(StreamProvider(), name, props, opts))

    def consumer(self, consumer: PlannedConsumer, stream: pulumi.CustomResource | None) -> pulumi.CustomResource:
        props = self._props(consumer.key, consumer.stream, consumer.config, consumer.adopt)
        props["consumer"] = consumer.name
        if stream is not None:
            props["streamId"] = stream.id  # unknown in a preview that is to make or replace the stream
        name = f"{self._component.component_name}/{consumer.key}"
        opts = self._component.child_options([stream] if stream else [], delete_before_replace=True)
        return self._component.track(_Consumer(ConsumerProvider(), name, props, opts))

    def watch(self) -> None:
        self._component.guard.watch(self._component.owner, "broker", self._context, self._watched)

    def _props(self, key: str, stream: str, config: dict[str, Any], adopt: bool | str) -> dict[str, Any]:
        switches = {"keepOnDelete": stream in self._kept, "expendable": self._expendable}
        self._watched[f"/{key}"] = [name for name, is_on in switches.items() if is_on]
        options = {name: value for name, value in {**switches, "adopt": adopt}.items() if value}
        return {**self._context, "stream": stream, "config": config, **options, **self._consent(key, stream)}

    def _consent(self, *names: str) -> dict[str, Any]:
        """These resources are checked before the guard, so they bring the consent themselves."""
        allowed = sorted(self._component.guard.allow_loss.intersection(names))
        return {"allowLoss": allowed} if allowed else {}


def _is_known(server: dict[str, Any]) -> bool:
    return values.wait_for(server) is not pulumi.UNKNOWN
