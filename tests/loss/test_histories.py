"""Seeded random histories against the real API server, NATS and CLI.

No data may go without its name in that run's consent, and no harmless change may be refused. For a longer search:

    EVENTSTACK_HISTORIES=30 EVENTSTACK_FIRST_SEED=100 .venv/bin/pytest tests/loss/test_histories.py

A seed repeats its history, as far as a kill or a failed Job cuts a run short at the same place. `-s` prints each.
"""

import contextlib
import os
import random
from collections import Counter

import pytest

from sandbox.processes import LOOPBACK, free_port
from tests.loss.history import EPISODES, History
from tests.loss.jetstream import JetStream
from tests.loss.renames import PROGRAM
from tests.loss.world import World

FIRST_SEED = int(os.environ.get("EVENTSTACK_FIRST_SEED", "1"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("EVENTSTACK_HISTORIES", "3")))


def summary(counts):
    runs = ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("succeeded", "refused", "failed", "killed"))
    return (
        f"{counts['edit'] + counts['event'] + counts['run']} steps: {counts['edit']} edits, {counts['event']} events "
        f"and {counts['run']} that ran Pulumi ({runs}); {counts['pulumi']} runs with previews and refreshes"
    )


@pytest.fixture(scope="module")
def totals(request):
    counts = Counter()
    yield counts
    with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print(f"\n{counts['histories']} histories from seed {FIRST_SEED}, {summary(counts)}")


@pytest.mark.usefixtures("storage_classes")
@pytest.mark.parametrize("seed", SEEDS)
def test_data_goes_only_with_consent_and_harmless_changes_pass(project, cluster, start_nats, unique, totals, seed):
    is_usual = seed <= len(EPISODES)  # one of `make test`
    with contextlib.closing(JetStream(start_nats().url)) as one, contextlib.closing(JetStream(start_nats().url)) as two:
        kafka = f"kafka://{LOOPBACK}:{free_port()}"
        world = World(random.Random(seed), unique("h"), project(program=PROGRAM), cluster, [one, two], kafka)
        history = History(world, episode := EPISODES[seed % len(EPISODES)])
        try:
            history.play(starts_well=is_usual)
        finally:
            totals.update(history.counts, histories=1)
            print(f"\nseed {seed}, {summary(history.counts)}", *history.lines, sep="\n")
    if history.violations:
        again = f"EVENTSTACK_FIRST_SEED={seed} EVENTSTACK_HISTORIES=1"
        pytest.fail("\n".join([f"seed {seed} ({again}):", *history.violations]), pytrace=False)
    if is_usual:
        assert history.counts[f"killed in the {episode}"] == 1
