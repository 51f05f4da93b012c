"""`eventstack repair` through the real CLI, in a real git repository. The tests run in order on one environment."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from eventstack.engine.state import last_deploy, reviewed_variables
from sandbox.emqx import DEFAULT_LISTENERS, EmqxStandIn
from tests.broker.support import Nats
from tests.cli.repository import AUTHOR, Repository
from tests.cli.test_review_comment import DEPLOYMENT, deployment, refresh, said, step
from tests.cli.test_workflows import script
from tests.dapr.builders import injected, workload
from tests.stack.live import replicas, secret_data
from tests.stack.planning import module


class Shop(Repository):
    def __init__(self, project, name):
        super().__init__(project)
        self.name, self.app = name, project.config["stacks"][name]["modules"]["app"]

    def repair(self, code, **env):
        """As the workflow does it."""
        summary = self.project.directory.with_name("summary.md")
        summary.unlink(missing_ok=True)
        env |= {"STACK": "test", "GITHUB_STEP_SUMMARY": str(summary)}
        ended = self.project.run("bash", "-ec", script("drift/repair"), env=env, check=False)
        assert ended.code == code, ended.text + summary.read_text()
        return summary.read_text() + ended.text

    def as_repair(self):
        """The variables of the `up` that a repair would start now."""
        with pytest.MonkeyPatch.context() as patch:
            for name, value in self.project.env.items():
                patch.setenv(name, value)
            return reviewed_variables("test", last_deploy(self.project.directory, "test"), is_unattended=True)


@pytest.fixture(scope="module")
def emqx():
    with EmqxStandIn() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def shop(module_project, cluster, nats_url, emqx, unique):
    name = unique("mended")
    token = {"own": {"data": {"token": {"env": "TOKEN"}, "key": {"file": "ignored/key"}}}}
    api = {"url": emqx.url, "username": "sandbox", "password": {"env": "EMQX_SECRET"}}
    read = {f"{name}-{each}": {"consumers": {"c": {}}} for each in "ab"}
    config = {
        "stacks": {name: {"modules": {"app": module(version={"env": "GIT_SHA"}, replicas=2, secrets=token)}}},
        "brokers": {"events": {"url": nats_url, "streams": {name: {"maxMsgs": 2}, **read}}},
        "emqx": {"edge": {"namespace": name, "selector": {"app": "emqx"}, "api": api}},
        "dapr": {"namespaces": [name]},
        "allowLoss": [name],
    }
    files = {".gitignore": ".venv\n__pycache__\nignored/\n", "ignored/key": "the key", "requirements.txt": ""}
    project = module_project(config, env={"EMQX_SECRET": "sandbox", "TOKEN": "first"}, files=files)
    settings = yaml.safe_load((project.directory / "Pulumi.yaml").read_text())
    settings["runtime"]["options"]["virtualenv"] = ".venv"
    project.write("Pulumi.yaml", json.dumps(settings))
    (project.directory / ".venv").symlink_to(sys.prefix)
    repository = Shop(project, name)
    assert "history has no deploy" in repository.repair(2)
    repository.deployed = repository.commit()
    project.up()
    return repository


def test_it_repairs_and_follows_from_the_deployed_commit_while_main_is_ahead(shop, cluster, emqx):
    shop.app["replicas"] = 3
    shop.commit()
    cluster.kubectl("scale", "deployment/app", "--replicas=1", namespace=shop.name)
    cluster.delete("secret", "app-own", shop.name)
    cluster.apply(injected(workload("till", "till", namespace=shop.name)))
    emqx.serve_listeners(DEFAULT_LISTENERS | {"tcp:internal": 11883})

    # The deleted Secret hides that its value is another now.
    assert f"not drift: update Secret {shop.name}/app-own" in shop.repair(2, TOKEN="second")
    assert replicas(cluster, "app", shop.name) == 1

    assert f"Repaired, from commit {shop.deployed[:12]}." in shop.repair(0)
    app = cluster.get("deployment", "app", shop.name)["spec"]
    assert (app["replicas"], app["template"]["spec"]["containers"][0]["image"][-40:]) == (2, shop.deployed)
    assert secret_data(cluster, "app-own", shop.name) == {"token": "first", "key": "the key"}
    assert 11883 in [port["port"] for port in cluster.get("service", "edge", shop.name)["spec"]["ports"]]
    assert cluster.get("service", "till-dapr", shop.name)
    assert shop.git("status", "--porcelain") == ""


def test_it_leaves_deleted_data_for_a_restore_and_repairs_the_rest(shop, cluster, nats_url):
    streams = a, b = f"{shop.name}-a", f"{shop.name}-b"
    with Nats(nats_url) as server:
        for stream in streams:
            server.publish(stream, 3)
            server.pull(f"{stream}/c")
        snapshots = [server.snapshot(stream) for stream in streams]
        server.delete(a)
        server.delete(f"{b}/c")
        cluster.kubectl("scale", "deployment/app", "--replicas=1", namespace=shop.name)

        told = shop.repair(3)
        assert all(part in told for part in ("Repaired the rest", f"stream {a}, ", f"consumer {b}/c.", "restore"))
        assert (server.info(a), server.info(f"{b}/c"), replicas(cluster, "app", shop.name)) == (None, None, 2)
        assert f"stream {a}, " in shop.repair(3)

        server.delete(b)
        for snapshot in snapshots:
            server.restore(snapshot)
        # A restore gives the two streams and their consumers new times of creation, so their owner is recorded again.
        told = shop.repair(0)
        assert "4 to update" in told and "Repaired, from commit" in told
        assert [server.info(f"{stream}/c")["num_pending"] for stream in streams] == [2, 2]


def test_it_applies_no_loss_although_the_commit_allows_it(shop, nats_url):
    with Nats(nats_url) as server:
        server.edit(shop.name, max_msgs=100)
        dry = shop.project.run("eventstack", "repair", "--dry-run", "--commit-env=GIT_SHA", check=False)
        assert (dry.code, "A repair would apply this" in dry.stdout) == (2, True)
        server.publish(shop.name, 5)
        assert "a destructive step needs a person" in shop.repair(3)
        # As if the messages had come after its preview.
        assert "A repair applies no loss" in shop.project.up(env=shop.as_repair(), check=False).text
        assert server.info(shop.name)["state"]["messages"] == 5
        server.edit(shop.name, max_msgs=2)


def test_it_waits_for_a_whole_deploy_of_a_commit_on_the_branch(shop, cluster):
    assert "did not get through" in shop.repair(2)  # the `up` above, which had no repair's message

    begun = shop.as_repair()
    shop.app["replicas"] = 4
    shop.project.up()
    assert "with uncommitted changes" in shop.repair(2)

    shop.app["replicas"] = 2
    assert "another deploy has run since this one was reviewed" in shop.project.up(env=begun, check=False).text
    assert replicas(cluster, "app", shop.name) == 4


def test_it_checks_the_commit_and_the_state_before_it_runs_any_code(shop):
    history = max((shop.project.backend / ".pulumi/history/eventstack/test").glob("*.history.json"))

    def deployed(commit):
        entry = json.loads(history.read_text()) | {"result": "succeeded"}
        history.write_text(json.dumps(entry | {"environment": {"git.head": commit, "git.dirty": "false"}}))

    deployed("0" * 40)
    assert "git fetch --unshallow" in shop.repair(1)
    deployed(shop.git("commit-tree", "HEAD^{tree}", "-m", "Elsewhere"))
    assert "is not on this branch" in shop.repair(2)
    deployed(shop.deployed)
    shop.project.write("requirements.txt", "eventstack @ file:///newer\n")
    assert "requirements.txt has changed" in shop.repair(2)
    state = json.loads(shop.project.state_text())
    latest = state["checkpoint"]["latest"]
    latest["pending_operations"] = [{"resource": latest["resources"][-1], "type": "updating"}]
    shop.project.state_file.write_text(json.dumps(state))
    assert "under way, or was killed" in shop.repair(2)


@pytest.mark.parametrize(("warning", "code"), [("slow", 0), ("loss allowed: a: deletes 3 messages of stream a", 3)])
def test_it_applies_no_loss_that_an_earlier_release_reports(eventstack, folder, monkeypatch, warning, code):
    """Such a program writes no structured diagnostics, and may apply a loss that its config allows."""
    (folder / "Pulumi.yaml").write_text("name: p\nruntime: python\n")
    for arguments in (("init",), ("add", "."), ("commit", "--message=First")):
        subprocess.run(["git", *AUTHOR, *arguments], check=True, capture_output=True)
    git = {"git.head": subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip(), "git.dirty": "false"}
    history = [
        {
            "kind": "update",
            "message": "First",
            "result": "succeeded",
            "startTime": "2026-01-01T00:00:00Z",
            "environment": git,
        }
    ]
    events = [
        refresh(DEPLOYMENT, "a", deployment(), deployment(replicas=5)),
        step("update", DEPLOYMENT, "a", deployment(replicas=5), deployment()),
        said("warning", f"warning: {warning}\n"),
    ]
    (folder / "history").write_text(json.dumps(history))
    (folder / "export").write_text('{"deployment": {}}')
    (folder / "events").write_text("\n".join(map(json.dumps, events)))
    (folder / "pulumi").write_text(
        f"#!/bin/sh\ncd {folder}\ncase $1 in stack) cat $2;; preview) cat events;; up) touch applied;; esac\n"
    )
    (folder / "pulumi").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setattr("sys.stderr", sys.__stderr__)  # the `up` writes to its file descriptor
    assert (eventstack("repair", "--stack=dev").code, (folder / "applied").exists()) == (code, code == 0)
