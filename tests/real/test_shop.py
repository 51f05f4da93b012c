"""The demo shop on real pods, with NATS behind a `*.svc` address, deployed with only the deployer's role.

The tests share one deployment. Each leaves it running, and none depends on another.
"""

import contextlib
import itertools
import threading

import httpx
import pytest

from sandbox.real import images
from tests.broker.support import Nats
from tests.roles.accounts import account
from tests.stack.live import changed
from tests.support import real, wait_until

OLD, NEW = images.SHOP_VERSIONS


class Shop:
    def __init__(self, project, cluster, name, postgres, nats):
        self.cluster, self.name, self.postgres, self.nats = cluster, name, postgres, nats
        self.acknowledged = []

        def module(command, **settings):
            return {"image": images.SHOP, "version": OLD, "args": [command], "database": {"migrate": {}}, **settings}

        stack = {
            "namespaceLabels": {"pod-security.kubernetes.io/enforce": "restricted"},
            "postgres": {"url": f"postgresql://{name}@{postgres.host}:5432", "password": {"config": "db"}},
            "broker": {"url": nats.url},
            "deployments": {"env": {"GREETING": {"config": "greeting"}}},
            "modules": {
                "orders": module("orders", publishes=True),
                "shipping": module("shipping", consumes=["orders"]),
            },
        }
        postgres.sql(f"CREATE ROLE {name} LOGIN CREATEDB PASSWORD '{postgres.password}'")
        self.project = project({"stacks": {name: stack}}, env=account(cluster, "deployer").env)
        self.project.set_secret("db", postgres.password)
        self.project.set_secret("greeting", "hello")
        self.stack = self.project.config["stacks"][name]

    def client(self, module):
        return contextlib.closing(self.cluster.http(module, self.name))

    def info(self, module):
        with self.client(module) as client:
            real.wait_for_health(client)
            return client.get("/info").json()

    def order(self, item):
        with self.client("orders") as orders:
            real.wait_for_health(orders)
            self.acknowledged.append(orders.post("/orders", json={"item": item}).raise_for_status().json())

    def rows(self, module, table):
        found = self.postgres.sql(f"SELECT id, item FROM {table}", f"{self.name}-{module}")
        return {(int(id_), item) for id_, item in (row.split("|") for row in found)}

    def assert_all_shipped(self):
        orders = {(order["id"], order["item"]) for order in self.acknowledged}
        assert orders
        assert orders <= self.rows("orders", "orders")
        wait_until(lambda: orders <= self.rows("shipping", "shipments"), "every acknowledged order to be shipped")

    def pods(self):
        return self.cluster.items("pods", self.name, "!job-name")

    def wait_for_old_pods(self):
        wait_until(lambda: not any("deletionTimestamp" in pod["metadata"] for pod in self.pods()), "old pods to end")

    @contextlib.contextmanager
    def traffic(self):
        """Orders about 20 times a second, until the old pods are gone. Gives a list of the failures."""
        failures, done = [], threading.Event()

        def keep_ordering(orders):
            for number in itertools.takewhile(lambda _: not done.wait(0.05), itertools.count()):
                try:
                    answer = orders.post("/orders", json={"item": f"item {number}"}).raise_for_status()
                    self.acknowledged.append(answer.json())
                except httpx.HTTPError as error:
                    failures.append(repr(error))

        with self.client("orders") as orders:
            real.wait_for_health(orders)
            customer = threading.Thread(target=keep_ordering, args=[orders])
            customer.start()
            try:
                yield failures
                self.wait_for_old_pods()
            finally:
                done.set()
                customer.join()


@pytest.fixture(scope="module")
def shop(module_project, cluster, unique, postgres, cluster_nats):
    deployed = Shop(module_project, cluster, unique("shop"), postgres, cluster_nats)
    deployed.project.up()
    return deployed


def test_a_request_writes_a_row_and_its_event_reaches_the_other_module(shop, cluster):
    shop.order("tea")
    shop.assert_all_shipped()
    preview = shop.project.preview(env=account(cluster, "previewer").env)
    assert (preview.changes, preview.warnings) == ([], [])


def test_an_upgrade_under_traffic_fails_no_request_and_loses_no_event(shop):
    """`orders` rolls. `shipping` stops for its migration, so its events have to wait."""
    shop.stack["modules"]["shipping"]["database"]["migrate"] = {"shutdown": True}
    for module in shop.stack["modules"].values():
        module["version"] = NEW
    before = len(shop.acknowledged)
    with shop.traffic() as failures:
        assert "create Resume shipping/resume" in changed(shop.project.up())
    assert failures == []
    assert len(shop.acknowledged) - before > 10
    assert [shop.info(module)["version"] for module in ("orders", "shipping")] == [NEW, NEW]
    shop.assert_all_shipped()


def test_rotated_secrets_reach_the_running_pods(shop):
    password = "rotated:/?#$(Y) %41"
    shop.postgres.sql(f"ALTER ROLE {shop.name} PASSWORD '{password}'")
    shop.project.set_secret("db", password)
    shop.project.set_secret("greeting", "good day")
    with shop.traffic():
        assert not [change for change in changed(shop.project.up()) if " Run " in change]
    assert [shop.info(module)["greeting"] for module in ("orders", "shipping")] == ["good day"] * 2
    shop.order("with the new password")
    shop.assert_all_shipped()


def test_light_mode_works_and_so_does_the_way_back(shop):
    with shop.traffic():
        for light, containers in ((True, [2]), (False, [1, 1])):
            shop.stack["light"] = light
            shop.project.up()
            assert [len(pod["spec"]["containers"]) for pod in shop.pods()] == containers
            shop.order(f"light: {light}")
            shop.assert_all_shipped()
    shop.assert_all_shipped()


def test_events_wait_while_the_stack_is_disabled(shop):
    with Nats(shop.nats.direct_url) as nats:
        wait_until(lambda: nats.messages(shop.name) == 0, "earlier events to be acknowledged")
    shop.cluster.kubectl("scale", "deployment/shipping", "--replicas=0", namespace=shop.name)
    wait_until(lambda: len(shop.pods()) == 1, "shipping to stop")
    for number in range(5):
        shop.order(f"waiting {number}")
    shop.stack["disabled"] = True
    shop.project.up()
    wait_until(lambda: not shop.pods(), "the pods to end")
    with Nats(shop.nats.direct_url) as nats:
        assert nats.info(f"{shop.name}/shipping")["num_pending"] == 5

    shop.stack["disabled"] = False
    shop.project.up()
    shop.assert_all_shipped()
