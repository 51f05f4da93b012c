"""One namespace's objects as a stack: a draft in our own keys, and then patches for what that renders otherwise."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from eventstack.importer.comparing import is_our_mark, patch_for
from eventstack.importer.defaults import containers_of, drop_marks, metadata_in, template_of
from eventstack.importer.holders import account_configs, data_configs, with_data
from eventstack.importer.inputs import Found, Key, key_of
from eventstack.importer.lifting import lift, lift_patches
from eventstack.importer.modules import WORKLOADS, is_scaled, module_config, obstacle
from eventstack.importer.pods import accepted, settle_variables
from eventstack.importer.rendering import plain, render_stack
from eventstack.importer.report import Report
from eventstack.importer.result import Config
from eventstack.importer.secrets import with_references
from eventstack.importer.vault import Vault
from eventstack.importer.verifying import differences_of
from eventstack.model.differences import Hidden, dig, mappings_at
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.problems import format_path
from eventstack.model.sensitive import places_in
from eventstack.stack.spec.stack import StackSpec

_OF_THE_FORMER_OWNER = (
    "helm.sh/",
    "meta.helm.sh/",
    "checksum/",
    "argocd.argoproj.io/",
    "kustomize.toolkit.fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
    "kubectl.kubernetes.io/restartedAt",
    "pulumi.com/patch",
)
_NAMESPACE = "v1 Namespace"


@dataclass
class StackImport:
    name: str
    """The stack's, and its namespace's."""
    found: Mapping[Key, Found]
    vault: Vault
    report: Report
    _refused: dict[Key, str] = field(default_factory=dict)
    """The workloads that cannot be modules, each with the reason."""

    def config(self) -> Config:
        while True:
            wanted = self._wanted()
            modules = self._modules(wanted)
            config = self._draft({name: wanted[key] for name, key in modules.items()}, wanted)
            rendered, errors = render_stack(self.name, config, self.vault)
            named = ((each.path[3:4], each) for each in errors if each.path[2:3] == ("modules",))
            if not (refused := {modules[str(name[0])]: each.cause for name, each in named if name}):
                break
            self._refused |= refused
        for key, reason in self._refused.items():
            self.report.note(self.found[key].place, f"it stays under `objects`: {reason}.")
        wanted |= _with_secrets_placed(wanted, rendered)
        others = [key for key in wanted if key not in rendered]
        for key in (key for key in others if key[0] == "batch/v1 Job"):
            self.report.note(
                self.found[key].place,
                "under `objects` it runs whenever the cluster lacks it. As a module's `preUpgrade` or `postUpgrade` "
                "it would run once for each version.",
            )
        patches: dict[str, dict[str, Config]] = {}
        for key, ours in rendered.items():
            workload = next((self.found[each].manifest for each in modules.values() if each[1] == key[1]), None)
            patch = patch_for(plain(ours), wanted[key], workload) if key in wanted else {}
            patches.setdefault(ours["kind"], {})[key[1]] = patch
        config |= non_empty(objects=[with_references(wanted[key]) for key in others], patches=lift_patches(patches))
        self._verify(config, others)
        if abrupt := [
            name for name, each in config.get("modules", {}).items() if _stops_abruptly(each, wanted[modules[name]])
        ]:
            self.report.note(
                f"{self.name}: {', '.join(abrupt)}",
                "without a `preStop` hook a pod may drop requests as it stops, in this rollout as in any. "
                "Remove `drainSeconds: 0` to end that for the new ones.",
            )
        return config

    def _wanted(self) -> dict[Key, Manifest]:
        """The input, without what belongs to its former owner."""
        wanted = {key: copy.deepcopy(each.manifest) for key, each in self.found.items()}
        selected = _selected_labels(wanted.values())
        for manifest in wanted.values():
            for metadata in metadata_in(manifest):
                is_helms = dig(metadata, "labels", "heritage") == "Helm"
                older = {"chart", "heritage"} if is_helms else set()
                stale = {key for group in ("labels", "annotations") for key in metadata.get(group, ())}
                stale = {key for key in stale if key.startswith(_OF_THE_FORMER_OWNER) or is_our_mark(key)} | older
                drop_marks(metadata, (stale - (set() if metadata is manifest["metadata"] else selected)).__contains__)
            if template := template_of(manifest):
                for container in containers_of(template["spec"]):
                    settle_variables(container)
                if is_scaled(manifest, wanted):
                    manifest["spec"].pop("replicas", None)
        return wanted

    def _modules(self, wanted: Mapping[Key, Manifest]) -> dict[str, Key]:
        modules: dict[str, Key] = {}
        for key in (key for kind in WORKLOADS for key in wanted if key[0] == kind and key not in self._refused):
            name = fit_name(key[1], "cron") if key[1] in modules and wanted[key]["kind"] == "CronJob" else key[1]
            if name in modules or not accepted(StackSpec, {"modules": {name: {}}}):
                self._refused[key] = "no module can have its name"
            elif reason := obstacle(wanted[key], wanted):
                self._refused[key] = reason
            else:
                modules[name] = key
        return modules

    def _draft(self, workloads: Mapping[str, Manifest], wanted: Mapping[Key, Manifest]) -> Config:
        data = data_configs(workloads, wanted)
        modules = {name: with_data(module_config(name, each, wanted), data[name]) for name, each in workloads.items()}
        modules = copy.deepcopy(modules)  # lifting takes from them, and they share parts with the objects
        pods = [(template_of(each) or {})["spec"] for each in workloads.values()]
        pulls = [[each.get("name") for each in pod.get("imagePullSecrets", ())] for pod in pods]
        namespace = dig(wanted.get((_NAMESPACE, self.name)), "metadata") or {}
        config = non_empty(
            namespaceLabels=namespace.get("labels"),
            namespaceAnnotations=namespace.get("annotations"),
            images=non_empty(pullSecrets=pulls[0]) if pulls and pulls.count(pulls[0]) == len(pulls) else None,
        )
        config |= lift(list(modules.values()))
        if modules:
            containers = [container for pod in pods for container in containers_of(pod)]
            is_read_only = any(dig(each, "securityContext", "readOnlyRootFilesystem") for each in containers)
            is_served = any(module.get("http", False) is not False for module in modules.values())
            as_it_was = non_empty(
                groups={"stack": False},
                enableServiceLinks=any(pod.get("enableServiceLinks", True) for pod in pods) or None,
                drainSeconds=0 if is_served else None,
                writableTmp=False if is_read_only else None,
            )
            config["workloads"] = as_it_was | config.get("workloads", {})
        return accepted(StackSpec, config | non_empty(serviceAccounts=account_configs(self.name, wanted))) | non_empty(
            modules=modules
        )

    def _verify(self, config: Config, others: list[Key]) -> None:
        """Renders the result, and lists all in which it differs from the input."""
        rendered, errors = render_stack(self.name, config, self.vault)
        for each in errors:
            is_object = (
                each.path[2:3] == ("objects",) and len(each.path) > 3 and others[int(each.path[3])] in self.found
            )
            if is_object:
                found = self.found[others[int(each.path[3])]]
                self.report.gap(
                    found.place, f"{format_path(each.path[4:])}: {each.cause}", f"{found.kind}/{found.name}"
                )
            else:
                self.report.error(f"the config for {self.name}: {format_path(each.path[2:])}", each.cause, each.fix)
        if errors:
            return
        for names, changes in differences_of(self.found, rendered, self.vault).items():
            self.report.note(f"differs in {self.name}", "\n  ".join([names, *changes]))


def _stops_abruptly(module: Config, workload: Manifest) -> bool:
    main = (template_of(workload) or {})["spec"]["containers"][0]
    return module.get("http", False) is not False and not dig(main, "lifecycle", "preStop")


def _selected_labels(manifests: Iterable[Manifest]) -> set[str]:
    """The keys that any selector reads. Pods keep those."""
    keys: set[str] = set()
    for manifest in manifests:
        for path, part in places_in(manifest, lambda part: isinstance(part, str)):
            if len(path) > 1 and path[-2] in ("matchLabels", "selector"):
                keys.add(str(path[-1]))
            elif "matchExpressions" in path and path[-1] == "key":
                keys.add(part)
    return keys


def _with_secrets_placed(wanted: Mapping[Key, Manifest], rendered: Mapping[Key, Manifest]) -> dict[Key, Manifest]:
    """Points each withheld variable at a Secret. Gives the Secrets that containers outside our own keys need."""
    secrets = {}
    for key, manifest in wanted.items():
        template, ours = template_of(manifest), template_of(rendered[key]) if key in rendered else None
        placed = {
            (container["name"], entry["name"]): entry
            for container in (containers_of(ours["spec"]) if ours else ())
            for entry in container.get("env", ())
        }
        name, values = fit_name(key[1], manifest["kind"].lower(), "env"), {}
        for container in containers_of(template["spec"]) if template else ():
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
