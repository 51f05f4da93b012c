"""The judge of a release, on samples from a small model of a consumer and its pods. A false alarm is a fault."""

import random
from dataclasses import dataclass, replace

import pytest

from eventstack.model.health import ConsumerFigures
from eventstack.release.judge import Judge, Pods, Sample

JUDGE, STEP = Judge(60, {"shop/c": "shop/app"}), 6
WELL = Pods(2, 2)


@dataclass(frozen=True)
class Phase:
    """The rates are messages a second."""

    arriving: float = 10
    capacity: float = 50
    giving_up: float = 0
    """This share of what it takes becomes dead letters."""
    retries: bool = False
    """It takes every message, and acknowledges none."""
    has_poison: bool = False
    is_read: bool = True
    is_paused: bool = False
    pods: Pods = WELL
    restarts: float = 0


def verdict(before, after, *, backlog=0, is_kafka=False, judge=JUDGE):
    """Runs a minute of `before` and five of `after`, and returns the first certain finding."""
    samples, position, reached, deliveries, dead, restarts, oldest = [], 0, 0, 0, 0, 0, 3600 * bool(backlog)
    for seconds in range(0, 360, STEP):
        phase = before if seconds < 60 else after(seconds - 60) if callable(after) else after
        backlog += phase.arriving * STEP
        taken = min(backlog, phase.capacity * STEP) * (phase.is_read and not phase.is_paused)
        settled = 0 if phase.retries else taken
        backlog, reached, deliveries = backlog - settled, reached + taken, deliveries + taken
        position += 0 if phase.has_poison else settled
        dead, restarts = dead + taken * phase.giving_up, restarts + phase.restarts * STEP
        oldest = backlog and oldest + STEP * (1 - settled / max(phase.arriving * STEP, settled, 1))
        figures = ConsumerFigures(int(backlog) + phase.has_poison, int(oldest), int(position), is_read=phase.is_read)
        if not is_kafka:
            figures = figures._replace(deliveries=int(deliveries), reached=int(reached), dead_letters=int(dead))
            figures = figures._replace(redelivered=int(backlog) * phase.retries + phase.has_poison, ack_wait_seconds=30)
        modules = {"shop/app": phase.pods._replace(restarts=int(restarts))} if phase.pods else {}
        samples.append(Sample(seconds, modules, {"shop/c": figures._replace(is_paused=phase.is_paused)}))
    baseline = judge.baseline(samples[7], samples[9], {"shop/c": before.arriving * before.giving_up})
    for end in range(11, len(samples) + 1):
        for finding in judge.findings(baseline, samples[10:end], is_over=end == len(samples)):
            if finding.is_certain:
                return str(finding)
    return None


UNREAD, STOPPED, DOWN = Phase(is_read=False), Phase(is_read=False, pods=Pods(0, 0)), Pods(0, 2, problem="it crashes")


@pytest.mark.parametrize("is_kafka", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "backlog"),
    [
        pytest.param(Phase(), Phase(), 10**6, id="an old backlog"),
        pytest.param(Phase(capacity=5), Phase(capacity=5), 10**4, id="an old backlog that goes on growing"),
        pytest.param(UNREAD, UNREAD, 100, id="nobody read it before"),
        pytest.param(UNREAD, Phase(capacity=1), 100, id="it starts to read"),
        pytest.param(Phase(arriving=0), Phase(arriving=0), 0, id="idle"),
        pytest.param(Phase(), Phase(arriving=0, is_read=False), 0, id="the traffic ends"),
        pytest.param(Phase(), Phase(is_paused=True), 0, id="paused"),
        pytest.param(Phase(), STOPPED, 0, id="scaled to zero"),
        pytest.param(Phase(), replace(STOPPED, pods=None), 0, id="disabled"),
        pytest.param(Phase(), Phase(arriving=1000), 0, id="a burst"),
        pytest.param(Phase(), Phase(arriving=1000, pods=Pods(2, 9, problem="no node")), 0, id="no room for more pods"),
        pytest.param(Phase(), lambda seconds: UNREAD if seconds < 45 else Phase(), 0, id="a slow start"),
        pytest.param(Phase(), lambda seconds: Phase(restarts=(seconds == 30) / 5), 0, id="one restart"),
        pytest.param(replace(UNREAD, pods=DOWN), replace(UNREAD, pods=DOWN), 0, id="it was down"),
        pytest.param(Phase(retries=True), Phase(retries=True), 100, id="it was failing"),
        pytest.param(Phase(giving_up=0.1), Phase(giving_up=0.1), 0, id="its usual dead letters"),
        pytest.param(Phase(), Phase(giving_up=0.001), 0, id="a rare bad message"),
    ],
)
def test_a_release_that_is_no_worse_is_left_alone(before, after, backlog, is_kafka):
    for judge in (JUDGE, replace(JUDGE, readers={})):
        assert verdict(before, after, backlog=backlog, is_kafka=is_kafka, judge=judge) is None


def test_one_message_that_keeps_failing_among_many_is_left_to_status():
    assert verdict(Phase(), Phase(has_poison=True)) is None


@pytest.mark.parametrize("backlog", [0, 10**6])
@pytest.mark.parametrize(
    ("after", "on_nats", "on_kafka"),
    [
        (UNREAD, "is not read", "is not read"),
        (Phase(capacity=0), "acknowledges nothing", "acknowledges nothing"),
        (Phase(retries=True), "keeps failing", "acknowledges nothing"),
        (Phase(capacity=2), "falls behind", "falls behind"),
        (replace(UNREAD, pods=DOWN), "0 of 2 pods ready: it crashes", "0 of 2 pods"),
        (Phase(restarts=0.05), "has restarted 2 times", "has restarted"),
        (Phase(giving_up=1), "has given up", None),
        (Phase(giving_up=0.02), "has given up", None),
    ],
)
def test_a_bad_release_is_found_also_behind_a_backlog(after, on_nats, on_kafka, backlog):
    assert on_nats in verdict(Phase(), after, backlog=backlog)
    assert on_kafka is None or on_kafka in verdict(Phase(), after, backlog=backlog, is_kafka=True)


def findings_on(before, figures_at):
    def sample(seconds, figures):
        return Sample(seconds, {"shop/app": WELL}, {"shop/c": figures})

    baseline = JUDGE.baseline(sample(-10, before(-10)), sample(0, before(0)), {})
    samples = [sample(seconds, figures_at(seconds)) for seconds in range(0, 130, 10)]
    return "".join(each.text for each in JUDGE.findings(baseline, samples, is_over=False) if each.is_certain)


def test_retries_limits_and_a_missing_consumer_hide_nothing():
    def reading(seconds):
        count = 1000 + 10 * seconds
        return ConsumerFigures(0, position=count, deliveries=count, reached=count, is_read=True)

    def retrying(seconds):
        return reading(seconds)._replace(deliveries=1000 + 1200 * seconds, dead_letters=10 * seconds)

    def dropping(seconds):
        return reading(seconds)._replace(backlog=100, deliveries=1000 + seconds, dropped=9 * seconds)

    assert "has given up" in findings_on(reading, retrying)
    assert "falls behind" in findings_on(reading, dropping)
    assert "no longer on its broker" in findings_on(reading, lambda _: ConsumerFigures())
    assert "is not read" in findings_on(lambda _: ConsumerFigures(), lambda _: ConsumerFigures(5, is_read=False))


def test_what_was_unwell_can_still_get_worse():
    assert "has given up" in verdict(Phase(giving_up=0.1), Phase(giving_up=1))
    assert "0 of 2 pods" in verdict(Phase(pods=Pods(1, 2, problem="one crashes")), Phase(pods=DOWN))
    assert "is not read" in verdict(STOPPED, UNREAD)


@pytest.mark.parametrize("seed", range(40))
def test_no_traffic_makes_the_same_reader_look_bad(seed):
    choice = random.Random(seed).choice
    reader, rates = Phase(capacity=choice([0.5, 5, 500])), [0, 0, 0.2, 10, 5000]
    before, backlog = replace(reader, arriving=choice(rates)), choice([0, 10**5])
    assert (
        verdict(before, lambda _: replace(reader, arriving=choice(rates)), backlog=backlog, is_kafka=seed % 2) is None
    )
