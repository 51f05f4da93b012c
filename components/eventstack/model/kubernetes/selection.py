"""Picks among objects that are already listed, by labels or by owner."""

from collections.abc import Iterable, Mapping

from eventstack.model.kubernetes.manifests import Manifest


def has_labels(labelled: Manifest, labels: Mapping[str, str]) -> bool:
    return labels.items() <= (labelled.get("metadata", {}).get("labels") or {}).items()


def controlled_by(owners: Iterable[Manifest], candidates: Iterable[Manifest]) -> list[Manifest]:
    uids = {owner["metadata"]["uid"] for owner in owners}
    return [
        each
        for each in candidates
        if any(owner["uid"] in uids for owner in each["metadata"].get("ownerReferences", ()))
    ]
