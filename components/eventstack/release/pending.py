"""Tells repairs from all else in a preview of the deployed commit. What is in doubt is no repair."""

from collections.abc import Callable

from eventstack.model.changes import Change
from eventstack.model.differences import SECRET
from eventstack.model.kind import ForeignKind
from eventstack.model.sensitive import places_in
from eventstack.review.model import Review

_ANY = ((),)
_FOLLOWING: dict[tuple[str, str], tuple[tuple[str, ...], ...]] = {
    ("DaprService", "Adoption"): _ANY,
    ("DaprService", "Keeper"): _ANY,
    ("DaprService", "Service"): _ANY,
    ("EmqxListener", "EndpointSlice"): _ANY,
    ("EmqxListener", "Endpoints"): _ANY,
    ("EmqxListener", "Keeper"): _ANY,
    ("EmqxListener", "Listeners"): (("listeners",),),
    ("EmqxListener", "Pin"): _ANY,
    ("EmqxListener", "Service"): (("spec", "ports"),),
}
"""By component and kind, the fields that follow the live listeners, pods and workloads."""


def pending_changes(review: Review) -> list[str]:
    pending = [each for each in review.preview.resources if each.action != "same" and not _is_repair(each)]
    shown = [each for each in pending if not each.kind.is_bookkeeping] or pending
    return [f"{each.action} {each.title}" for each in shown]


def _is_repair(change: Change) -> bool:
    if change.action not in ("create", "update"):
        return False
    if paths := _FOLLOWING.get((change.component_kind, change.kind.name)):
        return all(any(field.is_under(*path) for path in paths) for field in change.changed)
    if change.kind.is_bookkeeping:
        return False
    # One of ours is also written again for a lost mark or an unfinished rollout, with no field that differs.
    is_written_again = change.action == "update" and not change.changed and not isinstance(change.kind, ForeignKind)
    return change.is_drift or is_written_again


def new_secrets(review: Review, without_refresh: Callable[[], Review]) -> list[str]:
    """A secret that has drifted may have a new value too. Only a comparison with the state alone shows that."""
    holders = [each for each in review.changes if any(places_in(each.wanted, lambda part: part == SECRET))]
    recorded = without_refresh().preview.resources if holders else ()
    cleared = {each.key for each in recorded if each.action == "same" or _is_repair(each)}
    return [f"update {each.title}" for each in holders if each.key not in cleared]
