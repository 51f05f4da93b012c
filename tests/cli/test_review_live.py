"""Five changes through `eventstack review` and then `pulumi up`: what `up` did is what the comment said."""

import asyncio
import json

import nats
import pytest

from sandbox.emqx import DEFAULT_LISTENERS, EmqxStandIn

PASSWORD = "correct-horse-battery"
BOOKKEEPING = (
    "Guard",
    "Inventory",
    "Keeper",
    "Listeners",
    "Resume",
    "Run",
    "Generated",
    "BrokerMode",
    "Consent",
    "Stack",
    "pulumi",
    "pulumi-python",
)


def on_nats(url, action):
    async def run():
        connection = await nats.connect(url)
        try:
            return await action(connection.jetstream())
        finally:
            await connection.close()

    return asyncio.run(run())


class Shop:
    def __init__(self, project, cluster, namespace, stream):
        self.project, self.cluster, self.namespace, self.stream = project, cluster, namespace, stream
        self.modules = project.config["stacks"][namespace]["modules"]

    def review(self, code):
        ended = self.project.run("eventstack", "review", "--stack", "test", "--json-file", "review.json", check=False)
        self.said = json.loads((self.project.directory / "review.json").read_text())
        assert ended.code == code, ended.text
        assert PASSWORD not in ended.text + json.dumps(self.said)
        return ended.stdout

    def texts(self, section):
        return [effect["text"] for effect in self.said[section]]

    def uids(self, kind):
        return {item["metadata"]["uid"]: item["metadata"] for item in self.cluster.items(kind, self.namespace)}

    def templates(self):
        deployments = self.cluster.items("deployments", self.namespace)
        return {each["metadata"]["name"]: each["spec"]["template"] for each in deployments}

    def up_as_said(self, during=lambda run: None):
        """The steps, the Jobs and the restarts are each those of the last review, and there are no others."""
        jobs, templates = self.uids("jobs"), self.templates()
        run = self.project.start_up()
        during(run)
        steps = [(step.op, step.type.rpartition(":")[2], step.name.rpartition("/")[2]) for step in run.wait().changes]
        said = [(each["action"], each["kind"], each["name"].rpartition("/")[2]) for each in self.said["changes"]]
        assert sorted(step for step in steps if step[1] not in BOOKKEEPING) == sorted(said)
        ran = [job["name"] for uid, job in self.uids("jobs").items() if uid not in jobs]
        assert ran == [job["name"] for job in self.said["jobs"]]
        restarted = {f"restarts {name}" for name, template in self.templates().items() if template != templates[name]}
        effects = [text.partition(":")[0] for section in ("consequences", "drift") for text in self.texts(section)]
        assert restarted == {text for text in effects if text.startswith("restarts")}

    def ports(self):
        return {port["port"] for port in self.cluster.get("service", "edge", self.namespace)["spec"]["ports"]}


@pytest.fixture(scope="module")
def emqx():
    with EmqxStandIn() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def shop(module_project, cluster, jobs, nats_url, emqx, unique):
    namespace, stream = jobs.held_namespace(), unique("acme")
    modules = {
        "ledger": {"image": "ledger", "version": "v1.0.0", "database": {"migrate": {"shutdown": True}}},
        "orders": {"image": "orders", "version": "v1.0.0", "configs": {"main": {"mount": True, "data": {"a": "1"}}}},
    }
    postgres = {"url": "postgresql://app@db.example.com", "password": {"config": "db"}}
    api = {"url": emqx.url, "username": "sandbox", "password": {"env": "EMQX_SECRET"}}
    project = module_project(
        {
            "stacks": {namespace: {"postgres": postgres, "modules": modules}},
            "brokers": {"events": {"url": nats_url, "streams": {stream: {}, f"{stream}kept": {"maxAge": "72h"}}}},
            "emqx": {"edge": {"namespace": namespace, "selector": {"app": "emqx"}, "api": api}},
        },
        env={"EMQX_SECRET": "sandbox"},
    )
    project.set_secret("db", PASSWORD)
    run = project.start_up()
    jobs.release_all(namespace, run)
    run.wait()
    return Shop(project, cluster, namespace, stream)


def test_an_image_bump_with_a_migration(shop, jobs, cluster):
    shop.modules["ledger"]["version"] = "v1.1.0"
    comment = shop.review(2)
    assert "`test`: 1 to update, 1 Job to run\n" in comment
    assert "- runs the ledger migration, ledger is down meanwhile (v1.0.0 → v1.1.0)\n" in comment
    assert "- restarts ledger: image v1.0.0 → v1.1.0\n" in comment

    def while_it_migrates(run):
        jobs.wait(shop.namespace, "migration")
        pods = {name: cluster.items("pods", shop.namespace, f"app.kubernetes.io/name={name}") for name in shop.modules}
        jobs.release_all(shop.namespace, run)
        assert {name: len(found) for name, found in pods.items()} == {"ledger": 0, "orders": 1}

    shop.up_as_said(while_it_migrates)
    assert cluster.get("deployment", "ledger", shop.namespace)["status"]["availableReplicas"] == 1


def test_a_config_edit(shop, cluster):
    shop.modules["orders"]["configs"]["main"]["data"]["a"] = "2"
    comment = shop.review(2)
    assert shop.texts("consequences") == ["restarts orders: config changed"]
    assert "- data.a: 1\n+ data.a: 2\n" in comment
    shop.up_as_said()
    assert cluster.get("configmap", "orders-main", shop.namespace)["data"] == {"a": "2"}


def test_a_removed_stream_with_messages(shop, nats_url):
    async def publish(jetstream):
        for _ in range(1204):
            await jetstream.publish(shop.stream, b"event")

    on_nats(nats_url, publish)
    del shop.project.config["brokers"]["events"]["streams"][shop.stream]
    loss = f"- deletes stream {shop.stream}, 1,204 messages"
    assert f"{loss} (refused until `eventstack:allowLoss` names {shop.stream})" in shop.review(1)
    shop.project.config["allowLoss"] = [shop.stream]
    assert f"#### ⚠️ Destructive\n\n{loss} (no longer declared)\n" in shop.review(3)
    shop.up_as_said()
    with pytest.raises(nats.js.errors.NotFoundError):
        on_nats(nats_url, lambda jetstream: jetstream.stream_info(shop.stream))


def test_a_removed_listener(shop, emqx):
    before = shop.ports()
    shop.project.config["emqx"]["edge"]["listeners"] = {"exclude": ["ssl:default"]}
    emqx.serve_listeners({name: port for name, port in DEFAULT_LISTENERS.items() if name != "wss:default"})
    shop.review(3)
    assert sorted((effect["text"], effect["drift"]) for effect in shop.said["destructive"]) == [
        ("closes MQTT port 8084", True),
        ("closes MQTT port 8883", False),
    ]
    shop.up_as_said()
    assert before - shop.ports() == {8084, 8883}


def test_manual_drift_beside_a_change(shop, cluster, nats_url):
    async def lengthen(jetstream):
        config = (await jetstream.stream_info(f"{shop.stream}kept")).config
        await jetstream.update_stream(config.evolve(max_age=96 * 3600))

    on_nats(nats_url, lengthen)
    cluster.kubectl("set", "image", "deployment/orders", "orders=orders:by-hand", namespace=shop.namespace)
    cluster.delete("service", "orders", shop.namespace)
    secret = cluster.get("secret", "ledger-eventstack", shop.namespace)
    cluster.patch("secret", "ledger-eventstack", {"data": {min(secret["data"]): "eA=="}}, shop.namespace)
    shop.modules["ledger"]["replicas"] = 2
    comment = shop.review(2)
    assert "; 4 drifted\n" in comment
    assert shop.texts("consequences") == ["scales ledger to 2"]
    assert {(each["kind"], each["name"].rpartition("/")[2]): each["drift"] for each in shop.said["changes"]} == {
        ("Deployment", "ledger"): False,
        ("Deployment", "orders"): True,
        ("Secret", "ledger-eventstack"): True,
        ("Service", "orders"): True,
        ("Stream", f"{shop.stream}kept"): True,
    }
    shop.up_as_said()
    assert cluster.get("secret", "ledger-eventstack", shop.namespace)["data"] == secret["data"]
    assert "`test`: no changes\n" in shop.review(0)
