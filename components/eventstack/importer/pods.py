"""Writes a pod in a module's own keys. What those cannot express is left to a patch."""

from collections.abc import Iterable
from typing import Any

from eventstack.importer.normalize import default_pull_policy
from eventstack.importer.output import Config
from eventstack.importer.secrets import with_references
from eventstack.model.differences import Hidden, dig
from eventstack.model.kubernetes.defaults import PROBES
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.passwords import VARIABLE_REFERENCE
from eventstack.model.problems import Findings
from eventstack.model.spec import Spec, parse
from eventstack.stack.modules.images import split_image
from eventstack.stack.pods.builder import CONTAINER_SECURITY, FIXED_USER, POD_SECURITY
from eventstack.stack.spec.pods import ContainerSettings, InitContainer, Sidecar

SECURITY_DEFAULTS = {"podSecurityContext": POD_SECURITY | FIXED_USER, "securityContext": CONTAINER_SECURITY}

_POD_KEYS = (
    "serviceAccountName",
    "nodeSelector",
    "tolerations",
    "affinity",
    "topologySpreadConstraints",
    "priorityClassName",
    "terminationGracePeriodSeconds",
    "volumes",
)
_MAX_REMOVED_VARIABLES = 4
"""An init container that would have to remove more of the service's variables than this is shorter as a patch."""


def valid_keys(model: type[Spec], config: Config) -> Config:
    """Drops the keys whose values the model refuses."""
    findings = Findings()
    parse(model, config, findings)
    refused = {problem.path[0] for problem in findings.errors if problem.path}
    return {key: value for key, value in config.items() if key not in refused}


def pod_config(template: Manifest) -> Config:
    """Takes the pod's first container as the module's own."""
    pod = template["spec"]
    config = _container_config(pod["containers"][0]) | {key: pod[key] for key in _POD_KEYS if key in pod}
    config["podSecurityContext"] = _override(SECURITY_DEFAULTS["podSecurityContext"], pod.get("securityContext", {}))
    return config | non_empty(podAnnotations=dig(template, "metadata", "annotations"))


def probes_of(container: Manifest) -> Config:
    return {key: container[probe] for key, probe in PROBES.items() if probe in container}


def init_containers_config(pod: Manifest, service: Config, *, allows_init_containers: bool) -> Config:
    """Converts all of the init containers or none, since a patch can only add to the end of their order."""
    listed = pod.get("initContainers", [])
    sidecars = [each for each in listed if each.get("restartPolicy") == "Always"]
    run_once = listed[len(sidecars) :]
    if listed[: len(sidecars)] != sorted(sidecars, key=lambda each: each["name"]):
        return {}
    by_name = {each["name"]: _sidecar(each, service) for each in sidecars}
    init = [_init_container(each, service) for each in run_once]
    is_long = any(list(each.get("env", {}).values()).count(None) > _MAX_REMOVED_VARIABLES for each in init)
    return non_empty(sidecars=by_name, initContainers=init if allows_init_containers and not is_long else None)


def _container_config(container: Manifest) -> Config:
    image, security = container["image"], container.get("securityContext", {})
    policy = container.get("imagePullPolicy", default_pull_policy(image))
    return non_empty(
        image=image,
        imagePullPolicy=None if policy == split_image(image).pull_policy else policy,
        command=container.get("command"),
        args=container.get("args"),
        env=_variables(container.get("env", ())),
        envFrom=[_variable_source(each) for each in container.get("envFrom", ())],
        resources=container.get("resources"),
        volumeMounts=container.get("volumeMounts"),
        securityContext=_override(CONTAINER_SECURITY, security),
    )


def _override(base: Manifest, wanted: Manifest) -> Manifest:
    """Returns the layer that gives `wanted` when it is merged over `base`."""
    removed = dict.fromkeys(key for key in base if key not in wanted)
    return removed | {
        key: _override(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in wanted.items()
    }


def differing_entries(base: Manifest, layer: Manifest) -> Manifest:
    return {key: value for key, value in layer.items() if base.get(key) != value}


def _sidecar(container: Manifest, service: Config) -> Config:
    config = _container_config(container) | probes_of(container)
    config["securityContext"] = differing_entries(CONTAINER_SECURITY, config["securityContext"])
    if dig(container, "securityContext", "readOnlyRootFilesystem"):
        config["writableTmp"] = False
    if "imagePullPolicy" in service:
        config.setdefault("imagePullPolicy", split_image(container["image"]).pull_policy)
    return valid_keys(Sidecar, non_empty(**config))


def _init_container(container: Manifest, service: Config) -> Config:
    """Writes only what differs from the service, because an init container inherits from it."""
    own: Config = {"name": container["name"], **_container_config(container)}
    if own["image"] == service["image"]:
        del own["image"]
    if "imagePullPolicy" in service:
        own.setdefault("imagePullPolicy", split_image(container["image"]).pull_policy)
    for key in ("imagePullPolicy", "envFrom", "volumeMounts"):
        own[key] = own.get(key, [])
        if own[key] == service.get(key, []):
            del own[key]
    inherited = service.get("env", {})
    own["env"] = differing_entries(inherited, dict.fromkeys(inherited) | own.get("env", {}))
    for key in ("resources", "securityContext"):
        own[key] = differing_entries(service.get(key, {}), _override(service.get(key, {}), own.get(key, {})))
    return valid_keys(InitContainer, {key: value for key, value in own.items() if value != {}})


def _variables(entries: Iterable[Manifest]) -> Config:
    """Leaves to the patch what config cannot express, and each variable that refers to such a one."""
    config: Config = {}
    patched: set[str] = set()
    for entry in entries:
        name, value = entry["name"], _variable(entry)
        follows = isinstance(value, str) and patched.intersection(VARIABLE_REFERENCE.findall(value))
        if value is None or follows or not valid_keys(ContainerSettings, {"env": {name: value}}):
            patched.add(name)
        else:
            config[name] = value
    return config


def _variable(entry: Manifest) -> Any:
    if "valueFrom" not in entry:
        value = entry.get("value", "")
        if isinstance(value, Hidden):
            return with_references(value)
        return {"text": value} if "$" not in value and ("{stack}" in value or "{environment}" in value) else value
    for field, key in (("secretKeyRef", "secret"), ("configMapKeyRef", "configMap")):
        if (source := entry["valueFrom"].get(field)) and source.keys() == {"name", "key"}:
            return {key: source["name"], "key": source["key"]}
    return {"field": path} if (path := dig(entry, "valueFrom", "fieldRef", "fieldPath")) else None


def _variable_source(source: Manifest) -> Config:
    key = "secret" if "secretRef" in source else "configMap"
    reference = source.get(f"{key}Ref", {})
    return non_empty(
        **{key: reference.get("name")}, prefix=source.get("prefix"), optional=reference.get("optional") or None
    )


def make_env_order_independent(container: Manifest) -> None:
    """Rewrites variables to mean the same in any order. Kubernetes expands only those that stand earlier."""
    entries: dict[str, Manifest] = {}
    names = {entry["name"] for entry in container.get("env", ())}
    for entry in container.get("env", ()):
        if isinstance(text := entry.get("value"), str):
            own, later = entry["name"], names - entries.keys() - {entry["name"]}
            parts = {f"$({name})": f"$$({name})" for name in later if "envFrom" not in container}
            if isinstance(former := dig(entries, own, "value"), str):
                parts[f"$({own})"] = former
            entry["value"] = _replace_references(text, parts)
        entries.pop(entry["name"], None)
        entries[entry["name"]] = entry
    container |= non_empty(env=list(entries.values()))


def _replace_references(text: str, references: dict[str, str]) -> str:
    return VARIABLE_REFERENCE.sub(lambda found: references.get(found[0], found[0]), text)
