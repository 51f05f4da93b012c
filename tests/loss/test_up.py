"""Edits of a stack that would lose data, through the real CLI. Each test has its own part of one deployment."""

import base64
import functools

import pytest

from sandbox.processes import wait_until
from tests.loss import manifests
from tests.loss.manifests import claim, encrypting, module
from tests.loss.runs import allowed, changes, consenting, refusal, refusal_of_up

pytestmark = pytest.mark.usefixtures("storage_classes")


def keeping(key):
    return module(secrets={"keys": {"data": {key: encrypting()}}})


class Shop:
    def __init__(self, project, cluster, unique, nats_url):
        self._cluster = cluster
        self.name, self.twin, self.readings = unique("shop"), unique("twin"), unique("readings")
        modules = {
            "orders": module(publishes=True),
            "refunds": module(publishes=True),
            "mail": module(consumes={"from": ["orders"], "pull": True, "maxDeliver": 1}),
            "shipping": module(consumes=["refunds"], services={"worker": {}}),
            "payments": keeping("encryption-key"),
            "wallets": keeping("seal"),
        }
        stacks = {
            self.name: {"broker": {"url": nats_url}, "modules": modules, "objects": [claim("ledger")]},
            self.twin: {"modules": {"payments": keeping("encryption-key")}},
        }
        readings = {"retention": "interest", "consumers": {"archiver": {"maxDeliver": 1}}}
        self.project = project(
            {"stacks": stacks, "brokers": {"telemetry": {"url": nats_url, "streams": {self.readings: readings}}}}
        )
        self.config = self.project.config
        self.stack = self.config["stacks"][self.name]
        self.deploy()

    def deploy(self, *consent):
        return self.project.up(env=consenting(*consent), preview=bool(consent))

    def claim(self, name):
        return self._cluster.get("persistentvolumeclaim", name, self.name)

    def key(self, name, stack=None):
        secret, _, key = name.partition("/")
        live = self._cluster.get("secret", secret, stack or self.name) or {}
        return base64.b64decode(live.get("data", {}).get(key, "")).decode()


@pytest.fixture(scope="module")
def shop_after(module_project, cluster, unique, nats_url):
    return functools.cache(lambda _failures: Shop(module_project, cluster, unique, nats_url))


@pytest.fixture
def shop(request, shop_after):
    """A test that fails may leave it in any state, so the next one then gets a new deployment."""
    return shop_after(request.session.testsfailed)


def test_a_claim_that_a_failed_run_made_outlives_the_revert(shop):
    shop.stack["objects"].append(claim("uploads"))
    shop.stack["modules"]["gate"] = manifests.failing_module()
    assert "simulated failure" in shop.project.up(check=False).text
    uid = shop.claim("uploads")["metadata"]["uid"]

    shop.stack["objects"].pop()
    del shop.stack["modules"]["gate"]
    assert refusal_of_up(shop.project) == [f"{shop.name}/uploads"]
    assert shop.claim("uploads")["metadata"]["uid"] == uid
    assert allowed(shop.deploy(f"{shop.name}/uploads")) == [f"{shop.name}/uploads"]
    assert shop.claim("uploads") is None


def test_naming_a_claims_own_class_changes_nothing_and_another_class_needs_consent(shop, cluster):
    cluster.apply(manifests.volume_for(shop.claim("ledger")))
    wait_until(lambda: shop.claim("ledger")["status"]["phase"] == "Bound", "the claim to be bound")
    bound, name = shop.claim("ledger"), f"{shop.name}/ledger"
    spec = shop.stack["objects"][0]["spec"]

    spec["storageClassName"] = manifests.DEFAULT_CLASS
    assert [step for step in changes(shop.deploy()) if step.type.endswith("PersistentVolumeClaim")] == []
    spec["resources"] = {"requests": {"storage": "20Gi"}}
    grown = [step.op for step in changes(shop.deploy()) if step.type.endswith("PersistentVolumeClaim")]
    assert (grown, shop.claim("ledger")["metadata"]["uid"]) == (["update"], bound["metadata"]["uid"])
    bound = shop.claim("ledger")

    spec["storageClassName"] = manifests.OTHER_CLASS
    assert refusal_of_up(shop.project) == [name]
    kept = shop.claim("ledger")
    assert (kept["metadata"]["uid"], kept["spec"]) == (bound["metadata"]["uid"], bound["spec"])

    assert allowed(shop.project.preview(env=consenting(name))) == [name]
    assert allowed(shop.deploy(name)) == [name]
    assert shop.claim("ledger")["spec"]["storageClassName"] == manifests.OTHER_CLASS


def test_messages_that_a_consumer_gave_up_on_count_as_its_own(shop, server):
    names = sorted([f"{shop.readings}/archiver", f"{shop.name}/mail"])
    server.publish(shop.readings, 10)
    server.publish(f"{shop.name}.orders", 10)
    for name in names:
        assert len(server.read(name, 11, "-NAK")) == 10

    shop.config["brokers"]["telemetry"]["streams"][shop.readings]["consumers"] = {}
    del shop.stack["modules"]["mail"]
    assert refusal_of_up(shop.project) == names
    assert [len(server.messages(stream)) for stream in (shop.readings, shop.name)] == [10, 10]
    assert allowed(shop.deploy(*names)) == names
    assert [server.info(name) for name in names] == [None, None]


def test_a_name_that_two_stacks_share_allows_neither(shop):
    short, stacks = "payments-keys/encryption-key", (shop.name, shop.twin)
    first, second = (f"{stack}:{short}" for stack in stacks)
    keys = [shop.key(short, stack) for stack in stacks]
    for stack in stacks:
        del shop.config["stacks"][stack]["modules"]["payments"]

    assert refusal(shop.project.up(check=False, env=consenting(short))) == [first, second]
    assert refusal(shop.project.up(check=False, env=consenting(first))) == [second]
    assert shop.key(short, shop.twin) == keys[1] != ""
    shop.deploy(first, f"{shop.twin}:key:{short}")
    assert [shop.key(short, stack) for stack in stacks] == ["", ""]


def test_a_live_key_wins_over_an_old_states_unless_it_was_edited_by_hand(shop, cluster, tmp_path):
    name, backup = "wallets-keys/seal", tmp_path / "state.json"
    old = shop.key(name)
    shop.project.pulumi("stack", "export", "--file", backup)
    wallets = shop.stack["modules"].pop("wallets")
    shop.deploy(name)
    shop.stack["modules"]["wallets"] = wallets
    shop.deploy()
    rotated = shop.key(name)
    assert rotated not in ("", old)

    shop.project.pulumi("stack", "import", "--file", backup)
    result = shop.deploy()
    assert shop.key(name) == rotated
    assert [warning for warning in result.warnings if name in warning]

    cluster.patch("secret", "wallets-keys", {"stringData": {"seal": "typed in"}}, shop.name)
    assert refusal(shop.project.up(check=False)) == [name]
    assert shop.key(name) == "typed in"
    assert allowed(shop.deploy(name)) == [name]
    assert shop.key(name) == rotated


def test_messages_that_arrive_while_a_removed_consumers_pods_go_cannot_stop_the_run_halfway(shop, cluster, server):
    name = f"{shop.name}/shipping"

    def hold_its_pods(*finalizers):
        cluster.patch("deployment", "shipping-worker", {"metadata": {"finalizers": finalizers or None}}, shop.name)

    del shop.stack["modules"]["shipping"]
    server.publish(f"{shop.name}.refunds", 1)
    assert refusal_of_up(shop.project) == [name]
    assert cluster.get("deployment", "shipping-worker", shop.name)
    server.api(f"STREAM.PURGE.{shop.name}")

    hold_its_pods("example.com/hold")
    run = shop.project.start_up()
    run.wait_for(lambda result: any(step.op == "delete" and step.type.endswith("Deployment") for step in result.steps))
    server.publish(f"{shop.name}.refunds", 3)
    hold_its_pods()

    run.wait()
    assert server.info(name) is None
    assert not shop.project.preview().changes
