"""What a chart makes up stays as deployed, whatever its form and wherever it stands."""

import base64
import random
import string
import uuid

import pytest

from eventstack.stack.charts.generated import Varying, keep_generated

MAKERS = {
    "letters": lambda dice: "".join(dice.choices(string.ascii_letters + string.digits, k=10)),
    "digits": lambda dice: "".join(dice.choices(string.digits, k=8)),
    "ascii": lambda dice: "".join(map(chr, dice.choices(range(32, 127), k=16))),
    "base64": lambda dice: base64.b64encode(dice.randbytes(32)).decode(),
    "uuid": lambda dice: str(uuid.UUID(int=dice.getrandbits(128), version=4)),
}
# Each pair is a template as it was deployed, and as the user has changed it since.
CHANGES = [
    ["{a}", "{a}"],
    ["redis://:{a}@cache:6379", "rediss://app:{a}@other:6380/0"],
    ["user: a\npassword: {a}\nsize: 1\n", "user: a\nlog: on\npassword: {a}\n"],
    ["ann = {a}\ncy = {b}\n", "ann = {a}\nbob = {new}\ncy = {b}\n"],
    ["appendonly yes\n", "appendonly no\nrequirepass {new}\n"],
]


def settled(templates, make, dice):
    """Follows the product, which takes more samples before it changes a deployed text."""
    deployed, *samples = ({name: make(dice) for name in ("a", "b", "new")} for _ in range(6))
    for count in (2, 5):
        texts = {
            key: Varying([new(**each) for each in samples[:count]], old and old(**deployed))
            for key, (old, new) in enumerate(templates)
        }
        kept = keep_generated(texts)
        if all(each.deployed in (None, kept[key]) for key, each in texts.items()):
            break
    return list(map(kept.get, texts)), [new(**deployed | {"new": samples[0]["new"]}) for _, new in templates]


@pytest.mark.parametrize("form", MAKERS)
@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change[1][:12])
def test_a_value_is_found_again_in_a_text_that_the_user_has_changed(form, change):
    for seed in range(12):
        found, wanted = settled([[each.format for each in change]], MAKERS[form], random.Random(seed))
        assert found == wanted, seed


@pytest.mark.parametrize("form", MAKERS)
def test_a_new_text_gets_the_value_that_another_has_deployed(form):
    def login(a, **_):
        return "Basic " + base64.b64encode(f"app:{a}".encode()).decode()

    templates = [[None, login], [None, "user=app;password={a};".format], ["{a}".format] * 2]
    for seed in range(12):
        found, wanted = settled(templates, MAKERS[form], random.Random(seed))
        assert found == wanted, seed


def test_another_order_is_not_taken_for_a_made_up_value():
    assert keep_generated({"keys": Varying(["a,b,c", "c,a,b"], "b,a")}) == {"keys": "a,b,c"}
