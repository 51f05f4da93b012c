"""Scaling by how far a module's consumers are behind, as a ScaledObject for KEDA."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from eventstack.broker.stack_plan import Wiring
from eventstack.model.kubernetes.manifests import Manifest, annotated, non_empty
from eventstack.model.kubernetes.workloads import KEDA_API_VERSION, SCALED_BY, SCALED_OBJECT
from eventstack.model.problems import Findings
from eventstack.stack.definition import Stack
from eventstack.stack.objects import stack_object
from eventstack.stack.spec.pods import WorkloadSettings

_MONITORING_PORT = 8222


def scaled_object(
    stack: Stack, workload: Manifest, module: str | None, settings: WorkloadSettings, findings: Findings
) -> Manifest:
    """Marks the workload too. Without a module, it is the one pod of light mode."""
    scaler, name = settings.autoscaler, workload["metadata"]["name"]
    assert scaler is not None
    workload |= annotated(workload, {SCALED_BY: "keda"})
    if scaler.metrics:
        findings.at("metrics").error("KEDA takes no `metrics` beside `lag`", "Remove them, or set `cpu`.")
    triggers = list(_lag_triggers(stack, module, str(scaler.lag), findings.at("lag")))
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


def _lag_triggers(stack: Stack, module: str | None, lag: str, findings: Findings) -> Iterable[dict[str, Any]]:
    consumers = [key for name, keys in stack.consumers.items() if module in (None, name) for key in keys]
    if stack.broker is None or not consumers:
        findings.error("there is no NATS consumer to be behind", "Add `consumers`, or set `lag: null` on this module.")
        return
    where = _monitoring(stack.broker, stack.namespace, findings)
    for stream, _, consumer in (key.partition("/") for key in consumers):
        yield {
            "type": "nats-jetstream",
            "metadata": {**where, "stream": stream, "consumer": consumer, "lagThreshold": lag},
        }


def _monitoring(broker: Wiring, namespace: str, findings: Findings) -> dict[str, str]:
    monitoring = broker.spec.monitoring
    if monitoring.url:
        url = urlsplit(monitoring.url)
        scheme, host, port = url.scheme, url.netloc.partition(":")[0], url.netloc.partition(":")[2]
    elif isinstance(broker.spec.url, str):
        scheme, host, port = "http", broker.url.addresses[0].host, str(_MONITORING_PORT)
    else:
        findings.error(
            "KEDA asks NATS' monitoring port, and the broker's `url` is a reference",
            "Add `monitoring: {url: http://HOST:8222}` to the broker.",
        )
        return {}
    # KEDA runs in a namespace of its own.
    host = f"[{host}]" if ":" in host else host if "." in host else f"{host}.{namespace}.svc"
    return {
        "natsServerMonitoringEndpoint": f"{host}:{port}" if port else host,
        "useHttps": str(scheme == "https").lower(),
        "account": monitoring.account,
    }
