"""Service accounts, and what each may do in the stack's namespace."""

from collections.abc import Iterator

from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.stack.definition import Stack
from eventstack.stack.plan.objects import stack_object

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
