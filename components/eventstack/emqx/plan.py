"""Plans the Service in front of an EMQX cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from eventstack.emqx.backends import pinned_backends, ready_pods
from eventstack.emqx.kinds.listeners.kind import plan_look_up
from eventstack.emqx.kinds.pin.kind import plan_pinned
from eventstack.emqx.listeners import Listener, why_unwanted
from eventstack.emqx.ports import Declared, declared_ports, merge_ports
from eventstack.emqx.spec import EmqxSpec, ServiceTemplate
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, new_object, non_empty
from eventstack.model.kubernetes.names import fit_name, is_dns_label
from eventstack.model.merge import merge_specs
from eventstack.model.opaque import Opaque, derive
from eventstack.model.plan import GIVEN, Arrow, Box, Plan, Planned
from eventstack.model.problems import Findings
from eventstack.objects.plan import planned_object

_SHIPPED_LISTENERS = tuple(
    Listener(port, "TCP", f"{kind}-default", f"{kind}:default")
    for kind, port in (("tcp", 1883), ("ws", 8083), ("wss", 8084), ("ssl", 8883))
)


@dataclass(frozen=True)
class EmqxObserved:
    """An opaque value stands for what a preview cannot know, because EMQX is yet to be deployed."""

    listeners: Sequence[Listener] | Opaque
    pods: Sequence[Manifest] | Opaque = ()


def udp_service_name(name: str, spec: EmqxSpec) -> str | None:
    return None if spec.udp_service is None else spec.udp_service.name or fit_name(name, "udp")


def plan_emqx(name: str, spec: EmqxSpec, observed: EmqxObserved | None, findings: Findings) -> Plan:
    declared = declared_ports(spec, findings)
    _check(name, spec, declared, findings)
    ports: list[Manifest] | Opaque
    if observed is None:
        findings.assume("EMQX was not asked: the ports are the template's and those of the listeners that 5.x ships")
        ports = _assumed_ports(spec, declared)
    elif isinstance(observed.listeners, Opaque):
        findings.assume("EMQX is yet to be deployed, so `up` will look its listeners up")
        ports = observed.listeners
    else:
        ports = merge_ports(declared, observed.listeners, findings)

    look_up = replace(plan_look_up(spec), shows=_picture(name, ports))
    services: list[Planned] = []
    for manifest in _services(name, spec, ports, findings) or [_service(name, spec, spec.service, ports)]:
        # In turn, so that a node port which moves to the UDP Service is free by then.
        services.append(
            planned_object(manifest, spec.namespace, [GIVEN, look_up.key, *(each.key for each in services)])
        )
    entries = [look_up, *services]
    if spec.backends == "pinned":
        pods = observed.pods if observed else ()
        if observed is None:
            findings.at("backends").assume("the pods were not listed, so the pinned addresses are left out")
        elif not isinstance(pods, Opaque) and not ready_pods(pods):
            findings.at("selector").warn("no pod with these labels is ready, so the Service has no backend")
        backends = [backend for service in services for backend in pinned_backends(service.inputs, pods)]
        entries += plan_pinned(spec.namespace, services, backends)
    entries = [entry.kind.adopting(entry) for entry in entries] if spec.adopt else entries
    # The UDP Service is the last, and either may be the only one.
    host, udp_host = (f"{service.name}.{spec.namespace}.svc" for service in (services[0], services[-1]))
    outputs = {"namespace": spec.namespace, "service": services[0].name, "host": host}
    return Plan("EmqxListener", name, entries, outputs | {"ports": derive(_port_outputs, ports, host, udp_host)})


def _picture(name: str, ports: list[Manifest] | Opaque) -> tuple[Box | Arrow, ...]:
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


def _assumed_ports(spec: EmqxSpec, declared: Sequence[Declared]) -> list[Manifest]:
    listeners = [listener for listener in _SHIPPED_LISTENERS if not why_unwanted(listener, spec.listeners)]
    # What a guess gives rise to is not worth a warning.
    return merge_ports([(entry, Findings()) for entry, _ in declared], listeners, Findings())


def _check(name: str, spec: EmqxSpec, declared: Sequence[Declared], findings: Findings) -> None:
    if not is_dns_label(name) or name[0].isdigit():
        findings.error(
            f"{name!r} cannot name a Service", "Use up to 63 lower-case letters, digits and hyphens, a letter first."
        )
    if udp_service_name(name, spec) == name:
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
    for entry, here in declared:
        is_udp = entry.protocol == "UDP" or "udpService" in here.path[len(findings.path) :]
        if entry.node_port and (udp if udp and is_udp else spec.service).type == "ClusterIP":
            here.at("nodePort").error("a ClusterIP Service has no node ports", "Set `type: NodePort`, or remove it.")


def _udp_template(spec: EmqxSpec) -> ServiceTemplate | None:
    if (own := spec.udp_service) is None:
        return None
    shared = merge_specs(ServiceTemplate, spec.service, own, only=set(ServiceTemplate.model_fields))
    return shared.model_copy(update={"ports": own.ports, "spec": own.spec})


def _services(name: str, spec: EmqxSpec, ports: list[Manifest] | Opaque, findings: Findings) -> list[Manifest]:
    udp_name, udp_template = udp_service_name(name, spec), _udp_template(spec)
    if udp_name is None or udp_template is None:
        return [_service(name, spec, spec.service, ports)]
    if isinstance(ports, Opaque):
        findings.at("udpService").assume(f"EMQX will have a UDP listener; if not, `up` leaves {udp_name} out")
        return [_service(name, spec, spec.service, ports), _service(udp_name, spec, udp_template, ports)]
    udp = [port for port in ports if port["protocol"] == "UDP"]
    rest = [port for port in ports if port not in udp]
    halves = ((name, spec.service, rest), (udp_name, udp_template, udp))
    return [_service(each, spec, template, share) for each, template, share in halves if share]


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
