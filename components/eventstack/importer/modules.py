"""Deployments, StatefulSets and CronJobs as modules, with the autoscalers and budgets that have their names."""

from collections.abc import Mapping

from eventstack.importer.defaults import Json, cpu_metric, template_of
from eventstack.importer.inputs import Key
from eventstack.importer.pods import accepted, further_containers, pod_config, probes_of
from eventstack.importer.result import Config
from eventstack.importer.traffic import traffic_config
from eventstack.model.differences import dig, mappings_at
from eventstack.model.kubernetes.defaults import DEFAULT_ROLLING_UPDATE
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.names import NAME_LABEL, fit_name
from eventstack.stack.spec.module import CronJobSpec, ModuleSpec

Objects = Mapping[Key, Manifest]

WORKLOADS = ("apps/v1 Deployment", "apps/v1 StatefulSet", "batch/v1 CronJob")
CLAIM = "v1 PersistentVolumeClaim"

_SCALER = "autoscaling/v2 HorizontalPodAutoscaler"
_AS_IN_A_CRON_JOB = ("schedule", "timeZone", "suspend")
_FEW_PODS = 3
"""Up to here, Kubernetes' pace of a rollout comes to the same as ours."""


def obstacle(workload: Manifest, objects: Objects) -> str | None:
    """Why it cannot be a module."""
    if workload["kind"] == "CronJob":
        return None
    if not dig(workload, "spec", "selector", "matchLabels"):
        return "its selector has no `matchLabels`"
    if workload["kind"] == "Deployment":
        return None
    templates = workload["spec"].get("volumeClaimTemplates")
    if not templates:
        return "a module is a StatefulSet only with `storage`, and it has no claim template"
    if any(each["metadata"]["name"] not in _mount_paths(workload) for each in templates):
        return "its first container does not mount each of its claims"
    if any(each["spec"].keys() - {"accessModes", "resources", "storageClassName"} for each in templates):
        return "`storage` cannot say all that its claim templates do"
    return "a module with `storage` has no autoscaler" if is_scaled(workload, objects) else None


def is_scaled(workload: Manifest, objects: Objects) -> bool:
    targets = (dig(each, "spec", "scaleTargetRef") for each in objects.values())
    own = workload["kind"], workload["metadata"]["name"]
    return any((each.get("kind", "Deployment"), each.get("name")) == own for each in targets if isinstance(each, dict))


def module_config(name: str, workload: Manifest, objects: Objects) -> Config:
    template = template_of(workload) or {}
    config = pod_config(template)
    selector = dig(workload, "spec", "selector", "matchLabels") or {}
    labels = dig(template, "metadata", "labels") or {}
    labels = {key: value for key, value in labels.items() if key not in selector}
    config |= non_empty(labels=labels, annotations=workload["metadata"].get("annotations"))
    config |= further_containers(template["spec"], config, takes_init=workload["kind"] != "CronJob")
    if workload["kind"] == "CronJob":
        return accepted(ModuleSpec, _cron_job(name, workload, config))
    main = template["spec"]["containers"][0]
    service = objects.get(("v1 Service", name))
    if service and not selects(service["spec"].get("selector"), workload):
        service = None
    traffic = traffic_config(template["spec"], service, objects.get(("networking.k8s.io/v1 Ingress", name)))
    if traffic["http"] is not False:
        traffic |= non_empty(readiness="off", drainSeconds=dig(main, "lifecycle", "preStop", "sleep", "seconds"))
    identity = non_empty(
        containerName=None if main["name"] == name else main["name"],
        selector=None if selector == {NAME_LABEL: name} else selector,
    )
    config = (
        {"image": config["image"]} | identity | _scaling(name, workload, objects) | traffic | probes_of(main) | config
    )
    if workload["kind"] == "StatefulSet":
        config = _with_storage(name, workload, objects, config)
    return accepted(ModuleSpec, config)


def selects(labels: Json | None, workload: Manifest) -> bool:
    own = dig(template_of(workload), "metadata", "labels") or {}
    return bool(labels and labels.items() <= own.items())


def _cron_job(name: str, cron: Manifest, config: Config) -> Config:
    """Its key is its container's name."""
    spec, key = cron["spec"], (template_of(cron) or {})["spec"]["containers"][0]["name"]
    own = non_empty(
        name=None if cron["metadata"]["name"] == fit_name(name, key, limit=52) else cron["metadata"]["name"],
        **{key: spec.get(key) for key in _AS_IN_A_CRON_JOB},
        concurrencyPolicy={"Forbid": None}.get(policy := spec.get("concurrencyPolicy", "Allow"), policy),
        backoffLimit=spec["jobTemplate"]["spec"].get("backoffLimit", 6) or None,
        command=config.pop("command", None),
        args=config.pop("args", None),
    )
    return {"image": config["image"], "services": {}, "cronJobs": {key: accepted(CronJobSpec, own)}} | config


def _scaling(name: str, workload: Manifest, objects: Objects) -> Config:
    spec = workload["spec"]
    config = non_empty(replicas=spec.get("replicas"), strategy=dig(spec, "strategy", "type"))
    scaler = objects.get((_SCALER, name))
    if scaler and is_scaled(workload, {(_SCALER, name): scaler}) and scaler["spec"].get("minReplicas", 1):
        config["autoscaler"] = _autoscaler(scaler["spec"], spec["template"]["spec"]["containers"][0])
    pace = dig(spec, "strategy", "rollingUpdate")
    is_few = not is_scaled(workload, objects) and spec.get("replicas", 1) <= _FEW_PODS
    if workload["kind"] == "Deployment" and "strategy" not in config and (pace or not is_few):
        ours = {"maxSurge": 1, "maxUnavailable": 0}
        config |= non_empty(
            rollingUpdate={k: v for k, v in (DEFAULT_ROLLING_UPDATE | (pace or {})).items() if ours.get(k) != v}
        )
    budget = dig(objects.get(("policy/v1 PodDisruptionBudget", name)), "spec")
    if selects(dig(budget, "selector", "matchLabels"), workload):
        config["disruptionBudget"] = {key: budget[key] for key in ("minAvailable", "maxUnavailable") if key in budget}
    return config


def _autoscaler(spec: Json, container: Json) -> Config:
    config: Config = {key: spec[key] for key in ("minReplicas", "maxReplicas", "metrics", "behavior") if key in spec}
    percent = dig(spec["metrics"][0], "resource", "target", "averageUtilization")
    has_request = any(dig(container, "resources", key, "cpu") for key in ("requests", "limits"))
    if has_request and spec["metrics"] == [cpu_metric(percent)]:
        del config["metrics"]
        config |= {} if percent == 80 else {"cpu": percent}
    return config


def _mount_paths(workload: Manifest) -> dict[str, str]:
    mounts = workload["spec"]["template"]["spec"]["containers"][0].get("volumeMounts", [])
    return {mount["name"]: mount["mountPath"] for mount in reversed(mounts)}


def _with_storage(name: str, workload: Manifest, objects: Objects, config: Config) -> Config:
    """A claim may have grown beyond its template, and there may be more of them than pods."""
    paths, storage = _mount_paths(workload), {}
    for template in mappings_at(workload, "spec", "volumeClaimTemplates"):
        key, spec = template["metadata"]["name"], template["spec"]
        count = 0
        while (CLAIM, f"{key}-{name}-{count}") in objects:
            count += 1
        first = objects.get((CLAIM, f"{key}-{name}-0"), template)
        storage[key] = non_empty(
            mountPath=paths[key],
            size=first["spec"]["resources"]["requests"]["storage"],
            storageClassName=spec.get("storageClassName"),
            accessModes=None if spec.get("accessModes") == ["ReadWriteOnce"] else spec.get("accessModes"),
            annotations=template["metadata"].get("annotations"),
            claims=count if count > max(config.get("replicas", 1), 1) else None,
        )
    implied = [{"name": key, "mountPath": each["mountPath"]} for key, each in storage.items()]
    mounts = [mount for mount in config.pop("volumeMounts") if mount not in implied]
    return config | non_empty(volumeMounts=mounts, storage=storage)
