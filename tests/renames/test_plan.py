"""What `renamedFrom` keeps and what it changes, in the plan and in a review."""

import copy
from dataclasses import replace

import pytest
import yaml

from eventstack.model.differences import dig
from eventstack.program.offline import check_text
from eventstack.review.compare import compare
from eventstack.review.explain import review_of
from tests.stack.planning import NATS, POSTGRES, Planned, errors, module

ORDERS = module(
    publishes=True,
    consumes=["billing"],
    oauthClient={},
    dapr={},
    http={"path": "/orders"},
    database={"role": "own", "migrate": {"shutdown": True}},
    secrets={"keys": {"data": {"main": {"generate": "password", "encrypts": True}}}},
    preUpgrade=[{"name": "backup"}],
    cronJobs={"report": {"schedule": "@daily"}},
)
SERVERS = {"postgres": POSTGRES, "broker": NATS, "host": "shop.example.com"}


def shop(name="orders", reader_of=None, **orders):
    modules = {name: ORDERS | orders, "billing": module(publishes=True, consumes=[reader_of or name])}
    return copy.deepcopy(SERVERS | {"modules": modules})


def moved(**orders):
    stays = SERVERS | {"modules": {"billing": module(publishes=True, consumes=["orders"])}}
    return {"shop": stays, "mall": SERVERS | {"modules": {"orders": ORDERS | {"renamedFrom": "shop/orders", **orders}}}}


def checked(stacks):
    config = {"eventstack:stacks": stacks, "eventstack:secrets": {"db": {"secure": "v1:x"}}}
    return check_text(yaml.safe_dump({"config": config}))


def review(before, after):
    base, head = checked(before), checked(after)
    assert list(map(str, base.errors + head.errors)) == []
    return review_of(replace(compare(base, head), base="main"), "platform", "dev")


def data_of(planned, name):
    """All that names something that outlasts a pod."""
    kept = ("Stream", "Consumer", "PersistentVolumeClaim", "StatefulSet", "CronJob", "Ingress", "Run")
    variables = {key: value for key, value in planned.env(name).items() if key != "PORT"}
    consumers = [each.inputs["config"] for each in planned.plan.of("Consumer")]
    names = {entry.key for kind in kept for entry in planned.plan.of(kind)}
    return names, planned.generated, variables, consumers, planned.names("Namespace")


@pytest.mark.parametrize("mode", ["OneStreamByStack", "OneStreamByService"])
@pytest.mark.parametrize("renamed_from", ["orders", ["orders", "tills"], "acme/orders"])
def test_a_renamed_module_has_the_data_that_it_had(renamed_from, mode):
    broker = {"broker": NATS | {"mode": mode}}
    before, after = Planned(shop() | broker), Planned(shop("sales", renamedFrom=renamed_from) | broker)
    assert data_of(after, "sales") == data_of(before, "orders")
    assert after.get("Deployment", "billing")["spec"] == before.get("Deployment", "billing")["spec"]
    assert sorted(after.names("Service")) == ["billing", "orders-dapr", "sales"]
    assert after.steps["orders/migrate"].inputs["stop"] == before.steps["orders/migrate"].inputs["stop"]


def test_a_renamed_stack_has_the_same_objects():
    before, after = Planned(shop()), Planned(shop() | {"renamedFrom": "acme"}, name="mall")
    same = [each for each in after.manifests if each["kind"] not in ("Namespace", "Job", "Secret")]
    assert same == [each for each in before.manifests if each["kind"] not in ("Namespace", "Job", "Secret")]
    assert after.generated == before.generated
    assert after.steps.keys() - before.steps.keys() == {"orders/mark-database"}
    assert "orders/mark-database" in after.waits_for("orders/create-database")


def test_the_placeholder_stays_the_first_name_of_a_stack():
    stack = {
        "broker": NATS,
        "streams": {"{stack}-log": {"subjects": ["{stack}.log"]}},
        "renamedFrom": "a-{environment}",
    }
    found = checked({"mall": stack})
    [stream] = found.plan.stacks["mall"].of("Stream")
    assert stream.name == f"a-{found.environment.name}-log"


def test_a_stateful_set_keeps_its_name_and_so_its_claims():
    def planned(name, **settings):
        cache = {"storage": {"data": {"mountPath": "/data", "size": "1Gi"}}, "http": {}}
        return Planned({"networkPolicies": True, "modules": {name: module(services={"cache": cache}, **settings)}})

    before, after = planned("orders"), planned("sales", renamedFrom="orders")
    assert after.names("PersistentVolumeClaim") == ["data-orders-cache-0"]
    old, new = (each.get("StatefulSet", "orders-cache")["spec"] for each in (before, after))
    assert old | {"template": None} == new | {"template": None}
    assert after.get("Service", "sales-cache")["spec"]["selector"] == new["selector"]["matchLabels"]


def test_traffic_from_outside_keeps_its_address_and_turns_once_the_new_pods_are_ready():
    planned = Planned(
        shop("sales", renamedFrom="orders", serviceType="NodePort", http={"path": "/", "nodePort": 30080})
    )
    outside, inside = (planned.get("Service", name)["spec"] for name in ("orders", "sales"))
    assert (outside["ports"][0]["nodePort"], outside["selector"]) == (30080, inside["selector"])
    assert "type" not in inside
    for key in ("Service acme/orders", "Ingress acme/orders"):
        assert "Deployment acme/sales" in planned.waits_for(key)


def test_in_light_mode_a_rename_moves_no_port():
    def ports(name, **settings):
        outputs = Planned({"light": True, "modules": {name: module(**settings), "billing": module()}}).plan.outputs
        return [outputs["services"][each]["ports"] for each in (name, "billing")]

    assert ports("accounts", renamedFrom="orders") == ports("orders")


def test_a_renamed_formance_module_reads_its_keys():
    config = {"versionSet": "v3.2", "postgres": POSTGRES, "host": "shop.example.com"}
    login = {"from": "formance/auth", "renamedFrom": "auth"}
    plans = [
        checked({"shop": config | {"modules": each}}) for each in ({"auth": {"from": "formance"}}, {"login": login})
    ]
    before, after = ({each.name for each in found.plan.stacks["shop"].of("Secret")} for found in plans)
    assert "auth-keys" in before & after
    assert "'name': 'auth-keys'" in repr(plans[1].plan.stacks["shop"].of("Deployment")[0].inputs)


def test_a_moved_module_keeps_its_topic_and_its_consumer_in_its_first_stack():
    before, after = checked({"shop": shop()}).plan.stacks, checked(moved()).plan.stacks

    def variables(plan):
        [workload] = (each.inputs for each in plan.of("Deployment") if each.name == "orders")
        env = dig(workload, "spec", "template", "spec", "containers")[0]["env"]
        return {each["name"]: each.get("value") for each in env if each["name"] != "STACK"}

    assert variables(after["mall"]) == variables(before["shop"])
    assert [each.inputs for each in after["shop"].of("Consumer")] == [e.inputs for e in before["shop"].of("Consumer")]
    assert after["mall"].of("Stream") == []
    [consumer] = (each for each in after["shop"].of("Consumer") if each.name == "shop/orders")
    assert set(consumer.groups) <= set(after["mall"].of("Deployment")[0].after_groups)


def test_a_moved_module_waits_for_its_consumer_even_where_its_new_stack_has_streams():
    stacks = moved()
    stacks["mall"]["modules"]["tills"] = module(publishes=True)
    plans = checked(stacks).plan.stacks
    [consumer] = (each for each in plans["shop"].of("Consumer") if each.name == "shop/orders")
    [deployment] = (each for each in plans["mall"].of("Deployment") if each.name == "orders")
    assert consumer.groups
    assert set(consumer.groups) <= set(deployment.after_groups)


def test_a_renamed_module_serves_after_steps_that_the_plan_has():
    plan = Planned(shop("sales", renamedFrom="orders") | {"disabled": True}).plan
    assert "Run orders/migrate" in plan.ready["sales"]
    assert set(plan.ready["sales"]) <= {entry.key for entry in plan.resources}


@pytest.mark.parametrize(
    ("before", "after", "told"),
    [
        (
            {"shop": shop()},
            {"shop": shop("sales", renamedFrom="orders")},
            {"sales carries on from orders (its data keeps the names that it has)"},
        ),
        (
            {"shop": shop("sales", renamedFrom="orders", single=True)},
            {"shop": shop("tills", renamedFrom=["orders", "sales"], single=True)},
            {"stops sales before the new pods start"},
        ),
        (
            {"shop": shop()},
            {"mall": shop() | {"renamedFrom": "shop"}},
            {"renames the stack shop to mall (its data keeps the name shop)"},
        ),
        (
            {"shop": shop(single=True)},
            moved(single=True),
            {
                "orders carries on from shop/orders (its data keeps the names that it has)",
                "stops shop/orders before the new pods start",
                "gives orders a new login of its own, and closes its database to others",
            },
        ),
    ],
)
def test_a_review_tells_of_no_loss_and_no_migration(before, after, told):
    found = review(before, after)
    assert told <= set(map(str, found.effects))
    assert [str(each) for each in found.effects if each.loses_data or "leaves" in each.text] == []
    assert {job.step for job in found.jobs} <= {"mark-database", "create-login", "retire-logins"}


def test_a_review_tells_of_what_is_left_behind():
    storage = {"storage": {"data": {"mountPath": "/data", "size": "1Gi"}}}
    effects = list(map(str, review({"shop": shop(**storage)}, moved(**storage)).effects))
    assert (
        "orders starts with an empty PersistentVolumeClaim mall/data-orders-0 (a claim cannot change namespaces)"
        in effects
    )
    assert any(each.startswith("deleting the PersistentVolumeClaim shop/data-orders-0") for each in effects)

    found = review({"shop": shop("sales", renamedFrom="orders")}, {"shop": shop("sales")})
    assert any(each.text == "sales would leave the data of shop/orders behind" for each in found.destructive)
    found = review({"mall": shop() | {"renamedFrom": "shop"}}, {"mall": shop()})
    assert "mall.renamedFrom" in [loss.name for loss in found.preview.losses]


def with_modules(stack, **modules):
    return stack | {"modules": stack.get("modules", {}) | modules}


@pytest.mark.parametrize(
    ("stacks", "message"),
    [
        ({"shop": with_modules(shop("sales", renamedFrom="orders"), orders=module())}, "Give `orders` another name"),
        ({"shop": with_modules(shop("a", renamedFrom="orders"), b=module(renamedFrom="orders"))}, "Only one of them"),
        ({"shop": shop(renamedFrom="orders")}, "this is the module's own name"),
        ({"shop": shop("sales", "orders", renamedFrom="orders")}, "the module `orders` is now called `sales`"),
        ({"shop": shop(renamedFrom="a/b/c")}, "'a/b/c' is not a module's name"),
        ({"shop": {"renamedFrom": "shop"}}, "this is the stack's own name"),
        ({"shop": {"renamedFrom": {"name": "a"}}}, "expected text"),
        ({"shop": {"namespace": "new"}, "mall": {"renamedFrom": "shop"}}, "Give `shop` another name"),
        (moved() | {"shop": shop()}, "the name `shop/orders` stays with this module's data, and shop/orders has it"),
        ({"mall": moved()["mall"]}, "Keep `shop` in the config"),
        (moved(consumes=["bling"]), "there is no module `bling`"),
        (moved() | {"mall": with_modules(moved()["mall"], mail=module(consumes=["orders"]))}, "stays with the stack"),
    ],
)
def test_mistakes(stacks, message):
    assert message in "\n".join(map(str, checked(stacks).errors))


def test_a_stack_that_is_planned_alone_takes_no_module_from_another():
    [error] = errors({"modules": {"orders": module(renamedFrom="shop/orders")}})
    assert "a module moves only between stacks that are planned together" in error
