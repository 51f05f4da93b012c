"""Plans the Ingresses or HTTPRoutes that publish a stack's services."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.merge import merge_specs
from eventstack.model.opaque import Value
from eventstack.stack.definition import Module, Service, Stack
from eventstack.stack.objects import stack_object
from eventstack.stack.spec.service import Http, IngressSpec, PublishedPath

_MATCHES = {"Prefix": "PathPrefix", "Exact": "Exact", "ImplementationSpecific": "RegularExpression"}


@dataclass(frozen=True)
class _PathGroup:
    """These paths go into one object, because they have the same hosts, annotations and TLS."""

    name: str
    ingress: IngressSpec
    hosts: list[Value]
    certificate: str
    paths: list[PublishedPath]

    @property
    def hosts_or_any(self) -> Sequence[Value | None]:
        return self.hosts or [None]


def plan_routes(stack: Stack, modules: Mapping[str, Module]) -> Iterator[tuple[Manifest, str]]:
    """Yields each object with the name of its Service."""
    taken: dict[tuple[object, ...], str] = {}
    for module in modules.values():
        for service in module.services:
            if (http := service.spec.http) is None:
                continue
            findings = service.findings.at("http")
            for group in _path_groups(stack, service, http):
                ingress = group.ingress
                methods = http.methods if ingress.parent_refs else ()  # an Ingress cannot tell methods apart
                for each, host, method in product(group.paths, group.hosts_or_any, methods or ["*"]):
                    if (other := taken.setdefault((host, each.path, each.path_type, method), group.name)) != group.name:
                        findings.at("path" if each.path == http.path else "paths").error(
                            f"{other} has the same path and host", "Change one of them."
                        )
                if ingress.tls and not group.hosts:
                    findings.error("TLS needs a host", "Add `host` to the stack.")
                kind = ("networking.k8s.io/v1", "Ingress")
                spec = _ingress(service, http, group)
                if ingress.parent_refs:
                    kind, spec = ("gateway.networking.k8s.io/v1", "HTTPRoute"), _http_route(service, http, group)
                labels = {**service.spec.labels, **ingress.labels}
                route = stack_object(
                    stack, *kind, group.name, module.name, labels=labels, annotations=ingress.annotations, spec=spec
                )
                yield route, service.host


def _path_groups(stack: Stack, service: Service, http: Http) -> list[_PathGroup]:
    found: dict[str, _PathGroup] = {}
    for each in http.published:
        # A controller may refuse a second route for the same path, so the object must not be replaced. Its name
        # therefore has only the service's data name and what tells it apart, and nothing of its annotations.
        by_hosts = fit_name(service.data_name, *each.hosts)
        stem = http.ingress_name or service.data_name
        apart = (*each.hosts, each.path, each.path_type) if each.annotations or each.tls else each.hosts
        name = each.ingress_name or (fit_name(stem, *apart) if apart else http.ingress_name or by_hosts)
        own = IngressSpec.model_validate(each.as_layer({"annotations", "tls"}))
        ingress = merge_specs(IngressSpec, stack.spec.ingress, http.ingress, own)
        usual = [host for host in (stack.spec.host, *ingress.hosts) if host is not None]
        hosts: list[Value] = list(dict.fromkeys(each.hosts or usual))
        group = found.setdefault(name, _PathGroup(name, ingress, hosts, f"{by_hosts}-tls", []))
        if any(one.ingress_name for one in (each, *group.paths)) and (group.ingress, group.hosts) != (ingress, hosts):
            service.findings.at("http", "paths").error(
                f"the paths of {name} differ in their hosts, annotations or TLS", "Give each its own `ingressName`."
            )
        if each not in found[name].paths:
            found[name].paths.append(each)
    return list(found.values())


def _ingress(service: Service, http: Http, group: _PathGroup) -> dict[str, Any]:
    ingress, hosts = group.ingress, group.hosts
    port = {"name": http.service_port_name} if http.service_port_name else {"number": service.service_port}
    backend = {"service": {"name": service.host, "port": port}}
    paths = [{"path": each.path, "pathType": each.path_type, "backend": backend} for each in group.paths]
    tls = ingress.tls and [{"hosts": hosts, "secretName": ingress.tls.secret_name or group.certificate}]
    rules = [non_empty(host=host, http={"paths": paths}) for host in group.hosts_or_any]
    return non_empty(ingressClassName=ingress.class_name, tls=tls, rules=rules)


def _http_route(service: Service, http: Http, group: _PathGroup) -> dict[str, Any]:
    paths = [{"type": _MATCHES[each.path_type], "value": each.path} for each in group.paths]
    # The server's defaults are spelt out: these lists are atomic, so a refresh would report them as drift.
    gateway = {"group": "gateway.networking.k8s.io", "kind": "Gateway"}
    backend = {"group": "", "kind": "Service", "name": service.host, "port": service.service_port, "weight": 1}
    matches = [non_empty(path=path, method=method) for path in paths for method in http.methods or [None]]
    return non_empty(
        parentRefs=[gateway | parent for parent in group.ingress.parent_refs],
        hostnames=group.hosts,
        rules=[{"matches": matches, "backendRefs": [backend]}],
    )
