"""Holds KEDA back while a workload is stopped. Unlike a HorizontalPodAutoscaler, it would scale up from zero."""

import json

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation, identify
from eventstack.model.kubernetes.workloads import KEDA_API_VERSION, PAUSED_REPLICAS, SCALED_BY, SCALED_OBJECT

PAUSED_FROM = "eventstack.dev/paused-keda-from"
"""On the workload, which outlives its ScaledObject: the pause that someone else had set before ours, as JSON."""


def pause_keda(cluster: Cluster, workload: Manifest) -> None:
    if annotation(workload, SCALED_BY) and (scaler := cluster.get(_scaler_of(workload))):
        if annotation(workload, PAUSED_FROM) is None:
            _annotate(cluster, identify(workload), PAUSED_FROM, json.dumps(annotation(scaler, PAUSED_REPLICAS)))
        _annotate(cluster, identify(scaler), PAUSED_REPLICAS, "0")


def resume_keda(cluster: Cluster, workload: Manifest) -> None:
    if (before := annotation(workload, PAUSED_FROM)) is not None:
        if scaler := cluster.get(_scaler_of(workload)):
            _annotate(cluster, identify(scaler), PAUSED_REPLICAS, json.loads(before))
        _annotate(cluster, identify(workload), PAUSED_FROM, None)


def _scaler_of(workload: Manifest) -> ObjectId:
    return ObjectId(KEDA_API_VERSION, SCALED_OBJECT, workload["metadata"]["namespace"], workload["metadata"]["name"])


def _annotate(cluster: Cluster, identity: ObjectId, key: str, value: str | None) -> None:
    cluster.patch(identity, {"metadata": {"annotations": {key: value}}})
