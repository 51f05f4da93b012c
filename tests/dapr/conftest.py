"""Dapr's real Service reconciler, for one namespace of the sandbox's cluster."""

import contextlib

import pytest

from sandbox import tools

OPERATOR_NAMESPACE = "dapr-system"


@pytest.fixture
def reconciler(scope, cluster):
    """`reconciler(namespace)` starts it and returns its server. It ends with the test."""
    with contextlib.ExitStack() as cleanup:

        def start(namespace):
            command = [tools.path("dapr-reconciler"), cluster.kubeconfig, namespace]
            server = scope.start(f"dapr-reconciler-{namespace}", command)
            cleanup.callback(server.kill)
            server.wait_until(lambda: "Starting workers" in server.log.read_text(), "Dapr's reconciler to start")
            return server

        yield start


@pytest.fixture
def dapr_operator(cluster):
    """`dapr_operator(*flags)` puts a Deployment in the cluster like that of Dapr's chart. Its pod runs nothing."""

    def install(*flags):
        labels = {"app": "dapr-operator"}
        container = {"name": "dapr-operator", "image": "ghcr.io/dapr/operator:1.18.3", "args": ["--log-level", "info"]}
        container["args"] += flags
        template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
        metadata = {
            "name": "dapr-operator",
            "namespace": cluster.create_namespace(OPERATOR_NAMESPACE),
            "labels": labels,
        }
        spec = {"selector": {"matchLabels": labels}, "template": template}
        cluster.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})

    yield install
    cluster.kubectl("delete", "deployment", "dapr-operator", "--ignore-not-found", namespace=OPERATOR_NAMESPACE)
