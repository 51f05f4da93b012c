"""Writes a Deployment, StatefulSet or CronJob as a module, together with the objects that only it uses."""

from collections.abc import Mapping

from eventstack.importer.inputs import ObjectKey
from eventstack.importer.normalize import cpu_metric, template_of
from eventstack.importer.output import Config
from eventstack.importer.pods import differing_entries, init_containers_config, pod_config, probes_of, valid_keys
from eventstack.importer.secrets import with_references
from eventstack.model.differences import dig, mappings_at
from eventstack.model.kubernetes.defaults import DEFAULT_ROLLING_UPDATE
from eventstack.model.kubernetes.manifests import Manifest, has_labels, non_empty
from eventstack.model.kubernetes.names import NAME_LABEL, fit_name
from eventstack.model.kubernetes.used_keys import keys_used_by
from eventstack.model.kubernetes.workloads import containers_of, pod_spec
from eventstack.stack.spec.module import CronJobSpec, ModuleSpec
from eventstack.stack.spec.service import Http, ServiceSpec

Objects = Mapping[ObjectKey, Manifest]

WORKLOAD_TYPES = ("apps/v1 Deployment", "apps/v1 StatefulSet", "batch/v1 CronJob")
_CLAIM = "v1 PersistentVolumeClaim"

_AUTOSCALER = "autoscaling/v2 HorizontalPodAutoscaler"
_CRON_JOB_KEYS = ("schedule", "timeZone", "suspend")
_DATA_KINDS = {"ConfigMap": ("configs", "data", "config"), "Secret": ("secrets", "stringData", "secret")}
"""Each kind has a key in a module, a field in its manifest, and a prefix for its volume's name."""
_FEW_PODS = 3
"""Up to this many pods, Kubernetes' default rolling update comes to the same as ours."""


def why_not_a_module(workload: Manifest, objects: Objects) -> str | None:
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
    config |= init_containers_config(template["spec"], config, allows_init_containers=workload["kind"] != "CronJob")
    if workload["kind"] == "CronJob":
        return valid_keys(ModuleSpec, _cron_job(name, workload, config))
    main = template["spec"]["containers"][0]
    service = objects.get(("v1 Service", name))
    if service and not selects(service["spec"].get("selector"), workload):
        service = None
    network = _network_config(template["spec"], service, objects.get(("networking.k8s.io/v1 Ingress", name)))
    if network["http"] is not False:
        network |= non_empty(readiness="off", drainSeconds=dig(main, "lifecycle", "preStop", "sleep", "seconds"))
    identity = non_empty(
        containerName=None if main["name"] == name else main["name"],
        selector=None if selector == {NAME_LABEL: name} else selector,
    )
    scaling = _scaling(name, workload, objects)
    config = {"image": config["image"]} | identity | scaling | network | probes_of(main) | config
    if workload["kind"] == "StatefulSet":
        config = _with_storage(name, workload, objects, config)
    return valid_keys(ModuleSpec, config)


def selects(labels: Manifest | None, workload: Manifest) -> bool:
    return bool(labels and has_labels(template_of(workload) or {}, labels))


def _cron_job(name: str, cron: Manifest, config: Config) -> Config:
    """Uses the container's name as the key under `cronJobs`."""
    spec, key = cron["spec"], pod_spec(cron)["containers"][0]["name"]
    policy = spec.get("concurrencyPolicy", "Allow")
    own = non_empty(
        name=None if cron["metadata"]["name"] == fit_name(name, key, limit=52) else cron["metadata"]["name"],
        **{key: spec.get(key) for key in _CRON_JOB_KEYS},
        concurrencyPolicy=None if policy == "Forbid" else policy,
        backoffLimit=spec["jobTemplate"]["spec"].get("backoffLimit", 6) or None,
        command=config.pop("command", None),
        args=config.pop("args", None),
    )
    return {"image": config["image"], "services": {}, "cronJobs": {key: valid_keys(CronJobSpec, own)}} | config


def _scaling(name: str, workload: Manifest, objects: Objects) -> Config:
    spec = workload["spec"]
    config = non_empty(replicas=spec.get("replicas"), strategy=dig(spec, "strategy", "type"))
    scaler = objects.get((_AUTOSCALER, name))
    if scaler and is_scaled(workload, {(_AUTOSCALER, name): scaler}) and scaler["spec"].get("minReplicas", 1):
        config["autoscaler"] = _autoscaler(scaler["spec"], pod_spec(workload)["containers"][0])
    rolling_update = dig(spec, "strategy", "rollingUpdate")
    is_few = not is_scaled(workload, objects) and spec.get("replicas", 1) <= _FEW_PODS
    if workload["kind"] == "Deployment" and "strategy" not in config and (rolling_update or not is_few):
        ours = {"maxSurge": 1, "maxUnavailable": 0}
        config |= non_empty(rollingUpdate=differing_entries(ours, DEFAULT_ROLLING_UPDATE | (rolling_update or {})))
    budget = dig(objects.get(("policy/v1 PodDisruptionBudget", name)), "spec")
    if selects(dig(budget, "selector", "matchLabels"), workload):
        config["disruptionBudget"] = {key: budget[key] for key in ("minAvailable", "maxUnavailable") if key in budget}
    return config


def _autoscaler(spec: Manifest, container: Manifest) -> Config:
    config: Config = {key: spec[key] for key in ("minReplicas", "maxReplicas", "metrics", "behavior") if key in spec}
    percent = dig(spec["metrics"][0], "resource", "target", "averageUtilization")
    has_request = any(dig(container, "resources", key, "cpu") for key in ("requests", "limits"))
    if has_request and spec["metrics"] == [cpu_metric(percent)]:
        del config["metrics"]
        config |= {} if percent == 80 else {"cpu": percent}
    return config


def _mount_paths(workload: Manifest) -> dict[str, str]:
    mounts = pod_spec(workload)["containers"][0].get("volumeMounts", [])
    return {mount["name"]: mount["mountPath"] for mount in reversed(mounts)}


def _with_storage(name: str, workload: Manifest, objects: Objects, config: Config) -> Config:
    """A claim may have grown beyond its template, and there may be more of them than pods."""
    paths, storage = _mount_paths(workload), {}
    for template in mappings_at(workload, "spec", "volumeClaimTemplates"):
        key, spec = template["metadata"]["name"], template["spec"]
        count = 0
        while (_CLAIM, f"{key}-{name}-{count}") in objects:
            count += 1
        first = objects.get((_CLAIM, f"{key}-{name}-0"), template)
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


def _network_config(pod: Manifest, service: Manifest | None, ingress: Manifest | None) -> Config:
    """Takes the Service and the Ingress that have the workload's name. Any others stay under `objects`."""
    listed = pod["containers"][0].get("ports", [])
    in_the_pod = {port["containerPort"] for each in containers_of(pod) for port in each.get("ports", ())}
    served = _port_pairs(listed, mappings_at(service, "spec", "ports"))
    served = [(port, offered) for port, offered in served if port in listed or port["containerPort"] not in in_the_pod]
    ports: dict[str, Config] = {}
    for port in (*listed, *(port for port, _ in served if port not in listed)):
        offered = next((each for target, each in served if target == port), {})
        is_alone = len(served) == 1 and offered and "protocol" not in port
        name = port.get("name") or offered.get("name") or ("http" if is_alone else None)
        number = port["containerPort"]
        config = non_empty(
            port=number,
            servicePort=None if offered.get("port") == number else offered.get("port"),
            nodePort=offered.get("nodePort"),
            protocol=port.get("protocol"),
            service=None if offered else False,
        )
        if name == "http" and "protocol" not in port:
            protocol = offered.get("appProtocol", "")
            ports.setdefault(name, config | ({} if protocol == "http" else {"appProtocol": protocol}))
        elif name and valid_keys(ServiceSpec, {"ports": {name: config}}):
            ports.setdefault(name, config)
    is_served = any(each.get("service", True) for each in ports.values())
    main = ports.pop("http", {"service": False})
    config = non_empty(port=main.pop("port", None), ports=ports) | {"http": main.pop("service", main)}
    if service and is_served:
        annotations = service["metadata"].get("annotations")
        # The pods that run now must stay in the Service, and they have no port of that name.
        config |= {"targetByNumber": True} if any("name" not in port for port, _ in served) else {}
        config |= non_empty(serviceType=service["spec"].get("type"), serviceAnnotations=annotations)
    if service and ingress and config["http"] is not False:
        config["http"] |= _ingress_config(ingress, service)
    return config


def _port_pairs(listed: list[Manifest], offered: list[Manifest]) -> list[tuple[Manifest, Manifest]]:
    """Returns pairs of a container port and the Service port that leads to it. The container need not list it."""
    pairs = []
    for port in offered:
        target, protocol = port.get("targetPort", port["port"]), port.get("protocol")
        candidates = [each for each in listed if each.get("protocol") == protocol]
        own = [each for each in candidates if target in (each.get("name"), each["containerPort"])]
        if own or isinstance(target, int):
            pairs.append((own[0] if own else non_empty(containerPort=target, protocol=protocol), port))
    return pairs


def _ingress_config(ingress: Manifest, service: Manifest) -> Config:
    """Returns nothing unless every host has the same paths, which all lead to the port `http`."""
    spec, name = ingress["spec"], service["metadata"]["name"]
    numbers = [port["port"] for port in service["spec"]["ports"] if port.get("name") == "http"]
    ports = [{"name": "http"}, *({"number": number} for number in numbers)] if numbers else []
    backends = [{"service": {"name": name, "port": port}} for port in ports]
    rules, certificates = spec.get("rules", []), spec.get("tls", [])
    paths = mappings_at(rules[0], "http", "paths") if rules else []
    hosts = [rule["host"] for rule in rules if "host" in rule]
    is_uniform = all(dig(rule, "http", "paths") == paths for rule in rules) and len(hosts) in (0, len(rules))
    leads_to_http = paths and all(each["backend"] in backends for each in paths)
    if not (is_uniform and leads_to_http) or (certificates and not hosts):
        return {}
    settings = non_empty(
        className=spec.get("ingressClassName"),
        hosts=hosts,
        annotations=ingress["metadata"].get("annotations"),
        tls=non_empty(secretName=certificates[0].get("secretName")) if certificates else None,
    )
    published = [
        each.get("path", "/")
        if each.get("pathType") == "Prefix"
        else {"path": each.get("path", "/"), "pathType": each.get("pathType", "ImplementationSpecific")}
        for each in paths
    ]
    config = non_empty(paths=published, ingress=settings)
    return config if valid_keys(Http, config) == config else {}


def data_configs(workloads: Mapping[str, Manifest], objects: Objects) -> dict[str, Config]:
    """Returns, for each module, the ConfigMaps and Secrets that only it reads."""
    readers: dict[tuple[str, str], set[str]] = {}
    for module, workload in workloads.items():
        for used in keys_used_by(workload):
            readers.setdefault((used.kind, used.name), set()).add(module)
    configs: dict[str, Config] = {module: {} for module in workloads}
    for (kind, name), (module, *others) in readers.items():
        section, field, _ = _DATA_KINDS[kind]
        manifest = objects.get((f"v1 {kind}", name))
        if others or manifest is None or manifest.keys() != {"apiVersion", "kind", "metadata", field}:
            continue
        key = fit_name("main" if name == module else name.removeprefix(f"{module}-"))
        entry = non_empty(name=None if name == f"{module}-{key}" else name, data=with_references(manifest[field]))
        if key not in configs[module].get(section, ()) and valid_keys(ModuleSpec, {section: {key: entry}}):
            mount = _mount_path(pod_spec(workloads[module]), kind, name, key)
            configs[module].setdefault(section, {})[key] = mount | entry
    return configs


def _mount_path(pod: Manifest, kind: str, name: str, key: str) -> Config:
    """Returns `mountPath` if that key can express the volume, and renames the volume as the key would name it.

    A pod with init containers keeps its volume, because the key would mount it in them too.
    """
    source = {"configMap": {"name": name}} if kind == "ConfigMap" else {"secret": {"secretName": name}}
    volume = next((each for each in pod.get("volumes", ()) if each == {"name": each["name"], **source}), None)
    renamed = fit_name(_DATA_KINDS[kind][2], key)
    if volume is None or "initContainers" in pod:
        return {}
    all_mounts = [mount for container in containers_of(pod) for mount in container.get("volumeMounts", ())]
    mounts = [mount for mount in all_mounts if mount["name"] == volume["name"]]
    is_plain = len(mounts) == 1 and mounts[0].keys() <= {"name", "mountPath", "readOnly"}
    is_free = all(each is volume or each["name"] != renamed for each in pod["volumes"])
    if not (is_plain and is_free and mounts[0] in pod["containers"][0].get("volumeMounts", ())):
        return {}
    volume["name"] = renamed
    mounts[0] |= {"name": renamed, "readOnly": True}
    return {"mountPath": mounts[0]["mountPath"]}


def with_data(config: Config, data: Config) -> Config:
    """Adds the ConfigMaps and Secrets to a module, and drops the volumes and mounts that `mountPath` implies."""
    implied = {
        fit_name(prefix, key)
        for section, _, prefix in _DATA_KINDS.values()
        for key, entry in data.get(section, {}).items()
        if "mountPath" in entry
    }
    for key in ("volumes", "volumeMounts"):
        kept = [each for each in config.pop(key, ()) if each["name"] not in implied]
        config |= non_empty(**{key: kept})
    return config | data
