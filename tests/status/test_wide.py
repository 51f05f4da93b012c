"""`eventstack status` of what a deploy has left wide."""

import pytest


@pytest.fixture(autouse=True)
def _no_patience(monkeypatch):
    monkeypatch.setenv("EVENTSTACK_DRAIN_SECONDS", "0")


def reading(subject, stored):
    return {"subjects": [stored], "retention": "interest", "consumers": {"c": {"filterSubjects": [subject]}}}


def test_a_wide_filter_is_shown_until_it_is_narrowed(configured, deploy, server, name):
    deploy({name: reading(f"{name}.v1", f"{name}.*")})
    server.publish(f"{name}.v1")
    streams = {name: reading(f"{name}.v2", f"{name}.*")}
    deploy(streams)
    assert f"it still reads {name}.v1" in " ".join(configured("status").out.split())
    server.pull(f"{name}/c")
    deploy(streams)
    assert configured.status()["findings"] == []


def test_what_outlasts_its_removal_is_a_problem(configured, deploy, server, name):
    old, new = f"{name}-old", f"{name}-new"
    deploy({old: reading(name, name)})
    server.publish(name, 2)
    deploy({new: reading(name, name)})
    assert configured.causes() == {old: "it has left the config, and is still there with 2 messages"}

    streams = {old: reading(f"{name}.other", f"{name}.other") | {"consumers": {}}, new: reading(name, name)}
    deploy(streams)
    assert configured.causes() == {f"{old}/c": "it has left the config, and is still there with 2 messages"}
    for _ in range(2):
        server.pull(f"{old}/c")
    deploy(streams)
    assert (configured.causes(), server.consumers(old)) == ({}, [])


def test_one_component_alone_is_not_blamed_for_anothers_consumer(configured, deploy, url, name):
    deploy({name: {"consumers": {"c": {}}}})
    reader = {"url": url, "streams": {name: {"external": True, "consumers": {"c": {}}}}}
    configured.write(brokers={"b": {"url": url, "streams": {name: {}}}, "reader": reader})
    assert configured.status("b")["isWell"]
