"""Renamed and moved modules and stacks, on the real API server, NATS and CLI."""

import pytest

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.model.kubernetes.names import MODULE_LABEL, OWNER, STACK_LABEL, STEP_LABEL
from eventstack.model.owner import Owner
from eventstack.model.problems import Findings
from eventstack.review.explain import review_of
from eventstack.review.preview import read_events
from eventstack.stack.stranding import refuse_stranding
from tests.broker.support import Nats
from tests.loss import manifests, runs
from tests.stack.live import changed, pod_history, secret_data
from tests.stack.planning import Planned, module


def test_data_carries_on_through_renames_a_kill_and_a_move(project, cluster, unique, nats_url, tool, tmp_path):
    shop, mall, depot = unique("shop"), unique("mall"), unique("depot")
    servers = {"broker": {"url": nats_url}, "postgres": {"url": "postgresql://app@db.example.com"}}
    orders = module(
        single=True,
        consumes=["billing"],
        database={"migrate": {"shutdown": True}},
        secrets={"keys": {"data": {"main": manifests.encrypting()}}},
    )
    billing = manifests.module(publishes=True, configs={"main": {"data": {"a": "b"}}})
    deployment = project({"stacks": {shop: servers | {"modules": {"orders": orders, "billing": billing}}}})
    deployment.up()
    key = secret_data(cluster, "orders-keys", shop)
    with Nats(nats_url) as nats:
        nats.publish(f"{shop}.billing", 3)
    cluster.kubectl("delete", "jobs", "--all", namespace=shop)  # only the state knows that they have run

    def check_data(namespace):
        assert secret_data(cluster, "orders-keys", namespace) == key
        assert [job["metadata"]["labels"][STEP_LABEL] for job in cluster.items("jobs", namespace)] == ["mark-database"]
        [variables] = (
            each["spec"]["containers"][0]["env"] for each in cluster.items("pods", namespace, f"!{STEP_LABEL}")
        )
        assert {"name": "POSTGRES_DATABASE", "value": f"{shop}-orders"} in variables
        with Nats(nats_url) as nats:
            assert (nats.consumers(shop), nats.info(f"{shop}/orders")["num_pending"]) == (["orders"], 3)

    del billing["configs"]  # a removal in the same run still goes through the keeper
    modules = {"sales": orders | {"renamedFrom": "orders"}, "billing": billing}
    deployment.config["stacks"] = {mall: servers | {"renamedFrom": shop, "modules": modules}}
    deployment.preview()
    with pod_history(cluster, tool("kubectl"), shop, tmp_path) as history:
        run = deployment.start_up()
        run.wait_for(lambda result: "update Secret orders-keys" in changed(result), "the rename to be under way")
        run.kill()
        runs.recover(deployment)
        assert runs.allowed(deployment.up()) == []
    assert max(sum(STEP_LABEL not in labels for labels in alive) for alive in history) == 1
    check_data(shop)
    keepers = [each["urn"] for each in deployment.resources() if each["type"].endswith(":Keeper")]
    assert [urn.rpartition("::")[2] for urn in keepers] == [f"{shop}/keeper"]  # CLI 3.125 cannot follow its alias
    assert (cluster.names("deployments", shop), cluster.get("configmap", "billing-main", shop)) == (["sales"], None)
    assert cluster.get("namespace", shop)["metadata"]["annotations"][OWNER].endswith(mall)
    assert list(deployment.outputs()["stacks"]) == [mall]

    renamed_from = deployment.config["stacks"][mall].pop("renamedFrom")
    refused = deployment.up(check=False)
    assert (f"{mall}.renamedFrom" in runs.refusal(refused), f"`renamedFrom: {shop}`" in refused.text) == (True, True)
    stacks = deployment.config["stacks"]
    deployment.config["stacks"] = {shop: stacks[mall]}
    assert f"give {shop} `renamedFrom: [{shop}, {mall}]`" in deployment.up(check=False).text
    deployment.config["stacks"] = stacks
    stacks[mall]["renamedFrom"] = renamed_from

    sales = modules.pop("sales") | {"renamedFrom": [f"{shop}/orders", f"{mall}/sales"]}
    deployment.config["stacks"][depot] = servers | {"modules": {"sales": sales}}
    move = deployment.up(preview=True)
    review = review_of(read_events(move.events), "eventstack", "test")
    assert [job.step for job in review.jobs] == ["mark-database"]
    assert f"stops {shop}/sales before the new pods start" in map(str, review.effects)
    check_data(depot)
    assert cluster.items("deployments,jobs,secrets", shop) == []
    assert deployment.preview().changes == []

    del stacks[depot]
    modules["sales"] = orders | {"renamedFrom": "orders"}
    back, reverted = [*sales["renamedFrom"], f"{depot}/sales"], deployment.up(check=False)
    back[0] = f"{mall}/orders"
    assert (f"`renamedFrom: [{', '.join(back)}]`" in reverted.text, changed(reverted)) == (True, set())
    modules["sales"]["renamedFrom"] = back
    deployment.up(preview=True)
    check_data(shop)

    del modules["sales"]
    modules["orders"] = orders
    with pod_history(cluster, tool("kubectl"), shop, tmp_path) as history:
        reverted = deployment.up(preview=True)
    assert "stops sales before the new pods start" in map(str, review_of(read_events(reverted.events), "", "").effects)
    assert max(sum(STEP_LABEL not in labels for labels in alive) for alive in history) == 1
    check_data(shop)
    assert deployment.preview().changes == []

    deployment.destroy(env=runs.consenting(shop, "orders-keys/main"))
    assert [cluster.get("namespace", name) for name in (shop, depot)] == [None, None]


@pytest.mark.usefixtures("kube_env")
def test_a_name_that_would_strand_data_is_refused(cluster, namespace):
    def refusals(annotations, stack=None, **modules):
        config = {"namespace": namespace, "modules": {name: module(**each) for name, each in modules.items()}}
        findings, live = Findings(), {"metadata": {"annotations": annotations}}
        refuse_stranding(cluster_from({}), Planned(config | (stack or {})).plan, live, Owner("ours/test"), findings)
        return " ".join(map(str, findings.errors))

    for name in ("orders", "billing"):
        metadata = {
            "name": name,
            "labels": {STACK_LABEL: "acme", MODULE_LABEL: name},
            "annotations": {OWNER: "ours/test"},
        }
        service = {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": "None"}}
        cluster.apply(service, namespace=namespace)
    renamed = {"eventstack.dev/renamed-modules": "sales=acme/orders"}

    assert refusals({}, sales={"renamedFrom": "orders"}) == ""
    assert refusals({}, orders={}, billing={}, mail={"renamedFrom": "never-here"}) == ""
    assert refusals(renamed, orders={}, billing={}) == ""
    assert refusals(renamed, tills={"renamedFrom": ["orders", "sales"]}) == ""
    assert "set `renamedFrom: orders`" in refusals(renamed, sales={})
    assert "set `renamedFrom: [orders, sales]`" in refusals(renamed, tills={"renamedFrom": "sales"})
    assert "Did you mean `orders`" in refusals({}, sales={"renamedFrom": "order"}, billing={})
    assert "`billing` runs here already" in refusals({}, billing={"renamedFrom": "orders"})
    assert "give acme `renamedFrom: market`" in refusals({"eventstack.dev/stack-names": "market,acme"})
    assert "this stack runs as acme already" in refusals({}, {"renamedFrom": "market"})
