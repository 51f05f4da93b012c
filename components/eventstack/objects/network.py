"""The kinds of Services and routes. They word which ports and paths open and close."""

from collections.abc import Iterator
from typing import Any

from eventstack.model.differences import FieldChange, FieldPath, Hidden, dig, inline, mappings_at
from eventstack.model.kind import Change, Effect, Preview
from eventstack.objects.kind import ObjectKind

Port = tuple[str, str]
"""A port is its number and its protocol."""
_EXPOSED = ("NodePort", "LoadBalancer")


class ServiceKind(ObjectKind):
    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action in ("update", "replace") and not change.is_described_elsewhere:
            yield from (effect for _, effect in port_effects(change))
        before, after = (dig(inputs, "spec", "type") or "ClusterIP" for inputs in (change.live, change.wanted))
        if change.action != "delete" and before != after and not change.is_drift:
            if after in _EXPOSED:
                yield change.effect(f"opens {change.title} to the outside, as a {after}", "spec.type")
            if before == "LoadBalancer" or (before in _EXPOSED and after not in _EXPOSED):
                yield change.effect(f"takes the {before} of {change.title} away", "spec.type", destructive=True)

    def cause(self, change: Change) -> str:
        closed = [number for number, _ in ports_at(change.live, "spec", "ports")]
        if change.action != "delete" or not closed:
            return super().cause(change)
        return f"{super().cause(change)}; closes {'ports' if len(closed) > 1 else 'port'} {', '.join(closed)}"


class RouteKind(ObjectKind):
    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action != "same" and not change.is_drift:
            before, after = _routes(change.recorded), _routes(change.wanted)
            yield from (change.effect(f"serves {route}") for route in after if route not in before)
            yield from (change.effect(f"stops serving {route}") for route in before if route not in after)


def port_path(port: dict[str, Any]) -> FieldPath:
    return ".spec", ".ports", f"[{port.get('name')}]"


def ports_at(inputs: object, *path: str) -> dict[Port, dict[str, Any]]:
    return {
        (inline(port.get("port")), inline(port.get("protocol", "TCP"))): port for port in mappings_at(inputs, *path)
    }


def port_effects(service: Change) -> Iterator[tuple[Port | None, Effect]]:
    if isinstance(dig(service.wanted, "spec", "ports"), Hidden):
        yield None, service.effect(f"looks the ports of {service.title} up during `up`")
        return
    before, after = ports_at(service.live, "spec", "ports"), ports_at(service.wanted, "spec", "ports")
    for key, port in (before | after).items():
        if key in before and key in after:
            continue
        verb, number = "closes" if key in before else "opens", key[0] if key[1] == "TCP" else "/".join(key)
        field = FieldChange(port_path(port), None, None)
        is_drift = field.overlaps(service.drifted) and not field.overlaps(service.changed)
        text, tally = f"{verb} port {number} of {service.title}", (verb, "port", f"{service.full_name}:{number}")
        yield key, service.effect(text, "spec.ports", destructive=key in before, drift=is_drift, tally=tally)


def _routes(inputs: object) -> list[str]:
    hosts = dig(inputs, "spec", "hostnames")
    routes = []
    for rule in mappings_at(inputs, "spec", "rules"):
        paths = [each.get("path") for each in mappings_at(rule, "http", "paths")]
        paths += [dig(each, "path", "value") for each in mappings_at(rule, "matches")]
        for host in hosts if isinstance(hosts, list) else [rule.get("host")]:
            routes += [f"{inline(host) if host else ''}{inline(path or '/')}" for path in paths]
    return list(dict.fromkeys(routes))
