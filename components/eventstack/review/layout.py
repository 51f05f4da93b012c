"""What the Markdown and the terminal form share."""

import re
from collections.abc import Iterable
from itertools import groupby

from eventstack.model.changes import Change, Effect
from eventstack.model.wording import counted
from eventstack.review.model import Review

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

DESTRUCTIVE = "Destructive"
CONSEQUENCES = "Consequences"
DRIFT = "Drift: not from this change, but `up` acts on it"
WARNINGS = "Warnings"


def printable(text: str) -> str:
    """Without what a terminal would obey, or what would reorder the text."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def headline(review: Review) -> str:
    if review.outcome == "failed":
        return "the config cannot be compared" if review.preview.base else "the preview failed"
    return totals(review) or ("no changes" if review.outcome == "unchanged" else "no object changes")


def totals(review: Review) -> str:
    counts = review.totals
    parts = [
        f"{counts[action]:,} to {action}" for action in ("create", "update", "replace", "delete") if counts[action]
    ]
    parts += [f"{counted(counts['jobs'], 'Job')} to run"] if counts["jobs"] else []
    return ", ".join(parts) + (f"; {counts['drifted']:,} drifted" if counts["drifted"] else "")


def notes(review: Review) -> list[str]:
    """What limits the review."""
    if review.outcome == "failed":
        found = totals(review) or ("the following" if review.effects else "")
        return [f"Before it stopped, it found {found}. The lists are incomplete."] if found else []
    if review.preview.base:
        return [f"Compared offline with {review.preview.base}: no drift, message counts or live look-ups."]
    if review.outcome == "unchanged" and any(each.action != "same" for each in review.preview.resources):
        return ["`up` will only update Eventstack's own records."]
    return []


def with_diffs(review: Review) -> list[Change]:
    return [change for change in review.changes if change.action != "delete"]


def by_component(items: Iterable[Change]) -> list[tuple[str, list[Change]]]:
    return [(name or "other resources", list(group)) for name, group in groupby(items, lambda each: each.component)]


def sentences(review: Review, effects: Iterable[Effect]) -> list[str]:
    """With the component's name in front where the environment has several."""
    several = len({each.component for each in review.effects if each.component}) > 1
    return [f"{each.component}: {each}" if several and each.component else str(each) for each in effects]
