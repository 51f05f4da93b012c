"""Plans `autoscaler.lag`: KEDA's ScaledObject, and what KEDA needs to reach the broker with no secret in clear."""

from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.workloads import KEDA_API_VERSION, SCALED_OBJECT
from eventstack.model.opaque import holds_secret
from eventstack.model.problems import Findings
from eventstack.stack.pods.data import DataObjects, Json
from eventstack.stack.pods.variables import env_entry
from eventstack.stack.spec.pods import Autoscaler


def keda_specs(
    data: DataObjects, workload: Manifest, module: str | None, scaler: Autoscaler, findings: Findings
) -> dict[tuple[str, str], Json]:
    """KEDA scales by the backlog of the module's consumers, or of all consumers for the one pod of light mode.

    It returns each spec by its API version and kind, and may add a variable to the workload.
    """
    stack, name, place = data.stack, workload["metadata"]["name"], findings.at("lag")
    if scaler.metrics:
        findings.at("metrics").error("KEDA takes no `metrics` beside `lag`", "Remove them, or set `cpu`.")
    consumers = [each for key, wiring in stack.messaging.items() if module in (None, key) for each in wiring.consumers]
    triggers = stack.broker.lag_triggers(consumers, str(scaler.lag), stack.namespace, place) if stack.broker else []
    if not triggers:
        place.error("there is no consumer to be behind", "Add `consumers`, or set `lag: null` on this module.")
    specs = {}
    if stack.broker and (login := stack.broker.lag_login(place)):
        stored = {parameter: data.store(module, f"keda.{parameter}", value) for parameter, value in login.items()}
        references = [{"parameter": key, "name": each.secret, "key": each.key} for key, each in stored.items()]
        specs[KEDA_API_VERSION, "TriggerAuthentication"] = {"secretTargetRef": references}
        triggers = [each | {"authenticationRef": {"name": name}} for each in triggers]
    triggers = [each | {"metadata": _without_secrets(each["metadata"], data, workload, module)} for each in triggers]
    if scaler.follows_cpu:
        triggers.append({"type": "cpu", "metricType": "Utilization", "metadata": {"value": str(scaler.cpu)}})
    advanced = non_empty(
        horizontalPodAutoscalerConfig=non_empty(behavior=scaler.behavior),
        # Nothing else scales up from zero, so KEDA must not leave it there when it is removed.
        restoreToOriginalReplicaCount=scaler.min_replicas == 0 or None,
    )
    specs[KEDA_API_VERSION, SCALED_OBJECT] = non_empty(
        scaleTargetRef={"apiVersion": "apps/v1", "kind": workload["kind"], "name": name},
        minReplicaCount=scaler.min_replicas,
        maxReplicaCount=scaler.max_replicas,
        advanced=advanced,
        triggers=triggers,
    )
    return specs


def _without_secrets(metadata: Json, data: DataObjects, workload: Manifest, module: str | None) -> Json:
    """KEDA takes an address from no TriggerAuthentication, but from a variable of the workload's first container."""
    public = {}
    for key, value in metadata.items():
        if not holds_secret(value):
            public[key] = value
            continue
        variable = public[f"{key}FromEnv"] = f"KEDA_{key.upper()}"
        entry = env_entry(variable, value, lambda name, secret: data.store(module, name, secret))
        container = workload["spec"]["template"]["spec"]["containers"][0]
        container["env"] = [*(each for each in container.get("env", ()) if each["name"] != variable), entry]
    return public
