"""Plans the ScaledObject by which KEDA scales a module with its consumers' backlog."""

from eventstack.model.kubernetes.manifests import Manifest, annotated, non_empty
from eventstack.model.kubernetes.workloads import KEDA_API_VERSION, SCALED_BY, SCALED_OBJECT
from eventstack.model.problems import Findings
from eventstack.stack.definition import Stack
from eventstack.stack.objects import stack_object
from eventstack.stack.spec.pods import WorkloadSettings


def scaled_object(
    stack: Stack, workload: Manifest, module: str | None, settings: WorkloadSettings, findings: Findings
) -> Manifest:
    """Also marks the workload as scaled by KEDA. `module` is None for the one pod of light mode."""
    scaler, name = settings.autoscaler, workload["metadata"]["name"]
    assert scaler is not None
    workload |= annotated(workload, {SCALED_BY: "keda"})
    if scaler.metrics:
        findings.at("metrics").error("KEDA takes no `metrics` beside `lag`", "Remove them, or set `cpu`.")
    consumers: list[str] = []
    for user, wiring in stack.messaging.items():
        consumers += wiring.consumers if module in (None, user) else ()
    place = findings.at("lag")
    triggers = stack.broker.lag_triggers(consumers, str(scaler.lag), stack.namespace, place) if stack.broker else []
    if not triggers:
        place.error("there is no NATS consumer to be behind", "Add `consumers`, or set `lag: null` on this module.")
    if scaler.follows_cpu:
        triggers.append({"type": "cpu", "metricType": "Utilization", "metadata": {"value": str(scaler.cpu)}})
    advanced = non_empty(
        horizontalPodAutoscalerConfig=non_empty(behavior=scaler.behavior),
        # Nothing else scales up from zero, so KEDA must not leave it there when it is removed.
        restoreToOriginalReplicaCount=scaler.min_replicas == 0 or None,
    )
    spec = non_empty(
        scaleTargetRef={"apiVersion": workload["apiVersion"], "kind": workload["kind"], "name": name},
        minReplicaCount=scaler.min_replicas,
        maxReplicaCount=scaler.max_replicas,
        advanced=advanced,
        triggers=triggers,
    )
    return stack_object(stack, KEDA_API_VERSION, SCALED_OBJECT, name, module, labels=settings.labels, spec=spec)
