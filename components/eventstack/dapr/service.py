"""Builds the headless Service of an app, with a selector that matches all of the app's pods and no others."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from eventstack.dapr import sidecar as keys
from eventstack.dapr.sidecar import APP_ID, SidecarSettings, app_id_of, quote_annotation, read_sidecar
from eventstack.dapr.spec import ServiceOptions
from eventstack.dapr.workloads import WORKLOAD_KINDS, Workload
from eventstack.model.kubernetes.manifests import Manifest

AppKey = tuple[str, str]
"""The parts are the namespace and the app id."""


def pod_labels(workload: Workload) -> dict[str, str]:
    """Includes the label that Dapr's injector adds to each pod that does not bring its own sidecar."""
    app_id = app_id_of(workload)
    injected = {APP_ID: app_id} if app_id and not workload.has_own_sidecar else {}
    return workload.match_labels | workload.labels | injected


def selects(selector: Mapping[str, str], workload: Workload) -> bool:
    return selector.items() <= pod_labels(workload).items()


class WorkloadIndex:
    """Finds workloads by app and by label, so that planning one app does not scan all the others."""

    def __init__(self, workloads: Iterable[Workload]) -> None:
        self.by_app: dict[tuple[str, str | None], list[Workload]] = defaultdict(list)
        self._by_label: dict[tuple[str, str, str], list[Workload]] = defaultdict(list)
        for workload in workloads:
            if workload.kind in WORKLOAD_KINDS:
                self.by_app[workload.namespace, app_id_of(workload)].append(workload)
            for key, value in pod_labels(workload).items():
                self._by_label[workload.namespace, key, value].append(workload)

    def other_matches(self, selector: Mapping[str, str], members: Sequence[Workload]) -> Iterator[Workload]:
        """Yields what the selector matches in the members' namespace, besides the members."""
        own = {member.key for member in members}
        rarest = min((self._by_label[members[0].namespace, *label] for label in selector.items()), key=len)
        return (other for other in rarest if other.key not in own and selects(selector, other))


def service_name(app_id: str) -> str:
    return f"{app_id}-dapr"


def group_by_app(workloads: Sequence[Workload]) -> dict[AppKey, list[SidecarSettings]]:
    apps: dict[AppKey, list[SidecarSettings]] = defaultdict(list)
    sidecars = list(filter(None, map(read_sidecar, sorted(workloads, key=lambda workload: workload.key))))
    for sidecar in sidecars:
        apps[sidecar.workload.namespace, sidecar.app_id].append(sidecar)
    warn_of_differing_internal_ports(sidecars)
    return dict(sorted(apps.items()))


def require_same_ports(sidecars: Sequence[SidecarSettings]) -> None:
    first, *rest = sidecars
    for other in rest:
        for key in (key for key, number in first.ports.items() if other.ports[key] != number):
            other.workload.findings.error(
                f"{first.workload} has {quote_annotation(first.workload, key)} and {other.workload} has "
                f"{quote_annotation(other.workload, key)}, but they share the app id `{first.app_id}` "
                "and so one Service",
                "Give both the same port.",
            )


def app_service(
    sidecars: Sequence[SidecarSettings], index: WorkloadIndex, options: ServiceOptions, *, prefer_label: bool = False
) -> Manifest | None:
    """Returns None after it has recorded an error."""
    first = sidecars[0]
    members = {sidecar.workload.key: sidecar.workload for sidecar in sidecars}
    members |= {other.key: other for other in index.by_app[first.workload.namespace, first.app_id]}
    require_same_ports(sidecars)
    selector = choose_selector(first.app_id, list(members.values()), index, prefer_label=prefer_label)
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


def _ports(sidecar: SidecarSettings, options: ServiceOptions) -> list[Manifest]:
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


def _merged_annotations(sidecars: Sequence[SidecarSettings]) -> dict[str, str]:
    setters: dict[str, SidecarSettings] = {}
    for sidecar in sidecars:
        for key, value in sidecar.service_annotations.items():
            if (setter := setters.setdefault(key, sidecar)).service_annotations[key] != value:
                sidecar.workload.findings.warn(
                    f"{sidecar.workload} wants `{key}={value}` on {service_name(sidecar.app_id)}, which has "
                    f"`{setter.service_annotations[key]}` from {setter.workload}",
                    "Give both the same value.",
                )
    return {key: setter.service_annotations[key] for key, setter in setters.items()}


def warn_of_differing_internal_ports(sidecars: Sequence[SidecarSettings]) -> None:
    examples = {sidecar.ports[keys.INTERNAL_PORT]: sidecar for sidecar in reversed(sidecars)}
    if len({sidecar.app_id for sidecar in examples.values()}) > 1:
        workloads = [sidecar.workload for _, sidecar in sorted(examples.items())]
        workloads[0].findings.warn(
            " but ".join(f"{workload} has {quote_annotation(workload, keys.INTERNAL_PORT)}" for workload in workloads)
            + ". A sidecar dials its own internal port, so these apps cannot call each other",
            "Give them the same port.",
        )


def choose_selector(
    app_id: str, members: Sequence[Workload], index: WorkloadIndex, *, prefer_label: bool = False
) -> dict[str, str] | None:
    """Takes a workload's own selector where that is exact, as Dapr's operator does, and otherwise Dapr's label.

    Labels that the members merely have in common are never enough, because any pod may have them tomorrow. It returns
    None after it has recorded an error.
    """
    first = members[0]
    by_label = {APP_ID: app_id}
    common = {key: value for key, value in first.match_labels.items() if all(selects({key: value}, m) for m in members)}
    own = [member.match_labels for member in members if member.match_labels and not member.has_expressions]
    is_labelled = all(member.labels.get(APP_ID) == app_id for member in members)
    candidates = [*([by_label] if prefer_label and is_labelled else []), *own, by_label, common | by_label]
    distinct = dict.fromkeys(tuple(candidate.items()) for candidate in candidates)
    for selector in map(dict, distinct):
        if all(selects(selector, member) for member in members) and not any(index.other_matches(selector, members)):
            return selector

    if unlabelled := [member for member in members if not selects(by_label, member)]:
        unlabelled[0].findings.error(
            f"the Service of the app id `{app_id}` has to select on the label `{APP_ID}`, which Dapr's injector does "
            f"not add to {unlabelled[0]}, since that has its own `daprd` container",
            f"Add the label `{APP_ID}: {app_id}` to its pod template.",
        )
        return None
    other_matches = list(index.other_matches(candidates[-1], members))
    if other_app := next((other for other in other_matches if app_id_of(other) != app_id), None):
        first.findings.error(
            f"no selector matches the pods of {' and '.join(map(str, members))} without those of {other_app}",
            f"Remove the label `{APP_ID}: {app_id}` from that one.",
        )
        return None
    # A Job or a bare pod whose sidecar has this id is the app as far as Dapr can tell, and it may be gone soon.
    first.findings.warn(
        f"{other_matches[0]} has the app id `{app_id}` and the labels of {first}, so it receives that app's calls",
        "Give it another id.",
    )
    return candidates[-1]
