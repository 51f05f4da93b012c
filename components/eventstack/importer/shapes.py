"""The shape of the fields that the import looks into. The API server has the last word on the others."""

import re
from collections.abc import Iterator
from typing import Any

from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.problems import ConfigPath, InvalidError, did_you_mean
from eventstack.model.spec import wrong_type

# A shape is a type, a list of one shape, or a mapping in which `*` is any key and a closing `!` marks a required one.
_TEXTS = {"*": str}
_METADATA = {"labels": _TEXTS, "annotations": _TEXTS}
_NAMED = {"name": str, "key": str}
_PORT = int | str
_PROBE = {"httpGet": {"port": _PORT}, "tcpSocket": {"port": _PORT}, "grpc": dict}
_SOURCES = {"configMapKeyRef": _NAMED, "secretKeyRef": _NAMED, "fieldRef": dict, "resourceFieldRef": dict}
_CONTAINER = {
    "name!": str,
    "image!": str,
    "command": [str],
    "args": [str],
    "env": [{"name!": str, "value": str, "valueFrom": _SOURCES}],
    "envFrom": [{"configMapRef": _NAMED, "secretRef": _NAMED}],
    "ports": [{"containerPort!": int, "name": str, "protocol": str}],
    "volumeMounts": [{"name!": str, "mountPath!": str}],
    "resources": {"limits": dict, "requests": dict},
    "securityContext": dict,
    "lifecycle": dict,
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE),
}
_FILES = {"name": str, "secretName": str, "items": [{"key!": str}]}
_HOLDERS = {"configMap": _FILES, "secret": _FILES}
_VOLUME = {"name!": str, **_HOLDERS, "projected": {"sources": [_HOLDERS]}, "downwardAPI": dict, "hostPath": dict}
_POD = {
    "containers!": [_CONTAINER],
    "initContainers": [_CONTAINER],
    "volumes": [_VOLUME],
    "imagePullSecrets": [_NAMED],
    "securityContext": dict,
}
_TEMPLATE = {"template!": {"metadata": _METADATA, "spec!": _POD}}
_SELECTOR = {"matchLabels": _TEXTS, "matchExpressions": [{"key!": str}]}
_CLAIM = {"resources!": {"requests!": {"storage!": int | str}}}
_WORKLOAD = {
    **_TEMPLATE,
    "selector!": _SELECTOR,
    "replicas": int,
    "strategy": {"rollingUpdate": dict},
    "updateStrategy": {"rollingUpdate": dict},
    "volumeClaimTemplates": [{"metadata!": {"name!": str, **_METADATA}, "spec!": _CLAIM}],
}
_RULES = [{"host": str, "http": {"paths": [{"path": str, "backend!": dict}]}}]
_SCALER = {"scaleTargetRef!": dict, "maxReplicas!": int, "metrics": [dict]}
_SPECS: dict[str, Any] = {
    **dict.fromkeys(("apps/v1 Deployment", "apps/v1 StatefulSet", "apps/v1 DaemonSet"), _WORKLOAD),
    "batch/v1 Job": _TEMPLATE,
    "batch/v1 CronJob": {"schedule!": str, "jobTemplate!": {"metadata": _METADATA, "spec!": _TEMPLATE}},
    "v1 Pod": _POD,
    "v1 Service": {"selector": _TEXTS, "ports": [{"port!": int, "targetPort": _PORT, "name": str, "protocol": str}]},
    "v1 PersistentVolumeClaim": _CLAIM,
    "networking.k8s.io/v1 Ingress": {"rules": _RULES, "tls": [{"hosts": [str]}]},
    "policy/v1 PodDisruptionBudget": {"selector": _SELECTOR},
    **{f"autoscaling/{version} HorizontalPodAutoscaler": _SCALER for version in ("v1", "v2")},
}
_BODIES: dict[str, Any] = {
    "v1 ConfigMap": {"data": _TEXTS, "binaryData": _TEXTS},
    "v1 Secret": {"data": _TEXTS, "stringData": _TEXTS, "type": str},
    "rbac.authorization.k8s.io/v1 Role": {"rules": [dict]},
    "rbac.authorization.k8s.io/v1 RoleBinding": {"subjects": [dict], "roleRef": dict},
    "v1 ServiceAccount": {"secrets": [dict]},
    **{kind: {"spec!": spec} for kind, spec in _SPECS.items()},
}
_OBJECT = {"metadata!": {"name!": str, "namespace": str, "ownerReferences": [dict], **_METADATA}}
_KIND = re.compile("[A-Z][A-Za-z0-9]*")
_WORDS = {dict: "a mapping", list: "a list", str: "text", int: "a whole number", bool: "true or false"}


def type_of(manifest: Manifest) -> str:
    return f"{manifest['apiVersion']} {manifest['kind']}"


def object_mistakes(manifest: Manifest) -> Iterator[tuple[ConfigPath, InvalidError]]:
    kind, known = manifest["kind"], [each.split()[1] for each in _BODIES]
    if not _KIND.fullmatch(kind) or (kind not in known and kind.lower() in map(str.lower, known)):
        fix = did_you_mean(kind, known) or "Write it like `Deployment`."
        yield ("kind",), InvalidError("this is not a kind", fix)
    yield from mistakes(manifest, _OBJECT | _BODIES.get(type_of(manifest), {}), ())


def mistakes(value: Any, shape: Any, path: ConfigPath) -> Iterator[tuple[ConfigPath, InvalidError]]:
    expected = type(shape) if isinstance(shape, dict | list) else shape
    if expected is str and isinstance(value, int | float):  # the usual words repeat it, and it may be a password
        yield path, InvalidError("expected text, but YAML read a number or a boolean", "Put it in quotes.")
    elif not isinstance(value, expected):
        yield path, wrong_type(value, _WORDS.get(expected, "a number or text"), "Correct it in the input.")
    elif isinstance(shape, list):
        for index, item in enumerate(value):
            yield from mistakes(item, shape[0], (*path, index))
    elif isinstance(shape, dict) and isinstance(value, dict):
        for marked, inner in (dict.fromkeys(value, shape["*"]) if "*" in shape else shape).items():
            key = marked.removesuffix("!")
            if key != marked and value.get(key) in (None, "", []):
                yield (*path, key), InvalidError("this key is required", "Add it.")
            elif key in value:
                yield from mistakes(value[key], inner, (*path, key))
