"""Finds, in the plans of one environment, pushes that would reach the wrong reader."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from eventstack.broker.account import account_of
from eventstack.broker.subjects import SubjectIndex
from eventstack.model.plan import Plan
from eventstack.model.problems import ConfigPath, Findings, format_path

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
