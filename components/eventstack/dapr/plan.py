"""Plans the Dapr Services of a stack's own workloads, and of those in files, resources and live namespaces."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from eventstack.dapr import sidecar as keys
from eventstack.dapr.files import workloads_in_files
from eventstack.dapr.operator import plan_dapr_service
from eventstack.dapr.service import (
    AppKey,
    WorkloadIndex,
    app_service,
    group_by_app,
    require_same_ports,
    service_name,
    warn_of_differing_internal_ports,
)
from eventstack.dapr.sidecar import SidecarSettings, app_id_of, is_enabled, read_sidecar
from eventstack.dapr.spec import EVERY_APP, DaprSettings, DaprSpec, ServiceOptions
from eventstack.dapr.workloads import (
    OTHER_POD_KINDS,
    TEMPLATE_KINDS,
    WORKLOAD_KINDS,
    Workload,
    WorkloadKey,
    follow_reference,
    read_workload,
)
from eventstack.model.kind import Arrow, Box, Planned
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.plan import USER_AFTER, Plan
from eventstack.model.problems import Findings

_HOW_TO_ADOPT = "add `{app_id}` to `adopt`. To leave it as it is, add the id to `exclude`."


def pod_annotations(settings: DaprSettings, *, default_app_id: str, app_port: int | None) -> dict[str, str]:
    """Returns the annotations of a stack's service, which Dapr's injector and `services_for` read."""
    chosen = {
        keys.ENABLED: True,
        keys.APP_ID: settings.app_id,
        keys.APP_PORT: settings.app_port,
        "dapr.io/app-protocol": settings.protocol,
        "dapr.io/config": settings.configuration,
        keys.ENABLE_METRICS: settings.enable_metrics,
        keys.METRICS_PORT: settings.metrics_port,
        keys.GRPC_PORT: settings.grpc_port,
        keys.INTERNAL_PORT: settings.internal_grpc_port,
        keys.SERVICE_ANNOTATIONS: ",".join(map("=".join, sorted(settings.service_annotations.items()))) or None,
    }
    defaults = {keys.APP_ID: default_app_id, keys.APP_PORT: app_port}
    return _as_text(defaults) | settings.annotations | _as_text(chosen)


def _as_text(values: Mapping[str, object]) -> dict[str, str]:
    numbers_and_flags = {key: str(value).lower() for key, value in values.items() if isinstance(value, int)}
    return numbers_and_flags | {key: value for key, value in values.items() if isinstance(value, str)}


def services_for(
    workloads: Sequence[Manifest], findings: Findings, options: ServiceOptions | None = None
) -> list[Manifest]:
    """Builds a stack's Services. They select on the app id's label where pods carry it, so that a canary can join."""
    options = options or ServiceOptions()
    known = _read_all(workloads, findings)
    apps, index = group_by_app([each for each in known if each.kind in WORKLOAD_KINDS]), WorkloadIndex(known)
    return list(filter(None, (app_service(each, index, options, prefer_label=True) for each in apps.values())))


def compare_internal_ports(workloads: Sequence[Manifest], findings: Findings) -> None:
    """Compares a stack's apps with each other. `services_for` sees one at a time, and reports every other problem."""
    sidecars = (read_sidecar(workload) for workload in _read_all(workloads, Findings()))
    warn_of_differing_internal_ports(
        [replace(each, workload=replace(each.workload, findings=findings)) for each in sidecars if each]
    )


def declared_workloads(spec: DaprSpec, given: Sequence[Manifest], findings: Findings) -> dict[WorkloadKey, Workload]:
    declared: dict[WorkloadKey, Workload] = {}
    for workload in workloads_in_files(spec, findings) + _read_all(given, findings, spec.default_namespace):
        first = declared.setdefault(workload.key, workload)
        if replace(workload, origin=first.origin, findings=first.findings) != first:
            workload.findings.error(f"{workload} differs from {first}, which is the same object", "Keep one of them.")
    return declared


def plan_dapr(
    name: str,
    spec: DaprSpec,
    observed: Sequence[Manifest] | None,
    findings: Findings,
    *,
    declared: Mapping[WorkloadKey, Workload] | None = None,
    stack_workloads: Sequence[Manifest] = (),
) -> Plan:
    """`observed` has the live objects that make pods, or is None offline.

    `declared` are by default the workloads in the spec's files. `stack_workloads` get their Services from their stacks.
    """
    if declared is None:
        declared = declared_workloads(spec, (), findings)
    if observed is None and spec.namespaces:
        findings.at("namespaces").assume(f"the live workloads in {', '.join(spec.namespaces)} are left out")
    live = _read_all(observed or (), findings.at("namespaces"))
    of_stacks = [replace(each, is_in_stack=True) for each in _read_all(stack_workloads, Findings())]
    # What is declared is about to replace what is live.
    known = {workload.key: workload for workload in (*live, *declared.values(), *of_stacks)}
    listed, excluded = set(spec.namespaces), set(spec.exclude)
    wanted = {
        key for key, each in known.items() if (key in declared or each.namespace in listed) and not each.is_in_stack
    }
    with_pods = list(_with_pods(known, wanted, is_complete=observed is not None))
    sources = [each for each in with_pods if each.key in wanted]
    _warn_of_kinds_without_service(each for each in sources if each.key in declared)
    apps = group_by_app([each for each in sources if each.kind in WORKLOAD_KINDS and app_id_of(each) not in excluded])

    # A stack keeps its Service until its live workload has given up the id.
    in_stacks = [each for each in (*live, *of_stacks) if each.is_in_stack and not each.is_deleting]
    stack_apps = {(each.namespace, app_id_of(each)): each for each in in_stacks}
    index, entries = WorkloadIndex(with_pods), []
    for app, sidecars in apps.items():
        if app in stack_apps:
            _check_app_shared_with_stack(sidecars, stack_apps[app])
        elif service := app_service(sidecars, index, spec):
            entries.append(_plan_service(service, sidecars, spec))
    return Plan("DaprService", name, entries, {"apps": _app_outputs(apps)})


def _check_app_shared_with_stack(sidecars: Sequence[SidecarSettings], in_stack: Workload) -> None:
    if owner := read_sidecar(replace(in_stack, findings=Findings())):
        require_same_ports([owner, *sidecars])
        workload, app_id = sidecars[0].workload, sidecars[0].app_id
        workload.findings.warn(
            f"{workload} shares the app id `{app_id}` with a stack's {owner.workload}. The stack's "
            f"Service {service_name(app_id)} selects on the label `{keys.APP_ID}`, so no second one is made",
            f"If that is meant, add `{app_id}` to `exclude`.",
        )


def _plan_service(service: Manifest, sidecars: Sequence[SidecarSettings], spec: DaprSpec) -> Planned:
    namespace, app_id = sidecars[0].workload.namespace, sidecars[0].app_id
    adopts = EVERY_APP in spec.adopt or app_id in spec.adopt
    entry = plan_dapr_service(
        service, None, [USER_AFTER], adopts, _HOW_TO_ADOPT, [each.workload.kind for each in sidecars]
    )
    route = Box("route", entry.name, (f"{service_name(app_id)}.{namespace}",))
    workloads = (Box("module", f"{namespace}/{name}", (name,)) for name in _workload_names(sidecars))
    return replace(entry, graph_parts=tuple(Arrow(route, workload) for workload in workloads))


def _app_outputs(apps: Mapping[AppKey, Sequence[SidecarSettings]]) -> dict[str, dict[str, Any]]:
    """The outputs have every app, also one whose Service a stack makes."""
    outputs: dict[str, dict[str, Any]] = {}
    for (namespace, app_id), sidecars in apps.items():
        service = service_name(app_id)
        details = {"service": service, "host": f"{service}.{namespace}.svc", "workloads": _workload_names(sidecars)}
        outputs.setdefault(namespace, {})[app_id] = details
    return outputs


def _workload_names(sidecars: Sequence[SidecarSettings]) -> list[str]:
    return [f"{each.workload.kind}/{each.workload.name}" for each in sidecars]


def _read_all(manifests: Iterable[Manifest], findings: Findings, default_namespace: str = "default") -> list[Workload]:
    return list(filter(None, (read_workload(manifest, findings, default_namespace) for manifest in manifests)))


def _with_pods(
    known: Mapping[WorkloadKey, Workload], wanted: set[WorkloadKey], *, is_complete: bool
) -> Iterator[Workload]:
    """Yields the workloads that will have pods, with each `workloadRef` followed."""
    for key, workload in sorted(known.items()):
        if workload.is_deleting or workload.kind in TEMPLATE_KINDS:
            continue
        if followed := follow_reference(workload, known):
            yield followed
        elif key in wanted and workload.reference:
            cause = f"{workload} takes its pod template from the {' '.join(workload.reference[1:])}"
            if is_complete:
                # Its pods may well be running, so its Service must not go.
                workload.findings.error(f"{cause}, which does not exist", "Create that, or correct `workloadRef`.")
            else:
                workload.findings.assume(f"{cause}, which is in no file, so it is left out")


def _warn_of_kinds_without_service(workloads: Iterable[Workload]) -> None:
    for workload in workloads:
        if workload.kind in OTHER_POD_KINDS and is_enabled(workload):
            workload.findings.warn(f"{workload} gets a sidecar but no Service, so other apps cannot call it")
