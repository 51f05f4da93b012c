"""Writes a pod in a module's own keys. What those cannot express is left to a patch."""

import itertools
import re
from functools import partial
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
    "automountServiceAccountToken",
    "nodeSelector",
    "tolerations",
    "affinity",
    "topologySpreadConstraints",
    "priorityClassName",
    "terminationGracePeriodSeconds",
    "volumes",
)
_INHERITED_KEYS = ("env", "envFrom", "volumeMounts", "resources")
_DOLLAR = re.compile(rf"{VARIABLE_REFERENCE.pattern}|\$")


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
    return non_empty(sidecars=by_name, initContainers=init if allows_init_containers else None)


def _container_config(container: Manifest) -> Config:
    image, security = container["image"], container.get("securityContext", {})
    policy = container.get("imagePullPolicy", default_pull_policy(image))
    return non_empty(
        image=image,
        imagePullPolicy=None if policy == split_image(image).pull_policy else policy,
        command=container.get("command"),
        args=container.get("args"),
        env=_variables(container),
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
    """It inherits the service's variables, mounts and resources only if it has just those."""
    own: Config = {"name": container["name"], **_container_config(container)}
    if "imagePullPolicy" in service:
        own.setdefault("imagePullPolicy", split_image(container["image"]).pull_policy)
    inherits = all(own.get(key) == service.get(key) for key in _INHERITED_KEYS)
    same = [key for key in ("image", "imagePullPolicy") if own.get(key) == service.get(key)]
    own = {key: value for key, value in own.items() if key not in (*same, *(_INHERITED_KEYS if inherits else ()))}
    base = service["securityContext"]
    own["securityContext"] = differing_entries(base, _override(base, own["securityContext"]))
    return valid_keys(InitContainer, non_empty(**own, inherit=None if inherits else False))


def _variables(container: Manifest) -> Config:
    """Leaves to the patch what config cannot express, and each variable that must come after such a one.

    A patch adds its variables at the end. So it also gets one that an earlier variable expects from `envFrom`.
    """
    config: Config = {}
    patched: set[str] = set()
    expected: set[str] = set()
    for entry in container.get("env", ()):
        name, value = entry["name"], _variable(entry)
        used = set(VARIABLE_REFERENCE.findall(text) if isinstance(text := entry.get("value"), str) else ()) - {""}
        is_late = name in expected or patched & used
        if value is None or is_late or not valid_keys(ContainerSettings, {"env": {name: value}}):
            patched.add(name)
        else:
            config[name] = value
        expected |= used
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
    """Rewrites variables so that each is set once, and means the same in any order.

    Kubernetes expands `$(NAME)` to the value that NAME has at that point, and leaves it if there is none yet.
    """
    listed = container.get("env", [])
    last = {entry["name"]: index for index, entry in enumerate(listed)}
    spare_names = (name for number in itertools.count(1) if (name := f"EARLIER_{number}") not in last)
    current: dict[str, int] = {}

    def resolved(found: re.Match[str], reader: int) -> str:
        name = found[1]
        if name not in current:
            is_set_later = last.get(name, reader) > reader and "envFrom" not in container
            return f"${found[0]}" if is_set_later else found[0]
        earlier = listed[current[name]]
        if current[name] == last[name]:
            return found[0]
        if isinstance(text := earlier.get("value", None if "valueFrom" in earlier else ""), str):
            return _DOLLAR.sub(lambda part: "$$" if part[0] == "$" else part[0], text)
        if earlier["name"] == name:  # Its value is not known here, so it stays under another name.
            earlier["name"] = next(spare_names)
        return f"$({earlier['name']})"

    for index, entry in enumerate(listed):
        if isinstance(entry.get("value"), str):
            entry["value"] = VARIABLE_REFERENCE.sub(partial(resolved, reader=index), entry["value"])
        current[entry["name"]] = index
    container |= non_empty(env=[entry for index, entry in enumerate(listed) if last.get(entry["name"], index) == index])
