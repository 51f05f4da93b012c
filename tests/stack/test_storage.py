"""`storage`: what is planned, and how the real API server takes a change."""

import json
from unittest.mock import ANY

import pytest

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.model.kubernetes.ownership import owner_of
from eventstack.model.kubernetes.workloads import RETENTION_POLICY, pod_spec
from eventstack.model.owner import Owner
from eventstack.stack.rollout.stopping import stop_workloads
from tests.loss import runs
from tests.loss.manifests import storage_class
from tests.stack.live import changed, pod_history
from tests.stack.planning import POSTGRES, Planned, errors, module
from tests.support import wait_until
from tests.support.volumes import volume

DATA = {"mountPath": "/data", "size": "1Gi"}
CLAIM = "PersistentVolumeClaim"


def cache(stack=None, **settings):
    return {**(stack or {}), "modules": {"cache": module(**{"storage": {"data": DATA}} | settings)}}


def test_a_service_with_storage_is_a_stateful_set_whose_claims_come_first():
    sidecars = {"backup": {"volumeMounts": [{"name": "data", "mountPath": "/source", "readOnly": True}]}}
    services = {"cache": {"http": {}, "sidecars": sidecars, "initContainers": [{}]}}
    settings = {"replicas": 2, "services": services, "dapr": {}, "database": {"migrate": {}}}
    planned = Planned(cache({"postgres": POSTGRES}, **settings))
    made = planned.get("StatefulSet", "cache")
    assert (planned.names("Deployment"), planned.names(CLAIM)) == ([], ["data-cache-0", "data-cache-1"])
    assert planned.get("Service", made["spec"]["serviceName"])["spec"]["clusterIP"] == "None"
    assert sorted(planned.names("Service")) == ["cache", "cache-dapr", "cache-headless"]
    assert made["spec"]["volumeClaimTemplates"][0]["spec"] == planned.get(CLAIM, "data-cache-1")["spec"]
    assert {f"{CLAIM} acme/data-cache-{number}" for number in (0, 1)} <= planned.waits_for("StatefulSet acme/cache")
    pod = pod_spec(made)
    paths = [
        [m["mountPath"] for m in c["volumeMounts"] if m["name"] == "data"]
        for c in (*pod["initContainers"], *pod["containers"])
    ]
    assert (paths, [each["name"] for each in pod["volumes"]]) == (
        [["/source"], ["/data"], ["/data"]],
        ["eventstack-tmp"],
    )
    assert "'data'" not in str(pod_spec(planned.job("cache/migrate")))


@pytest.mark.parametrize(
    ("config", "claims", "replicas"),
    [
        (cache(replicas=0), 1, [0]),
        (cache(storage={"data": DATA | {"claims": 3}}), 3, [1]),
        (cache({"disabled": True}, replicas=2), 2, []),
        (cache(disabled=True, replicas=2), 2, []),
        (cache(optIn=True), 0, []),
        (cache({"workloads": {"replicas": 3}}), 1, [1]),
        (cache({"workloads": {"autoscaler": {"maxReplicas": 3}}}), 1, [1]),
    ],
)
def test_how_many_claims_and_pods_there_are(config, claims, replicas):
    planned = Planned(config)
    counts = [planned.get("StatefulSet", name)["spec"]["replicas"] for name in planned.names("StatefulSet")]
    assert (len(planned.names(CLAIM)), counts) == (claims, replicas)


@pytest.mark.parametrize(("replicas", "claims", "applied"), [(3, 3, "Delete"), (1, 3, "Retain"), (0, 1, "Retain")])
def test_a_policy_deletes_no_claim_that_the_config_keeps(replicas, claims, applied):
    patches = [{"kind": "StatefulSet", "patch": {"spec": {RETENTION_POLICY: {"whenScaled": "Delete"}}}}]
    planned = Planned(cache({"patches": patches}, replicas=replicas, storage={"data": DATA | {"claims": claims}}))
    assert planned.get("StatefulSet", "cache")["spec"][RETENTION_POLICY] == {"whenScaled": applied}
    assert any("is not applied" in warning for warning in planned.warnings) == (applied == "Retain")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (cache({"light": True}), "storage: in light mode all services share one pod"),
        (
            cache(autoscaler={"maxReplicas": 2}, resources={"requests": {"cpu": 1}}),
            "autoscaler: the claims of `storage`",
        ),
        (cache(storage={"a": DATA, "b": DATA}), "storage.b.mountPath: `a` is mounted there too"),
        (cache(storage={"data": DATA | {"size": 10}}), "storage.data.size: 10 is not even a megabyte"),
        (cache(replicas=2, strategy="Recreate"), "strategy: a StatefulSet replaces its pods one by one"),
        (cache(volumes=[{"name": "data", "emptyDir": {}}]), "storage.data: one of `volumes` has this name too"),
        (cache(storage={"data": DATA | {"size": "1GB"}}), "storage.data.size: '1GB' is not a quantity"),
    ],
)
def test_mistakes(config, message):
    [error] = errors(config)
    assert error.startswith(f"modules.cache.{message}")


def test_each_change_passes_the_preview_and_claims_go_only_with_consent(
    project, cluster, namespace, unique, tool, tmp_path
):
    slow, fast = unique("slow"), unique("fast")
    cluster.apply(storage_class(slow), storage_class(fast), *(volume(name) for name in [slow] * 5 + [fast]))
    # Under this policy, Kubernetes itself deletes the claims of a StatefulSet that is replaced or scaled down.
    policy = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete", "whenScaled": "Delete"}}
    patches = [{"kind": "StatefulSet", "patch": {"spec": policy}}]
    deployment = project({"stacks": {namespace: {"modules": {"cache": module(replicas=2)}, "patches": patches}}})
    settings = deployment.config["stacks"][namespace]["modules"]["cache"]

    def claims():
        found = cluster.items("persistentvolumeclaims", namespace)
        assert not any("deletionTimestamp" in each["metadata"] for each in found)
        return {each["metadata"]["name"]: (each["metadata"]["uid"], each["spec"]["storageClassName"]) for each in found}

    def up_losing(*names):
        return changed(deployment.up(preview=True, env=runs.consenting(*(f"{namespace}/{name}" for name in names))))

    deployment.up()
    settings["storage"] = {"data": (data := DATA | {"storageClassName": slow})}
    with pod_history(cluster, tool("kubectl"), namespace, tmp_path) as history:
        up_losing()
    assert max(len({"pod-template-hash" in labels for labels in alive}) for alive in history) == 1
    first = claims()

    data["size"] = "2Gi"
    pods = cluster.items("pods", namespace)
    assert {each.partition(" ")[0] for each in up_losing()} == {"update"}
    assert (claims(), cluster.items("pods", namespace)) == (first, pods)
    assert cluster.get("pvc", "data-cache-1", namespace)["spec"]["resources"]["requests"]["storage"] == "2Gi"

    settings["storage"]["logs"] = {"mountPath": "/logs", "size": "1Gi", "storageClassName": slow}
    review = json.loads(deployment.run("eventstack", "review", "--stack=test", "--json", check=False).stdout)
    assert (review["errors"], review["totals"]["replace"]) == ([], 1)
    assert "replace StatefulSet cache" in up_losing()
    both = claims()
    assert (len(both), first.items() <= both.items()) == (4, True)

    settings["replicas"] = 1
    data |= {"storageClassName": fast, "size": "1Gi"}
    lost, before = ["data-cache-0", "data-cache-1", "logs-cache-1"], cluster.items("pods,statefulsets", namespace)
    assert runs.refusal(deployment.up(check=False)) == [f"{namespace}/{name}" for name in lost]
    assert (claims(), cluster.items("pods,statefulsets", namespace)) == (both, before)
    up_losing(*lost)
    replaced = claims()
    assert replaced == {"data-cache-0": (ANY, fast), "logs-cache-0": both["logs-cache-0"]}

    del settings["storage"]["logs"]
    assert "replace StatefulSet cache" in up_losing("logs-cache-0")
    wait_until(lambda: cluster.names("pvc", namespace) == ["data-cache-0"], "the removed claim to go")
    assert claims() == {"data-cache-0": replaced["data-cache-0"]}
    live = cluster.get("statefulset", "cache", namespace)
    assert (live["status"]["availableReplicas"], policy.items() <= live["spec"].items()) == (1, True)
    assert not deployment.preview().changes

    stop_workloads(cluster_from({"kubeconfig": str(cluster.kubeconfig)}), namespace, Owner(owner_of(live)), "", 60)
    assert claims() == {"data-cache-0": replaced["data-cache-0"]}

    del settings["storage"]
    assert {"create Deployment cache", "delete StatefulSet cache"} <= up_losing("data-cache-0")
