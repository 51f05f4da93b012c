"""BrokerComponent in a program of its own, through the real Pulumi CLI."""

import base64
import json
from datetime import datetime

import pytest

from eventstack.guard.decision import ALLOW_LOSS_VARIABLE
from eventstack.model.loss import Loss
from tests.broker.support import Nats, reported_losses

STEP_EVENTS = ("resourcePreEvent", "resOutputsEvent")
PROGRAM = """
import pulumi
from eventstack import BrokerComponent, LossGuard

config = pulumi.Config()
guard = LossGuard() if config.get_bool("shareGuard", True) else None
for name, spec in config.require_object("brokers").items():
    pulumi.export(name, BrokerComponent(name, spec, guard=guard, allow_loss=config.get_object("allow", [])).outputs)
if guard:
    guard.register()
"""


@pytest.fixture
def deployment(project):
    return lambda brokers, **keys: project({"brokers": brokers, **keys}, program=PROGRAM, cluster=False)


def changes(result):
    """Of streams, consumers and the mode."""
    kinds = ("Stream", "Consumer", "BrokerMode")
    return {(op, name) for op, kind, name in result.changes if kind.endswith(kinds) and "-replace" not in op}


def diagnostics(result):
    return "\n".join(entry["message"] for entry in json.loads(result.stdout).get("diagnostics", ()))


def test_repair_replacement_loss_and_destroy(deployment, url, server, name):
    a, b, c = (f"{name}{letter}" for letter in "abc")
    streams = {
        a: {"subjects": [f"{a}.>"], "maxAge": "200d", "consumers": {"r": {"filterSubjects": [f"{a}.*.eu"]}}},
        b: {"consumers": {"r": {}}},
        c: {"consumers": {"r": {}}},
    }
    p = deployment({"t": {"url": url, "streams": streams}})
    streams = p.config["brokers"]["t"]["streams"]
    p.up()
    assert p.outputs()["t"]["consumers"][f"{a}/r"]["filterSubjects"] == [f"{a}.*.eu"]
    assert not p.up().changes

    server.edit(a, max_age=99 * 3600 * 10**9)
    server.delete(b)
    server.publish(c, 2)
    streams[a]["consumers"]["r"]["ackPolicy"] = "all"
    streams[c]["storage"] = "memory"
    p.config["allow"] = [c]
    preview = p.preview("--diff")
    assert '"99h" => "200d"' in preview.text
    assert reported_losses("\n".join(preview.warnings)) == {Loss(c, f"replaces stream {c}, 2 messages"): True}
    expected = {("update", a), ("update", f"{a}/r"), ("create", b), ("create", f"{b}/r")}
    expected |= {("replace", c), ("update", f"{c}/r")}
    assert changes(preview) == changes(p.up()) == {(op, f"t/{key}") for op, key in expected}
    assert [server.consumers(stream) for stream in (a, b, c)] == [["r"]] * 3
    assert (server.config(c)["storage"], server.config(f"{a}/r")["ack_policy"]) == ("memory", "all")

    server.publish(b, 1204)
    server.publish(c)
    del streams[b], p.config["allow"]
    loss = Loss(b, f"deletes stream {b}, 1,204 messages")
    refused = p.preview("--json", check=False)
    assert refused.code and "Traceback" not in refused.text
    assert reported_losses(diagnostics(refused)) == {loss: False}
    p.config["allowLoss"] = [b]
    assert reported_losses(diagnostics(p.preview("--json"))) == {loss: True}
    p.up()
    assert server.info(b) is None

    refused = p.destroy(check=False)
    assert refused.code and f"{ALLOW_LOSS_VARIABLE}={c}" in refused.text and "Traceback" not in refused.text
    assert server.consumers(a) == server.consumers(c) == ["r"]
    p.destroy(env={ALLOW_LOSS_VARIABLE: c})
    assert (server.info(a), server.info(c), p.resources()) == (None, None, [])


@pytest.mark.parametrize("share_guard", [True, False])
def test_a_stream_that_moves_to_another_component_is_never_deleted(deployment, nats_server, server, name, share_guard):
    full, empty, kept = (f"{name}-{word}" for word in ("full", "empty", "kept"))
    moving = {stream: {"consumers": {"r": {}}} for stream in (full, empty)}
    staying = {kept: {"keepOnDelete": True, "consumers": {"r": {}}}}
    p = deployment({"old": {"url": nats_server.url, "streams": moving | staying}}, shareGuard=share_guard)
    p.up()
    server.publish(full, 3)
    server.publish(kept, 3)
    born = server.info(empty)["created"]

    p.config["brokers"] = {"new": {"url": f"nats://localhost:{nats_server.port}", "streams": moving}}
    moved = p.up(preview=True)
    assert ("delete", f"old/{full}") in changes(moved) and not reported_losses(moved.text)
    assert server.info(f"{full}/r")["num_pending"] == server.info(f"{kept}/r")["num_pending"] == 3
    assert (server.info(empty)["created"], server.consumers(empty)) == (born, ["r"])


def test_rotated_credentials_and_a_moved_server_lock_nobody_out(deployment, start_nats):
    first, second = "first-s3cret/@", "second-s3cret"
    nats = start_nats(f'max_connections: 3\nauthorization {{user: app, password: "{first}"}}')
    streams = {f"s{number}": {} for number in range(50)}
    p = deployment({"t": {"url": nats.url, "username": "app", "password": {"config": "pw"}, "streams": streams}})
    p.set_secret("pw", first)
    texts = [p.up().text, p.state_text()]
    assert (nats.monitor("jsz")["streams"], nats.monitor("varz")["total_connections"]) == (51, 1)  # with the registry

    # The same store comes back at another address with another password, and the same change removes a stream.
    nats.stop()
    moved = start_nats(f'max_connections: 3\nauthorization {{user: app, password: "{second}"}}')
    moved.stop()
    (nats.store / "jetstream").replace(moved.store / "taken")
    (moved.store / "jetstream").replace(nats.store / "jetstream")
    (moved.store / "taken").replace(moved.store / "jetstream")
    moved.restart()
    p.set_secret("pw", second)
    p.config["brokers"]["t"]["url"] = moved.url
    del p.config["brokers"]["t"]["streams"]["s0"]
    result = p.up(preview=True)
    assert sum("keeps its state unrefreshed" in warning for warning in result.warnings) == 1
    assert {op for op, _ in changes(result)} == {"update", "delete"}
    assert moved.monitor("jsz")["streams"] == 50

    texts += [result.text, p.state_text()]
    p.set_secret("pw", "wrong-s3cret")
    refused = p.up(check=False)  # its refresh succeeds, and writes the inputs to the state
    assert refused.code and "it refused the credentials" in refused.text and "Traceback" not in refused.text
    texts += [refused.text, p.state_text()]
    assert not [text for text in texts if "s3cret" in text]


def test_a_stacks_mode_is_found_and_kept(deployment, url, server, name):
    server.add(f"{name}-ledger", subjects=[f"{name}-ledger"], retention="interest")
    push = {"deliver_subject": f"{name}-webhooks", "deliver_group": "webhooks", "max_ack_pending": 1024}
    server.add(f"{name}-ledger/webhooks", filter_subject=f"{name}-ledger", **push)
    server.publish(f"{name}-ledger", 2)
    stack = {"name": name, "publishers": ["ledger", "orders"], "consumers": {"webhooks": ["ledger", "orders"]}}
    p = deployment({"t": {"url": {"env": "BROKER"}, "stack": stack, "adopt": True}})
    stack = p.config["brokers"]["t"]["stack"]
    p.env["BROKER"] = f"{url}?replicas=1"
    p.up()
    assert p.outputs()["t"]["mode"] == "OneStreamByService"
    assert server.info(f"{name}-ledger/webhooks")["num_pending"] == 2
    assert url not in p.state_text()

    stack["mode"] = "OneStreamByStack"
    refused = p.up(check=False)
    assert refused.code and "To keep it, set `mode: OneStreamByService`" in refused.text
    assert server.info(name) is None

    p.config["allowLoss"] = [f"{name}.mode", f"{name}-ledger"]
    p.up(preview=True)
    assert (server.consumers(name), server.info(f"{name}-ledger")) == (["webhooks"], None)


def test_an_unreachable_server_fails_the_preview_and_decides_no_mode(deployment, start_nats):
    nats = start_nats()
    nats.stop()
    result = deployment({"t": {"url": nats.url, "stack": {"name": "acme", "publishers": ["a"]}}}).preview(check=False)
    assert result.code and "Traceback" not in result.text and not changes(result)
    assert f"cannot connect to NATS at 127.0.0.1:{nats.port}: the connection was refused" in result.text


def test_a_url_that_is_not_known_yet_defers_the_checks(project, url, server, name):
    program = f"""
        import pulumi
        from eventstack import BrokerComponent

        class Server(pulumi.dynamic.ResourceProvider):
            def create(self, props):
                return pulumi.dynamic.CreateResult("{url}?replicas=1", {{}})

        class Made(pulumi.dynamic.Resource):
            pass

        made = Made(Server(), "nats", {{}})
        stack = {{"name": "{name}", "publishers": ["a"], "consumers": {{"b": ["a"]}}}}
        BrokerComponent("t", {{"url": made.id, "stack": stack}})
    """
    p = project(program=program, cluster=False, cli="3.125")
    preview = p.preview()
    assert "the checks against the broker wait" in preview.text
    assert changes(preview) == changes(p.up()) == {("create", f"t/{key}") for key in ("mode", name, f"{name}/b")}
    assert server.consumers(name) == ["b"]


def test_a_stack_gives_its_pods_the_login_and_an_ephemeral_one_needs_no_consent(project, cluster, start_nats, name):
    nats = start_nats('authorization {user: app, password: "s3cret$(X)"}')
    modules = {
        "orders": {"image": "registry.example.com/orders", "version": "v1.4.0", "publishes": True},
        "shipping": {"image": "registry.example.com/shipping", "version": "v1.4.0", "consumes": ["orders"]},
    }
    broker = {"url": nats.url, "username": "app", "password": {"config": "nats"}}
    p = project({"stacks": {name: {"ephemeral": True, "broker": broker, "modules": modules}}})
    p.set_secret("nats", "s3cret$(X)")
    result = p.up()
    events = [
        (kind, event[kind]["metadata"]["urn"]) for event in result.events for kind in STEP_EVENTS if kind in event
    ]
    consumer_made = next(
        at for at, (kind, urn) in enumerate(events) if kind == "resOutputsEvent" and ":Consumer::" in urn
    )
    assert consumer_made < next(at for at, (_, urn) in enumerate(events) if ":Deployment::" in urn)

    deployment = cluster.get("deployment", "orders", name)
    (variable,) = (
        each
        for each in deployment["spec"]["template"]["spec"]["containers"][0]["env"]
        if each["name"] == "PUBLISHER_NATS_URL"
    )
    source = variable["valueFrom"]["secretKeyRef"]
    pod_url = base64.b64decode(cluster.get("secret", source["name"], name)["data"][source["key"]]).decode()
    assert pod_url == f"nats://app:s3cret%24%28X%29@127.0.0.1:{nats.port}"
    assert "s3cret" not in result.text + p.state_text() + str(deployment)

    with Nats(nats.url, user="app", password="s3cret$(X)") as server:
        server.publish(f"{name}.orders", 2)
        assert reported_losses(p.destroy().text)[Loss(name, f"deletes stream {name}, 2 messages")]
        assert server.info(name) is None


def test_unquoted_times_with_an_offset_reach_the_server(project, nats_url, unique):
    name = unique("s")
    consumer = {"deliverPolicy": "by_start_time", "optStartTime": "START", "extra": {"pause_until": "PAUSE"}}
    broker = {"url": nats_url, "streams": {name: {"consumers": {"c": consumer}}}}
    deployment = project({"brokers": {"b": broker}}, cluster=False)
    file = deployment.directory / "Pulumi.test.yaml"
    times = ("2026-01-31T08:00:00+02:00", "2020-01-31T08:00:00.5-05:30")
    file.write_text(file.read_text().replace("START", times[0]).replace("PAUSE", times[1]))
    deployment.up()
    with Nats(nats_url) as server:
        config = server.config(f"{name}/c")
    assert [datetime.fromisoformat(config[key]) for key in ("opt_start_time", "pause_until")] == [
        datetime.fromisoformat(time) for time in times
    ]
