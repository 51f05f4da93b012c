"""Plans the Service in front of an EMQX cluster, from the template's ports and the discovered listeners."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from eventstack.emqx.backends import pinned_backends, ready_pods
from eventstack.emqx.kind import plan_listeners, plan_pinned
from eventstack.emqx.listeners import unused_name, why_excluded
from eventstack.emqx.spec import EmqxSpec, PortTemplate, ServiceTemplate
from eventstack.model.emqx import Listener
from eventstack.model.kind import Arrow, Box, Planned
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, new_object, non_empty
from eventstack.model.kubernetes.names import fit_name, is_dns_label
from eventstack.model.merge import merge_specs
from eventstack.model.opaque import Opaque, derive
from eventstack.model.plan import USER_AFTER, Plan
from eventstack.model.problems import Findings
from eventstack.objects.plan import planned_object

_DeclaredPort = tuple[PortTemplate, Findings]

_DEFAULT_LISTENERS = tuple(
    Listener(port, "TCP", f"{kind}-default", f"{kind}:default")
    for kind, port in (("tcp", 1883), ("ws", 8083), ("wss", 8084), ("ssl", 8883))
)


@dataclass(frozen=True)
class EmqxObserved:
    """An opaque value stands for what a preview cannot know, because EMQX is yet to be deployed."""

    listeners: Sequence[Listener] | Opaque
    pods: Sequence[Manifest] | Opaque = ()


def _udp_service_name(name: str, spec: EmqxSpec) -> str | None:
    return None if spec.udp_service is None else spec.udp_service.name or fit_name(name, "udp")


def plan_emqx(name: str, spec: EmqxSpec, observed: EmqxObserved | None, findings: Findings) -> Plan:
    declared = _declared_ports(spec, findings)
    _check_spec(name, spec, declared, findings)
    ports: list[Manifest] | Opaque
    if observed is None:
        findings.assume("EMQX was not asked: the ports are the template's and those of the listeners that 5.x ships")
        ports = _assumed_ports(spec, declared)
    elif isinstance(observed.listeners, Opaque):
        findings.assume("EMQX is yet to be deployed, so `up` will look its listeners up")
        ports = observed.listeners
    else:
        ports = _merge_ports(declared, observed.listeners, findings)

    listeners = replace(plan_listeners(spec), graph_parts=_graph(name, ports))
    services: list[Planned] = []
    for manifest in _services(name, spec, ports, findings) or [_service(name, spec, spec.service, ports)]:
        # Each waits for the one before, so that a node port which moves to the UDP Service is free by then.
        services.append(
            planned_object(manifest, spec.namespace, [USER_AFTER, listeners.key, *(each.key for each in services)])
        )
    entries = [listeners, *services]
    if spec.backends == "pinned":
        pods = observed.pods if observed else ()
        if observed is None:
            findings.at("backends").assume("the pods were not listed, so the pinned addresses are left out")
        elif not isinstance(pods, Opaque) and not ready_pods(pods):
            findings.at("selector").warn("no pod with these labels is ready, so the Service has no backend")
        backends = [backend for service in services for backend in pinned_backends(service.inputs, pods)]
        entries += plan_pinned(spec.namespace, services, backends)
    entries = [entry.kind.with_adopt(entry) for entry in entries] if spec.adopt else entries
    # The UDP Service is the last, and either may be the only one.
    host, udp_host = (f"{service.name}.{spec.namespace}.svc" for service in (services[0], services[-1]))
    outputs = {"namespace": spec.namespace, "service": services[0].name, "host": host}
    return Plan("EmqxListener", name, entries, outputs | {"ports": derive(_port_outputs, ports, host, udp_host)})


def _graph(name: str, ports: list[Manifest] | Opaque) -> tuple[Box | Arrow, ...]:
    service = Box("module", name, (name,))
    rows = [] if isinstance(ports, Opaque) else [(port["name"], f"{port['port']}/{port['protocol']}") for port in ports]
    return (service, *(Arrow(Box("route", row[1], row), service) for row in rows))


def _port_outputs(ports: Sequence[Manifest], host: str, udp_host: str) -> dict[str, Any]:
    return {
        port["name"]: {
            "port": port["port"],
            "protocol": port["protocol"],
            "address": f"{udp_host if port['protocol'] == 'UDP' else host}:{port['port']}",
        }
        for port in ports
    }


def _assumed_ports(spec: EmqxSpec, declared: Sequence[_DeclaredPort]) -> list[Manifest]:
    listeners = [listener for listener in _DEFAULT_LISTENERS if not why_excluded(listener, spec.listeners)]
    # The listeners are a guess, so their warnings are dropped.
    return _merge_ports([(entry, Findings()) for entry, _ in declared], listeners, Findings())


def _check_spec(name: str, spec: EmqxSpec, declared: Sequence[_DeclaredPort], findings: Findings) -> None:
    if not is_dns_label(name) or name[0].isdigit():
        findings.error(
            f"{name!r} cannot name a Service", "Use up to 63 lower-case letters, digits and hyphens, a letter first."
        )
    if _udp_service_name(name, spec) == name:
        findings.at("udpService", "name").error("both Services have this name", "Choose another, or leave it out.")
    udp = _udp_template(spec)
    for key, template in (("service", spec.service), ("udpService", udp)):
        if template and template.type != "LoadBalancer":
            written = spec.udp_service if key == "udpService" else template
            needs = ["load_balancer_class", "load_balancer_source_ranges"]
            needs += [] if template.is_external else ["external_traffic_policy"]
            for field in (field for field in needs if getattr(written, field)):
                findings.at(key, str(ServiceTemplate.model_fields[field].alias)).error(
                    f"a {template.type} Service has no use for this", "Set `type: LoadBalancer`, or remove it."
                )
    for entry, place in declared:
        is_udp = entry.protocol == "UDP" or "udpService" in place.path[len(findings.path) :]
        if entry.node_port and (udp if udp and is_udp else spec.service).type == "ClusterIP":
            place.at("nodePort").error("a ClusterIP Service has no node ports", "Set `type: NodePort`, or remove it.")


def _udp_template(spec: EmqxSpec) -> ServiceTemplate | None:
    if (own := spec.udp_service) is None:
        return None
    shared = merge_specs(ServiceTemplate, spec.service, own, only=set(ServiceTemplate.model_fields))
    return shared.model_copy(update={"ports": own.ports, "spec": own.spec})


def _services(name: str, spec: EmqxSpec, ports: list[Manifest] | Opaque, findings: Findings) -> list[Manifest]:
    udp_name, udp_template = _udp_service_name(name, spec), _udp_template(spec)
    if udp_name is None or udp_template is None:
        return [_service(name, spec, spec.service, ports)]
    if isinstance(ports, Opaque):
        findings.at("udpService").assume(f"EMQX will have a UDP listener; if not, `up` leaves {udp_name} out")
        return [_service(name, spec, spec.service, ports), _service(udp_name, spec, udp_template, ports)]
    udp = [port for port in ports if port["protocol"] == "UDP"]
    rest = [port for port in ports if port not in udp]
    both = ((name, spec.service, rest), (udp_name, udp_template, udp))
    return [_service(each, spec, template, own_ports) for each, template, own_ports in both if own_ports]


def _service(name: str, spec: EmqxSpec, template: ServiceTemplate, ports: Any) -> Manifest:
    is_balanced = template.type == "LoadBalancer"
    settings = non_empty(
        type=template.type,
        selector=None if spec.backends == "pinned" else dict(spec.selector),
        externalTrafficPolicy=template.external_traffic_policy if template.is_external else None,
        loadBalancerClass=template.load_balancer_class if is_balanced else None,
        loadBalancerSourceRanges=list(template.load_balancer_source_ranges) if is_balanced else None,
        sessionAffinity=template.session_affinity,
        ipFamilyPolicy=template.ip_family_policy,
        ipFamilies=list(template.ip_families),
    )
    return new_object(
        ObjectId("v1", "Service", spec.namespace, name),
        labels=template.labels,
        annotations=template.annotations,
        spec={**template.spec, **settings, "ports": ports},
    )


def _declared_ports(spec: EmqxSpec, findings: Findings) -> list[_DeclaredPort]:
    """Returns the entries of both templates, each with its config path. Those with a `port` get their protocol."""
    declared = []
    for key, template, protocol in (("service", spec.service, "TCP"), ("udpService", spec.udp_service, "UDP")):
        for index, entry in enumerate(template.ports if template else ()):
            place = findings.at(key, "ports", index)
            if key == "udpService" and entry.protocol not in (None, "UDP"):
                place.error(f"a {entry.protocol} port cannot be on the UDP Service", "Move it to `service.ports`.")
            complete = entry.model_copy(update={"protocol": entry.protocol or protocol}) if entry.port else entry
            declared.append((complete, place))
    _refuse_duplicates(declared)
    return declared


def _merge_ports(
    declared: Sequence[_DeclaredPort], listeners: Sequence[Listener], findings: Findings
) -> list[Manifest]:
    """Returns the Service's ports in order. An entry wins over a listener, with a warning if that hides it."""
    fixed = [(entry, place) for entry, place in declared if entry.port]
    settings = {entry.name: entry for entry, _ in declared if not entry.port}
    taken = {entry.name for entry, _ in fixed if entry.name}
    ports = []
    for listener in sorted(listeners):
        if not _is_replaced(listener, fixed):
            name = unused_name(listener, taken | {other.name for other in listeners if other != listener})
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
        name = entry.name or unused_name(next((each for each in listeners if each.key == own.key), own), taken)
        taken.add(name)
        ports.append(_port(entry, name, entry.port, entry.protocol))
    for entry, place in declared:
        if not entry.port and entry.name in settings:
            names = ", ".join(listener.name for listener in sorted(listeners))
            place.warn(f"no exposed listener is named `{entry.name}`, so this entry is unused", f"There are: {names}.")
    return sorted(ports, key=lambda port: (port["port"], port["protocol"]))


def _leads_to(entry: PortTemplate, listener: Listener) -> bool:
    """The name of a container's port cannot be checked, so it counts as a match."""
    target = entry.target_port or entry.port
    return entry.protocol == listener.protocol and (isinstance(target, str) or target == listener.port)


def _is_replaced(listener: Listener, fixed: Sequence[_DeclaredPort]) -> bool:
    for entry, place in fixed:
        if (entry.port, entry.protocol) == listener.key:
            if not any(_leads_to(other, listener) for other, _ in fixed):
                place.warn(f"{listener} is not exposed, because this entry has its port and leads elsewhere")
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


def _refuse_duplicates(declared: Sequence[_DeclaredPort]) -> None:
    seen: set[str] = set()
    for entry, place in declared:
        unique = {
            f"the name `{entry.name}`": entry.name,
            f"port {entry.port}/{entry.protocol}": entry.port,
            f"the node port {entry.node_port}/{entry.protocol or 'TCP'}": entry.port and entry.node_port,
        }
        for value in filter(unique.get, unique):
            if value in seen:
                place.error(f"{value} is declared twice", "Change or remove one of the entries.")
            seen.add(value)
