"""The two dynamic kinds of an EmqxListener, and how a review words the ports that follow the listeners.

`Listeners` keeps the listeners that EMQX was last seen to have, for a run that cannot ask it. `Pin` removes a Service's
former backends once its addresses are pinned.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from eventstack.emqx.listeners import why_excluded
from eventstack.emqx.spec import EmqxSpec, ListenerChoice
from eventstack.model.differences import inline
from eventstack.model.emqx import Listener
from eventstack.model.kind import Change, Effect, Inputs, Kind, Planned, Preview
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.owner import Owner
from eventstack.model.plan import CLUSTER
from eventstack.model.problems import Findings
from eventstack.model.properties import Properties
from eventstack.model.sensitive import with_plain_references
from eventstack.model.spec import to_data
from eventstack.objects.kind import ObjectKind
from eventstack.objects.network import Port, port_effects, port_path, ports_at
from eventstack.objects.plan import planned_object

_MQTT_LISTENERS = ("tcp", "ssl", "ws", "wss", "quic")


class DiscoveryRun(Properties):
    """These inputs are about one run alone. `check` drops them, so that they never show as a change."""

    place: str
    """Messages start with this config path."""
    wait_seconds: float


class ListenersProperties(Properties):
    api: Inputs
    choice: Inputs
    on_failure: str
    cluster: Inputs | None = None
    run: DiscoveryRun
    listeners: Any = None
    """`check` fills this in. It is unknown in a preview that has yet to deploy EMQX."""

    @property
    def listener_choice(self) -> ListenerChoice:
        return ListenerChoice.model_validate(self.choice)

    @property
    def known_listeners(self) -> list[Listener]:
        return load_listeners(self.listeners or ())


def load_listeners(stored: Sequence[Mapping[str, Any]]) -> list[Listener]:
    """Pulumi hands a whole number over as a float."""
    return [Listener(**{**entry, "port": int(entry["port"])}) for entry in stored]


class PinProperties(Properties):
    namespace: str
    services: Sequence[str]
    cluster: Inputs | None = None


class ListenersKind(Kind):
    def separate_drift(self, change: Change, preview: Preview) -> Iterator[Change]:
        """Ports that follow a change in EMQX, and not one in the config, are no part of the change under review."""
        followed = set(_changed_in_emqx(change))
        for service in preview.siblings(change, "Service"):
            before, after = ports_at(service.live, "spec", "ports"), ports_at(service.wanted, "spec", "ports")
            paths = {port_path(port) for key, port in (*before.items(), *after.items()) if key in followed}
            own = [field for field in service.changed if field.path[:3] not in paths]
            drifted = [*service.drifted, *(field for field in service.changed if field not in own)]
            yield replace(service, changed=own, drifted=drifted, is_described_elsewhere=True)

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        listeners = ports_at(change.live, "listeners") | ports_at(change.wanted, "listeners")
        for service in preview.siblings(change, "Service"):
            if service.action == "same" or service.was_deleted_outside:
                continue
            ports = ports_at(service.live, "spec", "ports") | ports_at(service.wanted, "spec", "ports")
            for key, effect in port_effects(service):
                if key is None:
                    yield effect
                    continue
                name = inline(listeners.get(key, {}).get("id") or ports[key].get("name", ""))
                is_mqtt = name.replace(":", "-").partition("-")[0] in _MQTT_LISTENERS
                text = effect.text.partition(" of ")[0].replace(" port", " MQTT port" if is_mqtt else " EMQX port")
                reason = f"listener {name} on {service.title}"
                if effect.drift and service.recorded == service.live:
                    reason += ", which changed in EMQX and not in the config"
                yield replace(effect, text=text, reason=reason)


LISTENERS = ListenersKind("Listeners")


def plan_listeners(spec: EmqxSpec) -> Planned:
    api = with_plain_references({**to_data(spec.api), "timeoutSeconds": spec.api.timeout_seconds}, spec.namespace)
    inputs = {"api": api, "choice": to_data(spec.listeners), "onFailure": spec.on_failure, "cluster": CLUSTER}
    return Planned(LISTENERS, "listeners", inputs | {"listeners": None})


def _changed_in_emqx(change: Change) -> Iterator[Port]:
    """Yields the listeners that came or went although both the old and the new config would expose them."""
    if change.action != "update" or not isinstance(ListenersProperties.load(change.inputs).listeners, list):
        return
    if any(field.is_under("api", "url") for field in change.changed):
        return
    before, after = (ports_at(inputs, "listeners") for inputs in (change.live, change.wanted))
    choices = [ListenersProperties.load(inputs).listener_choice for inputs in (change.live, change.wanted)]
    for key in before.keys() ^ after.keys():
        if not any(why_excluded(Listener(**(before | after)[key]), choice) for choice in choices):
            yield key


PIN = Kind("Pin")


class _EndpointsKind(ObjectKind):
    # The API server deletes Endpoints with their Service, and its controller takes them over for a selector.
    options: ClassVar = {"retain_on_delete": True}
    checks_ownership = False  # Endpoints belong to whoever owns their Service.

    def fit_to_live(self, entry: Planned, live: Inputs, owner: Owner, findings: Findings) -> Planned:
        return entry


def plan_pinned(namespace: str, services: Sequence[Planned], backends: Sequence[Manifest]) -> Iterator[Planned]:
    entries = [planned_object(backend, namespace, (service.key for service in services)) for backend in backends]
    for entry in entries:
        yield replace(entry, kind=_EndpointsKind("Endpoints")) if entry.kind.name == "Endpoints" else entry
    inputs = {"namespace": namespace, "services": [service.name for service in services], "cluster": CLUSTER}
    yield Planned(PIN, "pin", inputs, tuple(entry.key for entry in entries))
