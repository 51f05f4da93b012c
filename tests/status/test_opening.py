"""A command finds an environment's plans and servers from its config, and those of any program from its state."""

import subprocess
import sys

import pytest

from eventstack.clients.nats.access import jetstream_for
from eventstack.model.problems import EventstackError
from eventstack.program.live import open_environment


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


def test_opening_does_not_import_pulumi():
    code = "import sys, eventstack.program.live; sys.exit('pulumi' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
