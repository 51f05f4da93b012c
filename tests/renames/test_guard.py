"""What the guard says when a module gets another database or goes back to its stack, from its own handlers."""

import re
from types import SimpleNamespace

import pytest

from eventstack.guard.inventory import GuardProperties
from eventstack.guard.resources import GuardHandler, InventoryHandler
from eventstack.model.handler import RunMemory
from eventstack.model.kubernetes.names import MODULE_LABEL, OWNER, STEP_LABEL
from eventstack.model.opaque import evaluate
from eventstack.model.owner import Owner
from eventstack.model.problems import EventstackError
from eventstack.stack.rollout.handlers import RunHandler
from eventstack.stack.rollout.run import RunProperties
from tests.renames.test_plan import checked, review
from tests.stack.planning import module

URL, ELSEWHERE = "postgresql://app@db.data.svc", "postgresql://app@db.example.com"


@pytest.fixture(autouse=True)
def _no_jobs(request, monkeypatch):
    """The handlers ask the cluster only for Jobs, and most tests have none."""
    if "kube_env" not in request.fixturenames:
        cluster = SimpleNamespace(select=lambda *_: [])
        for each in ("module_handler", "rollout.handlers"):
            monkeypatch.setattr(f"eventstack.stack.{each}.cluster_from", lambda _: cluster)


def stack(url=URL, modules=None, **keys):
    modules = {"orders": {}} if modules is None else modules
    return {
        "postgres": {"url": url},
        "modules": {k: module(**{"database": {}} | v) for k, v in modules.items()},
        **keys,
    }


class Deployed:
    """The inventory and the `create-database` steps of a config. `url` is what a reference stands for."""

    def __init__(self, url=URL, **stacks):
        found = checked(stacks)
        assert list(map(str, found.errors)) == []
        components, self.steps, self.renames = {}, {}, {}
        for name, plan in found.plan.stacks.items():
            title = f"StackComponent/{name}"
            values = {"cluster": {}, "environment": "p/e", "component": title, "owner": f"p/e/{title}"}

            def resolved(tree, values=values):
                return evaluate(tree, lambda leaf: values.get(leaf.label, url))

            components[title] = resolved({"context": dict(plan.context), "items": plan.module_items})
            self.renames[f"p/e/{title}"] = [f"StackComponent/{each}" for each in plan.former_names]
            for run in (each for each in plan.of("Run") if each.name.endswith("/create-database")):
                self.steps[plan.names.origin(run.inputs["module"])] = RunProperties(resolved(run.inputs))
        self.inventory = GuardProperties(guard="eventstack", components=components)

    def change_to(self, after, *allowed):
        """Checks the change as a preview does. Returns the refusal, and the run's memory."""
        run = RunMemory(is_preview=True, allow_loss=set(allowed))
        run.renames.declare(after.renames)
        try:
            InventoryHandler(run).check(self.inventory, after.inventory)
            for name, step in after.steps.items():
                after.steps[name] = RunHandler(run).check(self.steps.get(name, RunProperties()), step)
            GuardHandler(run).check(self.inventory, after.inventory)
        except EventstackError as error:
            return str(error), run
        return "", run


def names_in(refusal):
    return re.findall(r"loss refused: (\S+):", refusal)


@pytest.mark.parametrize(
    ("after", "advice"),
    [
        ({"shop": stack(modules={"orders": {"database": {"name": "other"}}})}, "`database.name: shop-orders`"),
        ({"shop": stack(ELSEWHERE)}, "as through a pooler"),
        ({"shop": stack(ELSEWHERE, ephemeral=True)}, "as through a pooler"),
        ({"shop": stack(modules={"sales": {}})}, "give it `renamedFrom: orders`"),
        ({"shop": stack(modules={}), "mall": stack()}, "give it `renamedFrom: shop/orders`"),
        ({"mall": stack()}, "If the stack mall was called shop, end its `renamedFrom` with `shop`"),
        ({"mall": stack(renamedFrom="shpo")}, "If the stack mall was called shop"),
        ({"mall": stack(ELSEWHERE, {"orders": {"renamedFrom": "shop/orders"}})}, "as through a pooler"),
    ],
)
def test_leaving_a_database_for_another_is_refused_first_and_needs_one_name(after, advice):
    before = Deployed(shop=stack())
    with pytest.raises(EventstackError, match="loss refused"):
        InventoryHandler(RunMemory()).check(before.inventory, Deployed(**after).inventory)
    refusal = before.change_to(Deployed(**after))[0]
    [name] = names_in(refusal)
    assert (name.removeprefix("shop:"), advice in refusal) == ("shop-orders.database", True)
    assert before.change_to(Deployed(**after), name)[0] == ""


@pytest.mark.parametrize(
    "after",
    [
        {"shop": stack("postgresql://other@db.data.svc.cluster.local:5432?sslmode=require")},
        {"shop": stack({"env": "URL"})},
        {"shop": stack(modules={})},
        {},
        {"shop": stack(modules={"orders": {}, "sales": {}})},
        {"shop": stack(modules={"orders": {"disabled": True}, "sales": {}})},
        {"shop": stack(modules={"sales": {"renamedFrom": "orders"}, "mail": {}})},
        {"shop": stack(modules={"sales": {"database": {"name": "shop-orders"}}})},
        {"mall": stack(renamedFrom="shop")},
        {"mall": stack(modules={"sales": {"renamedFrom": "shop/orders"}, "mail": {}})},
    ],
)
def test_what_leaves_no_database_for_another(after):
    assert Deployed(shop=stack()).change_to(Deployed(**after))[0] == ""


@pytest.mark.parametrize("keys", [{}, {"objects": [{"apiVersion": "a.io/v1", "kind": "A", "metadata": {"name": "a"}}]}])
def test_a_reference_counts_by_the_address_that_it_holds_also_if_an_object_produces_it(keys):
    def deployed(url):
        return Deployed(url, shop=stack({"secret": "db", "key": "url"}, **keys))

    before = deployed("postgresql://app:old@a.example.com")
    [item] = before.inventory.components["StackComponent/shop"]["items"].values()
    assert ("id" in item["database"], "example.com" in repr(item)) == (not keys, False)
    assert before.change_to(deployed("postgresql://app:new@a.example.com"))[0] == ""
    assert names_in(before.change_to(deployed(ELSEWHERE))[0]) == ["shop-orders.database"]


def test_a_bare_host_is_another_server_in_another_namespace():
    before = Deployed(shop=stack("postgresql://db"))
    assert before.change_to(Deployed(shop=stack("postgresql://db.shop.svc")))[0] == ""
    assert names_in(before.change_to(Deployed(shop=stack("postgresql://db", namespace="new")))[0]) != []


def test_a_move_is_refused_after_the_module_was_disabled_and_from_a_released_state():
    disabled, released = Deployed(shop=stack(ELSEWHERE, {"orders": {"disabled": True}})), Deployed(shop=stack())
    assert Deployed(shop=stack()).change_to(disabled)[0] == ""
    released.inventory.components["StackComponent/shop"]["items"] = {}
    [(name, step)] = released.steps.items()
    released.steps[name] = RunProperties.load({key: value for key, value in step.items() if key != "database"})
    for before in (disabled, released):
        assert before.change_to(Deployed(shop=stack()))[0] == ""
        assert names_in(before.change_to(Deployed(shop=stack(ELSEWHERE)))[0]) == ["shop-orders.database"]


def test_an_address_for_which_the_job_failed_is_corrected_without_consent(kube_env, namespace):
    before, after = (Deployed(shop=stack(url, namespace=namespace)) for url in (ELSEWHERE, URL))
    step = before.steps.pop("shop/orders")  # a step that failed is in no state
    assert names_in(before.change_to(after)[0]) == ["shop-orders.database"]
    marks = {OWNER: step.owner, "eventstack.dev/once-for": step.once_for, "eventstack.dev/outcome": "Failed"}
    metadata = {"name": "a", "labels": {MODULE_LABEL: "orders", STEP_LABEL: step.step}, "annotations": marks}
    pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"suspend": True, "template": pod}}
    kube_env.apply(job, namespace=namespace)
    assert before.change_to(after)[0] == ""


@pytest.mark.parametrize(
    ("after", "is_dropped"),
    [
        ({"shop": stack(modules={}, ephemeral=True)}, True),
        ({}, True),
        ({"shop": stack(modules={})}, False),
        ({"shop": stack(modules={"sales": {"database": {"name": "shop-orders"}}}, ephemeral=True)}, False),
    ],
)
def test_a_database_is_dropped_only_if_its_stack_stays_ephemeral_and_nobody_has_it(monkeypatch, after, is_dropped):
    ran = []
    monkeypatch.setattr("eventstack.stack.rollout.live_jobs.StepJobs.run", lambda jobs, *_: ran.append(jobs.step))
    stacks = {"shop": stack(ephemeral=True)}
    before = Deployed(**stacks)
    refusal, run = before.change_to(Deployed(**after))
    step = before.steps["shop/orders"]
    RunHandler(run).delete(step.replace(owner=Owner(step.owner)))
    assert (refusal, ran) == ("", ["drop-database"] * is_dropped)
    assert ("drops the orders database" in [each.text for each in review(stacks, after).effects]) == is_dropped


def test_a_review_without_the_guard_tells_of_a_changed_key():
    [effect] = (
        e for e in review({"shop": stack()}, {"shop": stack(modules={"sales": {}})}).destructive if "data" in e.text
    )
    assert effect.text.startswith("leaves the database shop-orders on db.data.svc:5432 behind")


@pytest.mark.parametrize(
    ("history", "reverted", "written"),
    [
        (["ma/orders"], {"ma": {}}, "[ma/orders, mb/orders]"),
        (["ma/orders", "mc/orders"], {"mc": {"renamedFrom": "ma/orders"}}, "[ma/orders, mc/orders, mb/orders]"),
    ],
)
def test_a_reverted_move_is_refused_with_the_config_that_goes_back(history, reverted, written):
    [(name, settings)] = reverted.items()
    moved = Deployed(mb=stack(modules={"orders": {"renamedFrom": history}}))
    refusal = moved.change_to(Deployed(**{name: stack(modules={"orders": settings})}))[0]
    assert (names_in(refusal), f"give {name}/orders `renamedFrom: {written}`" in refusal) == (
        ["orders.renamedFrom"],
        True,
    )
    back = {"orders": {"renamedFrom": written.strip("[]").split(", ")}}
    assert moved.change_to(Deployed(**{name: stack(modules=back)}))[0] == ""
