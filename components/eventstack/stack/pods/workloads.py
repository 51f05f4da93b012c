"""Plans a workload for each service, or one for all in light mode, with its autoscaler and disruption budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic.alias_generators import to_camel

from eventstack.dapr.plan import pod_annotations
from eventstack.dapr.sidecar import APP_ID
from eventstack.model.kubernetes.manifests import Manifest, annotated, non_empty
from eventstack.model.kubernetes.names import LAYOUT_LABEL, NAME_LABEL
from eventstack.model.kubernetes.workloads import SCALED_BY
from eventstack.model.problems import Findings
from eventstack.stack.definition import Service, Stack
from eventstack.stack.objects import pod_selector, stack_labels, stack_object
from eventstack.stack.pods.builder import PodBuilder, PodPart, distinct_sidecars
from eventstack.stack.pods.data import Json
from eventstack.stack.pods.scaled_object import keda_specs
from eventstack.stack.pods.storage import as_stateful_set, check_storage
from eventstack.stack.spec.pods import Autoscaler, WorkloadSettings, inherit
from eventstack.stack.spec.values import seconds

_DELIVER_SUBJECT = "eventstack.dev/deliver-subject"
_ROLLOUT_TIMEOUT = "10m"
_SIDECAR_SHUTDOWN_SECONDS = 5
_ONE_FOR_THE_POD = (
    "affinity",
    "priority_class_name",
    "service_account_name",
    "automount_service_account_token",
    "pod_security_context",
    "enable_service_links",
)
_MERGED_FOR_THE_POD = ("labels", "annotations", "pod_annotations", "node_selector")


@dataclass(frozen=True)
class PlannedWorkload:
    manifest: Manifest
    """It is a Deployment or a StatefulSet."""
    companions: list[Manifest]
    """These are its autoscaler and its disruption budget."""
    services: tuple[Service, ...]
    timeout: int


def plan_workloads(pods: PodBuilder, findings: Findings) -> list[PlannedWorkload]:
    stack = pods.stack
    services = [service for module in pods.modules.values() for service in module.services]
    parts = list(map(pods.for_service, services))
    for service in services:
        _check_service(service)
        if service.spec.storage:
            check_storage(stack, service, service.findings)
    if stack.spec.light and services:
        _check_light(services, parts)
        settings = _light_settings(stack, parts, findings.at("light"))
        _check_autoscaler(settings, findings.at("deployments" if stack.spec.deployments.autoscaler else "workloads"))
        return [_workload(pods, stack.name, None, services, parts, settings)]
    workloads = []
    for service, part in zip(services, parts, strict=True):
        assert isinstance(part.settings, WorkloadSettings)
        workloads.append(_workload(pods, service.workload, service.module, [service], [part], part.settings))
    return workloads


def _workload(
    pods: PodBuilder,
    name: str,
    module: str | None,
    services: Sequence[Service],
    parts: Sequence[PodPart],
    settings: WorkloadSettings,
) -> PlannedWorkload:
    stack, selector = pods.stack, pod_selector(pods.stack, services[0])
    template = pods.template(parts, settings, selector)
    template["metadata"]["labels"] |= {NAME_LABEL: name, **stack_labels(stack, module), **selector}
    annotations = dict(template["metadata"].get("annotations", {}))
    for service in services:
        if service.spec.dapr is not None:
            # The sidecar would stop at once, and fail what the app publishes while it drains.
            if (blocked := settings.grace_seconds - _SIDECAR_SHUTDOWN_SECONDS) > 0:
                annotations.setdefault("dapr.io/block-shutdown-duration", f"{blocked}s")
            annotations |= pod_annotations(service.spec.dapr, default_app_id=str(service.app_id), app_port=service.port)
            template["metadata"]["labels"][APP_ID] = service.app_id
    if subjects := _moved_subjects(pods, services):
        annotations[_DELIVER_SUBJECT] = subjects
    template["metadata"] |= non_empty(annotations=annotations)
    single = any(service.spec.single for service in services)
    strategy: dict[str, Any] = {"type": "Recreate"}
    if not single and all(each.strategy == "RollingUpdate" for each in (settings, *(s.spec for s in services))):
        strategy = {"type": "RollingUpdate", "rollingUpdate": settings.rolling_update.model_dump(by_alias=True)}
    timeout = seconds(settings.timeout or _ROLLOUT_TIMEOUT)
    spec = non_empty(
        replicas=1 if single and settings.replicas is None else settings.replicas,
        selector={"matchLabels": selector},
        strategy=strategy,
        progressDeadlineSeconds=timeout if settings.timeout else None,
        template=template,
    )
    labels = {**selector, **settings.labels, NAME_LABEL: name, LAYOUT_LABEL: stack.layout}
    manifest = stack_object(
        stack, "apps/v1", "Deployment", name, module, labels=labels, annotations=settings.annotations, spec=spec
    )
    if module and services[0].spec.storage:
        manifest = as_stateful_set(stack, services[0], manifest)
    specs: dict[tuple[str, str], Json] = {}
    if (scaler := settings.autoscaler) and not scaler.lag:
        specs["autoscaling/v2", "HorizontalPodAutoscaler"] = _autoscaler_spec(name, scaler)
    if budget := settings.disruption_budget:
        bound = non_empty(minAvailable=budget.min_available, maxUnavailable=budget.max_unavailable)
        pods_covered = {"selector": {"matchLabels": selector}}
        specs["policy/v1", "PodDisruptionBudget"] = pods_covered | (bound or {"maxUnavailable": 1})
    if scaler and scaler.lag:
        manifest = annotated(manifest, {SCALED_BY: "keda"})
        place = services[0].findings.at("autoscaler")
        if not scaler.min_replicas and any(map(_takes_requests, services)):
            scaler = scaler.model_copy(update={"min_replicas": 1})
            if stack.spec.light or all(map(_takes_requests, pods.modules[services[0].module].services)):
                place.at("minReplicas").warn(
                    "one pod stays, because no request would wake this service", "For a worker, add `http: false`."
                )
        specs |= keda_specs(pods.data, manifest, module, scaler, place)
    companions = [stack_object(stack, *kind, name, module, labels=settings.labels, spec=specs[kind]) for kind in specs]
    return PlannedWorkload(manifest, companions, tuple(services), timeout)


def _takes_requests(service: Service) -> bool:
    return bool(service.spec.http) or service.is_exposed


def _moved_subjects(pods: PodBuilder, services: Sequence[Service]) -> str:
    """A client subscribes once, so its pods restart when its consumer gets another deliver subject."""
    names = sorted({service.module for service in services} & pods.stack.messaging.keys())
    subjects = [pods.stack.messaging[name].moved_subject for name in names]
    for name in names:
        subjects += (each.deliver_subject for _, each in sorted(pods.modules[name].spec.consumers.items()))
    return " ".join(filter(None, subjects))


def _autoscaler_spec(deployment: str, scaler: Autoscaler) -> Json:
    cpu = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": scaler.cpu}}
    return non_empty(
        scaleTargetRef={"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment},
        minReplicas=scaler.min_replicas,
        maxReplicas=scaler.max_replicas,
        metrics=list(scaler.metrics) or [{"type": "Resource", "resource": cpu}],
        behavior=scaler.behavior,
    )


def _check_autoscaler(settings: WorkloadSettings, findings: Findings) -> None:
    if (scaler := settings.autoscaler) and (scaler.max_replicas or 0) < (least := max(scaler.min_replicas, 1)):
        cause = "is missing" if scaler.max_replicas is None else "is below `minReplicas`"
        findings.at("autoscaler").error(f"`maxReplicas` {cause}", f"Set it to {least} or more.")
    if scaler and not (scaler.min_replicas or scaler.lag):
        findings.at("autoscaler", "minReplicas").error("only `lag` can scale up from 0", "Add `lag`, or set this to 1.")


def _check_service(service: Service) -> None:
    spec, findings = service.spec, service.findings
    _check_autoscaler(spec, findings)
    if spec.selector and spec.selector.items() <= spec.labels.items():
        findings.at("selector").warn(
            "`labels` has these too, so the Service also selects the pods of any Job that inherits them",
            "Remove them from `labels`: the service's pods get them anyway.",
        )
    ports = [(service.port, "TCP"), *((port.port, port.protocol) for _, port in service.extra_ports)]
    if len(set(ports)) < len(ports):
        findings.at("ports").error("two ports have the same number", "Change one.")
    if len(dict(service.extra_ports)) < len(service.extra_ports):
        findings.at("sidecars").error("two ports of the pod have the same name", "Rename one.")
    if spec.single and (spec.autoscaler or (spec.replicas or 0) > 1):
        findings.error("this service must never run twice", "Remove its `replicas` or `autoscaler`.")
    requests = {**spec.resources.get("limits", {}), **spec.resources.get("requests", {})}
    if spec.autoscaler and spec.autoscaler.follows_cpu and not requests.get("cpu"):
        findings.at("autoscaler").error(
            "its target is a share of the CPU request, and there is none", "Add `resources: {requests: {cpu: 100m}}`."
        )
    if spec.http and spec.drain_seconds > spec.grace_seconds:
        findings.at("drainSeconds").error(
            f"{spec.drain_seconds} seconds is more than the pod has to stop",
            "Lower `drainSeconds`, or raise `terminationGracePeriodSeconds`.",
        )
    volumes = {volume["name"] for volume in spec.volumes} | spec.storage.keys()
    for mount in spec.volume_mounts:
        if mount["name"] not in volumes:
            findings.at("volumeMounts").error(f"there is no volume `{mount['name']}`", "Add it to `volumes`.")


def _check_light(services: Sequence[Service], parts: Sequence[PodPart]) -> None:
    running = distinct_sidecars(parts)
    holders: dict[tuple[int, str], str] = {}
    for service, part in zip(services, parts, strict=True):
        containers = [part.main, *(each.container for each in part.sidecars if each in running)]
        listed = [port for container in containers for port in container.get("ports", ())]
        for port in ((each["containerPort"], each.get("protocol", "TCP")) for each in listed):
            if holders.setdefault(port, service.name) != service.name:
                service.findings.error(
                    f"in light mode {service.name} and {holders[port]} share a pod, and both use port {port[0]}",
                    "Give one another `port`, or remove `port` and set `listen`, so that it is given one.",
                )
    for service in (each for each in services if each.spec.selector):
        service.findings.at("selector").error(
            "in light mode a service has no pods of its own to select", "Remove this, or turn `light` off."
        )
    with_dapr = [service for service in services if service.spec.dapr is not None]
    for service in with_dapr[1:]:
        service.findings.at("dapr").error(
            f"a pod has one Dapr sidecar, and in light mode {with_dapr[0].name} already uses it",
            "Keep `dapr` on one service, or turn `light` off.",
        )


def _light_settings(stack: Stack, parts: Sequence[PodPart], findings: Findings) -> WorkloadSettings:
    """Combines what the services ask of their shared pod, which must not conflict. The stack alone sets its scale."""
    asked = {part.main["name"]: part.settings for part in parts}

    def agreed(key: str, values: Mapping[str, Any], shared: Any) -> Any:
        own = {
            name: value
            for name, value in values.items()
            if (value or key == "automountServiceAccountToken") and value != shared
        }
        if others := [name for name, value in own.items() if value != next(iter(own.values()))]:
            findings.error(
                f"{next(iter(own))} and {others[0]} would share a pod, but differ in `{key}`",
                "Give them the same value, or turn `light` off.",
            )
        return next(iter(own.values()), shared)

    base = inherit(stack.spec.deployments, stack.spec.workloads)
    update: dict[str, Any] = {}
    for field in _ONE_FOR_THE_POD:
        values = {name: getattr(settings, field) for name, settings in asked.items()}
        update[field] = agreed(to_camel(field), values, getattr(base, field))
    for field in _MERGED_FOR_THE_POD:
        update[field] = {}
        for key in sorted({key for settings in asked.values() for key in getattr(settings, field)}):
            values = {name: getattr(settings, field).get(key) for name, settings in asked.items()}
            update[field][key] = agreed(f"{to_camel(field)}.{key}", values, getattr(base, field).get(key, ""))
    tolerations = [toleration for settings in asked.values() for toleration in settings.tolerations]
    update["tolerations"] = [each for index, each in enumerate(tolerations) if each not in tolerations[:index]]
    if any(settings.termination_grace_period_seconds is not None for settings in asked.values()):
        update["termination_grace_period_seconds"] = max(settings.grace_seconds for settings in asked.values())
    if any(getattr(settings, "single", False) for settings in asked.values()):
        update |= {"replicas": 1, "autoscaler": None, "disruption_budget": None}
    return base.model_copy(update=update)
