"""Events reach only their own reader, and a consumer that is pushed to elsewhere keeps its position."""

import pytest

from eventstack.broker.spec import BY_SERVICE
from eventstack.clients.nats.jetstream import JetStream
from tests.broker.support import Driver, on_both, refusal
from tests.program.test_config import planned
from tests.stack.live import changed
from tests.stack.planning import NATS, Planned, module


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    """These readers never answer what they still hold."""
    monkeypatch.setenv("EVENTSTACK_DRAIN_SECONDS", "0")


def reading(reader, broker=NATS, **settings):
    modules = {"orders": module(publishes=True), reader: module(consumes={"from": ["orders"], **settings})}
    return {"broker": broker, "modules": modules}


def topics(name, reader, **keys):
    return {"name": name, "publishers": ["orders"], "consumers": {reader: ["orders"]}, **keys}


def standalone(subjects=("audit",), **consumers):
    return {"main": NATS | {"streams": {"audit": {"subjects": list(subjects), "consumers": consumers}}}}


def read(server, subject, group, count):
    """Acknowledges that many, and gives their payloads."""
    receive = server.subscribe(subject, group)
    messages = [receive() for _ in range(count)]
    for message in messages:
        server.request(message.reply, b"+ACK")
    return [int(message.data) for message in messages]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (
            {"stacks": {"x": reading("eu-mail"), "x-eu": reading("mail")}},
            "eventstack:stacks.x-eu: the consumer x-eu/mail is pushed to on `x-eu-mail`, and so is x/eu-mail of",
        ),
        (
            {"stacks": {"x-eu": reading("mail")}, "brokers": {"b": NATS | {"stack": topics("x", "eu-mail")}}},
            "eventstack:brokers.b: the consumer x/eu-mail is pushed to on `x-eu-mail`",
        ),
        (
            {"stacks": {"x": reading("mail")}, "brokers": standalone(tap={"deliverSubject": "x-mail"})},
            "the consumer audit/tap is pushed to on `x-mail`, and so is x/mail",
        ),
        (
            {"stacks": {"x": reading("eu-orders"), "x-eu": reading("a", NATS | {"mode": BY_SERVICE})}},
            "`x-eu-orders`, which the stream x-eu-orders of eventstack:stacks.x-eu stores",
        ),
        ({"stacks": {"x": reading("mail")}, "brokers": standalone(["x-mail"])}, "which the stream audit of"),
    ],
)
def test_a_clash_in_the_config_is_an_error(config, cause):
    [error] = planned(**config)[1]
    assert cause in error


@pytest.mark.parametrize(
    "other",
    [
        reading("mail", deliverSubject="push.x-eu.mail"),
        reading("mail", pull=True),
        reading("mail", {"url": "nats://elsewhere"}),
        reading("mail", NATS | {"username": "another-account", "password": {"env": "PASSWORD"}}),
    ],
)
def test_what_shares_no_subject_passes(other):
    feeding = standalone(tap={"deliverSubject": "x-eu-mail", "deliverGroup": "eu-mail"})
    assert planned(stacks={"x": reading("eu-mail"), "x-eu": other}, brokers=feeding)[1] == []


@pytest.mark.parametrize(
    ("mode", "publishes", "sources", "subject", "restarts"),
    [
        (None, True, ["orders"], "acme-mail", False),
        (BY_SERVICE, False, ["orders"], "acme-mail", False),
        (BY_SERVICE, True, ["mail"], "acme-mail.deliver", False),
        (BY_SERVICE, True, ["orders"], "acme-mail.deliver", True),
        (BY_SERVICE, True, ["mail", "orders"], "acme-mail.deliver", True),
    ],
)
def test_only_a_module_that_was_pushed_to_on_its_own_topic_moves(mode, publishes, sources, subject, restarts):
    modules = {"orders": module(publishes=True), "mail": module(publishes=publishes, consumes=sources)}
    stack = Planned({"broker": NATS | {"mode": mode}, "modules": modules})
    assert {each.inputs["config"]["deliver_subject"] for each in stack.plan.of("Consumer")} == {subject}
    assert (subject in str(stack.get("Deployment", "mail")["spec"]["template"]["metadata"])) == restarts


@on_both
def test_a_clash_with_another_environment_is_found_on_the_server(url, driver, server, name, caplog):
    first, other = topics(name, "eu-mail"), Driver(url, owner="shop/other")
    driver.up({}, stack=first)
    refused = refusal(other.preview, {}, stack=topics(f"{name}-eu", "mail"))
    assert f"and so is the consumer {name}/eu-mail of shop/test" in refused
    refused = refusal(other.preview, {f"{name}-eu-mail": {}})
    assert f"would store what is pushed to the consumer {name}/eu-mail of shop/test" in refused

    other.up({f"{name}-audit": {}})
    refused = refusal(driver.preview, {}, stack=topics(name, "audit"))
    assert f"which the stream {name}-audit of shop/other stores" in refused

    server.add(f"{name}-audit/late", deliver_subject=f"{name}-eu-mail", deliver_group="late")
    assert driver.up({}, stack=first) == {}
    assert f"and so is the consumer {name}-audit/late of someone else" in caplog.text


@on_both
@pytest.mark.parametrize("retention", ["interest", "limits", "workqueue"])
@pytest.mark.parametrize("is_cut_short", [False, True])
def test_a_subscribed_consumer_moves_with_its_position(driver, server, name, retention, is_cut_short, monkeypatch):
    def streams(subject, **settings):
        lagging = {"lagging": {}} if retention == "interest" else {}
        pushed = {"deliverSubject": f"{subject}-{name}", "description": "ours", **settings}
        return {name: {"retention": retention, "consumers": {"c": pushed, **lagging}}}

    driver.up(streams("one"))
    assert driver.up(streams("two")) == {f"{name}/c": "update"}
    server.publish(name, 5)
    assert read(server, f"two-{name}", "", 3) == [0, 1, 2]
    if is_cut_short:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            delete = JetStream.delete
            patch.setattr(JetStream, "delete", lambda *args: (delete(*args), _interrupt()))
            driver.up(streams("three"))
    driver.up(streams("three"))
    assert driver.up(streams("three")) == {}
    assert driver.up(streams("three", ackWait="1m")) == {f"{name}/c": "update"}
    assert read(server, f"three-{name}", "", 2) == [3, 4]
    assert server.info(f"{name}/c")["delivered"]["consumer_seq"] == 2
    assert set(server.consumers(name)) <= {"c", "lagging"}
    assert driver.up(streams("three", ackWait="1m", ackPolicy="explicit", maxAckPending=9)) == {f"{name}/c": "update"}


def _interrupt():
    raise KeyboardInterrupt


def test_up_takes_a_module_off_its_own_topic_and_refuses_a_namesake(project, nats_url, server, name):
    for each in ("orders", "mail"):
        server.add(f"{name}-{each}", subjects=[f"{name}-{each}"], retention="interest")
    key, own_topic = f"{name}-orders/mail", f"{name}-mail"
    server.add(key, filter_subject=f"{name}-orders", deliver_subject=own_topic, deliver_group="mail")
    server.publish(f"{name}-orders", 4)
    assert read(server, own_topic, "mail", 2) == [0, 1]
    stack = reading("mail", {"url": nats_url})
    stack["modules"]["mail"]["publishes"] = True
    stack["adopt"] = True
    deployment = project({"stacks": {name: stack}}, env={"EVENTSTACK_DRAIN_SECONDS": "0"})
    deployment.up()
    server.publish(own_topic, 1)
    assert server.info(key)["num_pending"] == 2
    assert read(server, f"{own_topic}.deliver", "mail", 2) == [2, 3]

    deployment.config["stacks"][name]["modules"]["mail"]["consumes"]["deliverSubject"] = f"{name}-eu-mail"
    assert changed(deployment.up(preview=True)) >= {f"update Consumer {key}", "update Deployment mail"}
    assert server.config(key)["deliver_policy"] == "all"

    tenant = {"url": nats_url, "stack": topics(f"{name}-eu", "mail", mode=BY_SERVICE)}
    tenant["stack"]["consumers"] = {"post": {"from": ["orders"], "deliverSubject": f"{name}-eu-mail"}}
    refused = project({"brokers": {"eu": tenant}}, stack="eu", cluster=False).preview(check=False)
    assert (refused.code != 0, f"and so is the consumer {key} of eventstack/test" in refused.text) == (True, True)

    mail = deployment.config["stacks"][name]["modules"]["mail"]
    mail["disabled"] = True
    deployment.up()
    server.publish(f"{name}-orders", 2)
    mail |= {"disabled": False, "consumes": {"from": ["orders"], "pull": True, "deliverPolicy": "new"}}
    assert f"update Consumer {key}" in changed(deployment.up(preview=True))
    assert (server.info(key)["num_pending"], server.pull(key).metadata.sequence.stream) == (2, 5)
