"""The marks on what a Run has stopped, and what they tell a later preview."""

from collections import defaultdict
from collections.abc import Iterable

from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.wording import listed
from eventstack.stack.labels import MODULE

STOPPED_AT = "eventstack.dev/stopped-at-replicas"
STOPPED_FOR = "eventstack.dev/stopped-for"
SUSPENDED = "eventstack.dev/suspended-for-migration"


def _mark(live: Manifest, key: str) -> str | None:
    mark: str | None = dig(live, "metadata", "annotations", key)
    return mark


def held_field(live: Manifest) -> str | None:
    """The field of its `spec` by which a Run still holds it."""
    if _mark(live, STOPPED_AT) is not None and dig(live, "spec", "replicas") == 0:
        return "replicas"
    return "suspend" if _mark(live, SUSPENDED) and dig(live, "spec", "suspend") else None


def downtime(workloads: Iterable[Manifest]) -> list[str]:
    """A sentence for each module whose pods are stopped."""
    stopped: dict[tuple[str, str], list[str]] = defaultdict(list)
    for live in (each for each in workloads if held_field(each) == "replicas"):
        name = live["metadata"]["name"]
        module = dig(live, "metadata", "labels", MODULE) or name
        stopped[module, _mark(live, STOPPED_FOR) or "an upgrade"].append(name)
    return [
        f"{module} is down: an `up` stopped the pods of {listed(sorted(names))} for {purpose}, and has not finished"
        for (module, purpose), names in sorted(stopped.items())
    ]
