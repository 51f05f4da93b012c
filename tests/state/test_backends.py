"""The procedures of docs/operations.md for a state that moves, gets a new passphrase, or is lost."""

from eventstack.model.kubernetes.names import MODULE_LABEL
from tests.broker.support import Nats
from tests.stack.live import secret_data
from tests.stack.planning import module
from tests.support.s3 import bucket


def test_a_state_that_is_moved_or_lost_keeps_its_keys_and_messages(project, cluster, unique, nats_url, tmp_path):
    name, backup = unique("shop"), tmp_path / "backup.json"
    hooks = [{"name": "backup"}]
    modules = {
        "orders": module(publishes=True, oauthClient={}, env={"TOKEN": {"config": "token"}}, preUpgrade=hooks),
        "shipping": module(consumes=["orders"], preUpgrade=hooks),
    }

    def on_a_new_backend():
        created = project({"stacks": {name: {"broker": {"url": nats_url}, "modules": modules}}})
        created.set_secret("token", "a secret")
        return created

    first, moved, lost = (on_a_new_backend() for _ in range(3))
    first.up()
    client = secret_data(cluster, f"auth-client-{name}-orders", name)
    with Nats(nats_url) as nats:
        nats.publish(f"{name}.orders", 3)

    first.pulumi("stack", "export", "--file", backup)
    assert client["secret"] not in backup.read_text()
    moved.pulumi("stack", "import", "--file", backup)
    moved.run("sh", "-c", "echo another | pulumi stack change-secrets-provider passphrase --stack test")
    assert not moved.preview(env={"PULUMI_CONFIG_PASSPHRASE": "another"}).changes

    def jobs():
        return {job["metadata"]["labels"][MODULE_LABEL]: job["metadata"]["uid"] for job in cluster.items("jobs", name)}

    before = jobs()
    cluster.kubectl("delete", "jobs", f"--selector={MODULE_LABEL}=shipping", namespace=name)
    lost.up()
    assert {owner: uid == before[owner] for owner, uid in jobs().items()} == {"orders": True, "shipping": False}
    assert secret_data(cluster, f"auth-client-{name}-orders", name) == client
    with Nats(nats_url) as nats:
        assert nats.info(f"{name}/shipping")["num_pending"] == 3


def test_a_state_moves_to_s3_where_it_is_locked_and_keeps_its_secrets(project, cluster, scope, jobs, tmp_path):
    name, backup = jobs.held_namespace(), tmp_path / "backup.json"
    deployment = project({"stacks": {name: {"modules": {"orders": module(oauthClient={})}}}})
    deployment.up()
    client = secret_data(cluster, f"auth-client-{name}-orders", name)
    deployment.pulumi("stack", "export", "--file", backup)
    with bucket(scope) as s3:
        deployment.env |= s3.env
        deployment.pulumi("stack", "init")
        deployment.pulumi("stack", "import", "--file", backup)
        assert not deployment.preview().changes

        deployment.config["stacks"][name]["modules"]["orders"] |= {"version": "v2.0.0", "preUpgrade": [{"name": "a"}]}
        upgrade = deployment.start_up()
        upgrade.wait_for(lambda _: jobs.running(name), "the hook")
        assert "the stack is currently locked" in deployment.up(check=False).text
        jobs.release(name)
        upgrade.wait()

        state = s3.read(".pulumi/stacks/eventstack/test.json")
        assert (f"auth-client-{name}-orders" in state, client["secret"] in state) == (True, False)
        assert secret_data(cluster, f"auth-client-{name}-orders", name) == client
        deployment.destroy()
    assert cluster.get("namespace", name) is None
