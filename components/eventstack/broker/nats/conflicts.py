"""Finds what the components of one environment cannot share on a server: names, subjects and deliver subjects."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from eventstack.broker.connection import Account, account_of
from eventstack.broker.layout import BrokerUsage, KnownConsumer, KnownStream
from eventstack.broker.nats.subjects import SubjectIndex, filters_overlap
from eventstack.model.kind import Planned
from eventstack.model.plan import Plan
from eventstack.model.problems import ConfigPath, Findings, format_path

OWN_SUBJECT_FIX = "Give one of them a `deliverSubject` of its own."


def check_sharing(usages: Iterable[BrokerUsage], findings: Findings) -> None:
    """Reports at the streams and consumers that have a `path`. The others have checks of their own."""
    root = replace(findings, path=())
    declared: list[KnownStream] = []
    consumers: dict[tuple[Account, str | None], list[KnownConsumer]] = defaultdict(list)
    for usage in usages:
        declared += (stream for stream in usage.streams if not stream.is_external)
        for consumer in usage.consumers:
            consumers[consumer.account, consumer.stream].append(consumer)
    streams: dict[Account, dict[str, KnownStream]] = defaultdict(dict)
    stored: dict[Account, SubjectIndex] = defaultdict(SubjectIndex)
    # A conflict is reported at the later of two, so those with a path come last.
    for stream in sorted(declared, key=_has_path):
        _check_stream(stream, streams[stream.account], stored[stream.account], root)
    for (account, name), sharing in consumers.items():
        if name is not None:
            _check_consumers(streams[account].get(name), sorted(sharing, key=_has_path), root)


def _has_path(known: KnownStream | KnownConsumer) -> bool:
    return known.path is not None


def _check_stream(stream: KnownStream, earlier: dict[str, KnownStream], stored: SubjectIndex, root: Findings) -> None:
    first = earlier.setdefault(stream.name, stream)
    if stream.path and first.home != stream.home:
        root.at(*stream.path).error(
            f"the {first.home} has this name on the same server",
            "Keep one, or put `{stack}` in the name. Modules can use what another declares.",
        )
        return
    for subject in stream.subjects:
        other = stored.add(stream.name, subject)
        if other and stream.path and earlier[other.holder].home != stream.home:
            root.at(*stream.path, "subjects").error(
                f"`{subject}` overlaps `{other.subject}` of the stream {other.holder}, "
                f"which the {earlier[other.holder].home} has",
                "Give each subject to one stream; the other can copy it with `sources`.",
            )


def _check_consumers(stream: KnownStream | None, consumers: Sequence[KnownConsumer], root: Findings) -> None:
    config = stream.config if stream else {}
    by_name: dict[str, KnownConsumer] = {}
    for index, consumer in enumerate(consumers):
        first = by_name.setdefault(consumer.name, consumer)
        if consumer.path is None:
            continue
        place = root.at(*consumer.path)
        if first is not consumer:
            if first.home != consumer.home or first.path is None:  # Two modules of one stack get another error.
                place.error(
                    f"the {first.home} has another consumer of this name on the stream {consumer.stream}",
                    "Rename one, for example with `{stack}`.",
                )
        elif config.get("retention") == "workqueue":
            for other in consumers[:index]:
                if filters_overlap(other.filters, consumer.filters):
                    cause = f"on a work queue, it cannot share subjects with `{other.name}` of the {other.home}"
                    place.error(cause, "Give each its own `subjects`.")
        if 0 < config.get("max_consumers", 0) <= index:
            cause = f"the stream {consumer.stream} would have more consumers than its `maxConsumers`"
            place.error(cause, "Raise that.")


@dataclass(frozen=True)
class _PushConsumer:
    path: ConfigPath
    key: str
    subject: str
    group: str
    module: str | None
    """The reader is known only on a stream of topics, where a consumer has its module's name."""

    def has_same_reader(self, other: "_PushConsumer") -> bool:
        if self.module and other.module:
            return (self.path, self.module) == (other.path, other.module)
        return self.group == other.group


def check_deliver_subjects(plans: Iterable[tuple[ConfigPath, Plan]], findings: Findings) -> None:
    """Reports pushes that would reach the wrong reader. Consumers may feed one reader, or a stream, on purpose."""
    stored: dict[str, SubjectIndex] = defaultdict(SubjectIndex)
    pushes: dict[tuple[str, str], list[_PushConsumer]] = defaultdict(list)
    for path, plan in plans:
        connections = account_of(plan.context["server"]).connection_keys if "server" in plan.context else []
        for connection in connections:
            for stream in _jetstream_entries(plan, "Stream"):
                for subject in stream.inputs["config"]["subjects"]:
                    stored[connection].add(f"{stream.name} of {format_path(path)}", subject)
        for push in _push_consumers(path, plan):
            for connection in connections:
                pushes[connection, push.subject].append(push)
    for (connection, subject), sharing in pushes.items():
        first = next((push for push in sharing if push.module), sharing[0])
        for push in sharing:
            if not push.has_same_reader(first):
                findings.at(*push.path).error(
                    f"the consumer {push.key} is pushed to on `{subject}`, and so is {first.key} of "
                    f"{format_path(first.path)}: each reader would get the other's events",
                    OWN_SUBJECT_FIX,
                )
        storing = min(stored[connection].holders_of(subject), default=None) if first.group else None
        # A consumer that pushes into its own stream gets another error.
        if storing and not storing.startswith(f"{first.key.partition('/')[0]} of "):
            findings.at(*first.path).error(
                f"the consumer {first.key} is pushed to on `{subject}`, which the stream {storing} stores: "
                "each side would get the other's events",
                "Give the consumer another `deliverSubject`.",
            )


def _jetstream_entries(plan: Plan, kind: str) -> list[Planned]:
    """Leaves out NACK's objects among a stack's `objects`, whose kinds have the same names."""
    return [entry for entry in plan.of(kind) if "stream" in entry.inputs]


def _push_consumers(path: ConfigPath, plan: Plan) -> Iterator[_PushConsumer]:
    # Only the streams of topics wait for anything, namely for the record of the mode.
    topic_streams = {entry.key for entry in _jetstream_entries(plan, "Stream") if entry.after}
    for entry in _jetstream_entries(plan, "Consumer"):
        config = entry.inputs["config"]
        if config["deliver_subject"]:
            module = entry.inputs["consumer"] if topic_streams.intersection(entry.after) else None
            yield _PushConsumer(path, entry.name, config["deliver_subject"], config["deliver_group"], module)
