"""A `kubernetes:kubeconfig` whose token is revoked and replaced between two commands of the real CLI."""

import json

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError, ClusterSettings
from tests.stack.planning import module
from tests.support import wait_until


def is_refused(kubeconfig):
    try:
        Cluster(ClusterSettings(kubeconfig)).resources("v1")
    except ClusterError as error:
        return error.status == 401
    return False


def test_each_documented_way_goes_on_with_the_new_kubeconfig(project, cluster, namespace, unique):
    name, account, issued = unique("shop"), unique("deployer"), []
    modules = {key: module(preUpgrade=[{"name": "backup"}]) for key in ("web", "old")}
    deployment = project({"stacks": {name: {"modules": modules}}}, cluster=False, cli="3.125")
    subject = f"--serviceaccount={namespace}:{account}"
    cluster.kubectl("create", "clusterrolebinding", account, "--clusterrole=cluster-admin", subject)

    def rotate():
        """A token is bound to its account's uid."""
        cluster.kubectl("delete", "serviceaccount", account, "--ignore-not-found", namespace=namespace)
        cluster.kubectl("create", "serviceaccount", account, namespace=namespace)
        wait_until(lambda: all(map(is_refused, issued[-1:])), "the API server to forget the old token")
        issued.append(cluster.as_service_account(account, namespace).kubeconfig.read_text())
        deployment.config["kubernetes:kubeconfig"] = deployment.secure(issued[-1])

    rotate()
    deployment.up()
    rotate()
    deployment.up("--refresh=false")
    deployment.cli = "3.277"

    rotate()
    del deployment.config["stacks"][name]["modules"]["old"]
    refused = deployment.up(check=False)
    assert refused.code and "run `pulumi refresh --run-program` first" in refused.text
    deployment.up("--run-program")
    assert cluster.names("deployments", name) == ["web"] and len(cluster.names("jobs", name)) == 1

    rotate()
    deployment.refresh("--run-program")
    tokens = [json.loads(text)["users"][0]["user"]["token"] for text in issued]
    assert not any(token in deployment.state_text() + refused.text for token in tokens)
    deployment.destroy()
    assert cluster.get("namespace", name) is None
