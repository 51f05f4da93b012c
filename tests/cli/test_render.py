"""`eventstack render` and `eventstack graph`."""

import json
import re

import pytest
import yaml

CONFIG = """
config:
  eventstack:secrets:
    db: {secure: "v1:ciphertext"}
    forgotten: plain-secret
  eventstack:stacks:
    shop:
      host: shop.example.com
      broker: {url: "nats://nats.example.com:4222"}
      postgres: {url: "postgresql://app@db.example.com", password: {config: db}}
      objects:
        - {apiVersion: v1, kind: Secret, metadata: {name: own}, stringData: {token: literal-secret}}
      modules:
        orders:
          image: orders
          version: v1.0.0
          http: {path: /orders}
          publishes: true
          database: {migrate: {}}
          env: {A: {env: TOKEN}, B: {config: forgotten}, C: "1e3", D: "y", E: "089"}
        end: {image: shipping, version: v1.0.0, dependsOn: [orders], consumes: [orders]}
  eventstack:brokers:
    telemetry:
      url: nats://nats.example.com:4222
      streams:
        readings: {subjects: ['a"]-->x;<b>`c`.>'], consumers: {archiver: {}}}
"""


@pytest.fixture
def config(write, monkeypatch):
    monkeypatch.setenv("TOKEN", "env-secret")
    return "--config", write("Pulumi.dev.yaml", CONFIG)


def test_render_prints_the_jobs_too_and_no_secret(eventstack, config):
    code, out, err = eventstack("render", *config)
    manifests = list(yaml.safe_load_all(out))
    assert code == 0
    assert {"Namespace", "Deployment", "Service", "Ingress", "Secret", "Job"} == {each["kind"] for each in manifests}
    assert not re.search("env-secret|plain-secret|literal-secret|ciphertext", out + err)
    secret = next(each for each in manifests if each["metadata"]["name"] == "orders-eventstack")
    assert "<from env TOKEN>" in secret["data"].values()
    assert "eventstack:secrets.forgotten: this value is not encrypted" in err
    assert json.loads(eventstack("render", *config, "--format", "json").out)["items"] == manifests


def test_text_that_kubernetes_would_retype_is_quoted(eventstack, config):
    out = eventstack("render", *config).out
    assert all(f"value: '{text}'" in out for text in ("1e3", "y", "089"))


def test_render_prints_streams(eventstack, config):
    found = list(yaml.safe_load_all(eventstack("render", *config, "--streams").out))
    names = [("Stream", "shop"), ("Consumer", "end"), ("Stream", "readings"), ("Consumer", "archiver")]
    assert [(each["kind"], each["name"]) for each in found] == names


@pytest.mark.parametrize("command", ["render", "graph"])
def test_nothing_is_printed_for_config_with_a_mistake(eventstack, write, command):
    file = write("Pulumi.dev.yaml", CONFIG.replace("publishes", "publishs"))
    assert eventstack(command, "--config", file)[:2] == (1, "")


def test_graph_draws_modules_streams_and_routes_and_keeps_text_as_text(eventstack, config):
    lines = eventstack("graph", *config).out.splitlines()
    label = r'"((?:[\w ./,-]|#[0-9]+;|<br>)+)"'
    nodes, edges = {}, set()
    for line in lines[1:]:
        if node := re.fullmatch(rf" +(?:subgraph )?(n\d+)[\[(/]+{label}[\])/]+", line):
            nodes[node[1]] = re.sub(r"#(\d+);", lambda code: chr(int(code[1])), node[2]).split("<br>")
        elif line != "  end":
            edge = re.fullmatch(rf"  (n\d+) (-->|-\.->|==>)(?:\|{label}\|)? (n\d+)", line)
            edges.add((nodes[edge[1]][0], nodes[edge[4]][0]))
    assert lines[0] == "flowchart LR"
    assert ["readings", 'a"]-->x;<b>`c`.>'] in nodes.values()
    assert edges == {
        ("shop.example.com/orders", "orders"),
        ("end", "orders"),
        ("orders", "shop"),
        ("shop", "end"),
        ("readings", "archiver"),
    }


KAFKA = """
config:
  eventstack:brokers:
    shared: {url: "kafka://kafka.example.com", topics: {audit: {compact: true, consumers: {siem: {}}}}}
  eventstack:stacks:
    mall:
      version: v1.0.0
      broker: {url: "kafka://kafka.example.com"}
      topics: {orders: {partitions: 6, retention: 7d}}
      modules:
        baskets: {image: baskets, publishes: [orders, audit]}
        billing: {image: billing, consumers: {bills: {topics: [orders, audit]}}}
"""


def test_topics_and_groups_are_counted_printed_and_drawn(eventstack, write):
    config = "--config", write("Pulumi.dev.yaml", KAFKA)
    assert eventstack("check", *config).out.endswith(" objects, 2 topics, 2 groups\n")
    printed = list(yaml.safe_load_all(eventstack("render", "--streams", *config).out))
    assert {each["name"]: each["config"] for each in printed if each["kind"] == "Topic"} == {
        "orders": {"partitions": 6, "settings": {"retention.ms": "604800000"}},
        "audit": {"settings": {"cleanup.policy": "compact"}},
    }
    groups = {(each["topic"], each["name"]) for each in printed if each["kind"] == "ConsumerGroup"}
    assert groups == {("orders", "bills"), ("audit", "bills"), ("audit", "siem")}
    graph = eventstack("graph", *config).out
    names = dict(re.findall(r'^ +(n\d+)[\[(/]+"(\w+)', graph, re.MULTILINE))
    arrows = re.findall(r'(n\d+) ==>(?:\|"(\w+)"\|)? (n\d+)', graph)
    assert {(names[start], label, names[end]) for start, label, end in arrows} == {
        ("baskets", "", "orders"),
        ("baskets", "", "audit"),
        ("orders", "bills", "billing"),
        ("audit", "bills", "billing"),
        ("audit", "", "siem"),
    }
