"""Finds what a stack's own streams and consumers cannot share with others on their server."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from eventstack.broker.account import Account
from eventstack.broker.layout import KnownStream, Presence, Reader
from eventstack.broker.subjects import SubjectIndex
from eventstack.broker.validation import filters_overlap
from eventstack.model.problems import Findings


def check_sharing(presences: Iterable[Presence], findings: Findings) -> None:
    """Reports at the places that streams and readers have, and leaves the others to their own checks."""
    root = Findings((), findings.errors, findings.warnings, findings.assumptions)
    streams: dict[Account, dict[str, KnownStream]] = defaultdict(dict)
    stored: dict[Account, SubjectIndex] = defaultdict(SubjectIndex)
    readers: dict[tuple[Account, str | None], list[Reader]] = defaultdict(list)
    declared: list[KnownStream] = []
    for presence in presences:
        declared += (stream for stream in presence.streams if not stream.is_external)
        for reader in presence.readers:
            readers[reader.account, reader.stream].append(reader)
    for stream in sorted(declared, key=lambda each: each.path is not None):
        _check_stream(stream, streams[stream.account], stored[stream.account], root)
    for (account, name), sharing in readers.items():
        if name is not None:
            _check_readers(streams[account].get(name), sorted(sharing, key=lambda each: each.path is not None), root)


def _check_stream(stream: KnownStream, earlier: dict[str, KnownStream], stored: SubjectIndex, root: Findings) -> None:
    first = earlier.setdefault(stream.name, stream)
    if stream.path and first.home != stream.home:
        root.at(*stream.path).error(
            f"the {first.home} has this name on the same server",
            "Keep one, or put `{stack}` in the name. Modules can use what another declares.",
        )
        return
    for subject in stream.subjects:
        if (other := stored.add(stream.name, subject)) and stream.path and earlier[other[0]].home != stream.home:
            root.at(*stream.path, "subjects").error(
                f"`{subject}` overlaps `{other[1]}` of the stream {other[0]}, which the {earlier[other[0]].home} has",
                "Give each subject to one stream; the other can copy it with `sources`.",
            )


def _check_readers(stream: KnownStream | None, readers: Sequence[Reader], root: Findings) -> None:
    config = stream.config if stream else {}
    named: dict[str, Reader] = {}
    for count, reader in enumerate(readers):
        first, place = named.setdefault(reader.name, reader), root.at(*reader.path or ())
        if reader.path is None:
            continue
        if first is not reader:
            if first.home != reader.home or first.path is None:  # two of a stack's modules have their own error
                place.error(
                    f"the {first.home} has another consumer of this name on the stream {reader.stream}",
                    "Rename one, for example with `{stack}`.",
                )
        elif config.get("retention") == "workqueue":
            for other in (each for each in readers[:count] if filters_overlap(each.filters, reader.filters)):
                place.error(
                    f"on a work queue, it cannot share subjects with `{other.name}` of the {other.home}",
                    "Give each its own `subjects`.",
                )
        if 0 < config.get("max_consumers", 0) <= count:
            place.error(f"the stream {reader.stream} would have more consumers than its `maxConsumers`", "Raise that.")
