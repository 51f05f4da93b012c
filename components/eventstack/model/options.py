"""The annotation that records a Kubernetes object's `protect` or `retain_on_delete` on the live object.

Pulumi tells no provider a resource's options, and forgets a retained resource. The annotation outlasts both.
"""

from eventstack.model.kubernetes.manifests import Manifest, annotation

ON_DELETE = "eventstack.dev/on-delete"
PROTECT, RETAIN = "protect", "retain"


def is_retained(live: Manifest) -> bool:
    return bool(annotation(live, ON_DELETE) == RETAIN)


def is_protected(live: Manifest) -> bool:
    return bool(annotation(live, ON_DELETE) == PROTECT)
