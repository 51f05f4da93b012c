"""The fixtures that other tests rely on do what they say."""

import asyncio
import json

import nats
import pytest

from sandbox import reading
from tests.support import wait_until

PROGRAM = """
    import pulumi
    import pulumi_kubernetes as k8s

    config = pulumi.Config()
    k8s.core.v1.ConfigMap("note", metadata={"namespace": config.require("namespace")}, data={"a": "b"})
    pulumi.export("key", config.require_secret_object("secrets")["key"])
"""


def job(name, **pod_metadata):
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"backoffLimit": 0, "template": {"metadata": pod_metadata, "spec": pod}},
    }


def outcome(cluster, namespace, name):
    def ended():
        conditions = cluster.get("job", name, namespace)["status"].get("conditions", [])
        return {condition["type"] for condition in conditions} & {"Complete", "Failed"}

    return wait_until(ended).pop()


def test_a_project_reports_steps_and_keeps_secrets_encrypted(project, namespace):
    stack = project({"namespace": namespace}, program=PROGRAM)
    stack.set_secret("key", "hush-hush")

    assert ("create", "kubernetes:core/v1:ConfigMap", "note") in stack.up().changes
    assert stack.outputs() == {"key": "hush-hush"}
    assert "hush-hush" not in stack.state_text()

    again = stack.up()
    assert again.steps
    assert (again.changes, again.warnings) == ([], [])


def test_jobs_are_held_until_released_or_failed(cluster, jobs):
    namespace = cluster.create_namespace(jobs.held_namespace())
    cluster.apply(job("good"), job("bad"), job("free", labels={"sandbox/outcome": "succeed"}), namespace=namespace)

    assert outcome(cluster, namespace, "free") == "Complete"
    wait_until(lambda: jobs.running(namespace) == ["bad", "good"])
    assert jobs.release(namespace, "good") == ["good"]
    assert jobs.fail(namespace, "bad", 'no "such" table\nline 2') == ["bad"]

    assert [outcome(cluster, namespace, name) for name in ("good", "bad")] == ["Complete", "Failed"]
    (pod,) = cluster.items("pods", namespace, "job-name=bad")
    assert pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"] == 'no "such" table\nline 2'


def test_the_common_kinds_are_read_as_kubectl_gives_them(cluster, namespace):
    notes = [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": {"n": name}}} for name in "ab"]
    cluster.apply(*notes, namespace=namespace)
    first, second = json.loads(cluster.kubectl("get", "secrets", "--output=json", namespace=namespace))["items"]

    assert [kind for kind in reading.PATHS if reading.read(cluster.kubeconfig, kind, namespace, {}) is None] == []
    assert cluster.items("secrets,pods", namespace) == [first, second]
    assert cluster.items("secrets", namespace, "n in (b)") == [second]
    assert [cluster.get("Secret", name, namespace) for name in "ac"] == [first, None]


def test_the_cluster_works_on_after_its_api_server_restarts(cluster, namespace):
    cluster.restart_api_server()
    cluster.apply(job("after"), namespace=namespace)
    assert outcome(cluster, namespace, "after") == "Complete"


@pytest.mark.parametrize("version", ["2.15", "2.9"])
def test_nats_takes_config_and_keeps_its_store_when_killed(start_nats, version):
    server = start_nats("authorization {token: open}", version=version)

    async def add_stream():
        client = await nats.connect(server.url, token="open")
        await client.jetstream().add_stream(name="kept")
        await client.close()

    asyncio.run(add_stream())
    server.kill()
    server.restart()

    settings = server.monitor("varz")
    assert settings["version"].startswith(f"{version}.")
    assert settings["auth_required"]
    wait_until(lambda: server.monitor("jsz").get("streams") == 1)


def test_a_nats_cluster_elects_another_leader(start_nats):
    servers = start_nats(nodes=3)
    first = servers.leader()
    first.stop()
    assert servers.leader() is not first
