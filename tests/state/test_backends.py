"""The procedures of docs/operations.md for a state that moves, gets a new passphrase, or is lost."""

from tests.broker.support import Nats
from tests.stack.live import secret_data
from tests.stack.planning import module


def test_a_state_that_is_moved_or_lost_keeps_its_keys_and_messages(project, cluster, unique, nats_url, tmp_path):
    name, backup = unique("shop"), tmp_path / "backup.json"
    modules = {
        "orders": module(publishes=True, oauthClient={}, env={"TOKEN": {"config": "token"}}),
        "shipping": module(consumes=["orders"]),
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

    lost.up()
    assert secret_data(cluster, f"auth-client-{name}-orders", name) == client
    with Nats(nats_url) as nats:
        assert nats.info(f"{name}/shipping")["num_pending"] == 3
