"""A deployed environment is watched from its state alone, promoted from, and given another storage."""

import json

import pytest

from tests.broker.support import Nats, new_provider_process

PROD = """\ufeffconfig:\r
  eventstack:stacks:\r
    shop-{environment}:\r
      version: 'v1.0.0'  # for all\r
      modules: {web: {image: r.example.com/web}}\r
"""


@pytest.fixture(autouse=True)
def _own_connections():
    yield
    new_provider_process()


def test_status_promote_and_move(project, start_nats, cluster, unique, eventstack, folder, monkeypatch):
    nats, key = start_nats("authorization {user: app, password: 's3/cret'}"), unique("shop") + "-{environment}"
    name = key.format(environment="test")
    stack = {
        "version": {"env": "TAG"},
        "broker": {"url": {"env": "BROKER"}, "username": "app", "password": {"env": "PASSWORD"}},
        "streams": {"orders": {"consumers": {"audit": {}}}},
        "modules": {"web": {"image": "r.example.com/web", "publishes": ["orders"]}},
    }
    values = {"TAG": "v1.2.0", "BROKER": nats.url, "PASSWORD": "s3/cret"}
    p = project({"stacks": {key: stack}}, env=values)
    p.up()
    for variable in p.env.keys() - values.keys():
        monkeypatch.setenv(variable, p.env[variable])

    assert "--stack ORGANIZATION/PROJECT/STACK" in eventstack("status", "--deployed").err
    ended = eventstack("status", "--deployed", "--stack", "organization/eventstack/test", "--json")
    assert (ended.code, ended.err) == (0, ""), ended.out
    assert json.loads(ended.out)["consumers"][0]["backlog"] == 0

    monkeypatch.chdir(p.directory)
    before = PROD.replace("shop-{environment}", key).encode()
    (prod := p.directory / "Pulumi.prod.yaml").write_bytes(before)
    with Nats(nats.url, user="app", password="s3/cret") as server:
        server.publish("orders", 3)
        server.pull("orders/audit")
        ended = eventstack("promote", "test", "prod", "--max-lag", "1ms")
        assert (ended.code, "2 messages waiting" in ended.out, prod.read_bytes()) == (2, True, before)
        ended = eventstack("promote", "test", "prod")
        assert "-prod/web: v1.0.0 → v1.2.0" in ended.out, ended
        assert prod.read_bytes() == before.replace(b"v1.0.0", b"v1.2.0")

        for variable, value in values.items():
            monkeypatch.setenv(variable, value)
        p.config["stacks"][key]["streams"]["orders"]["storage"] = "memory"
        assert f"`eventstack stream move {name}/orders`" in p.preview(check=False).text
        assert "pass `--yes`" in eventstack("stream", "move", "--stack", "test").err
        ended = eventstack("stream", "move", "--stack", "test", f"{name}/orders", "--yes")
        assert "has moved, with 3 messages, 1 consumer" in ended.out, ended
        p.up(preview=True)
        assert (server.config("orders")["storage"], server.info("orders/audit")["num_pending"]) == ("memory", 2)

        backup = eventstack("stream", "backup", "--stack", "test").out.split()[-1]
        server.delete("orders")
        assert "is restored" in eventstack("stream", "restore", "--stack", "test", backup, "--yes").out
        assert server.info("orders/audit")["num_pending"] == 2
