"""An environment with all four components, and what must still be true of it after a fault."""

import json

from tests.broker.support import Nats
from tests.dapr.builders import injected, workload
from tests.stack.live import secret_data
from tests.stack.planning import POSTGRES, module

SCALED_BY_HAND = 3


class Shop:
    """Remembers each acknowledged message, generated value and Job that it has seen, and holds later runs to them."""

    def __init__(self, project, cluster, name, nats_url, emqx_url, replicas=1):
        self.cluster, self.name, self.nats_url = cluster, name, nats_url.partition(",")[0]
        self.readings = f"{name}-readings"
        self._published, self._generated, self._jobs = {}, {}, {}
        self._scale = 1
        orders = module(
            database={"migrate": {"shutdown": True}},
            preUpgrade=[{"name": "backup"}],
            publishes=True,
            secrets={"keys": {"data": {"vault": {"generate": "password", "encrypts": True}}}},
            services={"api": {"http": {"path": "/orders"}, "oauthClient": {}}, "worker": {"replicas": 2}},
        )
        shipping = module(consumes=["orders"], dependsOn=["orders"], dapr={}, postUpgrade=[{"name": "seed"}])
        url = f"{nats_url}?replicas={replicas}"
        stack = {
            "host": "shop.example.com",
            "postgres": POSTGRES,
            "broker": {"url": url, "stream": {"keepOnDelete": True}},
            "modules": {"orders": orders, "shipping": shipping, "legacy": module()},
        }
        readings = {"subjects": [f"{self.readings}.>"], "keepOnDelete": True, "consumers": {"archiver": {}}}
        api = {"url": emqx_url, "username": "sandbox", "password": {"config": "emqx"}}
        config = {
            "stacks": {name: stack},
            "brokers": {"telemetry": {"url": url, "streams": {self.readings: readings}}},
            "emqx": {"edge": {"namespace": name, "selector": {"app": "emqx"}, "api": api}},
            "dapr": {"manifests": ["cart.json"]},
        }
        cart = injected(workload("cart", "cart", namespace=name))
        self.project = project(config, files={"cart.json": json.dumps(cart)})
        self.project.set_secret("db", "first password")
        self.project.set_secret("emqx", "sandbox")
        self.version = "v1.0.0"

    def prepare_upgrade(self):
        """A shutdown migration, a new module, a removed one, a new key, a new password and changed streams."""
        self.cluster.kubectl("scale", "deployment/orders-api", f"--replicas={SCALED_BY_HAND}", namespace=self.name)
        self._scale, self.version = SCALED_BY_HAND, "v1.1.0"
        modules = self.project.config["stacks"][self.name]["modules"]
        modules["orders"]["version"] = modules["shipping"]["version"] = self.version
        modules["orders"]["secrets"]["keys"]["data"]["session"] = {"generate": "uuid"}
        modules["billing"] = module(version=self.version, consumes=["orders"], oauthClient={})
        del modules["legacy"]
        readings = self.project.config["brokers"]["telemetry"]["streams"][self.readings]
        readings |= {"maxAge": "72h", "consumers": {"archiver": {"ackWait": "1m"}}}
        self.project.set_secret("db", "second password")

    def take_note(self):
        """Publishes wherever a client would by now, and notes what exists."""
        is_publishing = "orders-api" in self.cluster.names("deployments", self.name)
        with Nats(self.nats_url) as nats:
            for stream, is_in_use in ((self.name, is_publishing), (self.readings, nats.info(self.readings))):
                if is_in_use:
                    nats.publish(f"{stream}.orders", 5)
                    self._published[stream] = self._published.get(stream, 0) + 5
        self._generated = self._live_generated() | self._generated
        self._jobs = self._live_jobs() | self._jobs

    def forget_what_was_destroyed(self):
        """The streams are kept. A key or a Job that `destroy` has reached may be made anew."""
        live = self._live_generated()
        self._generated = {key: value for key, value in self._generated.items() if key in live}
        self._jobs, self._scale = {}, None

    def converge(self):
        """The next `up` finishes the work, the one after it changes nothing, and nothing is lost."""
        last = self.project.up()
        if last.changes:
            last = self.project.up()
        assert (last.changes, last.warnings) == ([], [])
        self.assert_whole()

    def assert_whole(self):
        self._assert_objects()
        with Nats(self.nats_url) as nats:
            assert {stream: nats.messages(stream) for stream in self._published} == self._published
            for key in (f"{self.name}/shipping", f"{self.readings}/archiver"):
                assert nats.info(key)["num_pending"] == self._published.get(key.partition("/")[0], 0)
        assert self._generated.items() <= self._live_generated().items()
        jobs = self._live_jobs()
        assert [name for name, uid in jobs.items() if self._jobs.get(name, uid) != uid] == [], "these Jobs ran twice"

    def _assert_objects(self):
        last = "legacy" if self.version == "v1.0.0" else "billing"
        deployments = {each["metadata"]["name"]: each for each in self.cluster.items("deployments", self.name)}
        ready = {name: each["status"].get("readyReplicas", 0) for name, each in deployments.items()}
        assert ready["orders-api"] in ([self._scale] if self._scale else [1, SCALED_BY_HAND])
        assert ready == {"orders-api": ready["orders-api"], "orders-worker": 2, "shipping": 1, last: 1}
        images = {each["spec"]["template"]["spec"]["containers"][0]["image"] for each in deployments.values()}
        assert images == {f"registry.example.com/app:{self.version}"}
        services = {"orders-api", "shipping", "shipping-dapr", "cart-dapr", "edge", last}
        assert set(self.cluster.names("services", self.name)) == services

    def _live_generated(self):
        names = [name for name in self.cluster.names("secrets", self.name) if not name.endswith("-eventstack")]
        return {
            (name, key): value for name in names for key, value in secret_data(self.cluster, name, self.name).items()
        }

    def _live_jobs(self):
        return {job["metadata"]["name"]: job["metadata"]["uid"] for job in self.cluster.items("jobs", self.name)}
