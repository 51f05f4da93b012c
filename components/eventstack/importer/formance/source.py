"""One Stack's objects and Settings, with the operator's rules for its secrets, its versions and its broker's mode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eventstack.broker.spec import BY_SERVICE, BY_STACK
from eventstack.formance.catalog import CATALOG, VERSION_SETS
from eventstack.formance.crds import MODULE_KINDS, SecretKeyFields
from eventstack.importer.formance.objects import OperatorObject
from eventstack.importer.formance.settings import Setting, StackSettings
from eventstack.importer.output import Config, ImportLog, Vault
from eventstack.model.versions import at_least

_SHARED_WITH = "formance.com/stack"
_SHARED_AS = "formance.com/referenced-by-name"
_FIRST_BY_STACK = "v2.0.0-rc.27"


def pruned(**entries: Any) -> Config:
    """Drops what is unset or empty, at any depth. Below the top, empty text stays: it may be a label's value."""
    return _without_empty({key: value for key, value in entries.items() if value != ""})


def _without_empty(mapping: Config) -> Config:
    cleaned = {key: _without_empty(value) if isinstance(value, dict) else value for key, value in mapping.items()}
    return {key: value for key, value in cleaned.items() if value not in (None, {}, [])}


@dataclass(frozen=True)
class StackSource:
    stack: OperatorObject
    resources: Sequence[OperatorObject]
    """These are the objects of this stack, and those that belong to no stack."""
    settings: StackSettings
    vault: Vault
    log: ImportLog
    secret_namespace: str | None

    @property
    def name(self) -> str:
        return self.stack.name

    @property
    def modules(self) -> dict[str, OperatorObject]:
        return {kind.lower(): each for kind in MODULE_KINDS for each in self.of_kind(kind)}

    def of_kind(self, kind: str) -> list[OperatorObject]:
        return sorted((each for each in self.resources if each.kind == kind), key=lambda each: each.name)

    def keep_secret(self, origin: Setting | OperatorObject, title: str, value: str) -> Config:
        is_shared = isinstance(origin, Setting) and origin.is_for_all_stacks
        return self.vault.keep(f"{'formance' if is_shared else self.name} {title}", value)

    def keep_variable_secret(self, origin: Setting | OperatorObject, title: str, value: str) -> Config:
        """Keeps a secret that the operator writes into a pod's spec, where Kubernetes reads `$$` as `$`."""
        if "$$" in value:
            self.log.note(origin.place, f"each `$$` in the {title} became `$`, as it does in the operator's pods.")
        return self.keep_secret(origin, title, value.replace("$$", "$"))

    def find_shared(self, kind: str, name: str) -> OperatorObject | None:
        """Finds the Secret or ServiceAccount that the operator would copy into the namespace, or else the one there."""
        labelled = [
            each
            for each in self.of_kind(kind)
            if each.metadata.labels.get(_SHARED_WITH) in (self.name, "any")
            and each.metadata.annotations.get(_SHARED_AS, each.name) == name
        ]
        if len(labelled) > 1:
            self.log.error(labelled[0].place, f"{labelled[1].place} is shared as `{name}` too", "Remove one.")
        local = [each for each in self.of_kind(kind) if (each.metadata.namespace, each.name) == (self.name, name)]
        return next(iter(labelled or local), None)

    def secret_reference(self, name: str, key: str) -> Config:
        found = self.find_shared("Secret", name)
        namespace = (found and found.metadata.namespace) or self.secret_namespace
        if namespace is None:
            self.log.note(
                self.stack.place,
                f"the input does not say where the Secret `{name}` is, so it is expected in the namespace {self.name}. "
                "If the operator copies it from another, add it to the input or use `--secret-namespace`.",
            )
        return pruned(
            secret=found.name if found else name, key=key, namespace=None if namespace == self.name else namespace
        )

    def secret_or_inline(
        self, origin: OperatorObject, title: str, reference: SecretKeyFields | None, value: str
    ) -> Config | None:
        if reference is not None and value:
            self.log.error(origin.place, f"the {title} is given both inline and as a Secret", "Keep one.")
        if reference is not None:
            return self.secret_reference(reference.name, reference.key)
        keep = self.keep_secret if origin.kind == "AuthClient" else self.keep_variable_secret
        return keep(origin, title, value) if value else None


def _listed_versions(source: StackSource) -> Mapping[str, str]:
    name = source.stack.spec.versions_from_file
    if not name or source.stack.spec.version:
        return {}
    if found := next((each for each in source.of_kind("Versions") if each.name == name), None):
        return dict(found.spec)
    if name in VERSION_SETS:
        source.log.note(
            source.stack.place,
            f"the Versions `{name}` is not in the input, so Eventstack's set of that name is used. It may be newer.",
        )
    return VERSION_SETS.get(name, {})


def module_versions(source: StackSource) -> dict[str, str]:
    """Takes the module's own version, then the stack's, then the one in its Versions."""
    listed, versions = _listed_versions(source), {}
    for name, module in source.modules.items():
        versions[name] = module.spec.version or source.stack.spec.version or listed.get(name, "")
        if not versions[name]:
            file = source.stack.spec.versions_from_file
            fix = f"Add to the input the Versions `{file}` with `{name}` in it" if file else "Give the Stack a version"
            source.log.error(module.place, "the module has no version", f"{fix}, or set `spec.version`.")
    return versions


def nearest_version_set(source: StackSource, versions: Mapping[str, str]) -> str | None:
    """Finds the set that leaves the fewest versions to write out. The Stack's own wins a tie, then the newest."""

    def shared(name: str) -> int:
        return sum(VERSION_SETS[name].get(module) == version for module, version in versions.items())

    best = max(VERSION_SETS, key=lambda name: (shared(name), name == source.stack.spec.versions_from_file, name))
    return best if shared(best) else None


def broker_mode(source: StackSource, versions: Mapping[str, str], is_kafka: bool) -> str | None:
    """Returns None where Eventstack finds the operator's mode by itself, from the streams or the versions."""
    if recorded := next((each.status.mode for each in source.of_kind("Broker") if each.status.mode), None):
        return recorded

    def mode_for(chosen: Mapping[str, str]) -> str:
        counted = (version for name, version in chosen.items() if name in CATALOG.broker_mode_modules)
        return BY_STACK if all(at_least(version, _FIRST_BY_STACK) for version in counted) else BY_SERVICE

    # The operator looks only at the stack's version or its Versions, not at a module's own.
    operators = mode_for(dict.fromkeys(CATALOG.modules, source.stack.spec.version) | dict(_listed_versions(source)))
    if is_kafka:
        source.log.note(
            source.stack.place,
            f"the input has no Broker with a status, so the topics are named as in {operators}. "
            "If the stack has ever run a version below v2.0.0-rc.27, add its Broker to the input.",
        )
    return operators if operators == BY_SERVICE or (is_kafka and mode_for(versions) != operators) else None
