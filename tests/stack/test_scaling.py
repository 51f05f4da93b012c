"""A change between a fixed count and an autoscaler takes no pod away, and nor does scaling by lag from a server."""

import json

import pytest

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.engine.scaling import hand_over_scale
from eventstack.model.kubernetes.manifests import annotated
from eventstack.model.owner import Owner
from tests.stack.live import replicas
from tests.stack.planning import NATS, Planned, module

SCALED = {"autoscaler": {"minReplicas": 5, "maxReplicas": 9}}


def test_lag_stops_only_the_workers():
    lag = {"autoscaler": {"minReplicas": 0, "maxReplicas": 3, "lag": 10}, "consumes": ["orders"]}
    modules = {"orders": module(publishes=True), "mail": module(**lag, services={"api": {"http": {}}, "worker": {}})}
    planned = Planned({"broker": NATS, "modules": modules | {"web": module(**lag)}})
    least = {
        name: planned.get("ScaledObject", name)["spec"]["minReplicaCount"] for name in planned.names("ScaledObject")
    }
    assert least == {"mail-api": 1, "mail-worker": 0, "web": 1}
    assert [warning.partition(":")[0] for warning in planned.warnings] == ["modules.web.autoscaler.minReplicas"]


@pytest.mark.parametrize(("count", "kept"), [(5, 5), (0, 1)])
def test_the_count_passes_to_an_autoscaler_and_back(kube_env, namespace, count, kept):
    def apply(manifest):
        options = ["--server-side", "--force-conflicts", "--field-manager=eventstack", "--filename=-"]
        kube_env.kubectl("apply", *options, stdin=json.dumps(annotated(manifest, {"eventstack.dev/owner": "us"})))

    def deploy(**settings):
        web = module(resources={"requests": {"cpu": "1m"}}, **settings)
        planned = Planned({"modules": {"web": web}}, name=namespace)
        scalers = [each for each in planned.manifests if each["kind"] == "HorizontalPodAutoscaler"]
        hand_over_scale(cluster_from({}), Owner("us"), planned.get("Deployment", "web"), scalers)
        apply(planned.get("Deployment", "web"))
        return scalers

    deploy(replicas=count)
    [scaler] = deploy(**SCALED)
    assert replicas(kube_env, "web", namespace) == kept  # from zero, an autoscaler would never start
    apply(scaler)
    deploy(replicas=2)
    assert kube_env.names("horizontalpodautoscalers", namespace) == []
