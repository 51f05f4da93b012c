"""The start of each of a stack's manifests."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify, new_object, non_empty
from eventstack.model.kubernetes.names import (
    MANAGED_BY,
    MODULE_LABEL,
    NAME_LABEL,
    STACK_LABEL,
    STEP_LABEL,
    find_metadata_error,
)
from eventstack.model.kubernetes.used_keys import keys_used_by, to_base64
from eventstack.model.kubernetes.workloads import pod_spec
from eventstack.model.merge import KubernetesObject, merge, without_nulls
from eventstack.model.opaque import Value, derive
from eventstack.model.problems import Findings, choose_from
from eventstack.stack.definition import Service, Stack
from eventstack.stack.spec.stack import Patch


def stack_labels(stack: Stack, module: str | None = None) -> dict[str, str]:
    """They keep the first names, so that a selector finds a renamed module's old pods beside its new ones."""
    return (
        {STACK_LABEL: stack.name, MODULE_LABEL: stack.lineage.first(module).name}
        if module
        else {STACK_LABEL: stack.name}
    )


def layout(stack: Stack) -> str:
    return "light" if stack.spec.light else "separate"


def pod_selector(stack: Stack, service: Service) -> dict[str, str]:
    """By default the name of the Deployment that runs the service."""
    return {NAME_LABEL: stack.name} if stack.spec.light else service.spec.selector or {NAME_LABEL: service.workload}


def stack_object(
    stack: Stack,
    api_version: str,
    kind: str,
    name: str,
    module: str | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    **rest: Any,
) -> Manifest:
    identity = ObjectId(api_version, kind, stack.namespace, name)
    return new_object(identity, labels={**(labels or {}), **stack_labels(stack, module)}, **rest)


_RBAC = "rbac.authorization.k8s.io"


def plan_accounts(stack: Stack) -> Iterator[Manifest]:
    for name, account in sorted(stack.spec.service_accounts.items()):
        yield stack_object(stack, "v1", "ServiceAccount", name, annotations=account.annotations)
        if account.rules:
            rules = [non_empty(**rule.model_dump(mode="json", by_alias=True)) for rule in account.rules]
            yield stack_object(stack, f"{_RBAC}/v1", "Role", name, rules=rules)
            role = {"apiGroup": _RBAC, "kind": "Role", "name": name}
            subject = {"kind": "ServiceAccount", "name": name, "namespace": stack.namespace}
            yield stack_object(stack, f"{_RBAC}/v1", "RoleBinding", name, roleRef=role, subjects=[subject])


@dataclass
class Patcher:
    patches: Sequence[Patch]
    findings: Findings
    _applied: set[int] = field(default_factory=set)
    _names: dict[str, set[str]] = field(default_factory=dict)

    def __call__(self, manifest: Manifest) -> Manifest:
        metadata = manifest["metadata"]
        names = {metadata["name"], metadata["labels"].get(STEP_LABEL, metadata["name"])}
        self._names.setdefault(manifest["kind"], set()).update(names)
        for index, patch in enumerate(self.patches):
            if patch.kind != manifest["kind"] or (patch.name is not None and patch.name not in names):
                continue
            self._applied.add(index)
            patched = without_nulls(merge(manifest, patch.patch, KubernetesObject))
            if fault := _fault(manifest, patched):
                self.findings.at(index, "patch").error(*fault)
            else:
                manifest = patched
        return manifest

    def report_unused(self) -> None:
        """A warning, since a patch in the defaults need not suit every stack, nor both modes."""
        for index, patch in enumerate(self.patches):
            if index not in self._applied:
                wrong, known = (patch.name, self._names.get(patch.kind))
                fix = choose_from(wrong, known) if wrong and known else choose_from(patch.kind, self._names)
                self.findings.at(index).warn("this patch matches no object", fix)


def _fault(manifest: Manifest, patched: Manifest) -> tuple[str, str] | None:
    try:
        if identify(patched) != identify(manifest):
            return "a patch cannot change an object's kind, name or namespace", "Remove that part."
        if mistake := find_metadata_error(patched):
            return f"this patch breaks {identify(manifest)}: {mistake}".rstrip("."), ""
        if manifest["kind"] in ("Deployment", "StatefulSet", "Job", "CronJob"):
            pod = pod_spec(patched)
            keys_used_by(patched)
            if unknown := [each["name"] for each in pod["containers"] if "image" not in each]:
                known = [each["name"] for each in pod["containers"] if "image" in each]
                return f"{identify(manifest)} has no container `{unknown[0]}`", choose_from(unknown[0], known)
    except (KeyError, TypeError, AttributeError):
        return f"this patch breaks the shape of {identify(manifest)}", "Compare it with `eventstack render`."
    return None


def extra_objects(stack: Stack, manifests: Iterable[Manifest]) -> list[Manifest]:
    objects = []
    for manifest in manifests:
        metadata = {"namespace": stack.namespace, **manifest["metadata"]}
        metadata["labels"] = {**MANAGED_BY, **(metadata.get("labels") or {})}
        placed = {**manifest, "metadata": metadata}
        if manifest["kind"] == "Secret" and "stringData" in manifest:
            placed["data"] = {**(manifest.get("data") or {}), **encoded(placed.pop("stringData"))}
        objects.append(placed)
    return objects


def encoded(values: Mapping[str, Value]) -> dict[str, Value]:
    return {key: derive(to_base64, values[key]) for key in sorted(values)}
