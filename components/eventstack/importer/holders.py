"""ConfigMaps and Secrets under the module that reads them, and service accounts under the stack."""

from collections.abc import Mapping

from eventstack.importer.defaults import Json, containers_of, template_of
from eventstack.importer.modules import Objects
from eventstack.importer.pods import accepted
from eventstack.importer.result import Config
from eventstack.importer.secrets import with_references
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.kubernetes.used_keys import keys_used_by
from eventstack.stack.spec.module import ModuleSpec
from eventstack.stack.spec.stack import ServiceAccountSpec

_RBAC = "rbac.authorization.k8s.io"
_FORMS = {"ConfigMap": ("configs", "data", "config"), "Secret": ("secrets", "stringData", "secret")}


def data_configs(workloads: Mapping[str, Manifest], objects: Objects) -> dict[str, Config]:
    """By module, what only that one reads. A volume that can be said by `mountPath` is taken out of its pod."""
    readers: dict[tuple[str, str], set[str]] = {}
    for module, workload in workloads.items():
        for use in keys_used_by(workload):
            readers.setdefault((use.kind, use.name), set()).add(module)
    configs: dict[str, Config] = {module: {} for module in workloads}
    for (kind, name), (module, *others) in readers.items():
        section, field, _ = _FORMS[kind]
        holder = objects.get((f"v1 {kind}", name))
        if others or holder is None or holder.keys() != {"apiVersion", "kind", "metadata", field}:
            continue
        key = fit_name("main" if name == module else name.removeprefix(f"{module}-"))
        entry = non_empty(name=None if name == f"{module}-{key}" else name, data=with_references(holder[field]))
        if key not in configs[module].get(section, ()) and accepted(ModuleSpec, {section: {key: entry}}):
            mount = _take_mount((template_of(workloads[module]) or {})["spec"], kind, name, key)
            configs[module].setdefault(section, {})[key] = mount | entry
    return configs


def _take_mount(pod: Json, kind: str, name: str, key: str) -> Config:
    """Renames the volume as `mountPath` would name it. Init containers would get the mount too, so there are none."""
    source = {"configMap": {"name": name}} if kind == "ConfigMap" else {"secret": {"secretName": name}}
    volume = next((each for each in pod.get("volumes", ()) if each == {"name": each["name"], **source}), None)
    renamed = fit_name(_FORMS[kind][2], key)
    if volume is None or "initContainers" in pod:
        return {}
    mounts = [
        each for one in containers_of(pod) for each in one.get("volumeMounts", ()) if each["name"] == volume["name"]
    ]
    is_plain = len(mounts) == 1 and mounts[0].keys() <= {"name", "mountPath", "readOnly"}
    is_free = all(each is volume or each["name"] != renamed for each in pod["volumes"])
    if not (is_plain and is_free and mounts[0] in pod["containers"][0].get("volumeMounts", ())):
        return {}
    volume["name"] = renamed
    mounts[0] |= {"name": renamed, "readOnly": True}
    return {"mountPath": mounts[0]["mountPath"]}


def with_data(config: Config, data: Config) -> Config:
    """Without the volumes and mounts that `mountPath` implies."""
    implied = {
        fit_name(prefix, key)
        for section, _, prefix in _FORMS.values()
        for key, entry in data.get(section, {}).items()
        if "mountPath" in entry
    }
    for key in ("volumes", "volumeMounts"):
        kept = [each for each in config.pop(key, ()) if each["name"] not in implied]
        config |= non_empty(**{key: kept})
    return config | data


def account_configs(namespace: str, objects: Objects) -> dict[str, Config]:
    """A Role becomes `rules` where it and its binding have the account's name."""
    accounts = {}
    for (kind, name), account in objects.items():
        if kind == "v1 ServiceAccount":
            binding = objects.get((f"{_RBAC}/v1 RoleBinding", name), {})
            own = [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]
            is_bound = binding.get("subjects") == own and binding.get("roleRef") == _role(name)
            rules = dig(objects.get((f"{_RBAC}/v1 Role", name)), "rules") if is_bound else None
            config = non_empty(annotations=account["metadata"].get("annotations"), rules=rules)
            accounts[name] = accepted(ServiceAccountSpec, config)
    return accounts


def _role(name: str) -> Json:
    return {"apiGroup": _RBAC, "kind": "Role", "name": name}
