"""The oracle itself: a history that passes proves something only if these fail."""

import copy
from dataclasses import replace

import pytest

from tests.loss.oracle import Consent, Event, Ledger, Name, Thing, silent_losses, untrue_preview, wrong_refusals
from tests.loss.world import Config

STREAM = Thing(Name("shop", "stream", "shop"), "nats", frozenset([1, 2]), birth="monday")
CONSUMER = Thing(Name("shop", "consumer", "shop/mail"), "nats", frozenset([3]), part_of=STREAM.name)
CLAIM = Thing(Name("shop", "claim", "shop/mail"), "shop", frozenset([4]))
THEIRS = Thing(Name("shop", "claim", "shop/theirs"), "shop", frozenset([5]), is_ours=False)
THINGS = [STREAM, CONSUMER, CLAIM, THEIRS]


def consent(*given, ephemeral=()):
    names = frozenset(thing.name for thing in THINGS)
    return Consent(frozenset(given), names, names, frozenset(ephemeral), frozenset(ephemeral))


@pytest.mark.parametrize(
    ("gone", "given", "is_silent"),
    [
        (STREAM, consent(), True),
        (STREAM, consent("shop:stream:shop"), False),
        (STREAM, consent("shop:consumer:shop/mail"), True),
        (CONSUMER, consent("shop"), False),
        (CLAIM, consent("shop", "shop/mail", "shop:shop/mail"), True),
        (CLAIM, consent("shop:claim:shop/mail"), False),
        (CLAIM, consent(ephemeral=["shop"]), False),
        (THEIRS, consent("shop/theirs", ephemeral=["shop"]), True),
    ],
)
def test_only_a_name_that_means_one_thing_of_ours_allows_a_loss(gone, given, is_silent):
    after = [thing for thing in THINGS if thing != gone]
    assert len([*silent_losses(THINGS, after, given)]) == is_silent


def test_a_part_of_the_data_and_an_empty_replacement_are_losses():
    empty = replace(STREAM, holds=frozenset())
    assert [*silent_losses([STREAM], [replace(STREAM, holds=frozenset([2, 9]))], consent())]
    assert [*silent_losses([empty], [replace(empty, birth="friday")], consent())]
    assert not [*silent_losses([empty], [], consent())]


@pytest.mark.parametrize(
    ("printed", "given", "verdict"),
    [
        ("shop", consent(), ""),
        ("shop:claim:shop/mail", consent("shop"), ""),
        ("shop", consent("shop:shop"), "needless refusal"),
        ("shop:consumer:shop/mail", consent(), "needless refusal"),
        ("shop/mail", consent(), "wrong name"),
        ("shop:shop", consent(), "wrong name"),
    ],
)
def test_a_refusal_must_name_a_loss_that_lacks_consent_in_its_shortest_form(printed, given, verdict):
    assert "".join(wrong_refusals([printed], [STREAM, CLAIM], given)).partition(":")[0] == verdict


def test_ephemeral_does_not_cover_what_someone_else_shares():
    shared = replace(STREAM, is_shared=True)
    assert [*silent_losses([shared], [], consent(ephemeral=["shop"]))]
    assert not [*silent_losses([shared], [], consent("shop:stream:shop"))]


def test_a_preview_may_differ_from_its_run_only_where_pods_are_at_work():
    assert [*untrue_preview([], ["shop/mail"], [])]
    assert [*untrue_preview(["shop/mail"], [], [])]
    assert not [*untrue_preview([], ["shop/mail"], [CONSUMER.name])]


MAIL, AUDIT = CONSUMER.name, Name("shop", "consumer", "shop/audit")


def verdicts(ledger, coming=(), allowed=()):
    found = ledger.audit(lambda *pair: pair in coming, lambda consumer: consumer in allowed)
    return [" ".join(each.split()[:3]) for each in found]


@pytest.fixture
def ledger():
    """The one event has reached one of its two consumers."""
    made = Ledger()
    made.owe(Event(1, "shop.orders"), [MAIL, AUDIT])
    made.deliver(AUDIT, "nats", 1, is_handled=True)
    return made


def test_an_event_is_owed_to_each_consumer_until_it_comes(ledger):
    assert verdicts(ledger, coming=[(MAIL, 1)]) == []
    assert verdicts(ledger, coming=[(AUDIT, 1)], allowed=[AUDIT]) == ["lost events: shop/mail"]
    assert verdicts(ledger) == []
    assert (ledger.counts["delivered"], ledger.counts["lost"]) == (1, 1)


def test_consent_covers_only_what_its_own_run_has_dropped(ledger):
    assert verdicts(ledger, coming=[(MAIL, 1)], allowed=[MAIL]) == []
    assert verdicts(copy.deepcopy(ledger)) == ["lost events: shop/mail"]
    assert verdicts(ledger, allowed=[MAIL]) == []


def test_a_successor_may_get_the_event_instead(ledger):
    heir = Name("shop", "consumer", "shop/post")
    ledger.hand_over(lambda consumer, _: {heir} if consumer == MAIL else set())
    assert verdicts(ledger, coming=[(heir, 1)]) == []
    assert verdicts(ledger) == ["lost events: shop/mail"]


def test_only_an_event_whose_answer_was_not_confirmed_may_come_again(ledger):
    for consumer, is_handled in ((MAIL, False), (MAIL, True), (AUDIT, True)):
        ledger.deliver(consumer, "nats", 1, is_handled=is_handled)
    assert verdicts(ledger) == ["repeated events: shop/audit"]


def test_a_revert_keeps_later_steps_and_stops_at_a_conflict():
    before, after = Config({"a": {"x": 1}}), Config({"a": {"x": 2, "y": 1}})
    assert Config({"a": {"x": 2, "y": 1, "z": 1}}).reverted(before, after) == Config({"a": {"x": 1, "z": 1}})
    assert Config({"a": {"x": 3, "y": 1}}).reverted(before, after) is None
