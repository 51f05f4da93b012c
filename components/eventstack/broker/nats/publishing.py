"""The Publishers kind. It records what a stack publishes, so that a preview can name the readers of a lost subject."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

from eventstack.broker.connection import Destination
from eventstack.broker.nats.subjects import covers, filters_overlap
from eventstack.model.differences import dig, inline, mappings_at
from eventstack.model.kind import Arrow, Change, Effect, Inputs, Kind, Planned, Preview
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.owner import Owner
from eventstack.model.problems import listed
from eventstack.model.properties import Properties


class Published(TypedDict):
    subject: str
    stream: str
    by: str
    external: bool


class PublishersProperties(Properties):
    """The resource has the first three. The guard records the rest, for a BrokerMode resource too."""

    server: Inputs
    published: list[Published]
    external: Sequence[str] = ()
    """The streams that the component declares as `external`. One that was ours stays on the server."""
    owner: Owner
    component: str
    subjects: Mapping[str, str]
    """The stream that stores each subject."""


class PublishersKind(Kind):
    def sort_key(self, change: Change) -> tuple[Any, ...]:
        return (0, "", change.logical_name)

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action == "same":
            return
        before, after = mappings_at(change.recorded, "published"), mappings_at(change.wanted, "published")
        known = {(each["by"], each["subject"]) for each in before}
        added = defaultdict(list)
        for each in after:
            if (each["by"], each["subject"]) not in known:
                added[each["by"]].append(each["subject"])
        for module, subjects in added.items():
            yield change.effect(f"lets {module} publish {listed(subjects)}")
        remaining = {each["subject"] for each in after}
        for each in before:
            if each["subject"] not in remaining and not _is_still_published(each, change, preview):
                readers = ", ".join(_readers(each, change, preview))
                yield change.effect(f"stops publishing {each['subject']}", readers and f"read by {readers}")


def _is_still_published(gone: Inputs, change: Change, preview: Preview) -> bool:
    """Tells whether any stack on the same server goes on publishing the subject."""
    for record in preview.resources:
        if record.kind == PUBLISHERS_KIND and _address(record) == _address(change):
            published = mappings_at(record.wanted, "published")
            if any(each["stream"] == gone["stream"] and covers(each["subject"], gone["subject"]) for each in published):
                return True
    return False


def _readers(gone: Inputs, change: Change, preview: Preview) -> Iterator[str]:
    for each in sorted(preview.by_input("stream").get(gone["stream"], ()), key=lambda each: each.name):
        filters = dig(each.wanted, "config", "filter_subjects")
        reads_it = isinstance(filters, list) and filters_overlap(filters, [gone["subject"]])
        if reads_it and _address(each) == _address(change):
            yield each.name if each.component == change.component else f"{each.name} of {each.component}"


def _address(change: Change) -> str:
    return inline(dig(change.inputs, "server", "url")).partition("?")[0]


PUBLISHERS_KIND = PublishersKind("Publishers")


def plan_publishers(
    destination: Destination,
    published: Sequence[Published],
    external: list[str],
    graph_parts: tuple[Arrow, ...],
    after_groups: tuple[str, ...],
) -> Planned:
    inputs = {"server": destination.server, "published": list(published)} | non_empty(external=external)
    inventory_item = {"subjects": {each["subject"]: each["stream"] for each in published}} | non_empty(
        external=external
    )
    return Planned(
        PUBLISHERS_KIND,
        "publishers",
        inputs,
        inventory_item=inventory_item,
        graph_parts=graph_parts,
        after_groups=after_groups,
    )
