"""Turns a preview into a review: what changes, and what follows from it in the user's words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from eventstack.cli.review import network, runs, streams, workloads
from eventstack.cli.review.model import Effect, Preview, Resource, Review

_MAX_FIELDS = 4


def review_of(preview: Preview, project: str, stack: str) -> Review:
    components: dict[tuple[str, str], list[Resource]] = defaultdict(list)
    for resource in preview.resources:
        components[resource.component, resource.component_kind].append(resource)
    effects = list(streams.effects(preview))
    changes: list[Resource] = []
    for _, found in sorted(components.items()):
        members = sorted(found, key=lambda resource: (resource.kind, resource.full_name))
        members = network.with_listener_drift(workloads.with_value_drift(members, preview.base is None))
        effects += (*runs.effects(members), *workloads.effects(members), *network.effects(members))
        changes += (each for each in members if each.action != "same" and not each.is_bookkeeping)
    for change in changes:
        effects += (*_removal(change), *_drift(change))
    return Review(project, stack, preview, changes, runs.jobs(preview.resources), list(dict.fromkeys(effects)))


def _removal(change: Resource) -> Iterator[Effect]:
    if change.action not in ("delete", "replace") or change.is_own("Stream", "Consumer"):
        return
    verb = f"{change.action}s"
    tally = (verb, change.noun, change.full_name)
    effect = Effect(f"{verb} {change.title}", change.component, destructive=True, tally=tally)
    if change.action == "replace":
        reason = f"forced by {_listed(change.forced_by)}" if change.forced_by else "forced by what it depends on"
        yield replace(effect, reason=reason, drift=change.is_drift)
    elif change.retained:
        yield Effect(f"stops managing {change.title}", change.component)
    elif change.is_own("Namespace") and change.inputs.get("ephemeral"):
        yield replace(effect, reason="with all that is in it, because the stack is ephemeral")
    elif change.is_own("Namespace"):
        yield replace(effect, reason="if Eventstack made it, and it holds nothing of anyone else's")
    else:
        yield replace(effect, reason=network.closed_with(change) or "no longer declared")


def _drift(change: Resource) -> Iterator[Effect]:
    if change.was_deleted_outside:
        yield Effect(f"{change.title} was deleted outside Pulumi; `up` makes it again", change.component, drift=True)
    elif by_hand := [field.name for field in change.drifted if not _follows_the_world(change, field.name)]:
        text = f"{change.title} was changed outside Pulumi; `up` undoes that"
        yield Effect(text, change.component, _listed(by_hand), drift=True)


def _follows_the_world(change: Resource, field: str) -> bool:
    """Nobody edited such a field, and it has an effect of its own."""
    return change.recorded == change.live and not field.startswith(("data", "stringData"))


def _listed(names: Sequence[str]) -> str:
    rest = len(names) - _MAX_FIELDS
    return ", ".join(names[:_MAX_FIELDS]) + (f" and {rest:,} more" if rest > 0 else "")
