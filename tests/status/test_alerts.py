"""The metrics and the alert rules pass Prometheus' own promtool, and each alert fires on what `status` prints."""

import subprocess

import pytest
import yaml

from tests.support import wait_until

ODD = 'a"{{b}}(é'


@pytest.fixture
def promtool(tool, folder):
    def run(*arguments, text=""):
        ended = subprocess.run(
            [tool("promtool"), *arguments], input=text, capture_output=True, text=True, cwd=folder, check=False
        )
        assert ended.returncode == 0, ended.stdout + ended.stderr

    return run


def samples(metrics):
    return dict(line.rsplit(" ", 1) for line in metrics.splitlines() if not line.startswith("#"))


@pytest.fixture
def firing(configured, promtool, folder):
    """Asserts which alerts fire 20 minutes after the metrics began, as `{alert: its consumer or component}`."""

    def check(series, expected):
        (folder / "rules.yaml").write_text(configured("alerts", "--max-lag", "1m").out)
        promtool("check", "rules", "rules.yaml")
        query = 'sum by (alertname, consumer) (ALERTS{alertstate="firing"})'
        found = [
            {
                "labels": f'{{alertname="Eventstack{alert}",consumer={consumer!r}}}'.replace("'", "`").replace(
                    ",consumer=``", ""
                ),
                "value": 1,
            }
            for alert, consumer in expected
        ]
        test = {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "20m", "exp_samples": found}],
        }
        (folder / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [test]}))
        promtool("test", "rules", "test.yaml")

    return check


def over_time(metrics, *, is_running=True):
    """Each message that waits grows older, and so does the time of the look while `status` runs."""
    series = {}
    for name, value in samples(metrics).items():
        is_waiting = (
            "oldest_age" in name and samples(metrics)[name.replace("oldest_age_seconds", "backlog_messages")] != "0"
        )
        series[name] = (
            "0+60x20"
            if is_waiting or ("timestamp" in name and is_running)
            else "0+0x20"
            if "timestamp" in name
            else f"{value}+0x20"
        )
    return series


def test_alerts_fire_on_the_metrics_of_a_real_server(configured, deploy, server, name, url, promtool, firing, folder):
    consumers = {ODD: {}, "patient": {"ackWait": "1h"}, "paused": {"paused": True}, "failing": {"deadLetters": True}}
    streams = {name: {"consumers": consumers}}
    deploy(streams)
    firing(over_time(configured("status", "--format", "prometheus").out), [])

    server.publish(name)
    server.request(server.pull(f"{name}/failing", ack=False).reply, b"+TERM")
    wait_until(lambda: server.messages(f"{name}_dead-letters_failing"), "the dead letter")
    assert configured("status", "--format", "prometheus", "--output", "out.prom") == (0, "", "")
    metrics = (folder / "out.prom").read_text()
    promtool("check", "metrics", text=metrics)
    labels = 'project="shop",environment="test"'
    assert samples(metrics)[f"eventstack_well{{{labels}}}"] == "0"
    assert (
        samples(metrics)[f'eventstack_consumer_backlog_messages{{{labels},component="b",consumer="b/patient"}}'] == "1"
    )
    expected = [("ConsumerBehind", f"b/{ODD}"), ("ConsumerDeadLetters", "b/failing")]
    firing(over_time(metrics), expected)
    firing(over_time(metrics, is_running=False), [*expected, ("MetricsStale", "")])
    firing({}, [("MetricsStale", "")])

    # Rules that were written before a consumer was added still cover it.
    configured.write(brokers={"b": {"url": url, "streams": {name: {"consumers": {"paused": consumers["paused"]}}}}})
    firing(over_time(metrics), [*expected, ("ConsumerBehind", "b/patient")])


def test_a_broker_that_cannot_be_asked_gives_an_alert_and_no_zeros(configured, start_nats, firing):
    nats = start_nats()
    nats.kill()
    configured.write(brokers={"b": {"url": nats.url, "streams": {"s": {"consumers": {"a": {}}}}}})
    ended = configured("status", "--format", "prometheus")
    assert (ended.code, "eventstack_consumer" in ended.out) == (0, False)
    firing(over_time(ended.out), [("StatusUnknown", "")])


def test_a_kafka_group_has_one_rule_for_all_its_topics(configured, firing):
    group = {"consumers": {"billing": {"topics": ["a", "b"]}}, "image": "r.example.com/billing:v1.0.0"}
    stack = {
        "broker": {"url": "kafka://kafka.infra.svc:9092"},
        "topics": {"a": {}, "b": {}},
        "modules": {"billing": group},
    }
    configured.write(stacks={"mall": stack})
    operators = yaml.safe_load(configured("alerts", "--format", "operator").out)
    assert operators["metadata"]["name"] == "eventstack-shop-test"
    assert [rule["alert"] for rule in operators["spec"]["groups"][0]["rules"] if "consumer" in rule["labels"]] == [
        "EventstackConsumerBehind"
    ]
    ours = 'project="shop",environment="test"'
    group = f'{{{ours},component="mall",consumer="mall/billing"}}'
    series = {
        f"eventstack_status_timestamp_seconds{{{ours}}}": "0+60x20",
        f"eventstack_consumer_oldest_age_seconds{group}": "0+60x20",
    }
    series[f"eventstack_consumer_dropped_messages{group}"] = "3+0x20"
    firing(series, [("ConsumerBehind", "mall/billing"), ("ConsumerLostMessages", "mall/billing")])
