"""The guard's rules, with no server."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from eventstack.guard.checks import raise_refusals, record_losses, require_consent
from eventstack.guard.decision import Consent, decide, explain_refusal
from eventstack.guard.inventory import ComponentInventory, GuardProperties, changes_between, merged
from eventstack.guard.resources import GuardHandler
from eventstack.model.handler import Assessment, Deletion, RunMemory
from eventstack.model.loss import Asset, Container, Loss
from eventstack.model.problems import EventstackError

SHOP, TWIN = "StackComponent/shop", "StackComponent/twin"
STREAM = Loss("orders", "deletes stream orders, 3 messages", "stream")
CONSUMER = Loss("orders/mail", "deletes consumer orders/mail, 1 message", "consumer", Container("stream", "orders"))


def component(items=(), addresses=None, **context):
    return ComponentInventory(context=context, items={key: {} for key in items}, addresses=addresses or {})


def verdicts(losses, consent, **context):
    decision = decide({SHOP: component(**context)}, {}, {SHOP: [Assessment(losses)]}, consent)
    return {verdict.loss.name: verdict.is_allowed for verdict in decision.verdicts}


@pytest.mark.parametrize(
    ("names", "is_allowed"),
    [
        ([], False),
        (["orders/mail"], True),
        (["shop:orders/mail"], True),
        (["shop:consumer:orders/mail"], True),
        (["orders"], True),
        (["shop:bucket:orders"], False),
        (["twin:orders/mail"], False),
    ],
)
def test_a_loss_is_allowed_by_its_own_name_or_its_containers(names, is_allowed):
    assert verdicts([CONSUMER], Consent(set(names))) == {"orders/mail": is_allowed}


def test_a_containers_loss_includes_what_is_in_it():
    assert verdicts([CONSUMER, STREAM], Consent({"orders/mail"})) == {"orders": False}


def test_a_name_with_two_meanings_allows_nothing():
    consent = Consent({"orders"}, assets_by_name={"orders": {Asset(each, "stream", "orders") for each in (SHOP, TWIN)}})
    [verdict] = decide({SHOP: component()}, {}, {SHOP: [Assessment([STREAM])]}, consent).verdicts
    assert not verdict.is_allowed
    assert "could mean shop:orders or twin:orders" in explain_refusal([verdict], consent)


def test_ephemeral_allows_every_loss_and_a_repair_none():
    assert verdicts([STREAM], Consent(), expendable=True) == {"orders": True}
    assert verdicts([STREAM], Consent({"orders"}, is_repair=True), expendable=True) == {"orders": False}


def test_ephemeral_allows_nothing_in_the_deploy_that_adds_it():
    assert verdicts([STREAM], Consent(lasting={SHOP}), expendable=True) == {"orders": False}


def test_ephemeral_does_not_allow_the_loss_of_someone_elses_data():
    assert verdicts([replace(STREAM, is_foreign=True)], Consent(), expendable=True) == {"orders": False}


def test_a_spent_name_allows_only_the_removal_that_its_deploy_began():
    assert verdicts([CONSUMER], Consent(spent={"orders"})) == {"orders/mail": False}
    assert verdicts([CONSUMER], Consent(spent={"orders"}, removing={"shop:stream:orders"})) == {"orders/mail": True}
    assert verdicts([CONSUMER], Consent(removing={"shop:stream:orders"})) == {"orders/mail": False}


@pytest.mark.parametrize("is_protected", [False, True])
def test_deciding_deletes_nothing_and_plans_nothing_for_a_protected_component(is_protected):
    deletion = Deletion("Stream orders", lambda: pytest.fail("deciding must not delete"))
    was = {SHOP: component(isProtected=is_protected)}
    decision = decide(was, {}, {SHOP: [Assessment(deletions=[deletion])]}, Consent())
    assert decision.deletions == {SHOP: [] if is_protected else [deletion]}


def test_an_item_is_asked_about_at_its_old_address_with_the_settings_it_had_there():
    old, new = component(["Stream a", "Stream b"], server="old"), component(["Stream b", "Stream c"], server="new")
    changes = changes_between(old, new, lambda _kind, context: context["server"])
    assert [(each.name, each.was["server"], each.has_moved, each.wanted is None) for each in changes] == [
        ("a", "old", True, True),
        ("b", "old", True, False),
        ("c", "new", False, False),
    ]


@pytest.mark.parametrize(("address", "together", "apart"), [("one", "ab", ""), ("two", "b", "a")])
def test_what_a_failed_run_listed_joins_what_was_deployed_unless_it_moved(address, together, apart):
    deployed = {SHOP: component(["Stream a"], {"Stream": "one"})}
    inventories = merged(deployed, {SHOP: component(["Stream b"], {"Stream": address})})
    names = ["".join(key[-1] for each in listed.values() for key in each.contents) for listed in inventories]
    assert names == [together, apart]


def test_a_handler_raises_its_own_refusal_though_another_thread_checks_in_between():
    run = RunMemory()
    record_losses(run, SHOP, [STREAM])
    with ThreadPoolExecutor() as other_thread:
        other_thread.submit(require_consent, run, TWIN, []).result()
    with pytest.raises(EventstackError, match="loss refused: orders"):
        raise_refusals(run)


def test_a_key_in_state_format_1_is_guarded_without_a_broker():
    key = {"effect": "removing the generated key keys/seal", "expendable": False}
    group = {"inspector": "declared", "context": {}, "items": {"keys/seal": key}}
    stored = GuardProperties.load({"groups": {f"shop/prod/{SHOP} keys": group}})
    with pytest.raises(EventstackError, match="loss refused: keys/seal"):
        GuardHandler().delete(stored)
