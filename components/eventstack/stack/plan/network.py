"""Services, Ingresses, HTTPRoutes and network policies."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from eventstack.core.merge import merge_specs
from eventstack.core.opaque import Value
from eventstack.dapr.sidecar import APP_ID
from eventstack.kube.manifests import Manifest, present
from eventstack.stack.definition import Module, Service, Stack
from eventstack.stack.labels import MODULE, NAME
from eventstack.stack.plan.objects import pod_name, stack_object
from eventstack.stack.plan.workloads import service_findings
from eventstack.stack.spec.service import Http, IngressSpec


def plan_services(stack: Stack, modules: Mapping[str, Module]) -> Iterator[Manifest]:
    for module in modules.values():
        for service in module.services:
            if ports := _service_ports(stack, service):
                yield stack_object(
                    stack,
                    "v1",
                    "Service",
                    service.name,
                    module.name,
                    labels={**service.spec.labels, "app.kubernetes.io/service-name": service.name},
                    annotations=service.spec.service_annotations,
                    spec={"selector": {NAME: pod_name(stack, service.name)}, "ports": ports},
                )


def _service_ports(stack: Stack, service: Service) -> list[dict[str, Any]]:
    ports: list[dict[str, Any]] = []
    if http := service.spec.http:
        ports.append(present(name="http", port=service.port, protocol="TCP", appProtocol=http.app_protocol or None))
    for name, extra in sorted(service.spec.ports.items()):
        if extra.service:
            ports.append({"name": name, "port": extra.port, "protocol": extra.protocol})
    # By name where there is one, so that old and new pods both serve while a number changes.
    return [port | {"targetPort": port["port" if stack.spec.light else "name"]} for port in ports]


def plan_routes(stack: Stack, modules: Mapping[str, Module]) -> Iterator[Manifest]:
    """An Ingress or an HTTPRoute for each service with a path."""
    claimed: dict[tuple[Value | None, str, str], str] = {}
    for module in modules.values():
        for service in module.services:
            if (http := service.spec.http) is None or http.path is None:
                continue
            findings = service_findings(module, service).at("http")
            ingress = merge_specs(IngressSpec, stack.spec.ingress, http.ingress)
            hosts = list(dict.fromkeys(host for host in (stack.spec.host, *ingress.hosts) if host is not None))
            methods = http.methods if ingress.parent_refs else ()
            for route in ((host, http.path, method) for host in _hosts_or_any(hosts) for method in methods or ["*"]):
                if claimed.setdefault(route, service.name) != service.name:
                    findings.at("path").error(f"{claimed[route]} has the same path and host", "Change one of them.")
            if ingress.tls and not hosts:
                findings.error("TLS needs a host", "Add `host` to the stack.")
            kind, spec = (_http_route if ingress.parent_refs else _ingress)(service, http, ingress, hosts)
            labels = {**service.spec.labels, **ingress.labels}
            yield stack_object(
                stack, *kind, service.name, module.name, labels=labels, annotations=ingress.annotations, spec=spec
            )


def _hosts_or_any(hosts: Sequence[Value]) -> Sequence[Value | None]:
    return hosts or [None]


_Routing = tuple[tuple[str, str], dict[str, Any]]


def _ingress(service: Service, http: Http, ingress: IngressSpec, hosts: list[Value]) -> _Routing:
    backend = {"service": {"name": service.name, "port": {"name": "http"}}}
    paths = [{"path": http.path, "pathType": "Prefix", "backend": backend}]
    tls = ingress.tls and [{"hosts": hosts, "secretName": ingress.tls.secret_name or f"{service.name}-tls"}]
    rules = [present(host=host, http={"paths": paths}) for host in _hosts_or_any(hosts)]
    return ("networking.k8s.io/v1", "Ingress"), present(ingressClassName=ingress.class_name, tls=tls, rules=rules)


def _http_route(service: Service, http: Http, ingress: IngressSpec, hosts: list[Value]) -> _Routing:
    path = {"type": "PathPrefix", "value": http.path}
    # The server's defaults are spelt out: these lists are atomic, so a refresh would report them as drift.
    gateway = {"group": "gateway.networking.k8s.io", "kind": "Gateway"}
    backend = {"group": "", "kind": "Service", "name": service.name, "port": service.port, "weight": 1}
    matches = [present(path=path, method=method) for method in http.methods or [None]]
    return ("gateway.networking.k8s.io/v1", "HTTPRoute"), present(
        parentRefs=[gateway | parent for parent in ingress.parent_refs],
        hostnames=hosts,
        rules=[{"matches": matches, "backendRefs": [backend]}],
    )


def plan_network_policies(stack: Stack, modules: Mapping[str, Module]) -> Iterator[Manifest]:
    if not stack.spec.network_policies:
        return

    def policy(name: str, pods: str | None, *rules: dict[str, Any]) -> Manifest:
        selector = {"matchLabels": {NAME: pod_name(stack, pods)}} if pods else {}
        spec = {"podSelector": selector, "policyTypes": ["Ingress"], **present(ingress=list(rules))}
        return stack_object(stack, "networking.k8s.io/v1", "NetworkPolicy", name, spec=spec)

    yield policy("default-deny-ingress", None)
    for module in modules.values():
        for service in module.services:
            http = service.spec.http
            if http and (http.path or http.public):
                ports = [{"port": service.port, "protocol": "TCP"}]
                yield policy(f"allow-{service.name}-ingress", service.name, {"ports": ports})
            if service.spec.calls_all:
                yield policy(f"allow-from-{service.name}", None, {"from": [_pods(NAME, pod_name(stack, service.name))]})
            if peers := _peers(stack, module, service, modules):
                yield policy(f"allow-to-{service.name}", service.name, {"from": peers})


def _pods(label: str, value: str) -> dict[str, Any]:
    return {"podSelector": {"matchLabels": {label: value}}}


def _peers(stack: Stack, module: Module, service: Service, modules: Mapping[str, Module]) -> list[dict[str, Any]]:
    """Its own module, the modules that depend on it, other Dapr apps, and whoever the config names."""
    peers = list(service.spec.allow_from)
    if service.spec.dapr is not None:
        peers.append({"podSelector": {"matchExpressions": [{"key": APP_ID, "operator": "Exists"}]}})
    http = service.spec.http
    is_open_to_all = bool(http and (http.path or http.public))
    if not any(port["name"] != "http" or not is_open_to_all for port in _service_ports(stack, service)):
        return peers
    callers = [other.name for other in modules.values() if module.name in other.spec.depends_on]
    if len(module.services) > 1 or module.spec.post_upgrade or module.spec.cron_jobs:
        callers.append(module.name)
    peers += (_pods(MODULE, caller) for caller in sorted(callers))
    if stack.spec.light and callers:
        peers.append(_pods(NAME, stack.name))
    return peers
