"""Finds what a stack's own streams and consumers cannot share with others on their server."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from eventstack.broker.connection import Account, account_of
from eventstack.broker.layout import KnownStream, Presence, Reader
from eventstack.broker.nats.subjects import SubjectIndex
from eventstack.broker.nats.validation import filters_overlap
from eventstack.model.plan import Plan
from eventstack.model.problems import ConfigPath, Findings, format_path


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


OWN_SUBJECT = "Give one of them a `deliverSubject` of its own."


class _Push(NamedTuple):
    path: ConfigPath
    key: str
    subject: str
    group: str
    module: str | None
    """The reader, where a stack's wiring made the consumer."""

    def has_reader_of(self, other: "_Push") -> bool:
        if self.module and other.module:
            return (self.path, self.module) == (other.path, other.module)
        return self.group == other.group


def find_clashes(plans: Iterable[tuple[ConfigPath, Plan]], findings: Findings) -> None:
    """Standalone consumers may feed one reader, or another stream, on purpose."""
    streams: dict[str, SubjectIndex] = defaultdict(SubjectIndex)
    pushes: dict[tuple[str, str], list[_Push]] = defaultdict(list)
    for path, plan in plans:
        accounts = account_of(plan.context["server"]).doors if "server" in plan.context else []
        # Among a stack's `objects`, NACK's have these kinds too.
        own, consumers = (
            [each for each in plan.of(kind) if "stream" in each.inputs] for kind in ("Stream", "Consumer")
        )
        for stream in own:
            for account in accounts:
                for subject in stream.inputs["config"]["subjects"]:
                    streams[account].add(f"{stream.name} of {format_path(path)}", subject)
        wired = {each.key for each in own if each.after}  # a stack's streams come after its mode
        for consumer in (each for each in consumers if each.inputs["config"]["deliver_subject"]):
            config = consumer.inputs["config"]
            module = consumer.inputs["consumer"] if wired.intersection(consumer.after) else None
            push = _Push(path, consumer.name, config["deliver_subject"], config["deliver_group"], module)
            for account in accounts:
                pushes[account, push.subject].append(push)
    for (account, subject), sharing in pushes.items():
        first = next((push for push in sharing if push.module), sharing[0])
        for push in (push for push in sharing if not push.has_reader_of(first)):
            findings.at(*push.path).error(
                f"the consumer {push.key} is pushed to on `{subject}`, and so is {first.key} of "
                f"{format_path(first.path)}: each reader would get the other's events",
                OWN_SUBJECT,
            )
        storing = min(streams[account].holders_of(subject), default=None) if first.group else None
        if storing and not storing.startswith(f"{first.key.partition('/')[0]} of "):  # that has its own error
            findings.at(*first.path).error(
                f"the consumer {first.key} is pushed to on `{subject}`, which the stream {storing} stores: "
                "each side would get the other's events",
                "Give the consumer another `deliverSubject`.",
            )
