"""Dapr's real sidecar, in standalone mode, on the resources and the consumers that a stack plans."""

import contextlib
import copy
import json
import signal
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from eventstack.model.opaque import evaluate
from eventstack.model.plan import CLUSTER, COMPONENT, ENVIRONMENT
from sandbox.processes import LOOPBACK, free_port, wait_until
from tests.broker.support import Driver, Nats, new_provider_process, refusal
from tests.stack.planning import Planned, module


class App(ThreadingHTTPServer):
    """Notes each event that it handles. It fails on `bad`."""

    def __init__(self):
        self.handled, self.failures = [], 0
        super().__init__((LOOPBACK, 0), _Events)


class _Events(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["data"]
        if event == "bad":
            self.server.failures += 1
        else:
            self.server.handled.append(event)
        self.send_response(500 if event == "bad" else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


class StackDriver(Driver):
    """Deploys the broker's part of a stack."""

    def plan(self, planned):
        entries = [entry for entry in planned.plan.resources if "stream" in entry.inputs]
        self._kinds |= {entry.name: entry.kind.name for entry in entries}
        supplied = {ENVIRONMENT: self.owner, COMPONENT: "StackComponent/acme", CLUSTER: {}}
        inputs, context = evaluate(
            [{entry.name: entry.inputs for entry in entries}, planned.plan.context],
            lambda leaf: supplied.get(leaf, leaf.label),
        )
        record = {"context": context, "items": {entry.key: entry.inventory_item for entry in entries}}
        return inputs, {"guard": "acme", "components": {"StackComponent/acme": record}}


@pytest.fixture
def app():
    with App() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
    new_provider_process()


@pytest.fixture
def sidecar(scope, tool, app):
    """`sidecar(resources, *flags)` starts one, and gives it with a function that publishes through it."""
    with contextlib.ExitStack() as cleanup:

        def start(resources, *flags):
            port = free_port()
            folder = scope.folder(f"dapr-{port}")
            for number, each in enumerate(resources):
                metadata = {"name": each["metadata"]["name"]}
                (folder / f"{number}.yaml").write_text(yaml.safe_dump(each | {"metadata": metadata}))
            ports = {"dapr-http": port, "dapr-grpc": free_port(), "dapr-internal-grpc": free_port()}
            ports["app"] = app.server_address[1]
            command = [tool("dapr-sidecar"), "--app-id=orders", f"--resources-path={folder}", *flags]
            server = scope.start(folder.name, [*command, *(f"--{key}-port={each}" for key, each in ports.items())])
            cleanup.callback(server.kill)
            server.wait_until(lambda: "dapr initialized" in server.log.read_text(), "Dapr's sidecar to start")

            def publish(topic, event):
                url, headers = (
                    f"http://{LOOPBACK}:{port}/v1.0/publish/pubsub/{topic}",
                    {"Content-Type": "application/json"},
                )
                urllib.request.urlopen(
                    urllib.request.Request(url, json.dumps(event).encode(), headers), timeout=30
                ).close()

            return server, publish

        yield start


def resources(planned):
    return copy.deepcopy([each for each in planned.manifests if each["apiVersion"].startswith("dapr.io/")])


def test_an_app_gets_every_event_through_an_upgrade_a_change_and_a_drain(nats_url, unique, app, sidecar):
    name, driver = unique("shop"), StackDriver(nats_url)

    def shop(subscribes=True, **consumer):
        paid = {"pubsub": "pubsub", "topic": name, "route": "/paid", "scopes": ["orders"], "consumer": consumer}
        dapr = {"components": {"pubsub": {"from": "broker"}}, "subscriptions": {"paid": paid} if subscribes else {}}
        modules = {"orders": module(dapr={})}
        return Planned({"broker": {"url": nats_url}, "streams": {name: {}}, "dapr": dapr, "modules": modules})

    def send(publish, *events):
        expected = len(app.handled) + len(events)
        for event in events:
            publish(name, event)
        wait_until(lambda: len(app.handled) >= expected and not server.info(key)["num_ack_pending"], "the events")

    key = f"{name}/orders-{name}"
    with Nats(nats_url) as server:
        # The last release made only the stream, and gave the component no `ackWait`.
        driver.up(shop(subscribes=False))
        released = resources(shop())
        for settings in (each["spec"]["metadata"] for each in released if each["kind"] == "Component"):
            settings[:] = [each for each in settings if each["name"] != "ackWait"]
        old, publish = sidecar(released)
        send(publish, 1, 2)
        assert (driver.up(shop()), driver.up(shop())) == ({key: "create"}, {})
        send(publish, 3)
        assert server.config(key)["max_ack_pending"] == 20

        tuned = shop(ackWait="2s", maxDeliver=2, deadLetters=True)
        assert driver.up(tuned)[key] == "update"
        send(publish, 4)
        old.kill()
        block = tuned.get("Deployment", "orders")["spec"]["template"]["metadata"]["annotations"]
        new, publish = sidecar(
            resources(tuned), f"--dapr-block-shutdown-duration={block['dapr.io/block-shutdown-duration']}"
        )
        send(publish, 5)
        publish(name, "bad")
        wait_until(lambda: server.messages(f"{name}_dead-letters_orders-{name}"), "the dead letter")
        assert "sidecar would refuse" in refusal(driver.preview, shop(deliverPolicy="new", deadLetters=True))

        new.process.send_signal(signal.SIGTERM)
        new.wait_until(lambda: "Blocking graceful shutdown" in new.log.read_text(), "the drain")
        publish(name, 6)
        new.kill()
        remade = shop(ackWait="2s", maxDeliver=2, deadLetters=True, idleHeartbeat="5s")
        assert driver.up(remade) == {key: "update"}
        _, publish = sidecar(resources(remade))
        wait_until(lambda: 6 in app.handled, "what was published in the drain")
        send(publish, 7)
    assert (app.handled, app.failures) == ([1, 2, 3, 4, 5, 6, 7], 2)
