"""StatefulSets whose pods Kubernetes does not update by itself: what `status` advises, and what `up`'s wait does."""

import pytest

from eventstack.clients.kubernetes import rollout
from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.clients.kubernetes.rollout import await_rollout
from eventstack.model.kubernetes.manifests import annotated, identify
from eventstack.model.kubernetes.names import OWNER
from eventstack.model.problems import EventstackError
from tests.importing.support import deployment
from tests.stack.planning import Planned
from tests.support import pods, wait_until


@pytest.fixture
def apply(configured, kube_env, namespace):
    """Configures and applies a StatefulSet of two pods, and returns the function that waits as `up` does."""

    def apply_version(version, labels=None, **spec):
        written = deployment(
            "db", "StatefulSet", spec={"replicas": 2, **spec}, image=f"registry.example.com/db:{version}"
        )
        written["spec"]["template"]["metadata"]["labels"] |= labels or {}
        configured.write(stacks={namespace: {"objects": [written]}})
        planned = Planned({"objects": [written]}, name=namespace).get("StatefulSet", "db")
        [live] = kube_env.apply(annotated(planned, {OWNER: f"shop/test/StackComponent/{namespace}"}))
        return lambda timeout=60: await_rollout(cluster_from(None), identify(live), timeout, print)

    return apply_version


def versions(cluster, namespace):
    return [pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in cluster.items("pods", namespace)]


def advice(configured):
    return [f"{each['cause']}. {each['nextStep']}" for each in configured.status()["findings"]]


@pytest.mark.parametrize("corrected", ["v1", "v3"])
def test_a_corrected_rollout_gets_past_the_bad_pod(apply, configured, cluster, namespace, corrected):
    apply("v1")()
    apply("v2", pods.PENDING)
    wait_until(lambda: versions(cluster, namespace) == ["v1", "v2"], "the bad pod")
    wait = apply(corrected)
    wait_until(lambda: "db-1 is outdated and not ready" in str(advice(configured)), "the advice")
    assert "Run `pulumi up" in advice(configured)[0]
    wait()
    assert versions(cluster, namespace) == [corrected] * 2


def test_a_pod_of_the_current_revision_is_replaced_only_after_a_while(apply, cluster, namespace, monkeypatch):
    explicit = {"updateStrategy": {"type": "RollingUpdate"}}
    apply("v1", pods.PENDING, **explicit)
    first = pods.only_pod(cluster, namespace)
    with pytest.raises(EventstackError, match="has not rolled out"):
        apply("v2", **explicit)(1)
    assert pods.only_pod(cluster, namespace)["metadata"]["uid"] == first["metadata"]["uid"]
    monkeypatch.setattr(rollout, "PATIENCE_SECONDS", 1)
    apply("v2", **explicit)()
    assert versions(cluster, namespace) == ["v2", "v2"]


@pytest.mark.parametrize(
    ("strategy", "running", "said"),
    [
        (
            {"type": "OnDelete"},
            ["v1", "v1"],
            "2 outdated pods, and under `OnDelete` Kubernetes replaces none. Delete one",
        ),
        ({"rollingUpdate": {"partition": 1}}, ["v1", "v2"], "the `partition` of db keeps 1 pod from the update"),
    ],
)
def test_pods_that_are_held_back_are_neither_awaited_nor_replaced(
    apply, configured, cluster, namespace, strategy, running, said
):
    apply("v1", updateStrategy=strategy)()
    apply("v2", updateStrategy=strategy)()
    assert versions(cluster, namespace) == running
    [found] = advice(configured)
    assert said in found
