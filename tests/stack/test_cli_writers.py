"""People, webhooks, controllers and the scheduler that act on a stack's objects, through the real CLI."""

from eventstack.clients.kubernetes import rollout
from sandbox import REPOSITORY
from tests.stack.live import changed, secret
from tests.stack.planning import POSTGRES, module
from tests.support.webhook import LEAST_CPU, raising_requests

IMPATIENT = f"import {rollout.__name__} as rollout\nrollout.PATIENCE_SECONDS = 1\n"


def container(cluster, namespace):
    return cluster.get("deployment", "web", namespace)["spec"]["template"]["spec"]["containers"][0]


def test_a_webhooks_change_is_kept_a_persons_is_undone_and_a_new_owner_is_named(project, cluster, namespace, tmp_path):
    cluster.apply(secret("partner", key="k3y"), namespace=namespace)
    web = module(
        env={"API_KEY": {"secret": "partner", "key": "key"}},
        resources={"requests": {"cpu": "100m", "memory": "1024Mi"}},
        cronJobs={"tidy": {"schedule": "@yearly"}},
    )
    p = project({"stacks": {namespace: {"modules": {"web": web}}}})
    web = p.config["stacks"][namespace]["modules"]["web"]
    with raising_requests(cluster, namespace, tmp_path):
        p.up()
        assert container(cluster, namespace)["resources"]["requests"]["cpu"] == LEAST_CPU
        assert not p.preview().changes

        cluster.kubectl("set", "env", "deployment/web", "API_KEY=temporary", "--field-manager=k9s", namespace=namespace)
        cluster.kubectl("set", "resources", "deployment/web", "--requests=cpu=900m", namespace=namespace)
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
        (tenant,) = cluster.apply(role | {"metadata": {"name": namespace}})
        owner = role | {"name": namespace, "uid": tenant["metadata"]["uid"], "controller": True}
        for kind, name in (("namespace", namespace), ("service", "web")):
            cluster.patch(kind, name, {"metadata": {"ownerReferences": [owner]}}, namespace)
        preview = p.preview()
        assert changed(preview) == {"update Deployment web"}
        assert "env[API_KEY].value` from k9s" in preview.text
        assert "temporary" not in "".join(preview.warnings)
        for owned in (f"Namespace {namespace}", f"Service {namespace}/web"):
            assert f"{owned} is owned by the ClusterRole `{namespace}`" in preview.text
        assert changed(p.up()) == changed(preview)
        repaired = container(cluster, namespace)
        assert [list(each) for each in repaired["env"] if each["name"] == "API_KEY"] == [["name", "valueFrom"]]
        assert repaired["resources"]["requests"]["cpu"] == LEAST_CPU

        web["resources"]["requests"]["cpu"] = "500m"
        p.up()
        assert container(cluster, namespace)["resources"]["requests"]["cpu"] == "500m"
        assert not p.preview().changes


def test_a_rollout_that_cannot_finish_fails_with_its_cause_and_leaves_no_other_module_down(project, cluster, jobs):
    name = jobs.held_namespace()
    modules = {
        "web": module(nodeSelector={"pool": "btach"}),
        "after": module(dependsOn=["web"]),
        "orders": module(database={"migrate": {"shutdown": True}}),
    }
    stack = {"postgres": POSTGRES | {"createDatabase": False}, "modules": modules}
    p = project({"stacks": {name: stack}}, program=IMPATIENT + (REPOSITORY / "__main__.py").read_text())
    p.set_secret("db", "secret")
    cause = f"Deployment {name}/web cannot roll out: no node takes the pod"

    first = p.start_up()
    first.wait_for(lambda so_far: any(cause in warning for warning in so_far.warnings), "the cause")
    jobs.release(name)
    # The second has nothing new to apply, and must not pass for that.
    for failed in (first.wait(check=False), p.up(check=False)):
        assert failed.code != 0
        assert f"error: {cause}" in failed.text
        assert "Traceback" not in failed.text
        assert cluster.names("deployments", name) == ["orders", "web"]

    p.config["stacks"][name]["modules"]["web"] = module()
    p.up(preview=True)
    assert [each["status"].get("readyReplicas") for each in cluster.items("deployments", name)] == [1, 1, 1]
    assert not p.preview().changes
