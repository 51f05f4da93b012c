"""A pod in a module's own keys. What these cannot say is left to a patch."""

from collections.abc import Iterable
from typing import Any

from eventstack.importer.defaults import Json, usual_pull_policy
from eventstack.importer.result import Config
from eventstack.importer.secrets import VARIABLE, with_references
from eventstack.model.differences import Hidden, dig
from eventstack.model.kubernetes.defaults import PROBES
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.problems import Findings
from eventstack.model.spec import Spec, parse
from eventstack.stack.modules.images import split_image
from eventstack.stack.pods.builder import CONTAINER_SECURITY, FIXED_USER, POD_SECURITY
from eventstack.stack.spec.pods import ContainerSettings, InitContainer, Sidecar

HARDENING = {"podSecurityContext": POD_SECURITY | FIXED_USER, "securityContext": CONTAINER_SECURITY}

_AS_IN_A_POD = (
    "serviceAccountName",
    "nodeSelector",
    "tolerations",
    "affinity",
    "topologySpreadConstraints",
    "priorityClassName",
    "terminationGracePeriodSeconds",
    "volumes",
)
_MOST_REMOVED = 4
"""An init container that would have to turn down more of the service's variables is shorter as a patch."""


def accepted(model: type[Spec], config: Config) -> Config:
    """Without the keys whose values the model refuses."""
    parse(model, config, findings := Findings())
    refused = {problem.path[0] for problem in findings.errors if problem.path}
    return {key: value for key, value in config.items() if key not in refused}


def pod_config(template: Json) -> Config:
    """The first container is the module's own."""
    pod = template["spec"]
    config = _program(pod["containers"][0]) | {key: pod[key] for key in _AS_IN_A_POD if key in pod}
    config["podSecurityContext"] = _instead_of(HARDENING["podSecurityContext"], pod.get("securityContext", {}))
    return config | non_empty(podAnnotations=dig(template, "metadata", "annotations"))


def probes_of(container: Json) -> Config:
    return {key: container[probe] for key, probe in PROBES.items() if probe in container}


def further_containers(pod: Json, host: Config, *, takes_init: bool) -> Config:
    """All of the init containers or none, since a patch can only add to the end of their order."""
    listed = pod.get("initContainers", [])
    lasting = [each for each in listed if each.get("restartPolicy") == "Always"]
    ending = listed[len(lasting) :]
    if listed[: len(lasting)] != sorted(lasting, key=lambda each: each["name"]):
        return {}
    sidecars = {each["name"]: _sidecar(each, host) for each in lasting}
    init = [_init_container(each, host) for each in ending]
    is_long = any(list(each.get("env", {}).values()).count(None) > _MOST_REMOVED for each in init)
    return non_empty(sidecars=sidecars, initContainers=init if takes_init and not is_long else None)


def _program(container: Json) -> Config:
    image, security = container["image"], container.get("securityContext", {})
    policy = container.get("imagePullPolicy", usual_pull_policy(image))
    return non_empty(
        image=image,
        imagePullPolicy=None if policy == split_image(image).pull_policy else policy,
        command=container.get("command"),
        args=container.get("args"),
        env=_variables(container.get("env", ())),
        envFrom=[_variable_source(each) for each in container.get("envFrom", ())],
        resources=container.get("resources"),
        volumeMounts=container.get("volumeMounts"),
        securityContext=_instead_of(CONTAINER_SECURITY, security),
    )


def _instead_of(base: Json, wanted: Json) -> Json:
    """What gives `wanted` when it is merged over `base`."""
    removed = dict.fromkeys(key for key in base if key not in wanted)
    return removed | {
        key: _instead_of(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in wanted.items()
    }


def beyond(base: Json, layer: Json) -> Json:
    """The entries of a layer that change `base`."""
    return {key: value for key, value in layer.items() if base.get(key) != value}


def _sidecar(container: Json, host: Config) -> Config:
    config = _program(container) | probes_of(container)
    config["securityContext"] = beyond(CONTAINER_SECURITY, config["securityContext"])
    if dig(container, "securityContext", "readOnlyRootFilesystem"):
        config["writableTmp"] = False
    if "imagePullPolicy" in host:
        config.setdefault("imagePullPolicy", split_image(container["image"]).pull_policy)
    return accepted(Sidecar, non_empty(**config))


def _init_container(container: Json, host: Config) -> Config:
    """It inherits from the service, so it says only what differs."""
    own: Config = {"name": container["name"], **_program(container)}
    if own["image"] == host["image"]:
        del own["image"]
    if "imagePullPolicy" in host:
        own.setdefault("imagePullPolicy", split_image(container["image"]).pull_policy)
    for key in ("imagePullPolicy", "envFrom", "volumeMounts"):
        own[key] = own.get(key, [])
        if own[key] == host.get(key, []):
            del own[key]
    inherited = host.get("env", {})
    own["env"] = beyond(inherited, dict.fromkeys(inherited) | own.get("env", {}))
    for key in ("resources", "securityContext"):
        own[key] = beyond(host.get(key, {}), _instead_of(host.get(key, {}), own.get(key, {})))
    return accepted(InitContainer, {key: value for key, value in own.items() if value != {}})


def _variables(entries: Iterable[Json]) -> Config:
    """One that refers to a variable which is left to the patch has to follow it there."""
    config: Config = {}
    patched: set[str] = set()
    for entry in entries:
        name, value = entry["name"], _variable(entry)
        follows = isinstance(value, str) and patched.intersection(VARIABLE.findall(value))
        if value is None or follows or not accepted(ContainerSettings, {"env": {name: value}}):
            patched.add(name)
        else:
            config[name] = value
    return config


def _variable(entry: Json) -> Any:
    if "valueFrom" not in entry:
        value = entry.get("value", "")
        if isinstance(value, Hidden):
            return with_references(value)
        return {"text": value} if "$" not in value and ("{stack}" in value or "{environment}" in value) else value
    for field, key in (("secretKeyRef", "secret"), ("configMapKeyRef", "configMap")):
        if (source := entry["valueFrom"].get(field)) and source.keys() == {"name", "key"}:
            return {key: source["name"], "key": source["key"]}
    return {"field": path} if (path := dig(entry, "valueFrom", "fieldRef", "fieldPath")) else None


def _variable_source(source: Json) -> Config:
    key = "secret" if "secretRef" in source else "configMap"
    holder = source.get(f"{key}Ref", {})
    return non_empty(**{key: holder.get("name")}, prefix=source.get("prefix"), optional=holder.get("optional") or None)


def settle_variables(container: Json) -> None:
    """Writes them so that their order no longer matters: Kubernetes expands only those that stand earlier."""
    entries: dict[str, Json] = {}
    names = {entry["name"] for entry in container.get("env", ())}
    for entry in container.get("env", ()):
        if isinstance(text := entry.get("value"), str):
            own, later = entry["name"], names - entries.keys() - {entry["name"]}
            parts = {f"$({name})": f"$$({name})" for name in later if "envFrom" not in container}
            if isinstance(former := dig(entries, own, "value"), str):
                parts[f"$({own})"] = former
            entry["value"] = _replaced(text, parts)
        entries.pop(entry["name"], None)
        entries[entry["name"]] = entry
    container |= non_empty(env=list(entries.values()))


def _replaced(text: str, references: dict[str, str]) -> str:
    return VARIABLE.sub(lambda found: references.get(found[0], found[0]), text)
