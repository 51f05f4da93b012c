"""`eventstack status` after an `up` that renames a module and its stack has failed at the migration."""

import json

from tests.stack.planning import POSTGRES, module


def test_status_finds_the_failed_migration_and_the_stopped_pods_under_the_new_names(project, jobs, unique):
    shop, mall = jobs.held_namespace(), unique("mall")
    server = {"postgres": POSTGRES | {"createDatabase": False}}
    orders = module(database={"migrate": {"shutdown": True, "backoffLimit": 0}})
    after = module(dependsOn=["orders"])
    deployment = project({"stacks": {shop: server | {"modules": {"orders": orders, "after": after}}}})
    deployment.set_secret("db", "secret")
    jobs.release_all(shop, deployment.start_up())

    def rename(*formers, name):
        renamed = orders | {"renamedFrom": list(formers), "version": "v1.1.0"}
        modules = {name: renamed, "after": module(dependsOn=[name])}
        deployment.config["stacks"] = {mall: server | {"renamedFrom": shop, "modules": modules}}

    def status(*options):
        printed = deployment.run("eventstack", "status", "--stack=test", "--json", *options, check=False).stdout
        report = json.loads(printed)
        problems = [each for each in report["findings"] if each["severity"] == "problem"]
        causes = [(thing["name"], each["cause"]) for each in problems for thing in each["about"]]
        return {row["name"]: row for row in report["modules"]}, causes

    rename("orders", name="sales")
    run = deployment.start_up(preview=True)
    [job] = jobs.fail(shop, "v1-1-0")
    assert run.wait(check=False).code != 0
    failure = f"the Job {job} failed. It ended with code 1 (Error)"

    rows, causes = status()
    down = (
        "sales is down: an `up` stopped the pods of orders for the migration of sales to v1.1.0, and has not finished"
    )
    assert {("sales", failure), ("sales", down)} <= set(causes)
    assert (sorted(rows), rows["sales"]["migration"]["outcome"]) == (["after", "sales"], "failed")
    assert rows["after"]["state"] == "ok"  # it still has the mark of the stack's former name
    assert down in deployment.preview().text

    # The state still has the Deployment of the former name.
    rows, causes = status("--deployed")
    assert sorted(rows) == ["after", "sales"]
    assert {("sales", failure), ("sales", down)} <= set(causes)

    rename("orders", "sales", name="tills")
    assert ("tills", failure) in status()[1]
