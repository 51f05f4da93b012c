"""The oracle itself: a history that passes proves something only if these fail."""

from dataclasses import replace

import pytest

from tests.loss.oracle import Consent, Name, Thing, silent_losses, wrong_refusals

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
