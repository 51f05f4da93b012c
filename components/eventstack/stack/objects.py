"""Labels a stack's objects, plans those that belong to no module, and applies the user's patches."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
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
from eventstack.stack.definition import Module, Service, Stack
from eventstack.stack.spec.stack import Patch

_RBAC = "rbac.authorization.k8s.io"


def stack_labels(stack: Stack, module: str | None = None) -> dict[str, str]:
    """The labels have the data names, which never change, so that a selector finds all the pods of a module."""
    data_name = module and stack.declarations[module].data_name
    return {STACK_LABEL: stack.name, MODULE_LABEL: data_name} if data_name else {STACK_LABEL: stack.name}


def pod_selector(stack: Stack, service: Service) -> dict[str, str]:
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
    own = stack.declarations[module].spec.object_labels if module else {}
    return new_object(identity, labels={**own, **(labels or {}), **stack_labels(stack, module)}, **rest)


def namespace_object(stack: Stack) -> Manifest:
    identity, labels = ObjectId("v1", "Namespace", None, stack.namespace), stack.spec.namespace_labels
    return new_object(identity, labels=labels | stack_labels(stack), annotations=stack.spec.namespace_annotations)


def plan_accounts(stack: Stack) -> Iterator[Manifest]:
    for name, account in sorted(stack.spec.service_accounts.items()):
        make = partial(stack_object, stack, name=name, labels=account.labels)
        token = non_empty(automountServiceAccountToken=account.automount_service_account_token)
        yield make("v1", "ServiceAccount", annotations=account.annotations, **token)
        if account.rules:
            rules = [non_empty(**rule.model_dump(mode="json", by_alias=True)) for rule in account.rules]
            yield make(f"{_RBAC}/v1", "Role", rules=rules)
            role = {"apiGroup": _RBAC, "kind": "Role", "name": name}
            subject = {"kind": "ServiceAccount", "name": name, "namespace": stack.namespace}
            yield make(f"{_RBAC}/v1", "RoleBinding", roleRef=role, subjects=[subject])


@dataclass
class Patcher:
    """Applies a stack's `patches` to each manifest that it is called with."""

    patches: Sequence[Patch]
    findings: Findings
    _applied: set[int] = field(default_factory=set)
    _names: dict[str, set[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._indexes: dict[tuple[str, str | None], list[int]] = defaultdict(list)
        for index, patch in enumerate(self.patches):
            self._indexes[patch.kind, patch.name].append(index)

    def __call__(self, manifest: Manifest, *, by_name_only: bool = False) -> Manifest:
        metadata = manifest["metadata"]
        names = {metadata["name"], metadata["labels"].get(STEP_LABEL, metadata["name"])}
        self._names.setdefault(manifest["kind"], set()).update(names)
        keys = names if by_name_only else {None, *names}
        for index in sorted(each for name in keys for each in self._indexes[manifest["kind"], name]):
            self._applied.add(index)
            patched = without_nulls(merge(manifest, self.patches[index].patch, KubernetesObject))
            if error := _find_patch_error(manifest, patched):
                self.findings.at(index, "patch").error(*error)
            else:
                manifest = patched
        return manifest

    def each(self, manifests: Iterable[Manifest]) -> list[Manifest]:
        return list(map(self, manifests))

    def report_unused(self) -> None:
        """This only warns, since a patch in the defaults need not suit every stack, nor both modes."""
        for index, patch in enumerate(self.patches):
            if index not in self._applied:
                wrong, known = (patch.name, self._names.get(patch.kind))
                fix = choose_from(wrong, known) if wrong and known else choose_from(patch.kind, self._names)
                self.findings.at(index).warn("this patch matches no object", fix)


def _find_patch_error(manifest: Manifest, patched: Manifest) -> tuple[str, str] | None:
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


def plan_extra_objects(stack: Stack, modules: Mapping[str, Module], from_files: Iterable[Manifest]) -> list[Manifest]:
    own = chain(stack.spec.objects, from_files, *(module.spec.objects for module in modules.values()))
    return [placed(stack, manifest) for manifest in own]


def placed(stack: Stack, manifest: Manifest) -> Manifest:
    """Places one of the user's own objects, or one of a chart, in the stack's namespace."""
    metadata = {"namespace": stack.namespace, **manifest["metadata"]}
    metadata["labels"] = {**MANAGED_BY, **(metadata.get("labels") or {})}
    result = {**manifest, "metadata": metadata}
    if manifest["kind"] == "Secret" and "stringData" in manifest:
        result["data"] = {**(manifest.get("data") or {}), **encoded(result.pop("stringData"))}
    return result


def encoded(values: Mapping[str, Value]) -> dict[str, Value]:
    return {key: derive(to_base64, values[key]) for key in sorted(values)}
