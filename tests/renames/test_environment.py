"""`eventstack:renamedFrom`, through the real CLI."""

import pytest

from eventstack.model.kubernetes.names import OWNER
from eventstack.model.owner import Owner, former_environment, rename_hint
from eventstack.review.explain import review_of
from eventstack.review.preview import read_events
from tests.broker.support import Nats
from tests.dapr.builders import injected, workload
from tests.stack.live import changed
from tests.stack.planning import module


@pytest.mark.parametrize(
    ("written", "organization", "mark"),
    [
        ("platform/dev", "organization", "platform/dev"),
        ("platform/dev", "acme", "acme:platform/dev"),
        ("alice/platform/dev", "acme", "alice:platform/dev"),
        ("organization/platform/dev", "acme", "platform/dev"),
    ],
)
def test_a_former_name_is_in_the_present_organization_unless_it_names_another(written, organization, mark):
    assert former_environment(written, organization) == mark


def test_a_refusal_gives_the_name_as_the_key_takes_it():
    hint = rename_hint("alice:platform/dev/StackComponent/shop", Owner("bob:platform/dev/StackComponent/shop"))
    assert "`eventstack:renamedFrom: alice/platform/dev`" in hint
    assert rename_hint("platform/dev/EmqxListener/edge", Owner("platform/dev/StackComponent/shop")) == ""


def test_one_up_marks_everything_anew_and_restarts_nothing(project, cluster, unique, nats_url, emqx_url):
    made, found = unique("shop"), cluster.create_namespace(unique("shop"))
    cluster.apply(injected(workload("cart", "cart", namespace=found)))
    orders = module(oauthClient={}, publishes=True, preUpgrade=[{"name": "backup"}])
    modules = {"orders": orders, "shipping": module(consumes=["orders"])}
    api = {"url": emqx_url, "username": "sandbox", "password": {"config": "emqx"}}
    deployment = project(
        {
            "eventstack:stacks": {made: {"broker": {"url": nats_url}, "modules": modules}, found: {}},
            "eventstack:brokers": {"events": {"url": nats_url, "buckets": {made: {}}}},
            "eventstack:emqx": {"edge": {"namespace": found, "selector": {"app": "emqx"}, "api": api}},
            "eventstack:dapr": {"namespaces": [found]},
        }
    )
    deployment.set_secret("emqx", "sandbox")
    deployment.up()

    def running():
        return {each["metadata"]["uid"] for each in cluster.items("pods,jobs,services,secrets", made)}

    def environments():
        kinds = "deployments,jobs,services,secrets,leases"
        objects = [cluster.get("namespace", made), *cluster.items(kinds, made), *cluster.items(kinds, found)]
        marks = [each["metadata"].get("annotations", {}) for each in objects if each["metadata"]["name"] != "cart"]
        with Nats(nats_url) as nats:
            assert nats.info(f"{made}/shipping")["num_pending"] == 3
            marks += ({OWNER: nats.mark(key)["owner"]} for key in (made, f"{made}/shipping", f"KV_{made}"))
        return {"/".join(each[OWNER].split("/")[:2]) for each in marks}

    with Nats(nats_url) as nats:
        nats.publish(f"{made}.orders", 3)
    before = running()
    assert sorted(cluster.names("services", found)) == ["cart-dapr", "edge"]
    deployment.pulumi("stack", "rename", "organization/platform/prod")
    deployment.name, deployment.stack = "platform", "prod"
    manifest = deployment.directory / "Pulumi.yaml"
    manifest.write_text(manifest.read_text().replace("name: eventstack", "name: platform"))
    assert "set `eventstack:renamedFrom: eventstack/test`" in deployment.up(check=False).text

    deployment.config["eventstack:renamedFrom"] = "eventstack/test"
    renamed = deployment.up(preview=True)
    assert {step.op for step in renamed.changes} == {"update"}
    assert list(map(str, review_of(read_events(renamed.events), "platform", "prod").effects)) == [
        "marks what eventstack/test has as platform/prod's (that restarts nothing)"
    ]
    assert (environments(), running()) == ({"platform/prod"}, before)
    again = deployment.preview()
    assert (again.changes, "has done its work" in again.text) == ([], True)

    del deployment.config["eventstack:renamedFrom"]
    assert changed(deployment.preview()) == set()
