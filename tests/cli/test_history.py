"""What the record of releases says after any order of deploys, rollbacks and interruptions."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from eventstack.kinds import kind_of
from eventstack.model.kind import OWN_TYPE, Change, Preview
from eventstack.model.kubernetes.names import MODULE_LABEL
from eventstack.release.deploy import _stored_baseline
from eventstack.release.history import History, Release, message
from eventstack.release.judge import Baseline, ConsumerBefore, ModuleBefore
from eventstack.release.rollback import brings_back, earlier_releases, how_to_revert, marks_of
from eventstack.review.explain import Review
from tests.cli.repository import AUTHOR

A, B, C = RELEASES = [Release(letter * 40, {}) for letter in "abc"]


def at(minute):
    return (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=minute)).isoformat()


def up(release, dirty="false", **fields):
    return {"environment": {"git.head": release.commit, "git.dirty": dirty}, **fields}


def note(step, release, **notes):
    return {"kind": "refresh", "resourceChanges": {"same": 9}, "message": message(step, release, **notes)}


def watched(release):
    deployed = {"message": message("deploys", release, isWatched=True)}
    return [note("starts to deploy", release), deployed, note("has watched", release)]


def rolled_back(bad, to, marks=()):
    return [note("starts to go back to", to, bad=bad, marks=marks), {"message": message("goes back to", to)}]


def history_of(runs, **state):
    usual = {"kind": "update", "message": "Change", "result": "succeeded", "environment": {}}
    records = [usual | {"startTime": at(index), "endTime": at(index + 0.5)} | run for index, run in enumerate(runs)]
    return History(reversed(records), state)


@pytest.mark.parametrize(
    ("runs", "earlier"),
    [
        ([], []),
        ([up(A), up(A)], []),
        ([up(A), *watched(B), up(C)], [B, A]),
        ([up(A), up(B), up(C, resourceChanges={"same": 9})], [A]),
        ([up(A), up(B), {"kind": "refresh"}, {"message": f"eventstack repair of {B.commit}"}], [A]),
        ([up(A), up(B, result="failed")], [A]),
        ([up(A), up(A, dirty="true")], [A]),
        ([up(A), {"kind": "destroy"}, up(B)], []),
        *(([up(A), *watched(B)[:steps]], [A]) for steps in (1, 2, 3)),
        ([up(A), *watched(B)[:2], up(C)], [A]),
        ([up(A), up(B), rolled_back(B, A)[0]], [A]),
        ([up(A), up(B), *rolled_back(B, A), up(C)], [A]),
        ([up(C), up(A), up(B), *rolled_back(B, A)], [C]),
    ],
)
def test_the_releases_to_go_back_to(runs, earlier):
    assert list(earlier_releases(history_of(runs))) == earlier


def test_after_a_killed_up_the_last_recorded_release_is_the_one_to_go_back_to():
    assert list(earlier_releases(history_of([up(A), up(B)], manifest={"time": at(5)}))) == [B, A]


def test_a_plain_up_has_the_versions_that_the_state_logged_by_its_end():
    log = [{"since": at(minute), "versions": {"V": f"v{minute:.0f}"}} for minute in (1.2, 3.2)]
    inventory = {"type": f"{OWN_TYPE}Inventory", "outputs": {"versionLog": log}}
    found = [each.release.versions for each in history_of([up(A)] * 4, resources=[inventory])]
    assert found == [{"V": "v3"}, {"V": "v1"}, {"V": "v1"}, {}]


def test_a_rejection_lasts_until_another_deploy_gets_through():
    runs = [up(A), up(B), *rolled_back(B, A), *watched(C)]
    assert [len(history_of(runs[:end]).rejections()) for end in range(2, 8)] == [0, 1, 1, 1, 1, 0]
    assert history_of(runs).rejections(lambda commit, earlier: False)  # C is a hotfix that lacks B's commit.


def test_a_release_that_has_not_passed_its_watch_hands_its_baseline_on():
    well = Baseline(1, {"shop/app": ModuleBefore(2, 2, 0)}, {"shop/c": ConsumerBefore()}, [])
    runs = [up(A), note("starts to deploy", B, before=well), watched(B)[1]]
    runs += [note("starts to deploy", C, before=Baseline(2, {}, {})), *watched(C)[1:]]
    assert [_stored_baseline(history_of(runs[:end])) for end in (1, 3, 5, 6)] == [None, well, well, None]


def review_between(old, new):
    """Each side has a module's image and count of pods by its name."""

    def inputs(name, side):
        metadata = {"name": name, "labels": {MODULE_LABEL: name}}
        return side.get(name) and {"metadata": metadata, "spec": {"template": side[name][0], "replicas": side[name][1]}}

    kind = kind_of("kubernetes:apps/v1:Deployment")
    changes = [
        Change(kind, each, "update", "shop", "", inputs(each, old), None, inputs(each, new)) for each in old | new
    ]
    return Review("p", "s", Preview(changes), [], [])


GOOD = {"a": ("v1", 1), "b": ("v1", 1)}


@pytest.mark.parametrize(
    ("bad", "suspects", "later", "is_refused"),
    [
        (GOOD | {"a": ("v2", 1)}, [], {"a": ("v2", 3), "b": ("v3", 1)}, True),
        (GOOD | {"a": ("v2", 1)}, [], GOOD | {"a": ("v3", 1)}, False),
        ({"a": ("v2", 1), "b": ("v2", 1)}, ["shop/a"], {"a": ("v2", 1), "b": ("v3", 1)}, True),
        ({"a": ("v2", 1), "b": ("v2", 1)}, ["shop/a"], {"a": ("v3", 1), "b": ("v2", 1)}, False),
        (GOOD | {"a": ("v1", 50)}, [], GOOD | {"a": ("v1", 50)}, True),
        (GOOD | {"a": ("v1", 50)}, [], GOOD, False),
        ({"a": ("v2", 1), "b": ("v2", 1)}, [], {"a": ("v2", 1), "b": ("v3", 1)}, True),
        ({"a": ("v1", 1)}, [], {"a": ("v3", 1)}, True),
    ],
)
def test_a_later_commit_is_refused_while_it_has_the_bad_change(folder, bad, suspects, later, is_refused):
    [rejection] = history_of(rolled_back(B, A, marks_of(review_between(bad, GOOD), suspects))).rejections()
    assert brings_back(folder, rejection, C, review_between(GOOD, later)) == is_refused


def test_where_every_commit_is_a_version_the_printed_revert_lets_deploys_go_on(folder, write):
    def git(*arguments):
        return subprocess.check_output(["git", *AUTHOR, *arguments], text=True).strip()

    def head():
        return Release(git("rev-parse", "HEAD"), {"GIT_SHA": git("rev-parse", "--short", "HEAD")})

    def commit(name, text):
        write(name, text)
        git("add", ".")
        git("commit", "--allow-empty", "--message=Change")
        return head()

    git("init")
    good, _, bad = commit("app.go", "good"), commit("app.go", "bad"), commit("app.go", "bad")
    [rejection], review = history_of(rolled_back(bad, good)).rejections(), review_between({}, {})
    assert brings_back(folder, rejection, commit("README.md", "more"), review)
    git(*how_to_revert(folder, rejection).split("`")[1].split()[1:])
    assert ((folder / "app.go").read_text(), brings_back(folder, rejection, head(), review)) == ("good", False)
