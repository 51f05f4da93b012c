"""Plans the Dapr Services of a stack's own workloads, and of those in files, resources and live namespaces."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from eventstack.dapr import sidecar as keys
from eventstack.dapr.files import workloads_in_files
from eventstack.dapr.selector import Neighbours
from eventstack.dapr.service import (
    App,
    app_service,
    apps_of,
    require_same_ports,
    service_name,
    warn_of_differing_internal_ports,
)
from eventstack.dapr.service_kind import plan_dapr_service
from eventstack.dapr.sidecar import Sidecar, app_id_of, is_enabled, read_sidecar
from eventstack.dapr.spec import EVERY_APP, DaprSettings, DaprSpec, ServiceOptions
from eventstack.dapr.workloads import (
    NEIGHBOUR_KINDS,
    TEMPLATE_KINDS,
    WORKLOAD_KINDS,
    Key,
    Workload,
    follow_reference,
    read_workload,
)
from eventstack.model.kubernetes.manifests import Manifest, annotation
from eventstack.model.plan import GIVEN, Arrow, Box, Plan, Planned
from eventstack.model.problems import Findings

_HOW_TO_ADOPT = "add `{app_id}` to `adopt`. To leave it as it is, add the id to `exclude`."


@dataclass(frozen=True)
class DaprObserved:
    objects: Sequence[Manifest] = ()
    """All that makes pods, in the listed namespaces and in those of the declared workloads."""


def pod_annotations(settings: DaprSettings, *, default_app_id: str, app_port: int | None) -> dict[str, str]:
    """What Dapr's injector and `services_for` read from the pod template of a stack's service."""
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
    return {key: str(value).lower() for key, value in values.items() if isinstance(value, int)} | {
        key: value for key, value in values.items() if isinstance(value, str)
    }


def services_for(
    workloads: Sequence[Manifest], findings: Findings, options: ServiceOptions | None = None
) -> list[Manifest]:
    """For a stack. Where its pods carry the app id as a label the Service selects on that, so a canary can join."""
    options = options or ServiceOptions()
    known = _read_all(workloads, findings)
    apps, neighbours = apps_of([w for w in known if w.kind in WORKLOAD_KINDS]), Neighbours(known)
    return list(filter(None, (app_service(each, neighbours, options, prefer_label=True) for each in apps.values())))


def compare_internal_ports(workloads: Sequence[Manifest], findings: Findings) -> None:
    """For a stack whose apps go through `services_for` one by one, which reports all else."""
    quiet = (read_sidecar(workload) for workload in _read_all(workloads, Findings()))
    warn_of_differing_internal_ports(
        [replace(each, workload=replace(each.workload, findings=findings)) for each in quiet if each]
    )


def declared_workloads(spec: DaprSpec, given: Sequence[Manifest], findings: Findings) -> dict[Key, Workload]:
    declared: dict[Key, Workload] = {}
    for workload in workloads_in_files(spec, findings) + _read_all(given, findings, spec.default_namespace):
        first = declared.setdefault(workload.key, workload)
        if replace(workload, origin=first.origin, findings=first.findings) != first:
            workload.findings.error(f"{workload} differs from {first}, which is the same object", "Keep one of them.")
    return declared


def plan_dapr(
    name: str,
    spec: DaprSpec,
    observed: DaprObserved | None,
    findings: Findings,
    *,
    declared: Mapping[Key, Workload] | None = None,
    stack_workloads: Sequence[Manifest] = (),
) -> Plan:
    """`declared` are by default those in the spec's files. `stack_workloads` get their Services from their stacks."""
    if declared is None:
        declared = declared_workloads(spec, (), findings)
    if observed is None and spec.namespaces:
        findings.at("namespaces").assume(f"the live workloads in {', '.join(spec.namespaces)} are left out")
    live = _read_all(observed.objects if observed else (), findings.at("namespaces"))
    of_stacks = [replace(w, in_stack=True) for w in _read_all(stack_workloads, Findings())]
    # What is declared is about to replace what is live.
    known = {workload.key: workload for workload in (*live, *declared.values(), *of_stacks)}
    listed, excluded = set(spec.namespaces), set(spec.exclude)
    wanted = {key for key, w in known.items() if (key in declared or w.namespace in listed) and not w.in_stack}
    with_pods = list(_with_pods(known, wanted, complete=observed is not None))
    sources, neighbours = [w for w in with_pods if w.key in wanted], Neighbours(with_pods)
    _warn_of_kinds_without_service(w for w in sources if w.key in declared)
    apps = apps_of([w for w in sources if w.kind in WORKLOAD_KINDS and app_id_of(w) not in excluded])

    # A stack keeps its Service until its live workload has let go of the id.
    in_stacks = {(w.namespace, app_id_of(w)): w for w in (*live, *of_stacks) if w.in_stack and not w.deleting}
    services = []
    for app, sidecars in apps.items():
        if app not in in_stacks:
            services.append(app_service(sidecars, neighbours, spec))
        elif owner := read_sidecar(replace(in_stacks[app], findings=Findings())):
            require_same_ports([owner, *sidecars])
            sidecars[0].workload.findings.warn(
                f"{sidecars[0].workload} shares the app id `{app[1]}` with a stack's {owner.workload}. The stack's "
                f"Service {service_name(app[1])} selects on the label `{keys.APP_ID}`, so no second one is made",
                f"If that is meant, add `{app[1]}` to `exclude`.",
            )
    return _plan(name, spec, apps, list(filter(None, services)))


def _plan(name: str, spec: DaprSpec, apps: Mapping[App, Sequence[Sidecar]], services: Sequence[Manifest]) -> Plan:
    """The outputs have every app, also one whose Service a stack makes."""
    outputs: dict[str, dict[str, Any]] = {}
    for (namespace, app_id), sidecars in apps.items():
        service, workloads = service_name(app_id), [f"{each.workload.kind}/{each.workload.name}" for each in sidecars]
        details = {"service": service, "host": f"{service}.{namespace}.svc", "workloads": workloads}
        outputs.setdefault(namespace, {})[app_id] = details
    entries: list[Planned] = []
    adopted = set(spec.adopt)
    for manifest in services:
        namespace, app_id = manifest["metadata"]["namespace"], annotation(manifest, keys.APP_ID)
        adopts, kinds = bool(adopted & {EVERY_APP, app_id}), [each.workload.kind for each in apps[namespace, app_id]]
        entries.append(plan_dapr_service(manifest, None, [GIVEN], adopts, _HOW_TO_ADOPT, kinds))
        route = Box("route", entries[-1].name, (f"{service_name(app_id)}.{namespace}",))
        pods = (Box("module", f"{namespace}/{each}", (each,)) for each in outputs[namespace][app_id]["workloads"])
        entries[-1] = replace(entries[-1], shows=tuple(Arrow(route, each) for each in pods))
    return Plan("DaprService", name, entries, {"apps": outputs})


def _read_all(manifests: Iterable[Manifest], findings: Findings, default_namespace: str = "default") -> list[Workload]:
    return list(filter(None, (read_workload(manifest, findings, default_namespace) for manifest in manifests)))


def _with_pods(known: Mapping[Key, Workload], wanted: set[Key], *, complete: bool) -> Iterator[Workload]:
    """What will have pods, with each `workloadRef` followed."""
    for key, workload in sorted(known.items()):
        if workload.deleting or workload.kind in TEMPLATE_KINDS:
            continue
        if followed := follow_reference(workload, known):
            yield followed
        elif key in wanted and workload.reference:
            cause = f"{workload} takes its pod template from the {' '.join(workload.reference[1:])}"
            if complete:
                # Its pods may well be running, so its Service must not go.
                workload.findings.error(f"{cause}, which does not exist", "Create that, or correct `workloadRef`.")
            else:
                workload.findings.assume(f"{cause}, which is in no file, so it is left out")


def _warn_of_kinds_without_service(workloads: Iterable[Workload]) -> None:
    for workload in workloads:
        if workload.kind in NEIGHBOUR_KINDS and is_enabled(workload):
            workload.findings.warn(f"{workload} gets a sidecar but no Service, so other apps cannot call it")
