"""Plans the record of what a stack publishes, and says who is left with nothing to read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

from eventstack.broker.nats.jetstream_kind import Site
from eventstack.broker.nats.subjects import covers
from eventstack.broker.nats.validation import filters_overlap
from eventstack.model.changes import Change, Effect, Preview
from eventstack.model.differences import dig, inline, mappings_at
from eventstack.model.kind import Kind
from eventstack.model.plan import Arrow, Inputs, Planned
from eventstack.model.wording import listed

ELSEWHERE = "programs elsewhere"


class Published(TypedDict):
    subject: str
    stream: str
    by: str
    external: bool


class PublishersKind(Kind):
    def sort_key(self, change: Change) -> tuple[Any, ...]:
        return (0, "", change.logical_name)

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action == "same":
            return
        before, after = (mappings_at(inputs, "published") for inputs in (change.recorded, change.wanted))
        known, begun = {(each["by"], each["subject"]) for each in before}, defaultdict(list)
        for each in after:
            if (each["by"], each["subject"]) not in known:
                begun[each["by"]].append(each["subject"])
        for module, subjects in begun.items():
            yield change.effect(f"lets {module} publish {listed(subjects)}")
        remaining = {each["subject"] for each in after}
        for each in (each for each in before if each["subject"] not in remaining):
            if not _is_still_published(each, change, preview):
                readers = ", ".join(_readers(each, change, preview))
                yield change.effect(f"stops publishing {each['subject']}", readers and f"read by {readers}")


def _is_still_published(gone: Inputs, change: Change, preview: Preview) -> bool:
    records = (each for each in preview.resources if each.kind == KIND and _address(each) == _address(change))
    return any(
        other["stream"] == gone["stream"] and covers(other["subject"], gone["subject"])
        for record in records
        for other in mappings_at(record.wanted, "published")
    )


def _readers(gone: Inputs, change: Change, preview: Preview) -> Iterator[str]:
    for each in sorted(preview.by_input("stream").get(gone["stream"], ()), key=lambda each: each.name):
        filters = dig(each.wanted, "config", "filter_subjects")
        if (
            isinstance(filters, list)
            and filters_overlap(filters, [gone["subject"]])
            and _address(each) == _address(change)
        ):
            yield each.name if each.component == change.component else f"{each.name} of {each.component}"


def _address(change: Change) -> str:
    return inline(dig(change.inputs, "server", "url")).partition("?")[0]


KIND = PublishersKind("Publishers")


def plan_publishers(
    site: Site, published: Sequence[Published], shows: tuple[Arrow, ...], after_groups: tuple[str, ...]
) -> Planned:
    inputs = {"server": site.server, "published": list(published)}
    holds = {"subjects": {each["subject"]: each["stream"] for each in published}}
    return Planned(KIND, "publishers", inputs, holds=holds, shows=shows, after_groups=after_groups)
