"""A stack's modes and its ownership, through the real CLI."""

import pytest

from tests.stack.live import changed, crd, pod_history, replicas, secret, secret_data
from tests.stack.planning import POSTGRES, module
from tests.support import wait_until


def test_light_mode_and_disabling_lose_nothing_and_never_run_both_layouts(
    project, cluster, unique, tool, tmp_path, nats_url
):
    name = unique("acme")
    modules = {
        "orders": module(database={"migrate": {}}, publishes=True, oauthClient={}),
        "mail": module(consumes=["orders"], services={"api": {"http": {}}, "old": {"http": {}}}),
    }
    deployment = project({"stacks": {name: {"postgres": POSTGRES, "broker": {"url": nats_url}, "modules": modules}}})
    deployment.set_secret("db", "secret")
    stack = deployment.config["stacks"][name]
    deployment.up()
    client = secret_data(cluster, f"auth-client-{name}-orders", name)

    with pod_history(cluster, tool("kubectl"), name, tmp_path) as history:
        stack["light"] = True
        deployment.up(preview=True)
        assert cluster.names("deployments", name) == [name]
        [endpoints] = cluster.get("endpoints", "orders", name)["subsets"]
        assert endpoints["ports"][0]["port"] == 10003
        stack["light"] = False
        del stack["modules"]["mail"]["services"]["old"]
        deployment.up(preview=True)
    layouts = [{labels["app.kubernetes.io/name"] == name for labels in alive} for alive in history]
    assert ({True} in layouts, {False} in layouts, {True, False} in layouts) == (True, True, False)
    assert cluster.names("deployments", name) == cluster.names("services", name) == ["mail-api", "orders"]

    cluster.kubectl("scale", "deployment/mail-api", "--replicas=3", namespace=name)
    stack["disabled"] = True
    removed = {change for change in changed(deployment.up(preview=True)) if not change.startswith("update")}
    assert removed == {"delete Deployment mail-api", "delete Deployment orders"}
    wait_until(lambda: cluster.names("pods", name) == [], "no pods")
    stack["disabled"] = False
    deployment.up(preview=True)
    assert cluster.get("deployment", "mail-api", name)["status"]["availableReplicas"] == 3
    assert (replicas(cluster, "orders", name), cluster.names("jobs", name)) == (1, [])
    assert secret_data(cluster, f"auth-client-{name}-orders", name) == client

    orders = stack["modules"]["orders"]

    def jobs_after(**database):
        cluster.kubectl("delete", "jobs", "--all", namespace=name)
        orders["database"] = {"migrate": {}, **database}
        result = deployment.up(preview=True)
        return {job["metadata"]["labels"]["eventstack.dev/step"] for job in cluster.items("jobs", name)}, result.text

    stack["modules"]["mail"]["disabled"] = True
    assert jobs_after(role="own")[0] == {"create-login", "retire-logins"}
    assert cluster.names("deployments", name) == ["orders"]
    stack["modules"]["mail"] |= {"disabled": False, "replicas": 2}
    assert jobs_after(role="own", rotation=1)[0] == {"create-login", "retire-logins"}
    stack["ephemeral"] = True
    stack["modules"]["mail"] |= {"replicas": None, "autoscaler": {"maxReplicas": 3}}
    stack["modules"]["mail"]["resources"] = {"requests": {"cpu": "10m"}}
    orders["database"]["name"] = "other"
    refused = deployment.up(check=False)
    assert (f"loss refused: {name}-orders.database" in refused.text, changed(refused)) == (True, set())
    deployment.config["allowLoss"] = [f"{name}-orders.database"]
    steps, text = jobs_after(name="other")
    assert (steps, "the data stays behind" in text) == ({"create-database", "migrate"}, True)
    del stack["modules"]["orders"], stack["modules"]["mail"]["consumes"]
    assert {"delete Run orders/create-database", "delete Deployment orders"} <= changed(deployment.up(preview=True))


def test_every_kind_of_object_is_accepted_at_the_restricted_level_and_then_stays_put(project, cluster, unique):
    name = unique("acme")
    approved = {"api-approved.kubernetes.io": "unapproved, a stand-in without a schema"}
    cluster.apply(crd("gateway.networking.k8s.io", "HTTPRoute", approved))
    api = module(
        database={"migrate": {}},
        postUpgrade=[{"name": "seed"}],
        cronJobs={"tidy": {"schedule": "0 3 1 1 *", "timeZone": "Etc/UTC"}},
        http={"path": "/api"},
        ports={"grpc": {"port": 9000}},
        liveness="default",
        startup="tcp",
        initContainers=[{"args": ["wait"]}],
        autoscaler={"minReplicas": 1, "maxReplicas": 4},
        disruptionBudget={"minAvailable": "50%"},
        resources={"requests": {"cpu": 0.5}, "limits": {"memory": "1024Mi"}},
        topologySpreadConstraints=[{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}],
        serviceAccountName="api",
        env={"EMPTY": "", "NODE": {"field": "status.hostIP"}, "MODE": {"configMap": "api-app", "key": "mode"}},
        configs={"app": {"mount": True, "data": {"mode": "a"}}, "empty": {}},
        volumes=[{"name": "cache", "emptyDir": {}}],
        volumeMounts=[{"name": "cache", "mountPath": "/cache"}],
    )
    routed = module(http={"path": "/web", "ingress": {"parentRefs": [{"name": "edge"}]}}, dependsOn=["api"], dapr={})
    stack = {
        "namespaceLabels": {"pod-security.kubernetes.io/enforce": "restricted"},
        "host": "acme.example.com",
        "ingress": {"className": "nginx", "tls": {}},
        "postgres": POSTGRES | {"ca": "not a secret"},
        "networkPolicies": True,
        "serviceAccounts": {"api": {"annotations": {"example.com/role": "api"}}},
        "objects": [
            {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": 1}
        ],
        "modules": {"api": api, "web": routed},
    }
    deployment = project({"stacks": {name: stack}})
    deployment.set_secret("db", "secret")
    first = deployment.up()
    assert "PodSecurity" not in first.text
    assert len(cluster.names("pods", name)) == 5
    unhardened = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "p"},
        "spec": {"containers": [{"name": "c", "image": "i"}]},
    }
    with pytest.raises(Exception, match="violates PodSecurity"):
        cluster.apply(unhardened, namespace=name)
    assert not deployment.up().changes

    cluster.apply(secret("someone-elses", key="value"), namespace=name)
    assert "is kept, because it holds objects that Eventstack did not make" in deployment.destroy().text
    assert cluster.names("secrets,deployments,jobs,cronjobs,services", name) == ["someone-elses"]
    assert cluster.get("priorityclass", name) is None


def test_only_what_is_ours_is_touched(project, cluster, namespace, unique):
    theirs = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "app"}, "spec": {"ports": [{"port": 1}]}}
    cluster.apply(theirs, namespace=namespace)
    app = module(env={"A": {"secret": "missing", "key": "k"}, "B": {"env": "NOT_SET"}, "C": {"config": "absent"}})
    deployment = project({"stacks": {namespace: {"modules": {"app": app}}}})
    refused = deployment.preview(check=False)
    path = f"eventstack:stacks.{namespace}"
    assert refused.code != 0
    assert "4 problems" in refused.text
    assert f"{path}: Service {namespace}/app already exists, and Eventstack did not make it" in refused.text
    assert f"{path}.modules.app.env.A: Secret {namespace}/missing does not exist" in refused.text
    assert f"{path}.modules.app.env.B: the environment variable NOT_SET is not set" in refused.text
    assert f"{path}.modules.app.env.C: `eventstack:secrets` has no text named `absent`" in refused.text

    cluster.delete("service", "app", namespace)
    made = unique("made")
    deployment.config["stacks"] = {name: {"modules": {"app": module()}} for name in (namespace, made)}
    deployment.up()
    cluster.delete("lease", "eventstack-stack", namespace)  # or the namespace would be refused before its objects
    for name, what in ((namespace, f"Deployment {namespace}/app"), (made, f"Namespace {made}")):
        rival = project({"stacks": {name: {"modules": {"app": module()}}}}, stack="rival").preview(check=False)
        assert f"{what} belongs to eventstack/test/StackComponent/{name}" in rival.text

    deployment.destroy()
    assert cluster.get("namespace", made) is None
    assert "deletionTimestamp" not in cluster.get("namespace", namespace)["metadata"]
    assert cluster.names("deployments,services", namespace) == []
