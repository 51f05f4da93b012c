"""Which ports and routes open and close."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from eventstack.cli.review.fields import FieldChange, FieldPath, Hidden, dig, inline, mappings_at
from eventstack.cli.review.model import Effect, Resource
from eventstack.emqx.listeners import Listener, why_unwanted
from eventstack.emqx.spec import ListenerChoice

_MQTT_LISTENERS = ("tcp", "ssl", "ws", "wss", "quic")

_Port = tuple[str, str]


def with_listener_drift(members: Sequence[Resource]) -> list[Resource]:
    """Ports that follow a change in EMQX, and not one in the config, are no part of the change under review."""
    followed = {key for each in members if each.is_own("Listeners") for key in _changed_in_emqx(each)}
    found = []
    for each in members:
        if followed and each.is_object("Service"):
            ports = [*_ports(each.live, "spec", "ports").items(), *_ports(each.wanted, "spec", "ports").items()]
            paths = {_path_of(port) for key, port in ports if key in followed}
            own = [field for field in each.changed if field.path[:3] not in paths]
            each = replace(each, changed=own, drifted=[*each.drifted, *(f for f in each.changed if f not in own)])
        found.append(each)
    return found


def _changed_in_emqx(look_up: Resource) -> Iterator[_Port]:
    """The listeners that came or went although both the old and the new config would expose them."""
    if look_up.action != "update" or not isinstance(look_up.inputs["listeners"], list):
        return
    if any(field.is_under("api", "url") for field in look_up.changed):
        return
    before, after = (_ports(inputs, "listeners") for inputs in (look_up.live, look_up.wanted))
    choices = [ListenerChoice.model_validate(dig(inputs, "choice")) for inputs in (look_up.live, look_up.wanted)]
    for key in before.keys() ^ after.keys():
        if not any(why_unwanted(Listener(**(before | after)[key]), choice) for choice in choices):
            yield key


def _path_of(port: dict[str, Any]) -> FieldPath:
    return ".spec", ".ports", f"[{port.get('name')}]"


def _ports(inputs: object, *path: str) -> dict[_Port, dict[str, Any]]:
    return {
        (inline(port.get("port")), inline(port.get("protocol", "TCP"))): port for port in mappings_at(inputs, *path)
    }


def effects(members: Sequence[Resource]) -> Iterator[Effect]:
    listeners: dict[_Port, dict[str, Any]] = {}
    for look_up in (each for each in members if each.is_own("Listeners")):
        listeners = _ports(look_up.live, "listeners") | _ports(look_up.wanted, "listeners")
    for each in (each for each in members if each.action != "same"):
        if each.is_object("Service") and not each.was_deleted_outside:
            yield from _port_effects(each, listeners)
        elif each.is_object("Ingress", "HTTPRoute") and not each.is_drift:
            before, after = _routes(each.recorded), _routes(each.wanted)
            yield from (Effect(f"serves {route}", each.component) for route in after if route not in before)
            yield from (Effect(f"stops serving {route}", each.component) for route in before if route not in after)
        elif each.is_own("Adoption") and each.action != "delete":
            name = f"{each.namespace}/{inline(each.inputs.get('service'))}"
            is_again = each.action == "update" and not each.changed
            yield Effect(f"takes the Service {name} over, if it is the Dapr operator's", each.component, drift=is_again)


def _port_effects(service: Resource, listeners: dict[_Port, dict[str, Any]]) -> Iterator[Effect]:
    is_emqx = service.component_kind == "EmqxListener"
    if service.action in ("create", "delete") and not is_emqx:
        return
    if isinstance(dig(service.wanted, "spec", "ports"), Hidden):
        yield Effect(f"looks the ports of {service.title} up during `up`", service.component)
        return
    before, after = _ports(service.live, "spec", "ports"), _ports(service.wanted, "spec", "ports")
    for key, port in (before | after).items():
        if key in before and key in after:
            continue
        verb, number = "closes" if key in before else "opens", key[0] if key[1] == "TCP" else "/".join(key)
        name = inline(listeners.get(key, {}).get("id") or port.get("name", ""))
        field = FieldChange(_path_of(port), None, None)
        is_drift = field.overlaps(service.drifted) and not field.overlaps(service.changed)
        if is_emqx:
            kind = name.replace(":", "-").partition("-")[0]
            text = f"{verb} {'MQTT' if kind in _MQTT_LISTENERS else 'EMQX'} port {number}"
            reason = f"listener {name} on {service.title}"
            if is_drift and service.recorded == service.live:
                reason += ", which changed in EMQX and not in the config"
        else:
            text, reason = f"{verb} port {number} of {service.title}", "spec.ports"
        tally = (verb, "port", f"{service.full_name}:{number}")
        yield Effect(text, service.component, reason, destructive=key in before, drift=is_drift, tally=tally)


def closed_with(deleted: Resource) -> str:
    ports = [number for number, _ in _ports(deleted.live, "spec", "ports")] if deleted.is_object("Service") else []
    return f"no longer declared; closes port{'s' * (len(ports) > 1)} {', '.join(ports)}" if ports else ""


def _routes(inputs: object) -> list[str]:
    hosts = dig(inputs, "spec", "hostnames")
    routes = []
    for rule in mappings_at(inputs, "spec", "rules"):
        paths = [each.get("path") for each in mappings_at(rule, "http", "paths")]
        paths += [dig(each, "path", "value") for each in mappings_at(rule, "matches")]
        for host in hosts if isinstance(hosts, list) else [rule.get("host")]:
            routes += [f"{inline(host) if host else ''}{inline(path or '/')}" for path in paths]
    return list(dict.fromkeys(routes))
