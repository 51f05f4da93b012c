"""Takes samples of a running environment for the judge, and finds the events that a release gave up on."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from eventstack.broker.nats.replay import Replay, sequence_at
from eventstack.clients.kubernetes.deletion import is_terminating
from eventstack.model.kind import Arrow
from eventstack.model.kubernetes.workloads import is_alive
from eventstack.model.plan import Plan
from eventstack.model.problems import EventstackError, counted, listed
from eventstack.program.live import LiveEnvironment
from eventstack.release.judge import Baseline, Finding, Judge, Pods, Sample
from eventstack.status.collect import collect_status
from eventstack.status.consumer import NamedConsumer, find_consumer

_LEAST_PATIENCE, _MOST_PATIENCE = 10, 60
_SAMPLES_PER_PATIENCE = 10
_OVERTIME = 180
"""A watch goes on for this many seconds at most, to settle a doubt. So does the wait after a rollback."""
_TIMEOUT = 30
_RECENT = timedelta(minutes=30)


def judge_for(plans: Sequence[Plan], seconds: float) -> Judge:
    """A short watch has less patience. Only a plan from the config says which module reads a consumer."""
    readers: dict[str, str] = {}
    for plan in plans:
        for entry in plan.resources:
            ends = (each.end for each in entry.graph_parts if isinstance(each, Arrow))
            module = next((box.key for box in ends if box.shape == "module"), None)
            if module and (name := entry.inputs.get("consumer") or entry.inputs.get("group")):
                readers |= {f"{plan.name}/{each}": f"{plan.name}/{module}" for each in (name, entry.name)}
    return Judge(min(max(seconds / 2, _LEAST_PATIENCE), _MOST_PATIENCE), readers)


@dataclass(frozen=True)
class Watch:
    environment: LiveEnvironment
    judge: Judge

    def sample(self) -> Sample:
        report = collect_status(self.environment, (), self.judge.patience, _TIMEOUT)
        modules, unknown = {}, {}
        for component, status in report.rows:
            causes = {issue.severity: issue.cause for issue in reversed(status.issues)}
            if "unknown" in causes:
                unknown[component] = causes["unknown"]
            elif status.noun == "module" and status.facts:
                counts = (status.facts[key] for key in ("ready", "replicas", "restarts"))
                modules[f"{component}/{status.name}"] = Pods(*counts)._replace(problem=causes.get("problem", ""))
        return Sample(time.time(), modules, report.consumers, unknown)

    def baseline(self, first: Sample, since: datetime | None) -> Baseline:
        """`since` is when the running release was deployed. An earlier one's dead letters excuse nothing."""
        last, now = self.sample(), datetime.now(UTC)
        start, rates = max(filter(None, (since, now - _RECENT))), {}
        for name in (name for name, figures in last.consumers.items() if figures.dead_letters):
            consumer = find_consumer(name, self.environment)
            letters = consumer.stream(consumer.dead_letter_streams["stream"])
            count = letters.last_sequence + 1 - sequence_at(consumer.jetstream, letters, start)
            rates[name] = count / max((now - start).total_seconds(), _MOST_PATIENCE)
        return self.judge.baseline(first, last, rates)

    def run(self, before: Baseline, seconds: float) -> list[Finding]:
        """Returns what is wrong as soon as that is certain. It raises if at the end something cannot be seen."""
        samples: list[Sample] = []
        doubts: set[str] | None = None
        for sample in self._samples(seconds + _OVERTIME):
            samples.append(sample)
            is_over = sample.seconds - samples[0].seconds >= seconds
            findings = self.judge.findings(before, samples, is_over=is_over)
            if certain := [each for each in findings if each.is_certain]:
                return certain
            if is_over:
                # Only a doubt that has lasted since the end holds the watch up, or a busy system's would never end.
                present = {each.name for each in findings}
                doubts = present if doubts is None else doubts & present
                if not doubts and sample.unknown.keys() <= set(before.unknown):
                    break
        if unseen := sorted(samples[-1].unknown.keys() - set(before.unknown)):
            raise EventstackError(
                f"the release is deployed, and cannot be judged, because {listed(unseen)} cannot be seen: "
                f"{samples[-1].unknown[unseen[0]].rstrip('.')}. Run this again to go on with the watch."
            )
        return []

    def await_recovery(self, findings: Sequence[Finding]) -> list[Finding]:
        """Waits until the bad pods have gone and what they broke works again. Returns what has not recovered."""
        first, left = self.sample(), list(findings)
        for sample in self._samples(_OVERTIME):
            left = [each for each in left if not self._has_recovered(each, first, sample)]
            with suppress(EventstackError):
                if not left and not self._has_ending_pods():
                    break
        return left

    def await_dead_letters(self) -> None:
        """A message that a bad pod took on its last delivery becomes a dead letter only once its time is up."""
        first = self.sample()
        watched = {name: each for name, each in first.consumers.items() if each.dead_letters is not None}
        longest = max((each.ack_wait_seconds or 0 for each in watched.values()), default=0)
        for sample in self._samples(min(longest, _MOST_PATIENCE) + _LEAST_PATIENCE):
            pairs = ((then, sample.consumers.get(name, then)) for name, then in watched.items())
            if not any(
                now.backlog and now.is_read and (now.position or 0) < (then.reached or 0) for then, now in pairs
            ):
                return

    def given_up(self, since: datetime, earlier: Mapping[str, int]) -> Iterator[str]:
        """Names the dead letters since then. `earlier` has the counts before, which do not depend on a clock."""
        sample = self.sample()
        for stack, cause in sample.unknown.items():
            yield f"Whether it gave up on events in {stack} is not known: {cause}"
        for name in (name for name, figures in sample.consumers.items() if figures.dead_letters):
            consumer = find_consumer(name, self.environment)
            numbers = {
                letter.sequence
                for index, letter in enumerate(consumer.dead_letters())
                if datetime.fromisoformat(letter.time) >= since or index >= earlier.get(name, index + 1)
            }
            if numbers:
                which = f"number {listed(_ranges(sorted(numbers)))} of {consumer.live.stream}"
                yield f"{name} gave up on {counted(len(numbers), 'event')}: {which}."
                yield f"To replay them, run {_replay_command(consumer, min(numbers))}."

    def _samples(self, seconds: float) -> Iterator[Sample]:
        end = time.monotonic() + seconds
        yield self.sample()
        while time.monotonic() < end:
            time.sleep(self.judge.patience / _SAMPLES_PER_PATIENCE)
            yield self.sample()

    def _has_recovered(self, finding: Finding, first: Sample, sample: Sample) -> bool:
        name = finding.name
        if name.partition("/")[0] in sample.unknown:
            return False
        if finding.noun == "module":
            return name not in sample.modules or not sample.modules[name].problem
        now, then = sample.consumers.get(name), first.consumers.get(name)
        return not (now and now.backlog) or (then is not None and now.position != then.position)

    def _has_ending_pods(self) -> bool:
        """They may still take events and fail them."""
        stacks = ((each, each.plan.of("Namespace")) for each in self.environment.components)
        found = (stack.cluster.select("v1", "Pod", own[0].inputs["name"]) for stack, own in stacks if own)
        return any(is_terminating(pod) and is_alive(pod) for pods in found for pod in pods)


def _replay_command(consumer: NamedConsumer, start: int) -> str:
    replay = Replay(consumer.jetstream, consumer.live, consumer.stream(consumer.live.stream), start)
    return consumer.command(
        "replay", f"--from-sequence={start}", *(["--recreate"] if replay.why_not_in_place() else [])
    )


def _ranges(numbers: Sequence[int]) -> list[str]:
    present = set(numbers)
    starts, ends = ([each for each in numbers if each + step not in present] for step in (-1, 1))
    return [str(start) if start == end else f"{start} to {end}" for start, end in zip(starts, ends, strict=True)]
