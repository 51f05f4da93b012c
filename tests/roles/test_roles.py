"""The roles in examples/roles, with nothing added. The tunnel needs a kubelet, so tests/real/test_shop.py has it."""

import json

import pytest
import yaml

from eventstack.model.owner import Owner
from eventstack.stack.namespace_handler import NamespaceHandler
from sandbox import SandboxError
from tests.dapr.builders import injected, workload
from tests.faults.shop import Shop
from tests.roles.accounts import ROLES, account
from tests.stack.live import crd, secret
from tests.stack.planning import module
from tests.support.volumes import volume


def role(name):
    return yaml.safe_load((ROLES / f"{name}.yaml").read_text())


def permissions(name):
    return {
        (group, resource, verb)
        for rule in role(name)["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def with_every_kind(shop, cluster, elsewhere):
    approved = {"api-approved.kubernetes.io": "unapproved, a stand-in without a schema"}
    cluster.apply(crd("gateway.networking.k8s.io", "HTTPRoute", approved))
    copied = secret("licence", {"stacks.formance.cloud/partof-configuration": shop.name}, key="1")
    cluster.apply(
        copied, secret("token", key="1"), injected(workload("till", "till", namespace=elsewhere)), namespace=elsewhere
    )
    config = shop.project.config
    stack = config["stacks"][shop.name]
    accounts = {"web": {"rules": [{"resources": ["configmaps"], "verbs": ["get"]}]}}
    stack |= {"networkPolicies": True, "serviceAccounts": accounts, "secretCopy": {"namespaces": [elsewhere]}}
    stack["modules"]["web"] = module(
        http={"path": "/web", "ingress": {"parentRefs": [{"name": "edge"}]}},
        env={"TOKEN": {"secret": "token", "key": "key", "namespace": elsewhere}},
        configs={"app": {"mount": True, "data": {"mode": "a"}}},
        cronJobs={"tidy": {"schedule": "0 3 1 1 *"}},
        resources={"requests": {"cpu": "100m"}},
        autoscaler={"maxReplicas": 2},
        disruptionBudget={},
    )
    cluster.apply(volume(shop.name))
    storage = {"data": {"mountPath": "/data", "size": "1Gi", "storageClassName": shop.name}}
    stack["modules"]["orders"]["services"]["worker"] = {"storage": storage}
    stack["modules"]["orders"]["database"]["role"] = "own"
    config["stacks"][elsewhere] = {}
    config["dapr"]["namespaces"] = [elsewhere]
    config["emqx"]["edge"] |= {"selector": {"app.kubernetes.io/name": "till"}}
    config["emqx"]["pinned"] = config["emqx"]["edge"] | {
        "namespace": elsewhere,
        "selector": {"app": "till"},
        "backends": "pinned",
    }
    cluster.kubectl("rollout", "status", "deployment/till", namespace=elsewhere)


def test_the_deployer_does_what_the_previewer_showed(project, cluster, namespace, unique, nats_url, emqx_url):
    deployer, previewer = account(cluster, "deployer"), account(cluster, "previewer")
    shop = Shop(project, cluster, unique("shop"), nats_url, emqx_url)
    with_every_kind(shop, cluster, namespace)
    deployment = shop.project
    deployment.env |= deployer.env

    def preview_and_deploy():
        shown, done = deployment.preview(env=previewer.env), deployment.up()
        assert set(shown.changes) == set(done.changes)
        # The Kubernetes provider turns a refused look-up into a warning.
        assert shown.warnings == []
        assert [warning for warning in done.warnings if "forbidden" in warning.lower()] == []

    preview_and_deploy()
    shop.prepare_upgrade()
    stack = deployment.config["stacks"][shop.name]
    stack["namespaceLabels"] = {"team": "shop"}
    preview_and_deploy()

    # The state and the config tell the same. No pod has the labels of these two Services.
    for source in ([], ["--deployed"]):
        ended = deployment.run("eventstack", "status", "--json", *source, env=previewer.env, check=False)
        report = json.loads(ended.stdout)
        failing = [each for each in report["findings"] if each["severity"] != "note"]
        found = {(each["severity"], thing["name"]) for each in failing for thing in each["about"]}
        assert (ended.code, found) == (2, {("problem", "edge"), ("problem", f"{shop.name}/cart-dapr")})
        orders = next(row for row in report["modules"] if row["name"] == "orders")
        assert (orders["running"], orders["ready"], orders["migration"]["version"]) == (["v1.1.0"], 4, "v1.1.0")
        assert [len(report[table]) for table in ("consumers", "daprServices", "listeners")] == [3, 3, 8]

    # Only the API server refuses this, in a dry run that takes the right to write.
    stack["patches"] = [{"kind": "Deployment", "name": "web", "patch": {"spec": {"revisionHistoryLimit": -1}}}]
    assert deployment.preview(env=previewer.env).changes
    assert "revisionHistoryLimit: Invalid value" in deployment.preview(check=False).text
    with pytest.raises(SandboxError, match="forbidden"):
        previewer.kubectl("scale", "deployment/web", "--replicas=0", namespace=shop.name)

    deployment.destroy(env={"EVENTSTACK_ALLOW_LOSS": f"orders-keys/vault,{shop.name}/data-orders-worker-0"})
    assert (cluster.get("namespace", shop.name), cluster.names("leases", namespace)) == (None, [])


def test_the_previewer_has_a_part_of_the_deployers_permissions_and_writes_nothing():
    assert permissions("previewer") < permissions("deployer")
    writes = {each for each in permissions("previewer") if each[2] not in ("get", "list")}
    assert writes == {("", "pods/portforward", "create")}


def test_without_the_rule_for_every_kind_a_namespace_is_kept(cluster, namespace, unique, caplog):
    narrower = role("deployer") | {"metadata": {"name": namespace}}
    narrower["rules"] = [rule for rule in narrower["rules"] if rule["resources"] != ["*"]]
    cluster.apply(narrower)
    binding = [f"--clusterrole={namespace}", f"--serviceaccount={namespace}:default"]
    cluster.kubectl("create", "clusterrolebinding", namespace, *binding)
    settings = {"kubeconfig": str(cluster.as_service_account("default", namespace).kubeconfig)}
    props = {"name": unique("kept"), "labels": {}, "annotations": {}, "owner": Owner("shop"), "cluster": settings}

    props = NamespaceHandler.properties.load(props)
    NamespaceHandler().create(props)
    NamespaceHandler().delete(props)

    assert "is kept, because it cannot be told to be empty" in caplog.text
    assert "deletionTimestamp" not in cluster.get("namespace", props["name"])["metadata"]
