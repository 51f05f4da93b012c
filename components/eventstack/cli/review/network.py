"""Which ports and routes open and close."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from eventstack.cli.review.fields import Hidden, dig, inline, mappings_at
from eventstack.cli.review.model import Effect, Resource

_MQTT_LISTENERS = ("tcp", "ssl", "ws", "wss", "quic")

_Port = tuple[str, str]


def with_listener_drift(members: Sequence[Resource]) -> list[Resource]:
    """Ports that follow a change in EMQX, and not one in the config, are no part of the change under review."""
    look_ups = [each for each in members if each.is_own("Listeners") and each.changed]
    if not look_ups or not all(field.is_under("listeners") for field in look_ups[0].changed):
        return list(members)
    before, after = (_ports(inputs, "listeners") for inputs in (look_ups[0].live, look_ups[0].wanted))
    found = []
    for each in members:
        was, wanted = _ports(each.recorded, "spec", "ports"), _ports(each.wanted, "spec", "ports")
        moved = was.keys() ^ wanted.keys()
        if each.is_object("Service") and moved and moved <= before.keys() ^ after.keys():
            ports = [field for field in each.changed if field.is_under("spec", "ports")]
            rest = [field for field in each.changed if field not in ports]
            each = replace(each, changed=rest, drifted=[*each.drifted, *ports])
        found.append(each)
    return found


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
            if each.action == "update" and not each.changed:
                yield Effect(f"takes the Service {name} back from the Dapr operator", each.component, drift=True)


def _port_effects(service: Resource, listeners: dict[_Port, dict[str, Any]]) -> Iterator[Effect]:
    is_emqx = service.component_kind == "EmqxListener"
    if service.action in ("create", "delete") and not is_emqx:
        return
    if isinstance(dig(service.wanted, "spec", "ports"), Hidden):
        yield Effect(f"looks the ports of {service.title} up during `up`", service.component)
        return
    before, after = _ports(service.live, "spec", "ports"), _ports(service.wanted, "spec", "ports")
    is_drift = service.action in ("update", "replace") and not any(f.is_under("spec", "ports") for f in service.changed)
    for key, port in (before | after).items():
        if key in before and key in after:
            continue
        verb, number = "closes" if key in before else "opens", key[0] if key[1] == "TCP" else "/".join(key)
        name = inline(listeners.get(key, {}).get("id") or port.get("name", ""))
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
