"""A command finds an environment's plans and servers from its config, and those of any program from its state."""

import subprocess
import sys

import pytest

from eventstack.clients.nats.access import jetstream_for
from eventstack.engine.state import recorded_components
from eventstack.model.owner import is_same_owner
from eventstack.model.problems import EventstackError
from eventstack.program.live import open_environment

COMPONENT = "eventstack:index:StackComponent"


def test_config_and_state_lead_to_the_same_broker(project, start_nats, monkeypatch):
    nats = start_nats('authorization {user: app, password: "s3cret/@"}')
    broker = {"url": {"env": "BROKER"}, "username": "app", "password": {"config": "pw"}, "streams": {"audit": {}}}
    p = project({"brokers": {"b": broker}, "kubernetes:context": "far"}, cluster=False, env={"BROKER": nats.url})
    p.set_secret("pw", "s3cret/@")
    p.up()
    for name, value in p.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(p.directory)
    for deployed in (False, True):
        opened = open_environment(None, deployed=deployed)
        (component,) = map(opened.observed, opened.components)
        (entry,) = component.plan.of("Stream")
        assert jetstream_for(component.resolve(entry.inputs["server"])).stream("audit").is_ours(component.environment)
        assert (opened.name, component.owner) == ("test", "eventstack/test/BrokerComponent/b")
        assert deployed or component.cluster_settings() == {"context": "far"}
    with pytest.raises(EventstackError, match="no stack named 'tset'"):
        open_environment("tset")


def test_a_renamed_environment_owns_what_has_its_former_mark(configured, deploy, folder, url, name):
    deploy({name: {}})
    (folder / "Pulumi.yaml").write_text("name: mall\nruntime: python\n")
    assert configured.causes() == {name: "marked as belonging to shop/test"}
    configured.write(brokers={"b": {"url": url, "streams": {name: {}}}}, renamedFrom="shop/test")
    assert configured.status()["isWell"]


def test_the_state_remembers_the_former_names_of_a_half_done_rename():
    urn, kind = "urn:pulumi:prod::mall::", "pulumi-python:dynamic/eventstack:Inventory"
    renames = {"mall/prod": ["shop/test"], "mall/prod/StackComponent/mall": ["StackComponent/shop"]}
    resources = [
        {"urn": f"{urn}{COMPONENT}::mall", "type": COMPONENT, "custom": False},
        {"urn": f"{urn}{kind}::eventstack", "type": kind, "custom": True, "inputs": {"renames": renames}},
    ]
    (component,) = recorded_components(resources, None)
    assert is_same_owner("shop/test/StackComponent/shop", component.owner)
    assert not is_same_owner("shop/test/StackComponent/depot", component.owner)


def test_no_command_imports_pulumi_or_loads_a_spec_for_its_help():
    code = """if True:
        import pkgutil, sys
        import eventstack.cli.main
        eventstack.cli.main.build_parser()
        assert "pydantic" not in sys.modules
        for module in pkgutil.walk_packages(eventstack.cli.__path__, "eventstack.cli."):
            pkgutil.resolve_name(module.name)
        assert "pulumi" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)
