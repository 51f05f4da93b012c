"""One stack's objects, and the places where its secrets go."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eventstack.formance.crds import MODULE_KINDS, SecretKeyFields
from eventstack.importer.formance.objects import Resource
from eventstack.importer.formance.settings import Setting, Settings
from eventstack.importer.report import Report
from eventstack.importer.vault import Vault

Config = dict[str, Any]

_FOR_STACK = "formance.com/stack"
_RENAMED = "formance.com/referenced-by-name"


def pruned(**entries: Any) -> Config:
    """Without what is unset or empty. Further down, empty text stays: it may be the value of a label."""
    return _without_empty({key: value for key, value in entries.items() if value != ""})


def _without_empty(mapping: Config) -> Config:
    cleaned = {key: _without_empty(value) if isinstance(value, dict) else value for key, value in mapping.items()}
    return {key: value for key, value in cleaned.items() if value not in (None, {}, [])}


@dataclass(frozen=True)
class Source:
    stack: Resource
    resources: Sequence[Resource]
    """Those of this stack, and those that belong to none."""
    settings: Settings
    vault: Vault
    report: Report
    secret_namespace: str | None

    @property
    def name(self) -> str:
        return self.stack.name

    @property
    def modules(self) -> dict[str, Resource]:
        return {kind.lower(): each for kind in MODULE_KINDS for each in self.all(kind)}

    def all(self, kind: str) -> list[Resource]:
        return sorted((each for each in self.resources if each.kind == kind), key=lambda each: each.name)

    def inline(self, origin: Setting | Resource, title: str, value: str) -> Config:
        is_shared = isinstance(origin, Setting) and origin.is_for_all_stacks
        return self.vault.keep(f"{'formance' if is_shared else self.name} {title}", value)

    def inline_variable(self, origin: Setting | Resource, title: str, value: str) -> Config:
        """For a secret that the operator writes into a pod's spec, where Kubernetes reads `$$` as `$`."""
        if "$$" in value:
            self.report.note(origin.place, f"each `$$` in the {title} became `$`, as it does in the operator's pods.")
        return self.inline(origin, title, value.replace("$$", "$"))

    def shared(self, kind: str, name: str) -> Resource | None:
        """The Secret or ServiceAccount that the operator would copy into the namespace, or else the one there."""
        labelled = [
            each
            for each in self.all(kind)
            if each.metadata.labels.get(_FOR_STACK) in (self.name, "any")
            and each.metadata.annotations.get(_RENAMED, each.name) == name
        ]
        if len(labelled) > 1:
            self.report.error(labelled[0].place, f"{labelled[1].place} is shared as `{name}` too", "Remove one.")
        local = [each for each in self.all(kind) if (each.metadata.namespace, each.name) == (self.name, name)]
        return next(iter(labelled or local), None)

    def secret(self, name: str, key: str) -> Config:
        found = self.shared("Secret", name)
        namespace = (found and found.metadata.namespace) or self.secret_namespace
        if namespace is None:
            self.report.note(
                self.stack.place,
                f"the input does not say where the Secret `{name}` is, so it is expected in the namespace {self.name}. "
                "If the operator copies it from another, add it to the input or use `--secret-namespace`.",
            )
        return pruned(
            secret=found.name if found else name, key=key, namespace=None if namespace == self.name else namespace
        )

    def secret_or_inline(
        self, origin: Resource, title: str, reference: SecretKeyFields | None, value: str
    ) -> Config | None:
        if reference is not None and value:
            self.report.error(origin.place, f"the {title} is given both inline and as a Secret", "Keep one.")
        if reference is not None:
            return self.secret(reference.name, reference.key)
        keep = self.inline if origin.kind == "AuthClient" else self.inline_variable
        return keep(origin, title, value) if value else None
