"""Judges a release by samples from before and after it. Every function here is pure.

Only what has become worse counts. A backlog says nothing by itself, since traffic comes in bursts: what counts is a
consumer that had a reader and now gets nowhere, or does far less than it did while its backlog grows.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import Literal, NamedTuple

from eventstack.model.health import ConsumerFigures, rounded_age
from eventstack.model.problems import counted

_RESTARTS = 2
"""One restart may be chance."""
_COMMIT_SECONDS = 60
"""A reader gets this long for a message where the broker sets no limit."""
_SLOWDOWN = 2
_FEW = 2
_NOT_FOUND = ConsumerFigures()
_DEAD_SHARE, _DEAD_SHARE_AT_ONCE = 0.01, 0.05
"""These are shares of the messages taken. The first counts only over the whole watch."""


class Pods(NamedTuple):
    ready: int
    replicas: int
    restarts: int = 0
    problem: str = ""
    """This is what `status` says is wrong with the module."""


@dataclass(frozen=True)
class Sample:
    seconds: float
    """The time since the epoch."""
    modules: Mapping[str, Pods] = field(default_factory=dict)
    consumers: Mapping[str, ConsumerFigures] = field(default_factory=dict)
    """The keys of both are `STACK/NAME`."""
    unknown: Mapping[str, str] = field(default_factory=dict)
    """Says for each stack that could not be read in full why not."""


class ConsumerBefore(NamedTuple):
    is_read: bool = True
    """Whether it was getting on, or could be expected to."""
    rate: float = 0
    deliveries: int = 0
    redelivered: int = 0
    dead_letters: int = 0
    dead_letter_rate: float = 0
    reached: int = 0
    has_dropped: bool = False


class ModuleBefore(NamedTuple):
    ready: int
    replicas: int
    restarts: int
    """These are counted only if the module was unwell."""


class Baseline(NamedTuple):
    """Says how things stood before a release. It is plain data, so that a watch which is cut short can go on."""

    seconds: float
    modules: Mapping[str, ModuleBefore]
    consumers: Mapping[str, ConsumerBefore]
    unknown: Sequence[str] = ()

    def counting_from(self, sample: Sample) -> "Baseline":
        """Keeps what to expect, and leaves out the dead letters that another release has made since."""
        consumers = dict(self.consumers)
        for name, now in sample.consumers.items():
            if name in consumers:
                consumers[name] = consumers[name]._replace(
                    dead_letters=now.dead_letters or 0, deliveries=_deliveries(now), reached=now.reached or 0
                )
        return self._replace(seconds=sample.seconds, consumers=consumers)


class Finding(NamedTuple):
    noun: Literal["module", "consumer"]
    name: str
    text: str
    is_certain: bool = True
    """One that is not certain has to last longer, and the watch waits for that."""

    def __str__(self) -> str:
        return f"{self.noun} {self.name} {self.text}"


@dataclass(frozen=True)
class Judge:
    patience: float
    """A symptom has to last this many seconds."""
    readers: Mapping[str, str] = field(default_factory=dict)
    """Names each consumer's module, where that is known."""

    def baseline(self, first: Sample, last: Sample, dead_letter_rates: Mapping[str, float]) -> Baseline:
        consumers = {}
        # One that is not found, as after a move to another server, is judged like a new one.
        for name, now in (each for each in last.consumers.items() if each[1].backlog is not None):
            then = first.consumers.get(name, now)
            is_stuck = bool(
                then.backlog and now.position == then.position and (now.oldest_seconds or 0) > self.patience
            )
            reader = last.modules.get(self.readers.get(name, ""))
            had_no_pods = name in self.readers and not (reader and reader.replicas)
            consumers[name] = ConsumerBefore(
                had_no_pods or bool(now.is_paused or ((then.is_read or now.is_read) and not is_stuck)),
                round(max(_deliveries(now) - _deliveries(then), 0) / max(last.seconds - first.seconds, 1), 3),
                _deliveries(now),
                max(then.redelivered or 0, now.redelivered or 0),
                now.dead_letters or 0,
                round(dead_letter_rates.get(name, 0), 5),
                now.reached or 0,
                bool(now.dropped),
            )
        modules = {}
        for name, pods in last.modules.items():
            earlier = first.modules.get(name, pods)
            is_unwell = pods.problem or earlier.problem or pods.restarts > earlier.restarts
            ready = min(earlier.ready, pods.ready) if is_unwell else pods.ready
            modules[name] = ModuleBefore(ready, pods.replicas, pods.restarts if is_unwell else 0)
        return Baseline(last.seconds, modules, consumers, sorted(last.unknown))

    def findings(self, before: Baseline, samples: Sequence[Sample], *, is_over: bool) -> list[Finding]:
        """`samples` are all since the deploy. `is_over` tells whether the watch has had its time."""
        found: list[Finding] = []
        for name in samples[-1].modules:
            if name in before.modules or _stack_of(name) not in before.unknown:
                found += self._of_module(name, before.modules.get(name), samples)
        for name in samples[-1].consumers:
            if name in before.consumers or _stack_of(name) not in before.unknown:
                # Nobody has to read a new consumer that is for a program elsewhere.
                was = before.consumers.get(name) or ConsumerBefore(is_read=name in self.readers)
                found += _dead_letters(name, was, samples[-1], before.seconds, is_over=is_over)
                found += self._of_reading(name, was, before, samples)
        return found

    def _of_module(self, name: str, was: ModuleBefore | None, samples: Sequence[Sample]) -> Iterator[Finding]:
        seen = [(each.seconds, each.modules[name]) for each in samples if name in each.modules]
        now, pods = seen[-1]
        # The new pods may have restarted while they waited for a migration, so the count starts with the watch.
        restarts = [time for (_, one), (time, other) in pairwise(seen) for _ in range(other.restarts - one.restarts)]
        cause = f": {pods.problem}" if pods.problem else ""
        if len(restarts) >= _RESTARTS + (was.restarts if was else 0):
            yield Finding("module", name, f"has restarted {len(restarts)} times{cause}")
            return
        # Pods that an autoscaler adds may take long, or find no room.
        expected = was.ready if was and was.replicas else 1
        short = list(
            takewhile(lambda each: each[1].problem and each[1].ready < min(each[1].replicas, expected), seen[::-1])
        )
        if short:
            text = f"has {pods.ready} of {counted(pods.replicas, 'pod')} ready{cause}"
            yield Finding("module", name, text, now - short[-1][0] >= self.patience)
        elif restarts and now - restarts[-1] < 2 * self.patience and not (was and was.restarts):
            yield Finding("module", name, "has restarted", is_certain=False)

    def _of_reading(self, name: str, was: ConsumerBefore, before: Baseline, samples: Sequence[Sample]) -> list[Finding]:
        read = _trailing(samples, lambda each: name in each.consumers and self._has_reader(name, before, each))
        if name in before.consumers and (gone := _trailing(read, lambda each: each.consumers[name] == _NOT_FOUND)):
            return [Finding("consumer", name, "is no longer on its broker", bool(_last_seconds(gone, self.patience)))]
        due = _trailing(read, lambda each: each.consumers[name].backlog and not each.consumers[name].is_paused)
        return [*self._stall(name, was, due), *self._slowdown(name, was, due)][:1] if due else []

    def _has_reader(self, name: str, before: Baseline, sample: Sample) -> bool:
        if name in self.readers:
            return bool((pods := sample.modules.get(self.readers[name])) and pods.ready)
        # Any module of its stack that has lost its pods may have been its reader.
        running = (each for each, was in before.modules.items() if was.ready and _stack_of(each) == _stack_of(name))
        return all(each in sample.modules and sample.modules[each].ready for each in running)

    def _stall(self, name: str, was: ConsumerBefore, due: Sequence[Sample]) -> Iterator[Finding]:
        now = due[-1].consumers[name]
        stuck = _trailing(due, lambda each: each.consumers[name].position == now.position)
        if not was.is_read or len(stuck) == 1:
            return
        needed = self.patience
        if not now.is_read:
            text = "is not read"
        elif (now.redelivered or 0) > was.redelivered:
            text = f"keeps failing on {counted((now.redelivered or 0) - was.redelivered)}"
        else:
            text, needed = "acknowledges nothing", needed + (now.ack_wait_seconds or _COMMIT_SECONDS)
        window = _last_seconds(stuck, needed)
        if not _handles_others([each.consumers[name] for each in window or stuck]):
            lasted = rounded_age(stuck[-1].seconds - stuck[0].seconds)
            text += f": {counted(now.backlog or 0)} waiting, and no progress for {lasted}"
            yield Finding("consumer", name, text, bool(window))

    def _slowdown(self, name: str, was: ConsumerBefore, due: Sequence[Sample]) -> Iterator[Finding]:
        if not (window := _last_seconds(due, 2 * self.patience)):
            return
        figures, seconds = [each.consumers[name] for each in window], window[-1].seconds - window[0].seconds
        first, last = figures[0], figures[-1]
        rate = (_deliveries(last) - _deliveries(first)) / seconds
        # A reader that takes a large batch gets no deliveries while it works through that.
        is_waiting_longer = (last.oldest_seconds or 0) - (first.oldest_seconds or 0) >= seconds / _SLOWDOWN
        is_within_limit = last.is_read and (last.oldest_seconds or 0) <= (last.ack_wait_seconds or _COMMIT_SECONDS)
        # At a stream's limit the backlog cannot grow, and messages are dropped instead.
        is_dropping = not was.has_dropped and (last.dropped or 0) > (first.dropped or 0)
        is_behind = is_dropping or (_grows(figures) and is_waiting_longer and not is_within_limit)
        if 0 <= rate < was.rate / _SLOWDOWN and is_behind:
            text = f"falls behind: it takes {rate:.2g} messages a second, and took {was.rate:.2g} before"
            yield Finding("consumer", name, f"{text}. {counted(last.backlog or 0)} waiting")


def _dead_letters(name: str, was: ConsumerBefore, sample: Sample, since: float, *, is_over: bool) -> Iterator[Finding]:
    now = sample.consumers[name]
    new = (now.dead_letters or 0) - was.dead_letters
    usual = _SLOWDOWN * was.dead_letter_rate * (sample.seconds - since) + (_FEW if was.dead_letter_rate else 0)
    # Both are too high as a count of messages: the first has every retry, and the second other consumers' subjects.
    share = new / max(min(_deliveries(now) - was.deliveries, (now.reached or 0) - was.reached), 1)
    if new > usual and (share >= _DEAD_SHARE if is_over else new > _FEW and share >= _DEAD_SHARE_AT_ONCE):
        yield Finding("consumer", name, f"has given up on {counted(new)}")


def _handles_others(figures: Sequence[ConsumerFigures]) -> bool:
    """One message that fails or takes long holds the position, while the reader gets on with the rest."""
    first, last = figures[0], figures[-1]
    return (last.backlog or 0) < (first.backlog or 0) or (last.reached != first.reached and not _grows(figures))


def _grows(figures: Sequence[ConsumerFigures]) -> bool:
    """Compares the lowest backlog of each half, since messages in flight make it jump."""
    backlogs, half = [each.backlog or 0 for each in figures], len(figures) // 2
    return min(backlogs[half:]) > min(backlogs[: max(half, 1)])


def _trailing(samples: Sequence[Sample], holds: Callable[[Sample], object]) -> Sequence[Sample]:
    return list(takewhile(holds, reversed(samples)))[::-1]


def _last_seconds(samples: Sequence[Sample], seconds: float) -> Sequence[Sample]:
    """Returns the fewest latest samples that span this long, or none."""
    starts = [index for index, each in enumerate(samples) if samples[-1].seconds - each.seconds >= seconds]
    return samples[starts[-1] :] if starts else ()


def _deliveries(figures: ConsumerFigures) -> int:
    """Kafka counts no deliveries, and there the position counts records."""
    return figures.position or 0 if figures.deliveries is None else figures.deliveries


def _stack_of(name: str) -> str:
    return name.partition("/")[0]
