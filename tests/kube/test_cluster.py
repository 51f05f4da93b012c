"""The API server's client, and the kubeconfigs that people have."""

import json
import os

import pytest
import yaml

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError, ClusterSettings
from eventstack.model.kubernetes.manifests import ObjectId
from tests.support import free_port

DEFAULT = ObjectId("v1", "Namespace", None, "default")


@pytest.fixture
def kubeconfig(cluster):
    return json.loads(cluster.kubectl("config", "view", "--raw", "--flatten", "-o", "json"))


def with_plugin(kubeconfig, script):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}
    kubeconfig["users"][0]["user"] = {"exec": plugin}
    return ClusterSettings(json.dumps(kubeconfig))


def test_a_credential_plugin_logs_in(kubeconfig):
    status = {"token": kubeconfig["users"][0]["user"]["token"]}
    answer = json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status})
    assert Cluster(with_plugin(kubeconfig, f"echo '{answer}'")).get(DEFAULT)["metadata"]["name"] == "default"


def test_a_failed_plugin_is_an_error_and_not_an_anonymous_login(kubeconfig):
    with pytest.raises(ClusterError, match=r"credential plugin failed.*token expired"):
        Cluster(with_plugin(kubeconfig, "echo token expired >&2; exit 1"))


def test_of_several_files_the_first_chooses_the_context_as_for_kubectl(kubeconfig, tmp_path, monkeypatch):
    other = {
        "current-context": "other",
        "contexts": [{"name": "other", "context": {"cluster": "other"}}],
        "clusters": [{"name": "other", "cluster": {"server": "https://127.0.0.1:1"}}],
    }
    for name, content in (("first", kubeconfig), ("second", other)):
        (tmp_path / name).write_text(yaml.safe_dump(content))
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in ("absent", "first", "second")))
    server = kubeconfig["clusters"][0]["cluster"]["server"]
    assert Cluster(ClusterSettings()).server == server
    assert Cluster(ClusterSettings(context="other")).server == "https://127.0.0.1:1"
    assert Cluster(ClusterSettings(cluster="other")).server == "https://127.0.0.1:1"


def test_the_kubeconfigs_user_can_act_as_another(kubeconfig):
    other = {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"example.com/team": ["x", "y"]}}
    kubeconfig["users"][0]["user"] |= other
    client = Cluster(ClusterSettings(json.dumps(kubeconfig)))
    review = client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={})
    assert review["status"]["userInfo"] == {
        "username": "zoë",
        "uid": "7",
        "groups": ["a", "b", "system:authenticated"],
        "extra": other["as-user-extra"],
    }
    with pytest.raises(ClusterError, match='User "zoë" cannot get'):
        client.get(DEFAULT)


def test_an_unreachable_server_is_named_and_never_an_empty_answer(kubeconfig):
    server = kubeconfig["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{free_port()}"
    with pytest.raises(ClusterError, match=f"cannot reach the API server at {server}"):
        Cluster(ClusterSettings(json.dumps(kubeconfig))).select("v1", "Secret", "default")


def test_a_listing_is_read_to_its_last_page(kubeconfig, namespace):
    client = Cluster(ClusterSettings(json.dumps(kubeconfig)))
    for number in range(501):
        metadata = {"name": f"c{number}", "namespace": namespace, "labels": {"mine": "yes"}}
        client.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    assert len(client.select("v1", "ConfigMap", namespace, "mine=yes", metadata_only=True)) == 501


def test_a_dry_run_names_the_refused_field_and_writes_nothing(kubeconfig, namespace):
    client = Cluster(ClusterSettings(json.dumps(kubeconfig)))
    identity = ObjectId("v1", "ConfigMap", namespace, "frozen")
    metadata = {"name": "frozen", "namespace": namespace}
    frozen = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True, "data": {"a": "1"}}
    client.dry_run(frozen, as_new=True)
    assert client.get(identity) is None
    client.create(frozen)
    client.dry_run(frozen | {"metadata": metadata | {"labels": {"new": "yes"}}}, as_new=False)
    assert "labels" not in client.get(identity)["metadata"]
    with pytest.raises(ClusterError) as refused:
        client.dry_run(frozen | {"data": {"a": "2"}}, as_new=False)
    assert (refused.value.status, [cause["field"] for cause in refused.value.causes]) == (422, ["data"])
