"""Merges the template's ports with the discovered listeners."""

from collections.abc import Sequence

from eventstack.emqx.listeners import Listener, free_name
from eventstack.emqx.spec import EmqxSpec, PortTemplate
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.problems import Findings

Declared = tuple[PortTemplate, Findings]


def declared_ports(spec: EmqxSpec, findings: Findings) -> list[Declared]:
    """The entries of both templates, each at its config path. Those with a `port` get their protocol."""
    declared = []
    for key, template, protocol in (("service", spec.service, "TCP"), ("udpService", spec.udp_service, "UDP")):
        for index, entry in enumerate(template.ports if template else ()):
            here = findings.at(key, "ports", index)
            if key == "udpService" and entry.protocol not in (None, "UDP"):
                here.error(f"a {entry.protocol} port cannot be on the UDP Service", "Move it to `service.ports`.")
            complete = entry.model_copy(update={"protocol": entry.protocol or protocol}) if entry.port else entry
            declared.append((complete, here))
    _refuse_duplicates(declared)
    return declared


def merge_ports(declared: Sequence[Declared], listeners: Sequence[Listener], findings: Findings) -> list[Manifest]:
    """In order of port and protocol. An entry wins over a listener, and no listener goes missing unremarked."""
    fixed = [(entry, here) for entry, here in declared if entry.port]
    settings = {entry.name: entry for entry, _ in declared if not entry.port}
    taken = {entry.name for entry, _ in fixed if entry.name}
    ports = []
    for listener in sorted(listeners):
        if not _is_replaced(listener, fixed):
            name = free_name(listener, taken | {other.name for other in listeners if other != listener})
            if name != listener.name:
                findings.warn(
                    f"{listener} is exposed as `{name}`, because a declared port that leads elsewhere has its name",
                    f"To replace the listener's port instead, give that entry `targetPort: {listener.port}`.",
                )
            taken.add(name)
            ports.append(
                _port(settings.pop(listener.name, PortTemplate(name=name)), name, listener.port, listener.protocol)
            )
    for entry, _ in fixed:
        assert entry.port and entry.protocol
        own = Listener(entry.port, entry.protocol, f"{entry.protocol.lower()}-{entry.port}")
        name = entry.name or free_name(next((each for each in listeners if each.key == own.key), own), taken)
        taken.add(name)
        ports.append(_port(entry, name, entry.port, entry.protocol))
    for entry, here in declared:
        if not entry.port and entry.name in settings:
            names = ", ".join(listener.name for listener in sorted(listeners))
            here.warn(f"no exposed listener is named `{entry.name}`, so this entry is unused", f"There are: {names}.")
    return sorted(ports, key=lambda port: (port["port"], port["protocol"]))


def _leads_to(entry: PortTemplate, listener: Listener) -> bool:
    """A container port's name is taken on trust."""
    target = entry.target_port or entry.port
    return entry.protocol == listener.protocol and (isinstance(target, str) or target == listener.port)


def _is_replaced(listener: Listener, fixed: Sequence[Declared]) -> bool:
    for entry, here in fixed:
        if (entry.port, entry.protocol) == listener.key:
            if not any(_leads_to(other, listener) for other, _ in fixed):
                here.warn(f"{listener} is not exposed, because this entry has its port and leads elsewhere")
            return True
    return any(entry.name == listener.name and _leads_to(entry, listener) for entry, _ in fixed)


def _port(entry: PortTemplate, name: str, port: int, protocol: str) -> Manifest:
    return non_empty(
        name=name,
        port=port,
        protocol=protocol,
        targetPort=entry.target_port or port,
        nodePort=entry.node_port,
        appProtocol=entry.app_protocol,
    )


def _refuse_duplicates(declared: Sequence[Declared]) -> None:
    seen: set[str] = set()
    for entry, here in declared:
        claims = {
            f"the name `{entry.name}`": entry.name,
            f"port {entry.port}/{entry.protocol}": entry.port,
            f"the node port {entry.node_port}/{entry.protocol or 'TCP'}": entry.port and entry.node_port,
        }
        for claim in filter(claims.get, claims):
            if claim in seen:
                here.error(f"{claim} is declared twice", "Change or remove one of the entries.")
            seen.add(claim)
