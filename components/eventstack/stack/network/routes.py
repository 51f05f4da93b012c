"""The Ingresses or HTTPRoutes that publish a stack's services."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.merge import merge_specs
from eventstack.model.opaque import Value
from eventstack.stack.definition import Module, Service, Stack
from eventstack.stack.objects import stack_object
from eventstack.stack.pods.workloads import service_findings
from eventstack.stack.spec.service import Http, IngressSpec, PublishedPath

_MATCHES = {"Prefix": "PathPrefix", "Exact": "Exact", "ImplementationSpecific": "RegularExpression"}


@dataclass(frozen=True)
class _Routing:
    """The paths that one object can hold: hosts, annotations and TLS apply to all of it."""

    name: str
    ingress: IngressSpec
    hosts: list[Value]
    certificate: str
    paths: list[PublishedPath]


def plan_routes(stack: Stack, modules: Mapping[str, Module]) -> Iterator[tuple[Manifest, str]]:
    """Each with the name of its Service."""
    claimed: dict[tuple[object, ...], str] = {}
    for module in modules.values():
        for service in module.services:
            if (http := service.spec.http) is None:
                continue
            findings = service_findings(module, service).at("http")
            for routing in _routings(stack, service, http):
                ingress = routing.ingress
                for claim in _claims(routing, http):
                    if claimed.setdefault(claim, routing.name) != routing.name:
                        findings.at("path" if claim[1] == http.path else "paths").error(
                            f"{claimed[claim]} has the same path and host", "Change one of them."
                        )
                if ingress.tls and not routing.hosts:
                    findings.error("TLS needs a host", "Add `host` to the stack.")
                kind = ("networking.k8s.io/v1", "Ingress")
                spec = _ingress(service, routing)
                if ingress.parent_refs:
                    kind, spec = ("gateway.networking.k8s.io/v1", "HTTPRoute"), _http_route(service, http, routing)
                labels = {**service.spec.labels, **ingress.labels}
                route = stack_object(
                    stack, *kind, routing.name, module.name, labels=labels, annotations=ingress.annotations, spec=spec
                )
                yield route, service.name


def _routings(stack: Stack, service: Service, http: Http) -> list[_Routing]:
    found: dict[str, _Routing] = {}
    for each in http.published:
        # Named by what tells it apart, so that an edit of its annotations replaces nothing. Nor does a rename:
        # a controller may refuse a second route for the same path.
        by_hosts = fit_name(service.first_name, *each.hosts)
        is_apart = each.annotations or each.tls
        name = fit_name(service.first_name, *each.hosts, each.path, each.path_type) if is_apart else by_hosts
        if name not in found:
            own = IngressSpec.model_validate(each.as_layer({"annotations", "tls"}))
            ingress = merge_specs(IngressSpec, stack.spec.ingress, http.ingress, own)
            usual = [host for host in (stack.spec.host, *ingress.hosts) if host is not None]
            hosts: Sequence[Value] = each.hosts or usual
            found[name] = _Routing(name, ingress, list(dict.fromkeys(hosts)), f"{by_hosts}-tls", [])
        if each not in found[name].paths:
            found[name].paths.append(each)
    return list(found.values())


def _claims(routing: _Routing, http: Http) -> Iterator[tuple[object, ...]]:
    methods = http.methods if routing.ingress.parent_refs else ()
    for each in routing.paths:
        for host in _hosts_or_any(routing.hosts):
            yield from ((host, each.path, each.path_type, method) for method in methods or ["*"])


def _hosts_or_any(hosts: Sequence[Value]) -> Sequence[Value | None]:
    return hosts or [None]


def _ingress(service: Service, routing: _Routing) -> dict[str, Any]:
    ingress, hosts = routing.ingress, routing.hosts
    backend = {"service": {"name": service.name, "port": {"name": "http"}}}
    paths = [{"path": each.path, "pathType": each.path_type, "backend": backend} for each in routing.paths]
    tls = ingress.tls and [{"hosts": hosts, "secretName": ingress.tls.secret_name or routing.certificate}]
    rules = [non_empty(host=host, http={"paths": paths}) for host in _hosts_or_any(hosts)]
    return non_empty(ingressClassName=ingress.class_name, tls=tls, rules=rules)


def _http_route(service: Service, http: Http, routing: _Routing) -> dict[str, Any]:
    paths = [{"type": _MATCHES[each.path_type], "value": each.path} for each in routing.paths]
    # The server's defaults are spelt out: these lists are atomic, so a refresh would report them as drift.
    gateway = {"group": "gateway.networking.k8s.io", "kind": "Gateway"}
    backend = {"group": "", "kind": "Service", "name": service.name, "port": service.service_port, "weight": 1}
    matches = [non_empty(path=path, method=method) for path in paths for method in http.methods or [None]]
    return non_empty(
        parentRefs=[gateway | parent for parent in routing.ingress.parent_refs],
        hostnames=routing.hosts,
        rules=[{"matches": matches, "backendRefs": [backend]}],
    )
