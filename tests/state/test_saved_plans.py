"""`pulumi up --plan`, which refuses any input that differs from the preview's."""

from tests.stack.live import secret_data
from tests.stack.planning import module


def test_a_saved_plan_deploys_newly_generated_values_and_prints_none(project, cluster, unique, tmp_path):
    name, plan = unique("shop"), tmp_path / "plan.json"
    modules = {
        "orders": module(secrets={"keys": {"data": {"vault": {"generate": "password", "encrypts": True}}}}),
        "shipping": module(secrets={"keys": {"mount": True, "data": {"token": {"generate": "uuid"}}}}),
    }
    deployment = project({"stacks": {name: {"modules": modules}}}, cli="3.125", env={"PULUMI_EXPERIMENTAL": "true"})

    def deploy():
        shown, done = deployment.preview("--diff", "--save-plan", plan), deployment.up("--diff", "--plan", plan)
        assert set(shown.changes) == set(done.changes)
        values = secret_data(cluster, "orders-keys", name) | secret_data(cluster, "shipping-keys", name)
        written = shown.text + done.text + plan.read_text() + deployment.state_text()
        assert [key for key, value in values.items() if value in written] == []
        return values, {step.name for step in shown.changes}

    first, _ = deploy()
    deployment.cli = "3.277"
    deployment.config["stacks"][name]["modules"]["orders"]["secrets"]["keys"]["data"]["session"] = {"generate": "uuid"}
    second, changed = deploy()
    assert second.keys() - first.keys() == {"session"}
    assert first.items() < second.items()
    assert f"{name}/orders-keys" in changed
    assert [each for each in changed if "shipping" in each] == []
