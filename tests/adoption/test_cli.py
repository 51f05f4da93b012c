"""A real Helm release is adopted through the real CLI."""

import json

from eventstack.adoption.owners import record_of
from eventstack.adoption.owners.helm import HelmRelease
from eventstack.model.adoption import ADOPTING
from tests.adoption import former
from tests.adoption.former import PASSWORD, SELECTOR
from tests.broker.support import Nats
from tests.stack.live import secret, secret_data
from tests.stack.planning import POSTGRES, module

KINDS = "deployments,services,secrets,configmaps"


def test_a_release_is_taken_over_in_place_though_the_first_run_is_killed(project, cluster, jobs, tool, nats_url):
    name = jobs.held_namespace("shop")
    cluster.create_namespace(name)
    orders = module(
        selector=SELECTOR,
        serviceType="NodePort",
        database={"migrate": {}},
        publishes=True,
        secrets={"keys": {"data": {"token": {"generate": "password"}}}},
        env={"TOKEN": {"secret": "orders-keys", "key": "token"}},
    )
    stack = {"adopt": True, "postgres": POSTGRES, "broker": {"url": nats_url}, "modules": {"orders": orders}}
    p = project({"stacks": {name: stack}})
    p.set_secret("db", "db-password")
    unplanned = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "unplanned"}}
    former.write_chart(
        p, former.deployment(), former.service(type="NodePort"), secret("orders-keys", token=PASSWORD), unplanned
    )
    p.run(tool("helm"), "install", "shop", "chart", "--namespace", name, "--server-side=false")
    cluster.kubectl("rollout", "status", "deployment/orders", namespace=name)
    with Nats(nats_url) as nats:
        nats.add(name, subjects=[f"{name}.*"], retention="interest", allow_direct=True)
        nats.add(f"{name}/audit", ack_policy="explicit")
        nats.publish(f"{name}.orders", 100)

    def live(field):
        found = cluster.items(KINDS, name, "owner!=helm")
        return {f"{each['kind']} {each['metadata']['name']}": each["metadata"][field] for each in found}

    uids, versions, address = live("uid"), live("resourceVersion"), cluster.get("service", "orders", name)["spec"]
    printed = p.run("eventstack", "review", "--stack=test", "--json", check=False).stdout
    review = json.loads(printed)
    said = [each["text"] for each in review["consequences"]]
    assert review["errors"] == []
    assert {
        *(
            f"takes over {kind} from the Helm release shop"
            for kind in (f"Deployment {name}/orders", f"Service {name}/orders")
        ),
        f"takes over stream {name} from whoever made it",
        f"stream {name} has 100 messages",
        "checks that the orders database exists",
    } <= set(said)
    assert any(text.startswith("restarts orders: ") for text in said)
    assert not [text for text in said if text.startswith(("starts", "creates stream", "runs the orders migration"))]
    fields = {field["path"]: field for change in review["changes"] for field in change["fields"]}
    assert fields["spec.template.spec.containers[proxy].image"]["new"] is None
    assert (fields["allowDirect"]["old"], fields["allowDirect"]["new"]) == ("true", "false")
    assert not [path for path in fields if path.endswith(("replicas", "clusterIP", "dnsPolicy"))]
    assert live("resourceVersion") == versions

    failing = p.start_up()
    jobs.wait(name, "create-database")
    failing.wait_for(lambda result: any(step.type.endswith(":Stream") for step in result.finished))
    failed = failing.kill()
    p.cancel()
    assert f"takes over Deployment {name}/orders from the Helm release shop" in failed.text
    refused = p.destroy(check=False)
    assert "loss refused: adoption: deletes what an unfinished adoption has taken over" in refused.text
    p.run(tool("helm"), "uninstall", "shop", "--namespace", name)
    assert uids.items() <= live("uid").items()

    del stack["adopt"]
    finishing = p.start_up()
    assert jobs.release_all(name, finishing) == ["orders-create-database"]
    assert PASSWORD not in printed + failed.text + finishing.wait().text + p.state_text()
    ours, spec = cluster.get("deployment", "orders", name), cluster.get("service", "orders", name)["spec"]
    assert uids.items() <= live("uid").items()
    assert (ours["spec"]["replicas"], len(ours["spec"]["template"]["spec"]["containers"])) == (2, 1)
    assert PASSWORD not in json.dumps(ours)
    assert (spec["clusterIP"], spec["ports"][0]["nodePort"]) == (address["clusterIP"], address["ports"][0]["nodePort"])
    assert secret_data(cluster, "orders-keys", name) == {"token": PASSWORD}
    assert record_of(ours).former == HelmRelease("shop", name)
    assert ADOPTING not in ours["metadata"]["annotations"]

    stack["modules"]["orders"]["adopt"] = True
    again = p.preview()
    assert "`adopt` is on, and there is nothing to take over" in again.text
    assert not [step for step in again.changes if step.type.startswith("kubernetes:") or step.type.endswith(":Run")]
