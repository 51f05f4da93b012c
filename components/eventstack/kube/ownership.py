"""Tells whose a live object is. Only this module reads the owner mark."""

from eventstack.core.differences import dig
from eventstack.core.owner import is_same_owner
from eventstack.core.problems import Findings
from eventstack.kube.manifests import Manifest, annotation, identify
from eventstack.kube.names import OWNER


def owner_of(live: Manifest) -> str | None:
    mark: str | None = annotation(live, OWNER)
    return mark


def is_ours(live: Manifest | None, owner: str) -> bool:
    return live is not None and is_same_owner(owner_of(live), owner)


def rival(live: Manifest, owner: str) -> str | None:
    """The owner that its mark names, if that is another."""
    return None if is_ours(live, owner) else owner_of(live)


def refuse_foreign(live: Manifest, owner: str, findings: Findings) -> None:
    if is_ours(live, owner):
        return
    identity, controllers = identify(live), live["metadata"].get("ownerReferences") or ()
    if other := owner_of(live):
        findings.error(
            f"{identity} belongs to {other}",
            "Remove it there and deploy that first, or choose another name or namespace.",
        )
    elif controllers:
        controller = controllers[0]
        findings.error(
            f"{identity} belongs to the {controller['kind']} `{controller['name']}` ({controller['apiVersion']}), "
            "whose operator would fight over it and delete it with that object",
            "Eventstack does not take over an operator's objects: deploy to another namespace, or remove them first.",
        )
    else:
        findings.error(
            f"{identity} already exists, and Eventstack did not make it",
            "Delete it, or choose another name or namespace.",
        )


def warn_of_owners(live: Manifest, findings: Findings, wanted: Manifest | None = None) -> None:
    """Names each object that has become an owner of one that we use. Kubernetes deletes it with them."""
    declared = dig(wanted, "metadata", "ownerReferences")
    for other in () if declared else live["metadata"].get("ownerReferences") or ():
        what = "the namespace and all that is in it" if live["kind"] == "Namespace" else "it"
        findings.warn(
            f"{identify(live)} is owned by the {other['kind']} `{other['name']}` ({other['apiVersion']}). "
            f"Deleting that deletes {what}" + (", and its controller may undo `up`" if other.get("controller") else ""),
            "Unless this is meant, have that controller let go, and remove `metadata.ownerReferences`.",
        )
