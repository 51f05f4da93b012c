"""Plans a stack's Services and network policies."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from eventstack.dapr.sidecar import APP_ID
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.names import MODULE_LABEL, NAME_LABEL
from eventstack.model.merge import without_nulls
from eventstack.stack.definition import Module, Service, Stack
from eventstack.stack.objects import pod_selector, stack_object
from eventstack.stack.pods.storage import headless_name


def plan_services(stack: Stack, modules: Mapping[str, Module]) -> Iterator[Manifest]:
    for module in modules.values():
        for service in module.services:
            ports = _service_ports(stack, service)
            _check_ports(service, ports)
            if service.spec.storage:
                yield _headless_service(stack, service)
            if ports:
                yield from _services(stack, service, ports)


def _services(stack: Stack, service: Service, ports: Sequence[Mapping[str, Any]]) -> Iterator[Manifest]:
    """An outside address and node ports belong to one object, so an exposed Service is named like data.

    Where that name differs from the service's own, a second Service offers it inside the cluster.
    """

    def named(name: str, annotations: Mapping[str, Any], type_: str | None, ports: object) -> Manifest:
        labels = {**service.spec.labels, **service.spec.selector, "app.kubernetes.io/service-name": name}
        body = non_empty(type=type_, selector=pod_selector(stack, service), ports=ports)
        return stack_object(
            stack, "v1", "Service", name, service.module, labels=labels, annotations=annotations, spec=body
        )

    name = service.spec.service_name or (service.data_name if service.is_exposed else service.name)
    yield named(name, service.spec.service_annotations, service.spec.service_type, ports)
    if name != service.host:
        yield named(service.host, {}, None, [without_nulls({**port, "nodePort": None}) for port in ports])


def _headless_service(stack: Stack, service: Service) -> Manifest:
    """Lets a StatefulSet's pods find each other even before they are ready, as the members of a cluster must."""
    ports = [{"name": "http", "port": service.port, "protocol": "TCP"}] if service.port else []
    ports += ({"name": name, "port": each.port, "protocol": each.protocol} for name, each in service.extra_ports)
    spec = non_empty(
        clusterIP="None", selector=pod_selector(stack, service), publishNotReadyAddresses=True, ports=ports
    )
    name, labels = headless_name(service), service.spec.selector | service.spec.labels
    return stack_object(stack, "v1", "Service", name, service.module, labels=labels, spec=spec)


def _service_ports(stack: Stack, service: Service) -> list[dict[str, Any]]:
    def target(name: str, number: int | None, *, is_named: bool = True) -> str | int | None:
        # A port is targeted by its name if it has one, so that old and new pods both serve while a number changes.
        return name if is_named and not (stack.spec.light or service.spec.target_by_number) else number

    ports: list[dict[str, Any]] = []
    if http := service.spec.http:
        port = non_empty(name=http.service_port_name or None, port=service.service_port, protocol="TCP")
        port |= non_empty(appProtocol=http.app_protocol or None, targetPort=target(http.port_name, service.port))
        ports.append(port | non_empty(nodePort=http.node_port))
    for key, extra in (each for each in service.extra_ports if each[1].service):
        name = key if extra.service_port_name is None else extra.service_port_name
        port = non_empty(name=name or None, port=extra.service_port or extra.port, protocol=extra.protocol)
        port |= {"targetPort": target(key, extra.port, is_named=key in service.spec.ports)}
        ports.append(port | non_empty(appProtocol=extra.app_protocol, nodePort=extra.node_port))
    return ports


def _check_ports(service: Service, ports: Sequence[Mapping[str, Any]]) -> None:
    findings = service.findings
    if service.spec.service_type and not ports:
        findings.at("serviceType").error("without a port there is no Service", "Add `http` or `ports`.")
    if any("nodePort" in port for port in ports) and not service.is_exposed:
        findings.error("only a NodePort or LoadBalancer has a `nodePort`", "Add `serviceType: NodePort`.")
    names = {port.get("name") for port in ports}
    if len(ports) > 1 and (len(names) < len(ports) or None in names):
        findings.at("ports").error("each port of the Service needs a name of its own", "Change a `servicePortName`.")
    if service.spec.http and service.spec.http.port_name in service.spec.ports:
        findings.at("http", "portName").error("one of `ports` has this name too", "Rename one.")
    if len({(port["port"], port["protocol"]) for port in ports}) < len(ports):
        findings.at("ports").error("two ports have the same number", "Change one.")


def plan_network_policies(stack: Stack, modules: Mapping[str, Module]) -> Iterator[Manifest]:
    if not stack.spec.network_policies:
        return

    def policy(name: str, pods: Service | None, *rules: dict[str, Any]) -> Manifest:
        selector = {"matchLabels": pod_selector(stack, pods)} if pods else {}
        spec = {"podSelector": selector, "policyTypes": ["Ingress"], **non_empty(ingress=list(rules))}
        return stack_object(stack, "networking.k8s.io/v1", "NetworkPolicy", name, spec=spec)

    yield policy("default-deny-ingress", None)
    for module in modules.values():
        for service in module.services:
            is_open = _is_public(service) or (service.spec.http and service.is_exposed)
            opened = [(service.port, "TCP")] if is_open else []
            if service.is_exposed:
                opened += ((extra.port, extra.protocol) for _, extra in service.extra_ports if extra.service)
            if ports := [{"port": number, "protocol": protocol} for number, protocol in opened]:
                yield policy(f"allow-{service.name}-ingress", service, {"ports": ports})
            if service.spec.calls_all:
                yield policy(f"allow-from-{service.name}", None, {"from": [_pod_peer(pod_selector(stack, service))]})
            if peers := _peers(stack, module, service, modules):
                yield policy(f"allow-to-{service.name}", service, {"from": peers})


def _is_public(service: Service) -> bool:
    return bool(service.spec.http and (service.spec.http.published or service.spec.http.public))


def _pod_peer(labels: dict[str, str]) -> dict[str, Any]:
    return {"podSelector": {"matchLabels": labels}}


def _peers(stack: Stack, module: Module, service: Service, modules: Mapping[str, Module]) -> list[dict[str, Any]]:
    """A service admits its own module, those that depend on it, other Dapr apps, and whoever the config names."""
    peers = list(service.spec.allow_from)
    if service.spec.storage:
        peers.append(_pod_peer(pod_selector(stack, service)))
    if service.spec.dapr is not None:
        peers.append({"podSelector": {"matchExpressions": [{"key": APP_ID, "operator": "Exists"}]}})
    if not any(extra.service for _, extra in service.extra_ports) and (_is_public(service) or not service.spec.http):
        return peers  # it has no port that its callers cannot reach already
    callers = [other.data_name for other in modules.values() if module.name in other.spec.depends_on]
    if len(module.services) > 1 or module.spec.post_upgrade or module.spec.cron_jobs:
        callers.append(module.data_name)
    peers += (_pod_peer({MODULE_LABEL: caller}) for caller in sorted(callers))
    if stack.spec.light and callers:
        peers.append(_pod_peer({NAME_LABEL: stack.name}))
    return peers
