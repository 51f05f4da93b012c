"""The start of each of a stack's manifests."""

from collections.abc import Mapping
from typing import Any

from eventstack.model.kubernetes.manifests import Manifest, ObjectId, new_object
from eventstack.stack.definition import Service, Stack
from eventstack.stack.labels import MODULE, NAME, STACK


def stack_labels(stack: Stack, module: str | None = None) -> dict[str, str]:
    """They keep the first names, so that a selector finds a renamed module's old pods beside its new ones."""
    return {STACK: stack.name, MODULE: stack.lineage.first(module).name} if module else {STACK: stack.name}


def layout(stack: Stack) -> str:
    return "light" if stack.spec.light else "separate"


def pod_selector(stack: Stack, service: Service) -> dict[str, str]:
    """By default the name of the Deployment that runs the service."""
    return {NAME: stack.name} if stack.spec.light else service.spec.selector or {NAME: service.workload}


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
