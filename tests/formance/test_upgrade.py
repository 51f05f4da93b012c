"""A whole platform from v2.2 to v3.2, through the Pulumi CLI."""

from tests.formance.operator_cases import secret_values
from tests.formance.stacks import EVERY_V2_MODULE, stack
from tests.support import wait_until

WITH_DATABASE = ("auth", "ledger", "orchestration", "payments", "reconciliation", "webhooks")


def test_an_upgrade_from_v2_2_to_v3_2_keeps_its_order_and_its_keys_and_does_not_go_back(
    project, cluster, jobs, nats_url, unique
):
    name = unique("acme")
    config = stack(*EVERY_V2_MODULE, versionSet="v2.2", host="acme.example.com", broker={"url": nats_url})
    pulumi = project({"stacks": {name: config}}, env={"PULUMI_SKIP_CHECKPOINTS": "true"})
    config = pulumi.config["stacks"][name]
    pulumi.set_secret("db", "hush")
    pulumi.up()

    def keys():
        return {
            key: data for key, data in secret_values(cluster.items("secrets", name)).items() if "eventstack" not in key
        }

    def running():
        """The tags of each Deployment's pods."""
        found = {}
        for pod in cluster.items("pods", name, "app.kubernetes.io/name"):
            tag = pod["spec"]["containers"][0]["image"].rpartition(":")[2]
            found.setdefault(pod["metadata"]["labels"]["app.kubernetes.io/name"], set()).add(tag)
        return found

    def reach(wanted):
        def look():
            found = running()
            return all(found.get(each) == tags for each, tags in wanted.items()) and found

        return wait_until(look, f"the pods {wanted}")

    generated, before = keys(), running()
    assert generated["auth-keys"]["signing-key"].startswith("-----BEGIN RSA PRIVATE KEY-----")
    config |= {"versionSet": "v3.2", "jobs": {"podAnnotations": {"sandbox/outcome": "hold"}}}
    config["modules"]["payments"]["services"] = {"worker": {"podAnnotations": {"sandbox/outcome": "unready"}}}
    upgrade = pulumi.start_up()

    jobs.wait(name, "auth")
    assert (running(), len(jobs.running(name))) == (before, 1), "nothing moves before auth has migrated"

    jobs.release(name, "auth")
    for module in WITH_DATABASE[1:]:
        jobs.wait(name, module)
    now = reach({"ledger": {"v2.4.12"}, "ledger-worker": {"v2.4.12"}})
    waiting = ("payments", "payments-read", "payments-connectors", "orchestration", "reconciliation", "webhooks")
    assert {each: now[each] for each in waiting} == {each: before[each] for each in waiting}
    assert "payments-worker" not in now

    jobs.release(name, "payments")
    now = reach({"payments-worker": {"v3.4.0"}})
    assert not now.keys() & {"payments-read", "payments-connectors"}, "the old back ends stop first"
    assert now["payments"] == before["payments"], "the API waits for the worker"

    cluster.kubectl(
        "annotate",
        "pods",
        "--overwrite",
        "-l",
        "app.kubernetes.io/name=payments-worker",
        "sandbox/outcome-",
        namespace=name,
    )
    jobs.release(name)
    upgrade.wait()
    after = {"gateway": "v2.3.1", "auth": "v2.5.0", "wallets": "v2.2.0", "webhooks": "v2.5.3"}
    after |= {"ledger": "v2.4.12", "ledger-worker": "v2.4.12", "payments": "v3.4.0", "payments-worker": "v3.4.0"}
    after |= {"orchestration": "v2.6.0", "reconciliation": "v2.4.1"}
    reach({each: {tag} for each, tag in after.items()})
    assert sorted(cluster.names("deployments", name)) == sorted(after)
    assert keys() == generated
    assert not pulumi.preview().changes

    config["modules"]["ledger"]["version"] = "v2.3.22"
    refused = pulumi.preview(check=False)
    assert refused.code != 0
    assert "was migrated to v2.4.12" in refused.text
    assert "database.migrate.allowDowngrade: true" in refused.text


def test_the_objects_of_a_running_operator_are_refused(project, cluster, namespace):
    # No test installs this kind's CRD. With one, the garbage collector would delete what has a missing owner.
    kind = "GatewayGRPCAPI"
    owner = {"apiVersion": "formance.com/v1beta1", "kind": kind, "name": namespace, "uid": "1", "controller": True}
    metadata = {"name": "gateway", "ownerReferences": [owner]}
    (before,) = cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}, namespace=namespace)
    gateway = {"versionSet": "v3.2", "modules": {"gateway": {"from": "formance"}}}
    refused = project({"stacks": {namespace: gateway}}).up(check=False)
    assert refused.code != 0
    assert f"belongs to the {kind} `{namespace}` (formance.com/v1beta1)" in refused.text
    assert (
        cluster.get("configmap", "gateway", namespace)["metadata"]["resourceVersion"]
        == before["metadata"]["resourceVersion"]
    )
    assert cluster.names("deployments", namespace) == []
