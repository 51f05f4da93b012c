"""Tells whose a live Kubernetes object is, and whether we may delete it. Only this module reads the owner mark."""

from collections.abc import Iterable

from eventstack.model.adoption import ADOPTED_FROM, ADOPTING, ORIGINAL_OWNER
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, annotation, identify
from eventstack.model.kubernetes.names import OWNER
from eventstack.model.owner import Owner, is_same_owner
from eventstack.model.problems import Findings

ON_DELETE = "eventstack.dev/on-delete"
"""This annotation records an object's `protect` or `retain_on_delete`, since Pulumi tells no provider an option."""
PROTECT, RETAIN = "protect", "retain"


def is_retained(live: Manifest) -> bool:
    return bool(annotation(live, ON_DELETE) == RETAIN)


def is_protected(live: Manifest) -> bool:
    return bool(annotation(live, ON_DELETE) == PROTECT)


def owner_of(live: Manifest) -> str | None:
    mark: str | None = annotation(live, OWNER)
    return mark


def is_ours(live: Manifest | None, owner: Owner) -> bool:
    return live is not None and is_same_owner(owner_of(live), owner)


def other_owner_of(live: Manifest, owner: Owner) -> str | None:
    """Returns the owner that the object's mark names, unless that is us."""
    return None if is_ours(live, owner) else owner_of(live)


def may_be_our_original(secret: Manifest, owner: Owner) -> bool:
    """A stack may have saved it under an earlier name."""
    stack = "/StackComponent/"
    return is_ours(secret, owner) or (stack in owner and stack in (owner_of(secret) or ""))


def former_owner_records(secrets: Iterable[Manifest], owner: Owner) -> list[str]:
    """Reads the former owners from the Secrets that hold the originals of an open takeover."""
    return [annotation(secret, ORIGINAL_OWNER) for secret in secrets if may_be_our_original(secret, owner)]


def is_partly_adopted(live: Manifest, owner: Owner) -> bool:
    """Tells whether a run adopted the object and then did not get to its end."""
    return is_ours(live, owner) and annotation(live, ADOPTING) is not None


def is_taken_back(live: Manifest, wanted: Manifest | None, *, adopts: bool) -> bool:
    """Tells whether another controller has become the owner of an object with our mark, so that it counts as foreign.

    If the object was never adopted and `adopt` is off, a new owner only earns a warning.
    """
    owners = _undeclared_owners(live, wanted)
    if annotation(live, ADOPTED_FROM):
        return bool(owners)
    return adopts and any(owner.get("controller") for owner in owners)


def warn_of_owners(live: Manifest, findings: Findings, wanted: Manifest | None = None) -> None:
    """Kubernetes deletes an object together with its owners, so the user should know of each."""
    what = "the namespace and all that is in it" if live["kind"] == "Namespace" else "it"
    for other in _undeclared_owners(live, wanted):
        findings.warn(
            f"{identify(live)} is owned by the {other['kind']} `{other['name']}` ({other['apiVersion']}). "
            f"Deleting that deletes {what}" + (", and its controller may undo `up`" if other.get("controller") else ""),
            "Unless this is meant, have that controller let go, and remove `metadata.ownerReferences`.",
        )


def _undeclared_owners(live: Manifest, wanted: Manifest | None) -> list[Manifest]:
    return [] if dig(wanted, "metadata", "ownerReferences") else live["metadata"].get("ownerReferences") or []
