"""The course of `eventstack deploy` and `eventstack rollback`, from the checks to the last word."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile

from eventstack.engine.state import reviewed_variables
from eventstack.model.health import rounded_age
from eventstack.model.kind import Inputs
from eventstack.model.problems import EventstackError, listed
from eventstack.program.versions import version_variables
from eventstack.release.checkout import clean_commit, includes, why_not_runnable
from eventstack.release.history import Entry, History, Release, message
from eventstack.release.judge import Baseline, ConsumerBefore, Finding, Judge, ModuleBefore
from eventstack.release.repair import rolled_back_by_hand
from eventstack.release.rollback import Rollback, brings_back, earlier_releases, how_to_revert, prepare_rollback
from eventstack.release.stack import PulumiStack, Source
from eventstack.release.watch import Watch, judge_for
from eventstack.review.explain import Review
from eventstack.review.git import git

WENT_BACK, LEFT_UNWELL = 2, 3
_MOST_STORED = 24_000
"""A larger baseline would not fit on a command line everywhere. A watch that is cut short then takes a new one."""


@dataclass(frozen=True)
class _Attempt:
    release: Release
    follows: Entry | None
    state: Inputs
    """These two are the latest entry of the history, and the state, at the review."""
    judge: Judge
    before: Baseline | None
    """This is None if the release is not watched."""
    began: float
    replaces_unjudged: bool
    """Whether it takes the place of a release that has not passed its watch, and so has that one's baseline."""

    @property
    def earlier_dead_letters(self) -> tuple[datetime, Mapping[str, int]]:
        counts = {name: each.dead_letters for name, each in self.before.consumers.items()} if self.before else {}
        return datetime.fromtimestamp(self.before.seconds if self.before else self.began, UTC), counts


@dataclass(frozen=True)
class Releases:
    stack: PulumiStack
    say: Callable[[str], None]
    show: Callable[[Review], None]
    confirm: Callable[[str], None]
    """It raises unless the user agrees."""

    def deploy(self, watch_seconds: float | None, *, is_forced: bool) -> int:
        stack, folder = self.stack, self.stack.project.folder
        commit, offline, state = clean_commit(folder), stack.plan_offline(stack.project), stack.state()
        release, history = Release(commit, version_variables(offline.environment)), stack.history(state)
        if not is_forced and any(Release(*each.notes["bad"]) == release for each in _open_rollbacks(history)):
            self.say(f"The rollback of {release} was cut short, so this finishes it.")
            self.rollback(None)
            return WENT_BACK
        latest, last_deploy, good = history.latest, history.last_deploy, next(history.good(), None)
        watch = Watch(stack.live(state), judge_for(offline.plan.components, watch_seconds or 0))
        first = watch.sample() if watch_seconds else None
        source = Source(folder, reviewed_variables(stack.name, last_deploy, is_unattended=False))
        self.show(review := stack.review(source))
        if review.outcome == "failed":
            raise EventstackError("nothing was deployed, because the preview failed.")
        if not is_forced:
            self._refuse_rejected(history, release, review, state)
        is_settled = latest is not None and latest.is_settled and not history.has_unrecorded_run
        is_same = all(each.action == "same" for each in review.preview.resources)
        if is_settled and is_same and latest and latest.release == release and not history.rejections():
            self.say(f"Nothing to deploy: {stack.name} runs {release}.")
            return 0
        target = good.release if good else None
        if obstacle := self._why_no_way_back(target, release):
            self.say(f"If this release fails, it cannot be taken back: {obstacle}.")
        self.confirm(f"Deploy {release} to {stack.name}?")
        if clean_commit(folder) != commit or stack.history(state).last_deploy != last_deploy:
            raise EventstackError("the commit or the stack has changed since the review, so nothing was deployed.")

        before = stored = None
        if first and not (is_settled and review.outcome == "unchanged"):
            stored = _stored_baseline(history)
            before = stored or watch.baseline(first, latest.ended if latest else None)
        if state.get("resources"):  # Pulumi refreshes no stack that it has never deployed.
            fits = len(json.dumps(before)) <= _MOST_STORED
            stack.record(message("starts to deploy", release, before=before if fits else None))
        replaces_unjudged = bool(stored and latest and latest.release != release and review.outcome != "unchanged")
        attempt = _Attempt(release, latest, state, watch.judge, before, time.time(), replaces_unjudged)
        findings = self._deploy_and_judge(attempt, source, watch_seconds or 0)
        return 0 if findings == [] else self._give_up(attempt, findings or [], target, obstacle)

    def _deploy_and_judge(self, attempt: _Attempt, source: Source, seconds: float) -> list[Finding] | None:
        """Returns None if `up` fails."""
        stack, release = self.stack, attempt.release
        if not stack.up(source, message("deploys", release, isWatched=attempt.before is not None)):
            self.say("`pulumi up` failed. Its output has the cause.")
            return None
        self.say(f"Deployed {release}.")
        if attempt.before is None:
            return []
        self.say(f"Watching it for {rounded_age(seconds)}.")
        watch, before = self._watch(attempt.judge), attempt.before
        if attempt.replaces_unjudged:
            watch.await_recovery(())
            watch.await_dead_letters()
            before = before.counting_from(watch.sample())
        findings = watch.run(before, seconds)
        self._say_all(f"The release is unwell: {each}" for each in findings)
        if not findings:
            self._require_turn(attempt)
            stack.record(message("has watched", release))
            with self._only_reporting():
                self._say_all(watch.given_up(*attempt.earlier_dead_letters))
            self.say(f"The watch has found nothing wrong with {release}.")
        return findings

    def _give_up(self, attempt: _Attempt, findings: list[Finding], target: Release | None, obstacle: str | None) -> int:
        self._require_turn(attempt)
        if target and not obstacle:
            suspects = [attempt.judge.readers.get(each.name, each.name) for each in findings]
            if not findings:
                with suppress(EventstackError):  # Without suspects, the rollback blames all that it changes.
                    suspects = [
                        name for name, pods in self._watch(attempt.judge).sample().modules.items() if pods.problem
                    ]
            obstacle = self._go_back(target, attempt.release, suspects)
        if obstacle:
            self.say(f"It was not taken back, because {obstacle.rstrip('.')}.")
        with self._only_reporting():
            watch = self._watch(attempt.judge)
            earlier = {*attempt.before.modules, *attempt.before.consumers} if attempt.before else ()
            if not obstacle:
                left = [each.name for each in watch.await_recovery([each for each in findings if each.name in earlier])]
                well = f"Well again {time.time() - attempt.began:.0f} s after the deploy began."
                self.say(f"Still unwell, so the cause may lie elsewhere: {listed(left)}." if left else well)
                watch.await_dead_letters()
            self._say_all(watch.given_up(*attempt.earlier_dead_letters))
        return LEFT_UNWELL if obstacle else WENT_BACK

    def rollback(self, to: str | None) -> int:
        stack, folder = self.stack, self.stack.project.folder
        clean_commit(folder)
        history = stack.history(stack.state())
        latest, judge = history.latest, judge_for((), 0)
        if latest and latest.step == "goes back to" and latest.is_settled and not (to or history.has_unrecorded_run):
            self.say(f"{stack.name} is rolled back already, to {latest.release}. To go further, pass `--to COMMIT`.")
            self._say_how_to_revert(history)
            return 0
        if (
            commit := to and git(folder, "rev-parse", "--verify", "--end-of-options", f"{to}^{{commit}}")
        ) is None and to:
            raise EventstackError(f"git does not know the commit {to}, so nothing was changed.")
        for target in (each for each in earlier_releases(history) if not to or each.commit == commit):
            if obstacle := why_not_runnable(folder, target.commit, must_be_on_branch=False):
                raise EventstackError(f"nothing was changed, because {obstacle}.")
            with prepare_rollback(stack, target) as rollback:
                has_failed = rollback.review.outcome == "failed"
                if latest and latest.is_settled and not (to or has_failed or rollback.undone or rollback.kept_names):
                    continue  # It is the same as what runs.
                self.show(rollback.review)
                if has_failed:
                    raise EventstackError(f"nothing was changed, because the preview of {target} failed.")
                self._describe(rollback)
                self.confirm(f"Take {stack.name} back to {target}?")
                bad, since = _bad_release(history, target)
                self._apply(rollback, bad, ())
            with self._only_reporting():
                watch = self._watch(judge)
                watch.await_recovery(())
                watch.await_dead_letters()
                self._say_all(watch.given_up(since, {}))
            return 0
        which = f"of the commit {to}" if to else "to go back to"
        raise EventstackError(f"{stack.name} has no earlier good release {which}, so nothing was changed.")

    def _refuse_rejected(self, history: History, release: Release, review: Review, state: Inputs) -> None:
        folder, force = self.stack.project.folder, "Or correct it, or pass `--force` to deploy it all the same."
        for rejection in history.rejections(partial(includes, folder)):
            if brings_back(folder, rejection, release, review):
                bad = Release(*rejection.notes["bad"])
                raise EventstackError(
                    f"nothing was deployed, because this would bring back {bad}, which was rolled back. "
                    f"{how_to_revert(folder, rejection)} {force}"
                )
        by_hand = rolled_back_by_hand(review, state)
        if titles := [each.title for each in by_hand if not any(f.is_under("spec", "template") for f in each.changed)]:
            raise EventstackError(
                f"nothing was deployed, because this would undo the rollback by hand of {listed(titles)}. Run "
                f"`eventstack rollback`, or revert the bad commit. {force}"
            )

    def _why_no_way_back(self, target: Release | None, release: Release) -> str | None:
        if target is None:
            return f"{self.stack.name} has no earlier good release"
        if target == release:
            return "it is the last good release itself"
        return why_not_runnable(self.stack.project.folder, target.commit, must_be_on_branch=True)

    def _require_turn(self, attempt: _Attempt) -> None:
        """Raises unless this command's `up` is the only one since its review."""
        since = takewhile(lambda each: each != attempt.follows, self.stack.history(attempt.state))
        runs = [(each.step, each.release) for each in since if each.step != "starts to deploy"]
        if not runs:
            raise EventstackError("nothing was deployed. Correct that, and run this again.")
        if runs != [("deploys", attempt.release)]:
            raise EventstackError("another deploy has run meanwhile, so this one ends here and takes nothing back.")

    def _go_back(self, target: Release, bad: Release, suspects: Sequence[str]) -> str | None:
        """Returns why not, if it does not."""
        self.say(f"Going back to {target}.")
        try:
            with prepare_rollback(self.stack, target) as rollback:
                self.show(rollback.review)
                if rollback.review.outcome == "failed":
                    return f"the preview of {target} failed"
                if newer := [text for text, is_allowed in rollback.newer_schemas.items() if not is_allowed]:
                    return (
                        f"it has migrated a database ({listed(newer)}). If the earlier version can work with that, run "
                        f"`eventstack rollback --stack {self.stack.name}`. With the module's "
                        "`database.migrate.allowDowngrade: true`, a deploy does that by itself"
                    )
                self._describe(rollback)
                self._apply(rollback, bad, suspects)
        except EventstackError as error:
            return str(error)
        return None

    def _describe(self, rollback: Rollback) -> None:
        self._say_all(f"{text}." for text in rollback.newer_schemas)
        if rollback.kept_names:
            self.say(f"This keeps {', '.join(rollback.kept_names)}, because going back would lose data.")

    def _apply(self, rollback: Rollback, bad: Release | None, suspects: Sequence[str]) -> None:
        applied = rollback.apply(bad, suspects)
        self.say(f"{self.stack.name} is back at {applied.target}.")
        if applied.kept_names:
            self.say(
                f"Kept, with their data: {', '.join(applied.kept_names)}. The next deploy has to declare them, or name "
                "them in `eventstack:allowLoss`."
            )
        self._say_how_to_revert(self.stack.history({}))

    def _say_how_to_revert(self, history: History) -> None:
        # The latest rollback to a release covers the commits of any earlier one to it.
        rejections = {str(each.release): each for each in reversed(history.rejections())}
        for rejection in rejections.values():
            revert = how_to_revert(self.stack.project.folder, rejection)
            self.say(f"{revert} Until then, neither `deploy` nor `repair` brings that release back.")

    @contextmanager
    def _only_reporting(self) -> Iterator[None]:
        """The outcome stands by now, so a look-up that fails must not change the exit code."""
        try:
            yield
        except EventstackError as error:
            self.say(f"See `eventstack status` for the rest, since a look-up failed: {error}")

    def _watch(self, judge: Judge) -> Watch:
        return Watch(self.stack.live(self.stack.state()), judge)

    def _say_all(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.say(line)


def _stored_baseline(history: History) -> Baseline | None:
    """A release that has not passed its watch is still running, so a new baseline would excuse its faults."""
    for entry in reversed(history.unsettled()):
        if stored := entry.notes.get("before"):
            seconds, modules, consumers, unknown = stored
            modules = {name: ModuleBefore(*each) for name, each in modules.items()}
            return Baseline(
                seconds, modules, {name: ConsumerBefore(*each) for name, each in consumers.items()}, unknown
            )
    return None


def _open_rollbacks(history: History) -> list[Entry]:
    return [each for each in history.unsettled() if each in history.rejections()]


def _bad_release(history: History, target: Release) -> tuple[Release | None, datetime]:
    """Returns the latest release since the target, and when the first deploy after the target began."""
    bad, since = None, datetime.now(UTC)
    for entry in history:
        if entry.release == target and entry.is_settled:
            break
        since = entry.started
        bad = bad or (entry.release if entry.release != target else None)
    return bad, since
