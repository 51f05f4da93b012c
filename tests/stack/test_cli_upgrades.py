"""Databases, hooks and migrations through the real CLI, with each Job held open on the simulated node."""

import json

from tests.stack.live import changed, replicas
from tests.stack.planning import POSTGRES, module
from tests.support import wait_until


def test_each_step_waits_for_the_one_before_while_other_modules_go_ahead(project, cluster, jobs):
    name = jobs.held_namespace()
    orders = module(
        database={"migrate": {}},
        preUpgrade=[{"name": "backup", "since": "v1.0.0"}],
        postUpgrade=[{"name": "reindex"}],
    )
    busy = {f"busy{n}": module(preUpgrade=[{"name": "wait"}]) for n in range(5)}
    modules = {"orders": orders, "after": module(dependsOn=["orders"]), "free": module(), **busy}
    deployment = project({"stacks": {name: {"postgres": POSTGRES, "modules": modules}}})
    deployment.set_secret("db", "secret")

    run = deployment.start_up()
    # More Jobs at once than the SDK has threads for.
    wait_until(lambda: len(jobs.running(name)) == 6, "six Jobs")
    run.wait_for(lambda result: ("create", "kubernetes:apps/v1:Deployment", f"{name}/free") in result.finished)
    jobs.release(name, "busy")
    for count, step in enumerate(("create-database", "pre-upgrade-backup", "db-migration"), 1):
        jobs.wait(name, step)
        assert len(cluster.names("jobs", name, "eventstack.dev/module=orders")) == count
        assert not {"orders", "after"} & set(cluster.names("deployments", name))
        jobs.release(name, step)
    jobs.wait(name, "post-upgrade-reindex")
    assert [each["status"].get("readyReplicas") for each in cluster.items("deployments", name)] == [1] * 8
    assert run.running
    jobs.release(name, "post-upgrade-reindex")
    run.wait()

    cluster.kubectl("delete", "jobs", "--all", namespace=name)
    assert not deployment.up().changes
    assert cluster.names("jobs", name) == []


def test_a_shutdown_migration_stops_the_pods_is_retried_and_brings_them_back(project, cluster, jobs):
    name = jobs.held_namespace()
    migrate = {"shutdown": True, "allowDowngrade": False}
    orders = module(database={"migrate": migrate}, services={"api": {"http": {}}, "worker": {"replicas": 2}})
    # Its own image, so that no upgrade writes it.
    orders["cronJobs"] = {"tidy": {"schedule": "@yearly", "image": "registry.example.com/tidy:v1.0.0"}}
    stack = {"postgres": POSTGRES | {"createDatabase": False}, "modules": {"orders": orders, "web": module()}}
    deployment = project({"stacks": {name: stack}})
    deployment.set_secret("db", "s3cr3t/pw")
    orders = deployment.config["stacks"][name]["modules"]["orders"]

    def counts():
        return [replicas(cluster, each, name) for each in ("orders-api", "orders-worker", "web")]

    def images():
        deployments = cluster.items("deployments", name, "eventstack.dev/module=orders")
        return {each["spec"]["template"]["spec"]["containers"][0]["image"][-6:] for each in deployments}

    def is_suspended():
        return cluster.get("cronjob", "orders-tidy", name)["spec"]["suspend"]

    def review():
        return json.loads(deployment.run("eventstack", "review", "--stack=test", "--json", check=False).stdout)

    jobs.release_all(name, deployment.start_up())
    deployed = deployment.outputs()
    cluster.kubectl("scale", "deployment/orders-api", "--replicas=3", namespace=name)

    orders["version"] = "v1.1.0"
    run = deployment.start_up()
    jobs.wait(name, "v1-1-0")
    assert cluster.names("pods", name, "eventstack.dev/module=orders,!eventstack.dev/step") == []
    jobs.fail(name, "v1-1-0", "cannot alter table as app:s3cr3t%2Fpw")
    failed = run.wait(check=False)
    assert failed.code != 0
    assert "cannot alter table as app:[secret]" in failed.text
    assert "Traceback" not in failed.text
    assert "The module `orders` is down" in failed.text
    assert (counts(), images(), is_suspended()) == ([0, 0, 1], {"v1.0.0"}, True)
    assert deployment.outputs() == deployed
    down = (
        "orders is down: an `up` stopped the pods of orders-api, orders-worker for the migration of orders to v1.1.0, "
        "and has not finished"
    )
    said = review()
    assert ([each["text"] for each in said["drift"]], said["totals"]["drifted"], said["warnings"]) == ([down], 0, [])
    assert down in deployment.preview().text

    orders["version"] = "v1.0.0"
    deployment.up(preview=True)
    assert (counts(), jobs.running(name), is_suspended()) == ([3, 2, 1], [], False)

    orders["version"] = "v1.1.0"
    preview = deployment.preview()
    promised = changed(preview)
    assert preview.outputs["stacks"][name]["modules"]["orders"]["version"] == "v1.1.0"
    run = deployment.start_up()
    assert len(jobs.release_all(name, run)) == 1
    assert changed(run.wait()) == promised
    assert (counts(), images(), is_suspended()) == ([3, 2, 1], {"v1.1.0"}, False)
    assert deployment.outputs()["stacks"][name]["modules"]["orders"]["version"] == "v1.1.0"
    assert not deployment.preview().changes

    orders["version"] = "v1.0.0"
    refused = deployment.preview(check=False)
    assert refused.code != 0
    assert "database.migrate.allowDowngrade: true" in refused.text

    orders["database"]["migrate"]["allowDowngrade"] = True
    ahead = "the schema of orders stays at v1.1.0, and v1.0.0 has to work with it"
    said = review()
    assert (said["consequences"][0]["text"], said["jobs"], said["warnings"]) == (ahead, [], [])
