"""`eventstack deploy` and `rollback` through the real CLI. The tests run in order on one environment."""

import copy
import re

import pytest

from tests.broker.support import Nats
from tests.cli.repository import Repository
from tests.stack.live import replicas, secret_data
from tests.stack.planning import module


@pytest.fixture(scope="module")
def shop(module_project, nats_url, unique):
    name = unique("released")
    stack = {
        "broker": {"url": nats_url, "token": {"config": "token"}},
        "postgres": {"url": "postgresql://app@postgres.infra.svc:5432"},
        "streams": {name: {"subjects": [f"{name}.>"], "maxMsgs": 2}},
        "modules": {
            "app": module(version={"env": "VERSION"}, replicas=2),
            "books": module(database={"migrate": {"args": ["migrate"]}}),
        },
    }
    repository = Repository(module_project({"stacks": {name: stack}}, env={"VERSION": "v1.0.0"}))
    repository.project.set_secret("token", "a-token-of-the-broker")
    repository.name, repository.good = name, repository.commit()
    repository.project.up()
    return repository


def image_of(cluster, shop, name):
    return cluster.get("deployment", name, shop.name)["spec"]["template"]["spec"]["containers"][0]["image"]


def test_nothing_changes_without_an_earlier_release_a_clean_tree_or_the_whole_history(shop, tmp_path):
    state = shop.project.state_text()
    assert "has no earlier good release" in shop.eventstack(1, "rollback", "--yes")
    stray = shop.project.write("stray.txt", "")
    for command in ("deploy", "rollback"):
        assert "uncommitted changes" in shop.eventstack(1, command, "--yes")
    stray.unlink()
    shop.git("clone", "--depth=1", shop.project.directory.as_uri(), str(tmp_path / "clone"))
    for command in ("deploy", "rollback"):
        ended = shop.project.run("sh", "-c", f"cd {tmp_path}/clone; eventstack {command} --yes", check=False)
        assert (ended.code, "shallow clone" in ended.text) == (1, True)
    assert shop.project.state_text() == state


def test_a_rollback_of_a_plain_up_keeps_what_is_filled_and_nothing_brings_the_release_back(shop, cluster, nats_url):
    name, stacks = shop.name, shop.project.config["stacks"]
    good, stack, added = copy.deepcopy(stacks), stacks[name], f"{name}-added"
    stack["streams"][name]["maxMsgs"] = 100
    stack["buckets"] = {f"{name}-filled": {}, f"{name}-empty": {}}
    stack["modules"]["app"]["consumers"] = {"audit": {"subjects": [f"{name}.>"]}}
    key = {"own": {"data": {"key": {"generate": "password", "encrypts": True}}}}
    stack["modules"]["vault"] = module(
        timeout="2m", secrets=key, storage={"data": {"size": "1Gi", "mountPath": "/data"}}
    )
    volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/nowhere"}}
    volume["claimRef"] = {"namespace": name, "name": "data-vault-0"}
    cluster.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume})
    stacks[added] = {"broker": stack["broker"], "streams": {added: {"consumers": {"c": {}}}}}
    shop.project.env["VERSION"], bad = "v2.0.0", shop.commit()
    shop.project.up()
    secret = secret_data(cluster, "vault-own", name)
    with Nats(nats_url) as nats:
        for subject in (f"{name}.a", f"$KV.{name}-filled.key", added):
            nats.publish(subject, 5)

        cluster.kubectl("rollout", "undo", "deployment/app", namespace=name)
        assert "Rolled back by hand, and left so" in shop.eventstack(2, "repair", VERSION=None)
        assert image_of(cluster, shop, "app").endswith(":v1.0.0")

        told = shop.eventstack(0, "rollback", "--yes")
        assert f"git revert --no-edit -m 1 {bad[:12]}" in told and "set VERSION back to v1.0.0" in told
        assert (cluster.names("statefulsets", name), nats.info(f"KV_{name}-empty")) == ([], None)
        assert [nats.messages(each) for each in (name, f"KV_{name}-filled", added)] == [5, 1, 5]
        assert [nats.info(each)["num_pending"] for each in (f"{name}/audit", f"{added}/c")] == [5, 5]
    assert (secret_data(cluster, "vault-own", name), len(cluster.names("pvc", name))) == (secret, 1)
    history = "".join(each.read_text() for each in shop.project.backend.rglob("*.json"))
    assert "a-token-of-the-broker" not in history

    assert "rolled back already" in shop.eventstack(0, "rollback", "--yes")
    cluster.kubectl("scale", "deployment/app", "--replicas=1", namespace=name)
    assert "Repaired" in shop.eventstack(0, "repair")
    assert (image_of(cluster, shop, "app")[-7:], replicas(cluster, "app", name)) == (":v1.0.0", 2)
    shop.project.write("README.md", "An unrelated change.")
    shop.commit()
    assert "which was rolled back" in shop.eventstack(1, "deploy", "--yes")

    shop.project.run("sh", "-c", re.search(r"`(git revert .*?)`", told)[1], env=COMMITTER)
    shop.project.config["stacks"], shop.project.env["VERSION"] = good, "v1.0.0"
    refused = shop.eventstack(1, "deploy", "--yes")
    names = [
        name,
        f"{name}/audit",
        f"{name}-filled",
        added,
        "vault-own/key",
        *(f"{name}/{each}" for each in cluster.names("pvc", name)),
    ]
    assert set(re.findall(r"loss refused: (\S+):", refused)) == set(names)
    shop.project.config["allowLoss"] = names
    shop.commit()
    assert "Deployed" in shop.eventstack(0, "deploy", "--yes")


COMMITTER = {f"GIT_{role}_{key}": "t@example.com" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}


def test_a_failed_up_goes_back_past_a_migration_only_if_the_module_allows_that(shop, cluster):
    stack = shop.project.config["stacks"][shop.name]
    stack["modules"]["books"]["version"] = "v9.0.0"
    stack["modules"]["app"] |= {"dependsOn": ["books"], "nodeSelector": {"no": "node"}, "timeout": "2s"}
    shop.commit()
    told = shop.eventstack(3, "deploy", "--yes")
    assert "`pulumi up` failed" in told and "the schema of books stays at v9.0.0" in told
    assert image_of(cluster, shop, "books").endswith(":v9.0.0")

    stack["modules"]["books"]["database"]["migrate"]["allowDowngrade"] = True
    shop.commit()
    told = shop.eventstack(2, "deploy", "--yes")
    assert "the schema of books stays at v9.0.0" in told and "Well again" in told
    assert not image_of(cluster, shop, "books").endswith(":v9.0.0")
