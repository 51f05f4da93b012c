"""The defaults that the API server fills in, and how to remove them from a live object."""

from collections.abc import Mapping
from typing import Any

PROBES = {"liveness": "livenessProbe", "readiness": "readinessProbe", "startup": "startupProbe"}
DEFAULT_ROLLING_UPDATE = {"maxSurge": "25%", "maxUnavailable": "25%"}
_KEPT_WHEN_EMPTY = ("emptyDir", "downwardAPI", "projected")
_PROBE = {"initialDelaySeconds": 0, "timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1}
_PROBE |= {"failureThreshold": 3}
_FIELD = {"fieldRef": {"apiVersion": "v1"}, "resourceFieldRef": {"divisor": "0"}}
_FILES = {"defaultMode": 0o644, "optional": False}
_CONTAINER = {
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "ports": [{"protocol": "TCP"}],
    "env": [
        {"value": "", "valueFrom": _FIELD | {key: {"optional": False} for key in ("secretKeyRef", "configMapKeyRef")}}
    ],
    "volumeMounts": [{"readOnly": False, "subPath": ""}],
    "securityContext": {"privileged": False},
    "resources": {},
    **dict.fromkeys(PROBES.values(), _PROBE | {"httpGet": {"scheme": "HTTP"}, "grpc": {"service": ""}}),
    "lifecycle": {hook: {"httpGet": {"scheme": "HTTP"}} for hook in ("postStart", "preStop")},
}
POD_DEFAULTS = {
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": 30,
    "enableServiceLinks": True,
    "hostNetwork": False,
    "serviceAccountName": "default",
    "priorityClassName": "",
    "containers": [_CONTAINER],
    "initContainers": [_CONTAINER],
    "volumes": [
        {
            **dict.fromkeys(("configMap", "secret", "projected"), _FILES),
            "downwardAPI": _FILES | {"items": [_FIELD]},
            "hostPath": {"type": ""},
        }
    ],
}
_ROLLING = {"type": "RollingUpdate"}
_CLAIM = {"volumeMode": "Filesystem"}
_JOB = {
    "backoffLimit": 6,
    "completionMode": "NonIndexed",
    "manualSelector": False,
    "suspend": False,
    "podReplacementPolicy": "TerminatingOrFailed",
}
SPEC_DEFAULTS: dict[str, dict[str, Any]] = {
    "apps/v1 Deployment": {
        "replicas": 1,
        "revisionHistoryLimit": 10,
        "progressDeadlineSeconds": 600,
        "minReadySeconds": 0,
        "strategy": _ROLLING | {"rollingUpdate": DEFAULT_ROLLING_UPDATE},
    },
    "apps/v1 StatefulSet": {
        "replicas": 1,
        "revisionHistoryLimit": 10,
        "podManagementPolicy": "OrderedReady",
        "serviceName": "",
        "updateStrategy": _ROLLING | {"rollingUpdate": {"partition": 0, "maxUnavailable": 1}},
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
        "volumeClaimTemplates": [{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": _CLAIM}],
    },
    "apps/v1 DaemonSet": {
        "revisionHistoryLimit": 10,
        "updateStrategy": _ROLLING | {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
    },
    "batch/v1 Job": _JOB,
    "batch/v1 CronJob": {
        "concurrencyPolicy": "Allow",
        "suspend": False,
        "successfulJobsHistoryLimit": 3,
        "failedJobsHistoryLimit": 1,
        "jobTemplate": {"spec": _JOB},
    },
    "v1 Service": {
        "type": "ClusterIP",
        "sessionAffinity": "None",
        "ipFamilyPolicy": "SingleStack",
        "internalTrafficPolicy": "Cluster",
        "externalTrafficPolicy": "Cluster",
        "allocateLoadBalancerNodePorts": True,
        "publishNotReadyAddresses": False,
        "ports": [{"protocol": "TCP"}],
    },
    "v1 PersistentVolumeClaim": _CLAIM,
    "v1 Namespace": {"finalizers": ["kubernetes"]},
    "autoscaling/v2 HorizontalPodAutoscaler": {"minReplicas": 1},
}


def strip_defaults(value: Any, defaults: Any) -> None:
    """Removes default and empty values in place, as deep as `defaults` goes.

    A list in `defaults` has one item, which applies to every item of the value's list.
    """
    if isinstance(defaults, list) and isinstance(value, list):
        for item in value:
            strip_defaults(item, defaults[0])
    if isinstance(defaults, Mapping) and isinstance(value, dict):
        for key in list(value):
            strip_defaults(value[key], defaults.get(key))
            if value[key] in ({}, [], defaults.get(key)) and key not in _KEPT_WHEN_EMPTY:
                del value[key]
