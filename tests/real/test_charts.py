"""The charts example on real pods: one `up` starts a chart's NATS, and then makes the streams on it."""

import contextlib
import shutil

from tests.broker.support import Nats
from tests.charts.support import data_of
from tests.examples.example import EXAMPLES, example_project, read
from tests.support import real, wait_until
from tests.support.volumes import volume


def test_an_order_passes_through_the_nats_of_a_chart(project, cluster, unique):
    name, stack = unique("kiosk"), read("charts", "Pulumi.dev.yaml")["config"]["eventstack:stacks"]["kiosk"]
    cluster.apply(volume(name, f"/var/lib/{name}"))
    stack["charts"]["nats"]["values"]["storage"]["className"] = name
    # The node has no image of Valkey, so another server listens on its port.
    stack["charts"]["cache"]["values"] = {"image": "busybox:1", "command": ["httpd", "-f", "-p", "6379"]}
    kiosk = example_project(project, "charts", {"eventstack:stacks": {name: stack | {"networkPolicies": True}}})
    for folder in ("charts", "k8s"):
        shutil.copytree(EXAMPLES / "charts" / folder, kiosk.directory / folder)

    kiosk.up(preview=True)

    password = data_of(cluster, "nats", name)["password"]
    with contextlib.closing(cluster.http("till", name)) as till:
        real.wait_for_health(till)
        till.post("/orders", json={"id": 1, "item": "tea"}).raise_for_status()
    with Nats(f"nats://app:{password}@{cluster.address('nats', name)}") as nats:
        wait_until(lambda: nats.messages(f"KV_{name}-progress"), "the order to be booked")
    assert not kiosk.preview().changes
    assert password not in kiosk.state_text()
    assert kiosk.run("eventstack", "status").stdout.startswith("test: all is well")
    del kiosk.config["eventstack:stacks"][name]["charts"]["nats"]
    kiosk.config["eventstack:stacks"][name]["broker"]["password"] = {"env": "PASSWORD"}
    assert "which is the stack's broker" in kiosk.preview(check=False, env={"PASSWORD": password}).text
    assert f"deletes stream {name}, 1 message" in kiosk.destroy(check=False).text
    kiosk.destroy(env={"EVENTSTACK_ALLOW_LOSS": f"{name},{name}-progress"})
    assert cluster.names("persistentvolumeclaims", name) == ["data-nats-0"]
