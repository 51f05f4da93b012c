"""A module that is disabled keeps its consumers, and gets what it missed."""

import pytest

from eventstack.broker.plan import ObservedBroker
from eventstack.engine.observer import LiveComponent
from eventstack.formance.catalog import CATALOG
from eventstack.model.owner import Owner
from eventstack.stack.observe import observe_and_plan_stack
from eventstack.stack.plan import ObservedStack
from tests.broker.support import Nats
from tests.formance.stacks import plan as plan_formance
from tests.formance.stacks import stack as formance_stack
from tests.stack.planning import NATS, Planned, module

SETTINGS = {"deliverPolicy": "new", "deadLetters": True, "inactiveThreshold": "1h"}


def shop(mail=None, **modules):
    reader = module(consumes={"from": ["orders"], **SETTINGS}, consumers={"books": {"stream": "own", **SETTINGS}})
    modules = {"orders": module(publishes=True), "mail": reader | (mail or {}), **modules}
    return {"broker": NATS, "streams": {"own": {}}, "modules": modules}


def on_broker(config, **options):
    return {entry.name: entry.inputs for entry in Planned(config, **options).plan.resources if "stream" in entry.inputs}


@pytest.mark.parametrize("config", [shop({"disabled": True}), shop() | {"disabled": True}])
def test_its_consumers_and_dead_letters_stay_and_do_not_expire(config):
    enabled, disabled = on_broker(shop()), on_broker(config)
    assert disabled.keys() == enabled.keys() >= {"acme/mail", "own/books", "acme_dead-letters_mail"}
    for name in ("acme/mail", "own/books"):
        assert disabled[name]["config"] | {"inactive_threshold": "1h"} == enabled[name]["config"]
        assert (disabled[name]["liftedThreshold"], "inactive_threshold" in disabled[name]["config"]) == ("1h", False)


def test_a_module_that_the_stack_has_not_opted_into_has_none():
    assert on_broker(shop({"optIn": True})).keys() == {"acme", "own"}


def test_it_gives_way_to_a_module_that_takes_the_name_and_outlasts_its_source():
    config = shop({"disabled": True}, post=module(consumers={"books": {"stream": "own"}}))
    del config["modules"]["orders"]
    planned = on_broker(config)
    assert (planned.keys(), "isStopped" in planned["own/books"]) == ({"own", "own/books"}, False)


def test_formance_goes_on_publishing_for_it():
    enabled = plan_formance(formance_stack("ledger", "webhooks"))
    disabled = plan_formance(formance_stack("ledger", "webhooks", modules={"webhooks": {"disabled": True}}))
    assert disabled.get("Deployment", "ledger") == enabled.get("Deployment", "ledger")
    assert [each.name for each in disabled.plan.of("Consumer")] == ["acme/webhooks"]


def test_one_that_has_never_run_gets_none_and_changes_no_publisher():
    observed = ObservedStack(ObservedBroker(reached=True, kept_consumers=frozenset()))
    assert on_broker(shop({"disabled": True}), observed=observed).keys() == {"acme", "own"}
    config = formance_stack("ledger", "webhooks", modules={"webhooks": {"disabled": True}})
    assert "BROKER" not in Planned(config, observed=observed, catalogs=[CATALOG]).env("ledger")
    assert on_broker(shop({"disabled": True, "consumers": {"books": {"subjects": ["elsewhere"]}}}))


def test_the_server_tells_which_it_has(nats_url, unique):
    name = unique("shop")
    offline = Planned(shop({"disabled": True}) | {"broker": {"url": nats_url}}, name=name).plan

    def observed():
        observer = LiveComponent(offline, Owner("shop/test"), dict)
        plan = observe_and_plan_stack(observer, name, offline.stack.spec, (), offline_plan=offline)
        return [each.name for each in plan.of("Consumer")]

    assert observed() == []
    with Nats(nats_url) as server:
        server.add(name, subjects=[f"{name}.*"])
        server.add(f"{name}/mail")
    assert observed() == [f"{name}/mail"]
