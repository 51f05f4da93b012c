"""Tells whose a live Kubernetes object is. Only this module reads the owner mark."""

from collections.abc import Iterable

from eventstack.adoption.former import Former, Record, former_of, in_words, record_of
from eventstack.model.adoption import (
    ADOPTED_FROM,
    ADOPTING,
    APPLIED_ON_ADOPTION,
    HOW_TO_END,
    ORIGINAL_OWNER,
    AdoptionProgress,
)
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, annotation, identify
from eventstack.model.kubernetes.names import OWNER
from eventstack.model.owner import is_same_owner, rename_hint
from eventstack.model.problems import Findings


def owner_of(live: Manifest) -> str | None:
    mark: str | None = annotation(live, OWNER)
    return mark


def is_ours(live: Manifest | None, owner: str) -> bool:
    return live is not None and is_same_owner(owner_of(live), owner)


def other_owner_of(live: Manifest, owner: str) -> str | None:
    """Returns the owner that the object's mark names, unless that is us."""
    return None if is_ours(live, owner) else owner_of(live)


def is_our_original(secret: Manifest, owner: str) -> bool:
    """A namespace has only one stack, so a stack also owns the originals that it saved under an earlier name."""
    stack = "/StackComponent/"
    return is_ours(secret, owner) or (stack in owner and stack in (owner_of(secret) or ""))


def former_owner_records(secrets: Iterable[Manifest], owner: str) -> list[str]:
    """Reads the former owners from the Secrets that hold the originals of an open takeover."""
    return [annotation(secret, ORIGINAL_OWNER) for secret in secrets if is_our_original(secret, owner)]


def is_partly_adopted(live: Manifest, owner: str) -> bool:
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


def taking_of(
    live: Manifest, wanted: Manifest | None, owner: str, findings: Findings, *, adopts: bool
) -> AdoptionProgress | None:
    """Decides what becomes of an object that has a planned name. None if it is ours already, or is refused."""
    identity = identify(live)
    if other := other_owner_of(live, owner):
        findings.error(
            f"{identity} belongs to {other}",
            f"Remove it there and deploy that first, or choose another name or namespace.{rename_hint(other, owner)}",
        )
    elif is_ours(live, owner) and not is_taken_back(live, wanted, adopts=adopts):
        if record := record_of(live):
            findings.warn(f"the takeover from {in_words([record.former])} is open", HOW_TO_END)
        if is_partly_adopted(live, owner):
            former = (record or Record(Former("other"))).former
            return AdoptionProgress(former, is_begun=True, is_applied=annotation(live, APPLIED_ON_ADOPTION) is not None)
    elif not adopts:
        former = former_of(live)
        cause = f"already exists, and Eventstack did not make it: it is from {former}"
        if former.sort == "operator":
            cause = f"belongs to {former}, whose operator would fight over it and delete it with that object"
        findings.error(
            f"{identity} {cause}", "To take it over as it runs, set `adopt: true`. Or choose another name or namespace."
        )
    elif "deletionTimestamp" in live["metadata"]:
        findings.error(f"{identity} is being deleted, so it cannot be taken over", "Wait until it is gone.")
    else:
        return AdoptionProgress(former_of(live))
    return None
