"""One headless Service for each app id in each namespace."""

from collections import defaultdict
from collections.abc import Sequence

from eventstack.dapr import sidecar as keys
from eventstack.dapr.selector import Neighbours, choose_selector
from eventstack.dapr.sidecar import Sidecar, read_sidecar, setting
from eventstack.dapr.spec import ServiceOptions
from eventstack.dapr.workloads import Workload
from eventstack.model.kubernetes.manifests import Manifest

App = tuple[str, str]
"""A namespace and an app id."""


def service_name(app_id: str) -> str:
    return f"{app_id}-dapr"


def apps_of(workloads: Sequence[Workload]) -> dict[App, list[Sidecar]]:
    apps: dict[App, list[Sidecar]] = defaultdict(list)
    sidecars = list(filter(None, map(read_sidecar, sorted(workloads, key=lambda workload: workload.key))))
    for sidecar in sidecars:
        apps[sidecar.workload.namespace, sidecar.app_id].append(sidecar)
    warn_of_differing_internal_ports(sidecars)
    return dict(sorted(apps.items()))


def require_same_ports(sidecars: Sequence[Sidecar]) -> None:
    first, *rest = sidecars
    for other in rest:
        for key in (key for key, number in first.ports.items() if other.ports[key] != number):
            other.workload.findings.error(
                f"{first.workload} has {setting(first.workload, key)} and {other.workload} has "
                f"{setting(other.workload, key)}, but they share the app id `{first.app_id}` and so one Service",
                "Give both the same port.",
            )


def app_service(
    sidecars: Sequence[Sidecar], neighbours: Neighbours, options: ServiceOptions, *, prefer_label: bool = False
) -> Manifest | None:
    """None after an error."""
    first = sidecars[0]
    members = {sidecar.workload.key: sidecar.workload for sidecar in sidecars}
    members |= {other.key: other for other in neighbours.of_app[first.workload.namespace, first.app_id]}
    require_same_ports(sidecars)
    selector = choose_selector(first.app_id, list(members.values()), neighbours, prefer_label=prefer_label)
    if selector is None:
        return None
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "name": service_name(first.app_id),
            "namespace": first.workload.namespace,
            "labels": {**options.labels, keys.ENABLED: "true"},
            "annotations": _merged_annotations(sidecars),
        },
        "spec": {"clusterIP": "None", "selector": selector, "ports": _ports(first, options)},
    }


def _ports(sidecar: Sidecar, options: ServiceOptions) -> list[Manifest]:
    grpc, internal, metrics = (sidecar.ports[key] for key in (keys.GRPC_PORT, keys.INTERNAL_PORT, keys.METRICS_PORT))
    rows = [
        ("dapr-http", keys.SERVICE_HTTP_PORT, keys.HTTP_PORT, "http"),
        ("dapr-grpc", grpc, grpc, "grpc"),
        ("dapr-internal", internal, internal, "tls" if options.mtls else "grpc"),
        ("dapr-metrics", metrics, metrics, "http"),
    ]
    return [
        {"name": name, "protocol": "TCP", "port": port, "targetPort": target}
        | ({"appProtocol": protocol} if options.app_protocol else {})
        for name, port, target, protocol in rows
    ]


def _merged_annotations(sidecars: Sequence[Sidecar]) -> dict[str, str]:
    setters: dict[str, Sidecar] = {}
    for sidecar in sidecars:
        for key, value in sidecar.service_annotations.items():
            if (setter := setters.setdefault(key, sidecar)).service_annotations[key] != value:
                sidecar.workload.findings.warn(
                    f"{sidecar.workload} wants `{key}={value}` on {service_name(sidecar.app_id)}, which has "
                    f"`{setter.service_annotations[key]}` from {setter.workload}",
                    "Give both the same value.",
                )
    return {key: setter.service_annotations[key] for key, setter in setters.items()}


def warn_of_differing_internal_ports(sidecars: Sequence[Sidecar]) -> None:
    examples = {sidecar.ports[keys.INTERNAL_PORT]: sidecar for sidecar in reversed(sidecars)}
    if len({sidecar.app_id for sidecar in examples.values()}) > 1:
        workloads = [sidecar.workload for _, sidecar in sorted(examples.items())]
        workloads[0].findings.warn(
            " but ".join(f"{workload} has {setting(workload, keys.INTERNAL_PORT)}" for workload in workloads)
            + ". A sidecar dials its own internal port, so these apps cannot call each other",
            "Give them the same port.",
        )
