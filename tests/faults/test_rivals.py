"""Two runs of one Pulumi stack at once, and two Pulumi stacks that want one stream or one namespace."""

import pytest

from tests.broker.support import Nats
from tests.stack.live import secret_data
from tests.stack.planning import module
from tests.support import wait_until

# Registration goes on in an event loop, which this blocks. So both rivals have looked, and found nothing, before
# either makes anything.
RACING_PROGRAM = """
    import os, pathlib, time
    import pulumi
    from eventstack.program.deploy import build, export, load

    export(build(load()))
    start = pathlib.Path(os.environ["START"])
    (start / pulumi.get_stack()).touch()
    while len(list(start.iterdir())) < 2:
        time.sleep(0.01)
"""


def app(**settings):
    return module(secrets={"keys": {"data": {"key": {"generate": "password"}}}}, **settings)


@pytest.fixture
def race(project, tmp_path):
    """Gives the project that won, the one that lost, and what the loser was told."""

    def start(config):
        options = {"program": RACING_PROGRAM, "env": {"START": str(tmp_path)}}
        rivals = [project(config, stack=stack, **options) for stack in ("blue", "green")]
        results = [run.wait(check=False) for run in [rival.start_up() for rival in rivals]]
        assert sorted(result.code == 0 for result in results) == [False, True], [result.text for result in results]
        won = results[1].code == 0
        assert "Traceback" not in results[not won].text
        return rivals[won], rivals[not won], results[not won].text

    return start


def test_a_second_up_is_turned_away_while_the_first_runs(project, cluster, jobs):
    name = jobs.held_namespace()
    first = project({"stacks": {name: {"modules": {"app": app(preUpgrade=[{"name": "wait"}])}}}})
    second = project(first.config, backend=first)
    run = first.start_up()
    jobs.wait(name)
    key = wait_until(lambda: cluster.get("secret", "app-keys", name))["data"]

    refused = second.up(check=False)
    assert (refused.code != 0, "currently locked" in refused.text, refused.steps) == (True, True, [])
    assert len(jobs.release_all(name, run)) == 1
    run.wait()
    assert not second.up().changes
    assert cluster.get("secret", "app-keys", name)["data"] == key


def test_one_of_two_stacks_gets_a_stream_and_the_other_cannot_harm_it(race, unique, nats_url):
    name = unique("events")
    streams = {name: {"subjects": [f"{name}.>"], "consumers": {"reader": {}}}}
    winner, loser, told = race({"brokers": {"events": {"url": nats_url, "streams": streams}}})
    assert f"the stream {name} belongs to the Pulumi stack eventstack/{winner.stack}" in told

    with Nats(nats_url) as nats:
        nats.publish(f"{name}.a", 3)
    loser.destroy(env={"EVENTSTACK_ALLOW_LOSS": name})
    assert not winner.up().changes
    with Nats(nats_url) as nats:
        assert nats.info(f"{name}/reader")["num_pending"] == 3


@pytest.mark.parametrize("exists", [False, True], ids=["new", "existing"])
def test_one_of_two_stacks_gets_a_namespace_and_the_other_cannot_harm_it(race, cluster, unique, exists):
    name = cluster.create_namespace(unique("shop")) if exists else unique("shop")
    winner, loser, told = race({"stacks": {name: {"modules": {"app": app()}}}})
    assert f"belongs to eventstack/{winner.stack}/StackComponent/{name}" in told

    key = secret_data(cluster, "app-keys", name)
    loser.destroy()
    assert not winner.up().changes
    assert secret_data(cluster, "app-keys", name) == key
    assert cluster.names("leases", name) == (["eventstack-stack"] if exists else [])
