"""Streams that would lose messages, and consent that must be possible to give, through the real CLI."""

import contextlib

import pytest

from tests.broker.support import Nats
from tests.loss.jetstream import JetStream
from tests.loss.manifests import failing_module, module
from tests.loss.runs import allowed, consenting, refusal, refusal_of_up


@pytest.fixture
def name(unique):
    return unique("readings")


@pytest.fixture
def deploy(project, server, name):
    """Gives a deployed project with one stream of ten messages, and that stream's config. It needs no cluster."""

    def deploy_stream(stream, **broker):
        brokers = {"telemetry": {"url": {"env": "NATS_URL"}, "streams": {name: stream}, **broker}}
        deployment = project({"brokers": brokers}, cluster=False, env={"NATS_URL": server.url})
        deployment.up()
        server.publish(name, 10)
        return deployment, deployment.config["brokers"]["telemetry"]["streams"][name]

    return deploy_stream


def test_a_consumer_with_messages_inherits_no_expiry_without_consent(deploy, server, name):
    deployment, stream = deploy({"retention": "interest", "consumers": {"archiver": {}}})
    consumer = f"{name}/archiver"
    stream["extra"] = {"consumer_limits": {"inactive_threshold": 3600 * 10**9}}
    # The limit may be refused already, although it reaches a consumer only with that one's next edit.
    deployment.up(check=False)

    stream["consumers"]["archiver"]["ackWait"] = "1m"
    assert refusal_of_up(deployment) == [consumer]
    assert "inactive_threshold" not in server.info(consumer)["config"]
    assert allowed(deployment.up(env=consenting(consumer), preview=True)) == [consumer]


def test_consent_ends_with_its_run(deploy, server, name):
    deployment, stream = deploy({"maxAge": "24h"})
    stream["maxMsgs"], deployment.config["allowLoss"] = 5, [name]
    assert allowed(deployment.up()) == [name]

    del deployment.config["allowLoss"]
    assert refusal(deployment.destroy(check=False)) == [name]
    assert len(server.messages(name)) == 5
    deployment.destroy(env=consenting(name))
    assert server.info(name) is None


def test_a_variable_that_now_names_another_server_strands_nothing_without_consent(deploy, server, start_nats, name):
    deployment, _ = deploy({"consumers": {"archiver": {"ackWait": "1m"}}})
    with contextlib.closing(JetStream(start_nats().url)) as other:
        deployment.env["NATS_URL"] = other.url
        review = deployment.run("eventstack", "review", "--stack", deployment.stack, check=False)
        assert (review.code, "allowLoss" in review.text, "deleted outside" in review.text) == (1, True, False)
        assert refusal(deployment.up(check=False)) == [name]
        assert other.info(name) is None

        assert allowed(deployment.up(env=consenting(name), preview=True)) == [name]
        assert other.info(f"{name}/archiver")
    assert len(server.messages(name)) == 10


def test_an_ephemeral_broker_is_destroyed_with_its_messages(deploy, server, name):
    deployment, _ = deploy({"consumers": {"archiver": {"ackWait": "1m"}}}, ephemeral=True)
    deployment.destroy()
    assert server.info(name) is None


def test_a_move_to_kafka_needs_consent_only_for_a_stream_with_messages(project, server, kafka_server, unique):
    busy, idle = unique("busy"), unique("idle")
    modules = {"orders": module(publishes=True), "mail": module(consumes=["orders"])}
    deployment = project(
        {"stacks": {name: {"broker": {"url": server.url}, "modules": modules} for name in (busy, idle)}}
    )
    deployment.up()
    server.publish(f"{busy}.orders", 3)

    for stack in deployment.config["stacks"].values():
        stack["broker"]["url"] = kafka_server.url
    assert refusal_of_up(deployment) == [busy]
    assert len(server.messages(busy)) == 3

    # A run that is allowed and then fails has noted the new address, and the next must still know of the old one.
    deployment.config["stacks"][busy]["modules"] = modules | {"gate": failing_module()}
    assert "simulated failure" in deployment.up(check=False, env=consenting(busy)).text
    deployment.config["stacks"][busy]["modules"] = modules
    assert allowed(deployment.up(env=consenting(busy), preview=True)) == [busy]
    assert not deployment.preview().changes


def test_a_refused_destroy_takes_no_consumer_even_if_no_up_ever_finished(project, server, name, unique):
    stream = {"retention": "interest", "consumers": {"archiver": {}}}
    brokers = {"telemetry": {"url": server.url, "streams": {name: stream}}}
    deployment = project({"brokers": brokers, "stacks": {unique("shop"): {"modules": {"gate": failing_module()}}}})
    assert "simulated failure" in deployment.up(check=False).text
    server.publish(name, 10)

    assert refusal(deployment.destroy(check=False, env=consenting(f"{name}/archiver"))) == [name]
    assert len(server.messages(name)) == 10
    deployment.destroy(env=consenting(name))


def test_a_copy_is_another_stream_and_what_was_made_by_hand_is_not_ours(project, nats_url, start_nats, name):
    theirs, empty = f"{name}-theirs", f"{name}-empty"
    deployment = project({"brokers": {"telemetry": {"url": nats_url, "streams": {name: {}, empty: {}}}}}, cluster=False)
    broker = deployment.config["brokers"]["telemetry"]
    deployment.up()
    with Nats(nats_url) as first, Nats(start_nats().url) as second:
        second.restore(first.snapshot(name))
        first.publish(name, 50)
        broker["url"] = second.url
        assert "behind on another server, with 50 messages" in deployment.up(check=False).text

        first.add(theirs)
        first.publish(theirs, 3)
        broker["url"], broker["streams"][theirs] = nats_url, {}
        assert "Eventstack did not make it" in deployment.up(check=False).text

        # The refused run has listed it. The mark of ours is lost, and we give another away.
        first.erase_mark(name)
        broker["streams"] = {name: {}, empty: {"external": True}}
        deployment.up(preview=True)
        assert (first.messages(theirs), first.messages(empty)) == (3, 0)
        assert first.mark(name)
