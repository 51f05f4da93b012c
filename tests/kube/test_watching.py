"""Following a live object."""

import json

import pytest

from eventstack.clients.kubernetes.cluster import Cluster, watch_object
from eventstack.clients.kubernetes.kubeconfig import ClusterSettings
from eventstack.model.kubernetes.manifests import ObjectId, new_object


@pytest.mark.parametrize(("verbs", "expected"), [("get,watch", ["1", "2"]), ("get", ["2", "2"])])
def test_each_change_is_seen_and_a_user_who_may_not_watch_still_sees_the_last(cluster, namespace, verbs, expected):
    cluster.kubectl("-n", namespace, "create", "role", "reader", f"--verb={verbs}", "--resource=configmaps")
    cluster.kubectl("-n", namespace, "create", "rolebinding", "reader", "--role=reader", "--user=reader")
    kubeconfig = json.loads(cluster.kubectl("config", "view", "--raw", "--flatten", "-o", "json"))
    writer = Cluster(ClusterSettings(json.dumps(kubeconfig)))
    kubeconfig["users"][0]["user"]["as"] = "reader"
    identity = ObjectId("v1", "ConfigMap", namespace, "count")
    writer.create(new_object(identity))

    states = watch_object(Cluster(ClusterSettings(json.dumps(kubeconfig))), identity, 60)
    assert "data" not in next(states)
    for count in "12":
        writer.patch(identity, {"data": {"count": count}})
    assert [next(states)["data"]["count"] for _ in expected] == expected
    writer.delete(identity)
    assert next(states) is None
