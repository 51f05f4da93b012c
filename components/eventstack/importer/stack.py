"""Writes one namespace's objects as a stack: a draft in our own keys, then patches for what that renders otherwise."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from eventstack.importer.comparing import is_our_metadata_key, patch_for, remaining_differences
from eventstack.importer.inputs import InputObject, ObjectKey, key_of
from eventstack.importer.lifting import lift_modules, lift_patches, take_shared
from eventstack.importer.modules import (
    WORKLOAD_TYPES,
    Objects,
    data_configs,
    is_scaled,
    module_config,
    why_not_a_module,
    with_data,
)
from eventstack.importer.normalize import containers_in, drop_metadata_keys, metadata_in, template_of
from eventstack.importer.output import SECRETS_KEY, Config, ImportLog, Vault, config_text
from eventstack.importer.pods import make_env_order_independent, valid_keys
from eventstack.importer.secrets import with_references
from eventstack.model.differences import Hidden, dig, mappings_at
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.kubernetes.workloads import containers_of, pod_spec
from eventstack.model.problems import Problem, format_path
from eventstack.model.sensitive import places_in
from eventstack.program.offline import CheckResult, check_text
from eventstack.stack.spec.stack import ServiceAccountSpec, StackSpec

_FORMER_OWNER_PREFIXES = (
    "helm.sh/",
    "meta.helm.sh/",
    "checksum/",
    "argocd.argoproj.io/",
    "kustomize.toolkit.fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
    "kubectl.kubernetes.io/restartedAt",
    "pulumi.com/patch",
)
_RBAC = "rbac.authorization.k8s.io"
SIZE_ERROR = "the config takes"
"""This starts the one error that is about the size of the whole config, and not about what a key says."""


def check_config(config: Config, vault: Vault) -> CheckResult:
    """Plans the printed config just as `eventstack check` and `pulumi up` would."""
    secrets = {name: {"secure": ""} for name in vault.values if vault.kind == "config"}
    return check_text(config_text(config | {SECRETS_KEY: secrets}))


@dataclass
class StackImporter:
    name: str
    """The stack takes the name of its namespace."""
    found: Mapping[ObjectKey, InputObject]
    vault: Vault
    log: ImportLog
    not_secret: list[str]
    _refused: dict[ObjectKey, str] = field(default_factory=dict)
    """Holds the reason for each workload that cannot be a module."""

    def config(self) -> Config:
        while True:  # Each round leaves out the modules that planning refused in the last one.
            wanted = self._wanted()
            modules = self._modules(wanted)
            config = self._draft({name: wanted[key] for name, key in modules.items()}, wanted)
            rendered, errors = self._render(config)
            in_modules = [each for each in errors if len(each.path) > 3 and each.path[2] == "modules"]
            if not in_modules:
                break
            self._refused |= {modules[str(each.path[3])]: each.cause for each in in_modules}
        wanted |= _move_variables_to_secrets(wanted, rendered)
        others = [key for key in wanted if key not in rendered]
        self._note_plain_objects(others)
        patches: dict[str, dict[str, Config]] = {}
        for key, ours in rendered.items():
            workload = next((self.found[each].manifest for each in modules.values() if each[1] == key[1]), None)
            patch = patch_for(ours, wanted[key], workload) if key in wanted else {}
            patches.setdefault(ours["kind"], {})[key[1]] = patch
        config |= non_empty(objects=[with_references(wanted[key]) for key in others], patches=lift_patches(patches))
        self._verify(config, others)
        if abrupt := [name for name, key in modules.items() if _stops_abruptly(config["modules"][name], wanted[key])]:
            self.log.note(
                f"{self.name}: {', '.join(abrupt)}",
                "without a `preStop` hook a pod may drop requests as it stops, in this rollout as in any. "
                "Remove `drainSeconds: 0` to end that for the new ones.",
            )
        return config

    def _wanted(self) -> dict[ObjectKey, Manifest]:
        """Copies the input, without the labels and annotations of its former owner."""
        wanted = {key: copy.deepcopy(each.manifest) for key, each in self.found.items()}
        selected = _selected_labels(wanted.values())
        for manifest in wanted.values():
            for metadata in metadata_in(manifest):
                _drop_former_owner(metadata, kept=set() if metadata is manifest["metadata"] else selected)
            for container in containers_in(manifest):
                make_env_order_independent(container)
            if template_of(manifest) and is_scaled(manifest, wanted):
                manifest["spec"].pop("replicas", None)
        return wanted

    def _modules(self, wanted: Objects) -> dict[str, ObjectKey]:
        modules: dict[str, ObjectKey] = {}
        for key in (key for kind in WORKLOAD_TYPES for key in wanted if key[0] == kind and key not in self._refused):
            name = fit_name(key[1], "cron") if key[1] in modules and wanted[key]["kind"] == "CronJob" else key[1]
            if name in modules or not valid_keys(StackSpec, {"modules": {name: {}}}):
                self._refused[key] = "no module can have its name"
            elif reason := why_not_a_module(wanted[key], wanted):
                self._refused[key] = reason
            else:
                modules[name] = key
        return modules

    def _draft(self, workloads: Mapping[str, Manifest], wanted: Objects) -> Config:
        data = data_configs(workloads, wanted)
        modules = {name: with_data(module_config(name, each, wanted), data[name]) for name, each in workloads.items()}
        modules = copy.deepcopy(modules)  # Lifting changes them, and they share parts with the objects.
        pods = [pod_spec(each) for each in workloads.values()]
        images = [non_empty(pullSecrets=[each.get("name") for each in pod.get("imagePullSecrets", ())]) for pod in pods]
        namespace = dig(wanted.get(("v1 Namespace", self.name)), "metadata") or {}
        config = non_empty(
            namespaceLabels=namespace.get("labels"),
            namespaceAnnotations=namespace.get("annotations"),
            images=take_shared(images, ["pullSecrets"], least=1),
        )
        config |= lift_modules(list(modules.values()))
        if modules:
            containers = [container for pod in pods for container in containers_of(pod)]
            is_read_only = any(dig(each, "securityContext", "readOnlyRootFilesystem") for each in containers)
            is_served = any(map(_serves_http, modules.values()))
            unchanged_behaviour = non_empty(
                groups={"stack": False},
                enableServiceLinks=any(pod.get("enableServiceLinks", True) for pod in pods) or None,
                drainSeconds=0 if is_served else None,
                writableTmp=False if is_read_only else None,
            )
            config["workloads"] = unchanged_behaviour | config.get("workloads", {})
        config |= non_empty(serviceAccounts=_service_accounts(self.name, wanted), notSecret=self.not_secret)
        return valid_keys(StackSpec, config) | non_empty(modules=modules)

    def _render(self, config: Config) -> tuple[dict[ObjectKey, Manifest], list[Problem]]:
        result = check_config({"eventstack:stacks": {self.name: config}}, self.vault)
        errors = [each.problem for each in result.errors if not each.problem.cause.startswith(SIZE_ERROR)]
        return {key_of(manifest): manifest for manifest in result.plan.manifests}, errors

    def _note_plain_objects(self, others: list[ObjectKey]) -> None:
        for key, reason in self._refused.items():
            self.log.note(self.found[key].place, f"it stays under `objects`: {reason}.")
        for key in others:
            if key[0] == "batch/v1 Job":
                self.log.note(
                    self.found[key].place,
                    "under `objects` it runs whenever the cluster lacks it. As a module's `preUpgrade` or "
                    "`postUpgrade` it would run once for each version.",
                )

    def _verify(self, config: Config, others: list[ObjectKey]) -> None:
        """Renders the result, and notes all in which it differs from the input."""
        rendered, errors = self._render(config)
        for error in errors:
            path = error.path[2:]
            found = self.found.get(others[int(path[1])]) if len(path) > 1 and path[0] == "objects" else None
            if found:
                cause = f"{format_path(path[2:])}: {error.cause}"
                self.log.unsupported(found.place, cause, f"{found.kind}/{found.name}")
            else:
                self.log.error(f"the config for {self.name}: {format_path(path)}", error.cause, error.fix)
        if not errors:
            for names, changes in remaining_differences(self.found, rendered, self.vault).items():
                self.log.note(f"differs in {self.name}", "\n  ".join([names, *changes]))


def _drop_former_owner(metadata: Manifest, kept: set[str]) -> None:
    old_helm_keys = ("chart", "heritage") if dig(metadata, "labels", "heritage") == "Helm" else ()

    def is_dropped(key: str) -> bool:
        is_stale = key.startswith(_FORMER_OWNER_PREFIXES) or is_our_metadata_key(key) or key in old_helm_keys
        return is_stale and key not in kept

    drop_metadata_keys(metadata, is_dropped)


def _serves_http(module: Config) -> bool:
    return module.get("http", False) is not False


def _stops_abruptly(module: Config, workload: Manifest) -> bool:
    main = pod_spec(workload)["containers"][0]
    return _serves_http(module) and not dig(main, "lifecycle", "preStop")


def _selected_labels(manifests: Iterable[Manifest]) -> set[str]:
    """Returns the label keys that any selector reads, because pods must keep those."""
    keys: set[str] = set()
    for manifest in manifests:
        for path, part in places_in(manifest, lambda part: isinstance(part, str)):
            if len(path) > 1 and path[-2] in ("matchLabels", "selector"):
                keys.add(str(path[-1]))
            elif "matchExpressions" in path and path[-1] == "key":
                keys.add(part)
    return keys


def _move_variables_to_secrets(wanted: Objects, rendered: Objects) -> dict[ObjectKey, Manifest]:
    """Points each extracted variable at a Secret. Returns new Secrets for the variables that no module holds."""
    secrets = {}
    for key, manifest in wanted.items():
        placed = {
            (container["name"], entry["name"]): entry
            for container in (containers_in(rendered[key]) if key in rendered else ())
            for entry in container.get("env", ())
        }
        name, values = fit_name(key[1], manifest["kind"].lower(), "env"), {}
        for container in containers_in(manifest):
            for entry in (each for each in mappings_at(container, "env") if isinstance(each.get("value"), Hidden)):
                hidden, data_key = entry.pop("value"), f"{container['name']}.{entry['name']}"
                if source := dig(placed.get((container["name"], entry["name"])), "valueFrom"):
                    entry["valueFrom"] = source
                else:
                    entry["valueFrom"], values[data_key] = {"secretKeyRef": {"name": name, "key": data_key}}, hidden
        if values:
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}
            secrets[key_of(secret)] = secret
    return secrets


def _service_accounts(namespace: str, objects: Objects) -> dict[str, Config]:
    """Turns a Role into `rules` where it and its binding have the account's name."""
    accounts = {}
    for (kind, name), account in objects.items():
        if kind == "v1 ServiceAccount":
            binding = objects.get((f"{_RBAC}/v1 RoleBinding", name), {})
            own = [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]
            role = {"apiGroup": _RBAC, "kind": "Role", "name": name}
            is_bound = binding.get("subjects") == own and binding.get("roleRef") == role
            rules = dig(objects.get((f"{_RBAC}/v1 Role", name)), "rules") if is_bound else None
            config = non_empty(annotations=account["metadata"].get("annotations"), rules=rules)
            accounts[name] = valid_keys(ServiceAccountSpec, config)
    return accounts
