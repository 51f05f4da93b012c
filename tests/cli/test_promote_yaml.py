"""The editor of `promote` changes the values that it is asked to, and no other character."""

import io
import random

import pytest

from eventstack.model.documents import load_documents
from eventstack.release.promote_file import _put, _with_text_keys
from eventstack.release.promote_yaml import rewritten


def load(text):
    documents = load_documents(io.BytesIO(text.encode()), "file")
    return _with_text_keys(documents[0].data) if documents else None


def edited(text, **values):
    config = (load(text) or {}).get("config") or {}
    for path, value in values.items():
        _put(config, tuple(path.split("_")), value)
    return rewritten(text, {"config": config}, load)


@pytest.mark.parametrize(
    ("before", "values", "after"),
    [
        ("a: v1   # é 🙂\n", {"a": "v2"}, "a: v2   # é 🙂\n"),
        ("a: 'v1'\n  b: \"v1\"\n", {"a": "v2", "b": "v2"}, "a: 'v2'\n  b: \"v2\"\n"),
        ("a: v1\n", {"a": "1234e56"}, 'a: "1234e56"\n'),
        ("a: {é🙂: x, v: !!str v1}\n", {"a_v": "1.10.0"}, "a: {é🙂: x, v: !!str 1.10.0}\n"),
        ("a: {x: 1,}\n  b: {}\n", {"a_v": "v2", "b_c_v": "v2"}, "a: {x: 1, v: v2,}\n  b: {c: {v: v2}}\n"),
        ("a:\n  b: 1\n", {"a_v": "v2"}, "a: {v: v2}\n  b: 1\n"),
        ("a: {env: X} # x\n", {"a": "v2"}, "a: v2 # x\n"),
        ("a:\n    env: X # x\n", {"a": "v2"}, "a:\n    v2 # x\n"),
        ("a: >-\n    v1\n  b: 1\n", {"a": "v2"}, "a: v2\n  b: 1\n"),
        ("a:\n    t: |\n      x\n  # b\n  b: 1\n", {"a_v": "v2"}, "a:\n    t: |\n      x\n    v: v2\n  # b\n  b: 1\n"),
        ("a:\n    x: 1 # x", {"a_v": "v2", "b_v": "v3"}, "a:\n    x: 1 # x\n    v: v2\n  b:\n    v: v3"),
        ("a: &v v1\n  b: *v\n", {"a": "v2", "b": "v2"}, "a: &v v2\n  b: *v\n"),
        ("a: &v v1\n  b: *v\n", {"a": "v2"}, "a: &v v2\n  b: v1\n"),
        ("a: &v v1\n  b: [*v]\n", {"a": "v2"}, "a: &v v2\n  b: [v1]\n"),
        ("a: &v v1\n  b: *v\n", {"b": "v2"}, "a: &v v1\n  b: v2\n"),
        ("a: &m {v: v1}\n  b: *m\n", {"a_d": "x", "b_d": "x"}, "a: &m {v: v1, d: x}\n  b: *m\n"),
        ("a: &m {v: v1}\n  b: *m\n", {"a_d": "x"}, "a: &m {v: v1, d: x}\n  b: {<<: *m, d: null}\n"),
        ("a: &m {v: v1}\n  b:\n    <<: *m\n", {"b_v": "v2"}, "a: &m {v: v1}\n  b:\n    <<: *m\n    v: v2\n"),
        (
            "a: &m\n    o: # o\n      v: v1\n  b: *m\n",
            {"b_o_v": "v2"},
            "a: &m\n    o: &shared-1 # o\n      v: v1\n  b: {<<: *m, o: {<<: *shared-1, v: v2}}\n",
        ),
    ],
)
@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_only_the_values_change(before, values, after, mark, newline):
    before, after = (f"{mark}config:\n  {each}".replace("\n", newline) for each in (before, after))
    assert edited(before, **values) == after


def test_an_anchor_outside_the_config_is_changed_if_all_its_users_are():
    text = "x-version: &v v1\nconfig: {a: *v, b: *v}\n"
    assert edited(text, a="v2", b="v2") == text.replace("v1", "v2")
    assert edited(text, a="v2") == text.replace("a: *v", "a: v2")


def test_json_stays_json_and_an_empty_file_gets_its_keys():
    text = '{\n\t"config": {"a": {"x": "\\ud83d\\ude42"}}\n}\n'
    assert edited(text, a_v="v2") == text.replace('42"', '42", "v": "v2"')
    assert edited("# none\n", a_v="v2") == "# none\nconfig:\n  a:\n    v: v2\n"


def test_any_choice_among_shared_values_leaves_the_others_and_every_comment():
    text = """config:  # 1
  a: &stack
    m: &module  # 2
      v: &v v1
    n: {v: *v}
    o:
      <<: *module
  # 3
  b: *stack
  c:
    <<: [*stack]
    n: *module  # 4
"""
    paths = [f"{stack}_{module}_v" for stack in "abc" for module in "mno"]
    chance = random.Random(1)
    for _ in range(100):
        values = {path: chance.choice(["v2", "v3"]) for path in chance.sample(paths, chance.randint(1, 9))}
        result = edited(text, **values)
        config = load(result)["config"]
        assert [config[path[0]][path[2]] for path in paths] == [{"v": values.get(path, "v1")} for path in paths]
        assert [part[0] for part in result.split("# ")[1:]] == list("1234")
