"""Has the kind of each entry of each plan say how it is."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from eventstack.adoption.former import Former, in_words
from eventstack.engine.status import RequestCache, StatusContext
from eventstack.kinds import status_reader
from eventstack.model.health import ResourceStatus, StatusIssue
from eventstack.model.plan import Plan
from eventstack.model.problems import EventstackError
from eventstack.program.live import LiveEnvironment
from eventstack.status.lanes import answered
from eventstack.status.report import Report


class _Question(NamedTuple):
    plan: Plan
    noun: str
    name: str
    lane: Hashable
    ask: Callable[[], Iterable[ResourceStatus]]

    def readings(self) -> list[ResourceStatus]:
        return list(self.ask())


def survey(opened: LiveEnvironment, options: Mapping[str, Sequence[str]], max_lag: float, timeout: float) -> Report:
    report, shared = Report(opened.name), RequestCache()
    observing = [(each.plan.component_kind, partial(opened.observed, each)) for each in opened.components]
    questions: list[_Question] = []
    for offline, component in zip(opened.components, answered(observing, timeout), strict=True):
        if isinstance(component, EventstackError):
            # What does not depend on the server that failed can still be told.
            report.add(offline.plan, _unknown(offline.plan.title.partition(" ")[0], offline.plan.name, component))
            component = offline
        questions += _questions(
            StatusContext(
                component,
                max_lag,
                options,
                opened.stand_ins,
                shared,
                lambda records: in_words(map(Former.parse, records)),
            )
        )
    answers = answered([(each.lane, each.readings) for each in questions], timeout)
    for question, answer in zip(questions, answers, strict=True):
        if isinstance(answer, EventstackError):
            answer = [_unknown(question.noun, question.name, answer)]
        for reading in answer:
            report.add(question.plan, reading)
    return report


def _questions(look: StatusContext) -> Iterator[_Question]:
    plan = look.component.plan
    for entry in plan.resources:
        if read := status_reader(entry.kind.type):
            name = entry.kind.name_of(entry.inputs) or entry.name
            yield _Question(plan, entry.kind.noun, name, read, partial(read, entry, look))


def _unknown(noun: str, name: str, error: EventstackError) -> ResourceStatus:
    return ResourceStatus(noun, name, [StatusIssue(str(error), severity="unknown")])
