"""Pulumi, the program and the providers get SIGKILL at seeded engine events.

The points take turns among a first install, an upgrade and a destroy. EVENTSTACK_KILL_POINTS=60 asks for twenty of
each; another number is rounded up to whole turns.
"""

import json
import math
import os
import random

import pytest

from tests.faults.shop import Shop
from tests.stack.live import changed, replicas
from tests.stack.planning import POSTGRES, module

TURNS = math.ceil(int(os.environ.get("EVENTSTACK_KILL_POINTS", "3")) / 3)
# How many events each kind of run has at least. One with fewer ends before it is killed, which fails the test.
EVENTS = {"install": 58, "upgrade": 37, "destroy": 62}


def events_of_changes(result):
    """The beginning and the end of each step that changes something outside Pulumi."""
    kinds = {"resourcePreEvent": "begins", "resOutputsEvent": "ends"}
    steps = [(event[kind]["metadata"], kinds[kind]) for event in result.events for kind in kinds if kind in event]
    return [
        f"{step['op']} {step['type'].rpartition(':')[2]} {step['urn'].rpartition('::')[2]} {moment}"
        for step, moment in steps
        if step["op"] not in ("same", "refresh") and not step["type"].startswith(("pulumi:", "eventstack:index:"))
    ]


def kill_and_recover(project, run, phase, turn):
    """Each turn draws its point from its own stretch of the run. The recovery is that of docs/operations.md."""
    point = int((turn + random.Random(f"{phase} {turn}").random()) * EVENTS[phase] / TURNS)
    [event] = run.wait_for(lambda result: events_of_changes(result)[point : point + 1], f"event {point}")
    killed = run.kill()
    pending = json.loads(project.state_text())["checkpoint"]["latest"].get("pending_operations", [])
    print(f"\n{phase}: exit code {killed.code} at event {point}, {event}; {len(pending)} operations pending")
    unlock(project)
    if pending:
        project.refresh("--clear-pending-creates")


def unlock(project):
    project.run("find", str(project.backend), "-name", "*.attrs", "-empty", "-delete")
    project.cancel()


def test_a_kill_while_the_file_backend_writes_its_side_file_is_recovered_from(project):
    killed = project(cluster=False)
    killed.state_file.with_suffix(".json.attrs").write_text("")
    assert "failed to load checkpoint: EOF" in killed.pulumi("cancel", "--yes", check=False).text
    unlock(killed)
    assert killed.pulumi("stack", "export").code == 0


@pytest.mark.parametrize("turn", range(TURNS))
def test_a_killed_install_upgrade_and_destroy_each_converge(project, cluster, unique, nats_url, emqx_url, turn):
    shop = Shop(project, cluster, unique("shop"), nats_url, emqx_url)
    deployment = shop.project
    kill_and_recover(deployment, deployment.start_up(), "install", turn)
    shop.take_note()
    shop.converge()

    shop.take_note()
    shop.prepare_upgrade()
    kill_and_recover(deployment, deployment.start_up(), "upgrade", turn)
    shop.take_note()
    shop.converge()

    deployment.env["EVENTSTACK_ALLOW_LOSS"] = "orders-keys/vault"
    kill_and_recover(deployment, deployment.start("destroy", "--yes", "--skip-preview"), "destroy", turn)
    shop.forget_what_was_destroyed()
    shop.converge()

    deployment.destroy()
    assert cluster.get("namespace", shop.name) is None


def test_a_migration_that_outlives_its_run_is_awaited_and_not_repeated(project, cluster, jobs):
    name = jobs.held_namespace()
    orders = module(database={"migrate": {"shutdown": True}}, replicas=2)
    stack = {"postgres": POSTGRES | {"createDatabase": False}, "modules": {"orders": orders}}
    deployment = project({"stacks": {name: stack}})
    deployment.set_secret("db", "secret")
    jobs.release_all(name, deployment.start_up())

    deployment.config["stacks"][name]["modules"]["orders"]["version"] = "v1.1.0"
    run = deployment.start_up()
    [migration] = jobs.wait(name, "v1-1-0")
    run.kill()
    uid = cluster.get("job", migration, name)["metadata"]["uid"]
    unlock(deployment)

    run = deployment.start_up()
    run.wait_for(lambda result: "update Run orders/migrate" in changed(result))
    assert replicas(cluster, "orders", name) == 0
    assert jobs.release_all(name, run) == [migration]
    run.wait()
    assert (cluster.get("job", migration, name)["metadata"]["uid"], replicas(cluster, "orders", name)) == (uid, 2)
