"""`eventstack promote` decides and writes from a source's plan. tests/status/test_stacks.py has one that runs."""

import textwrap

import pytest
import yaml

from eventstack.cli.promote import _masked
from eventstack.model.problems import EventstackError
from eventstack.program.offline import check_text
from eventstack.program.project import find_target
from eventstack.release.promote import Promotion
from eventstack.release.promote_file import TargetFile
from eventstack.release.promote_versions import Source

A, B = (f"sha256:{digit * 64}" for digit in "ab")
IMAGE = "r.example.com/orders"


def running(version="v2.0.0", **keys):
    return {"image": "staging.example.com/orders", "version": version, **keys}


@pytest.fixture
def promote(write):
    """Returns the new text of Pulumi.prod.yaml, below its `config:`."""
    write("Pulumi.yaml", "name: shop\nruntime: python\n")

    def run(text, stacks, *names, pulled=""):
        file = write("Pulumi.prod.yaml", "config:\n" + textwrap.indent(textwrap.dedent(text).strip("\n"), "  ") + "\n")
        checked = check_text(yaml.safe_dump({"config": {"eventstack:stacks": stacks}}), "staging")
        assert not checked.errors
        sources = {name: Source(plan, lambda _: pulled) for name, plan in checked.plan.stacks.items()}
        for _ in range(2):  # The second time, there is nothing to do.
            promotion = Promotion(TargetFile(find_target("prod", None), ()), "staging", sources, names)
            before = file.read_bytes()
            file.write_bytes(promotion.new_content())
        assert (file.read_bytes(), promotion.lines) == (before, [])
        run.notes = promotion.notes
        return textwrap.dedent(file.read_text().removeprefix("config:\n")).strip("\n")

    return run


@pytest.mark.parametrize(
    ("before", "source", "after"),
    [
        ("image: I, version: v1.0.0", running(), "image: I, version: v2.0.0"),
        ("image: I, version: {env: TAG}", running(), "image: I, version: v2.0.0"),
        ("image: I, version: v1.0.0", running(digest=B), f"image: I, version: v2.0.0, digest: {B}"),
        (f"image: I, version: v1.0.0, digest: {A}", running(), "image: I, version: v2.0.0, digest: null"),
        (f"image: I, version: v2.0.0, digest: {A}", running(), f"image: I, version: v2.0.0, digest: {A}"),
        ("image: I, version: v2.0.0, digest: {env: D}", running(), "image: I, version: v2.0.0, digest: null"),
        (f"image: I, version: v1.0.0@{A}", running(digest=B), f"image: I, version: v2.0.0@{B}"),
        ("image: I:v1.0.0", running(), "image: I:v2.0.0"),
        ("image: I:v1.0.0, version: v1.0.0", running(), "image: I:v2.0.0, version: v2.0.0"),
        (f"image: I:v1.0.0@{A}", running(), "image: I:v2.0.0"),
        (f"image: I@{A}", running(digest=B), f"image: I:v2.0.0@{B}"),
        (f"image: I@{A}, version: v1.0.0", running(), "image: I:v2.0.0, version: v2.0.0"),
        ("image: I, version: v1.0.0", {"image": f"{IMAGE}@{B}"}, f"image: I@{B}, version: null"),
        (
            "image: I:v2.0.0, sidecars: {p: {image: r.example.com/p:1.0.0}}",
            running(sidecars={"p": {"image": "r.example.com/p:1.1.0"}}),
            "image: I:v2.0.0, sidecars: {p: {image: r.example.com/p:1.1.0}}",
        ),
    ],
)
def test_each_part_goes_where_the_file_has_it(promote, before, source, after):
    before, after = (
        f"eventstack:stacks: {{mall: {{modules: {{orders: {{{each}}}}}}}}}".replace(": I", f": {IMAGE}")
        for each in (before, after)
    )
    assert promote(before, {"mall": {"modules": {"orders": source}}}) == after


def test_a_tag_that_can_move_is_pinned_to_what_the_pods_pulled(promote):
    text = f"eventstack:stacks: {{mall: {{modules: {{orders: {{image: {IMAGE}, version: main}}}}}}}}"
    after = promote(text, {"mall": {"modules": {"orders": running("main")}}}, pulled=B)
    assert after == text.replace("main", f"main, digest: {B}")


SHARED = f"""
eventstack:stacks:
  mall:
    version: v1.0.0  # all
    modules:
      orders: {{image: {IMAGE}}}
      mail: {{image: r.example.com/mail}}
      cache: {{image: "redis:7.4.0"}}
""".strip()


def test_a_stacks_version_changes_only_if_all_its_modules_follow(promote):
    source = {"mall": {"modules": {"orders": running(), "mail": {"image": "r.example.com/mail:v2.0.0"}}}}
    assert promote(SHARED, source) == SHARED.replace("v1.0.0", "v2.0.0")
    assert promote.notes == ["mall/cache stays as it is, because staging does not run it."]
    assert promote(SHARED, source, "orders") == SHARED.replace("/orders}", "/orders, version: v2.0.0}")
    for name, error in (("mall/cache", "staging does not run mall/cache"), ("ordres", "Did you mean `orders`")):
        with pytest.raises(EventstackError, match=error):
            promote(SHARED, source, name)


DEFAULTS = f"{{modules: {{orders: {{image: {IMAGE}, version: v1.0.0}}}}}}"
TENANTS = "eventstack:stacks:\n  acme: {}\n  globex: {}"
ONE_TENANT = "acme: {modules: {orders: {version: v2.0.0}}}"
SOURCE = {"demo": {"modules": {"orders": running()}}}


def test_defaults_change_only_for_all_the_tenants_at_once(promote):
    text = f"eventstack:defaults: {DEFAULTS}\n{TENANTS}"
    assert promote(text, SOURCE) == text.replace("v1.0.0", "v2.0.0")
    assert promote(text, SOURCE, "acme") == text.replace("acme: {}", ONE_TENANT)
    with pytest.raises(EventstackError, match=r"its stacks run orders as v2\.0\.0 and v3\.0\.0"):
        promote(text, SOURCE | {"next": {"modules": {"orders": running("v3.0.0")}}})
    with pytest.raises(EventstackError, match="runs nothing that could be promoted"):
        promote(text, {"demo": {"modules": {"orders": running(image="r.example.com/unrelated")}}})


def test_what_other_environments_share_is_overridden_and_never_edited(promote, write, folder):
    for_all = "\neventstack:environmentDefaults:\n  modules:\n    orders:\n      version: v2.0.0"
    write("Pulumi.yaml", f"name: shop\nruntime: python\nconfig:\n  eventstack:defaults: {{value: {DEFAULTS}}}\n")
    assert promote(TENANTS, SOURCE) == TENANTS + for_all
    assert promote(TENANTS, SOURCE, "acme/orders") == TENANTS.replace("acme: {}", ONE_TENANT)

    write("Pulumi.yaml", "name: shop\nruntime: python\n")
    write("stacks.yaml", f"eventstack:stacks: {{acme: {DEFAULTS}}}\n")
    text = "eventstack:include: [stacks.yaml]"
    assert (
        promote(text, SOURCE)
        == f"{text}\neventstack:stacks:\n  acme:\n    modules:\n      orders:\n        version: v2.0.0"
    )

    (folder / "Pulumi.dr.yaml").symlink_to("Pulumi.prod.yaml")
    with pytest.raises(EventstackError, match="is also the file of dr"):
        promote(text, SOURCE)


def test_the_stacks_of_the_project_file_are_never_displaced(promote, write):
    write(
        "Pulumi.yaml", f"name: shop\nruntime: python\nconfig:\n  eventstack:stacks: {{value: {{acme: {DEFAULTS}}}}}\n"
    )
    with pytest.raises(EventstackError, match=r"Set these yourself:\n.*acme\.modules\.orders\.version: v2\.0\.0"):
        promote("kubernetes:context: prod", SOURCE)


def test_an_edit_that_does_not_plan_as_meant_is_refused(promote):
    text = "eventstack:stacks: {mall: " + DEFAULTS.replace("v1.0.0", "v1.0.0, versions: {v2.0.0: %s}") + "}"
    for later, error in (
        (f"{{digest: {A}}}", "would get v2.0.0@sha256:aaa"),
        ("{dependsOn: [x]}", "would have mistakes"),
    ):
        with pytest.raises(EventstackError, match=error):
            promote(text % later, SOURCE)


def test_an_image_that_no_key_names_gets_a_note(promote):
    def stack(tag):
        pod = {"restartPolicy": "Never", "containers": [{"name": "seed", "image": f"r.example.com/seed:{tag}"}]}
        job = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "seed"},
            "spec": {"template": {"spec": pod}},
        }
        return {"mall": {"modules": {"orders": running()}, "objects": [job]}}

    promote(yaml.safe_dump({"eventstack:stacks": stack("1.0.0")}), stack("2.0.0"))
    assert promote.notes == ["mall: r.example.com/seed:1.0.0 stays, where the source has the tag 2.0.0."]


def test_the_difference_shows_no_password():
    line = _masked("+  web: {version: v2.0.0, env: {DB_PASSWORD: hunter2x9}}")
    assert ("hunter" in line, "v2.0.0" in line) == (False, True)
