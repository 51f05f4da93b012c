"""The operator's own objects for one stack: finds them, pauses them, and plans their removal."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from eventstack.adoption.ending import Ending, leaves_first, owners_of
from eventstack.adoption.former import former_of
from eventstack.formance.crds import API_VERSION
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation, identify

if TYPE_CHECKING:
    from eventstack.clients.kubernetes.cluster import Cluster

POLICIES = ("default-deny-ingress", "allow-gateway-ingress", "allow-from-gateway")
"""Even for a paused Stack, the operator rewrites or deletes the NetworkPolicies of these names."""
_SKIP = "formance.com/skip"
_PAUSED_BY = "eventstack.dev/paused-by"
_AGENT = "formance.com/created-by-agent"
_SHARED_KINDS = ("Stack", "Settings", "Versions")
_PASSIVE = ("Secret", "ConfigMap", "ServiceAccount")


def stand_in_name(policy: str) -> str:
    return f"eventstack-{policy}"


def find_stack(cluster: "Cluster", name: str) -> Manifest | None:
    """Its name is its namespace's too."""
    return cluster.get(ObjectId(API_VERSION, "Stack", None, name))


def of_stack(cluster: "Cluster", kind: str, stack: str) -> list[Manifest]:
    return [each for each in cluster.select(API_VERSION, kind, None) if dig(each, "spec", "stack") == stack]


def is_paused(stack: Manifest) -> bool:
    return bool(annotation(stack, _SKIP) == "true")


def is_paused_by_us(stack: Manifest | None) -> bool:
    return stack is not None and annotation(stack, _PAUSED_BY) is not None


def pause(cluster: "Cluster", name: str, owner: str) -> None:
    if (stack := find_stack(cluster, name)) and not is_paused(stack):
        cluster.patch(identify(stack), {"metadata": {"annotations": {_SKIP: "true", _PAUSED_BY: owner}}})


def resume(cluster: "Cluster", name: str) -> None:
    """A Stack that someone else had paused stays so."""
    if (stack := find_stack(cluster, name)) and is_paused_by_us(stack):
        cluster.patch(identify(stack), {"metadata": {"annotations": {_SKIP: None, _PAUSED_BY: None}}})


def still_reconciled(cluster: "Cluster", name: str) -> list[str]:
    """The kinds of the modules whose last round was not skipped."""
    return [
        kind
        for kind in dig(find_stack(cluster, name), "status", "modules") or ()
        for module in of_stack(cluster, kind, name)
        for condition in dig(module, "status", "conditions") or ()
        if condition["type"] == "ReconciledWithStack" and condition.get("reason") != "Skipped"
    ]


def hindrances(cluster: "Cluster", stack: Manifest) -> Iterator[tuple[str, str]]:
    """Why a pause would not hold, each with its fix."""
    name = stack["metadata"]["name"]
    if "deletionTimestamp" in stack["metadata"]:
        yield f"the Stack {name} is being deleted, and its clean-up cannot be paused", "Wait until it is gone."
    if _AGENT in (stack["metadata"].get("labels") or {}):
        yield (
            f"Formance's agent keeps the Stack {name}, and for such a Stack the operator takes the namespace back",
            f"Disconnect the agent from it, then run `kubectl label stacks.formance.com {name} {_AGENT}-`.",
        )
    for job in cluster.select("batch/v1", "Job", name):
        if former_of(job).api_version == API_VERSION and not _has_ended(job):
            yield f"the operator's {identify(job)} has not ended", "Wait for it, or delete it if it is stuck."


def ending(cluster: "Cluster", name: str, contents: list[Manifest]) -> Ending:
    """`contents` are the namespace and all that is in it."""
    stack = find_stack(cluster, name)
    kinds = (kind for kind in cluster.resources(API_VERSION) if kind not in _SHARED_KINDS)
    records = leaves_first([each for kind in kinds for each in of_stack(cluster, kind, name)])
    # Only the Stack tells which Versions it used. Its Settings go last, since some of them hold a clean-up back.
    records += [*_own_versions(cluster, stack), stack] if stack else []
    settings = cluster.select(API_VERSION, "Settings", None)
    records += (each for each in settings if set(dig(each, "spec", "stacks") or ()) == {name})
    result, going = Ending(records), {each["metadata"]["uid"] for each in records}
    if stack and not is_paused(stack):
        result.obstacles.append(f"the operator is not paused for the Stack {name}. Run `pulumi up` with `adopt: true`.")
    policies = {each["metadata"]["name"] for each in contents if each["kind"] == "NetworkPolicy"}
    for each in (each for each in contents if owners_of(each) & going):
        identity = identify(each)
        has_stand_in = identity.kind == "NetworkPolicy" and stand_in_name(identity.name) in policies
        if identity.kind in _PASSIVE:
            result.released.append(each)
        elif has_stand_in or (identity.kind == "Job" and _has_ended(cluster.get(identity))):
            result.collected.append(each)
        else:
            result.obstacles.append(
                f"{identity} still belongs to {former_of(each)}, and would be deleted with it. "
                "Add it to the config and run `pulumi up` with `adopt: true`, or delete it."
            )
    return result


def _own_versions(cluster: "Cluster", stack: Manifest) -> list[Manifest]:
    """None that a tool has installed: the operator's chart brings a set for stacks that are yet to be made."""
    name = dig(stack, "spec", "versionsFromFile")
    users = [
        each for each in cluster.select(API_VERSION, "Stack", None) if dig(each, "spec", "versionsFromFile") == name
    ]
    found = cluster.get(ObjectId(API_VERSION, "Versions", None, name)) if name and len(users) == 1 else None
    return [found] if found and former_of(found).sort in ("kubectl", "other") else []


def _has_ended(job: Manifest | None) -> bool:
    conditions = dig(job, "status", "conditions") or ()
    return job is None or any(
        each["type"] in ("Complete", "Failed") and each["status"] == "True" for each in conditions
    )
