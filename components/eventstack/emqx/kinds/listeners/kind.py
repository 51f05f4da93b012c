"""Plans the look-up of EMQX's listeners, and words the ports that follow them."""

from collections.abc import Iterator
from dataclasses import replace

from eventstack.emqx.listeners import Listener, why_unwanted
from eventstack.emqx.spec import EmqxSpec, ListenerChoice
from eventstack.model.changes import Change, Effect, Preview
from eventstack.model.differences import dig, inline
from eventstack.model.kind import Kind
from eventstack.model.plan import CLUSTER, Planned
from eventstack.model.sensitive import with_plain_references
from eventstack.model.spec import to_data
from eventstack.objects.network import Port, port_effects, port_path, ports_at

_MQTT_LISTENERS = ("tcp", "ssl", "ws", "wss", "quic")


class ListenersKind(Kind):
    def reinterpret(self, change: Change, preview: Preview) -> Iterator[Change]:
        """Ports that follow a change in EMQX, and not one in the config, are no part of the change under review."""
        followed = set(_changed_in_emqx(change))
        for service in preview.beside(change, "Service"):
            ports = (
                each for side in (service.live, service.wanted) for each in ports_at(side, "spec", "ports").items()
            )
            paths = {port_path(port) for key, port in ports if key in followed}
            own = [field for field in service.changed if field.path[:3] not in paths]
            drifted = [*service.drifted, *(field for field in service.changed if field not in own)]
            yield replace(service, changed=own, drifted=drifted, is_worded=True)

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        listeners = ports_at(change.live, "listeners") | ports_at(change.wanted, "listeners")
        for service in preview.beside(change, "Service"):
            ports = ports_at(service.live, "spec", "ports") | ports_at(service.wanted, "spec", "ports")
            for key, effect in () if service.action == "same" or service.was_deleted_outside else port_effects(service):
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


KIND = ListenersKind("Listeners")


def plan_look_up(spec: EmqxSpec) -> Planned:
    api = with_plain_references({**to_data(spec.api), "timeoutSeconds": spec.api.timeout_seconds}, spec.namespace)
    inputs = {"api": api, "choice": to_data(spec.listeners), "onFailure": spec.on_failure, "cluster": CLUSTER}
    return Planned(KIND, "listeners", inputs | {"listeners": None})


def _changed_in_emqx(look_up: Change) -> Iterator[Port]:
    """The listeners that came or went although both the old and the new config would expose them."""
    if look_up.action != "update" or not isinstance(look_up.inputs["listeners"], list):
        return
    if any(field.is_under("api", "url") for field in look_up.changed):
        return
    before, after = (ports_at(inputs, "listeners") for inputs in (look_up.live, look_up.wanted))
    choices = [ListenerChoice.model_validate(dig(inputs, "choice")) for inputs in (look_up.live, look_up.wanted)]
    for key in before.keys() ^ after.keys():
        if not any(why_unwanted(Listener(**(before | after)[key]), choice) for choice in choices):
            yield key
