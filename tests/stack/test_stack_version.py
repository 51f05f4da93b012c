"""A stack's `version` is that of each module that has none from anywhere else."""

import pytest

from eventstack.program.offline import check_text
from eventstack.stack.definition import ANY_VERSION, Catalog, ModuleDefinition
from tests.stack.planning import Planned, errors

DIGEST = "sha256:" + "a" * 64
_APP = ModuleDefinition({ANY_VERSION: lambda _: {"image": "r.example.com/app"}})
CATALOGS = [Catalog("own", {"app": _APP, "new": _APP}, version_sets={"v1": {"app": "v1.1.0"}})]


@pytest.mark.parametrize(
    ("module", "tag"),
    [
        ({"image": "r.example.com:5000/app"}, ":v9.0.0"),
        ({"image": "r.example.com/app", "digest": DIGEST}, f":v9.0.0@{DIGEST}"),
        ({"image": "r.example.com/app", "version": "v1.0.0"}, ":v1.0.0"),
        ({"image": "r.example.com/app:7.4.0"}, ":7.4.0"),
        ({"image": f"r.example.com/app@{DIGEST}"}, f"@{DIGEST}"),
        ({"services": {"app": {"image": "r.example.com/app"}}}, ":v9.0.0"),
        ({"from": "own"}, ":v9.0.0"),
    ],
)
def test_it_fills_in_only_a_missing_tag(module, tag):
    planned = Planned({"version": "v9.0.0", "modules": {"app": module}}, catalogs=CATALOGS)
    assert planned.container("app")["image"].partition("/app")[2] == tag


def test_it_does_not_touch_a_module_whose_services_have_their_own_tags():
    modules = {"app": {"services": {"app": {"image": "r.example.com/app:7.4.0"}}}}
    assert Planned({"version": "v9.0.0", "modules": modules}).manifests == Planned({"modules": modules}).manifests


def test_a_version_set_wins_and_its_gaps_are_not_filled():
    stack = {"version": "v9.0.0", "versionSet": "v1"}
    planned = Planned(stack | {"modules": {"app": {"from": "own"}}}, catalogs=CATALOGS)
    assert planned.container("app")["image"].endswith(":v1.1.0")
    assert "the set v1 does not have" in errors(stack | {"modules": {"new": {"from": "own"}}}, catalogs=CATALOGS)[0]


def test_it_may_come_from_a_variable_and_takes_no_digest(monkeypatch):
    text = "config: {eventstack:stacks: {mall: {version: {env: TAG}, modules: {app: {image: r.example.com/app}}}}}"
    monkeypatch.setenv("TAG", "v3.0.0")
    assert check_text(text).plan.stacks["mall"].modules["app"].version == "v3.0.0"
    monkeypatch.setenv("TAG", f"v3.0.0@{DIGEST}")
    assert "a digest fits only one image" in str(check_text(text).errors[0])
