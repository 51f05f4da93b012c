"""`eventstack repair` undoes drift between deploys, and changes nothing else.

It finds the last deploy, previews that commit, and applies it only if every step is a repair. A step in doubt is none.
What held data and was deleted stays missing, since making it again would hide the loss and be in a backup's way.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from eventstack.clients.pulumi_cli import pulumi_json
from eventstack.engine.state import REPAIR_MESSAGE, Deploy, last_deploy, repair_variables
from eventstack.model.differences import SECRET, UNKNOWN, dig
from eventstack.model.kind import Change, ForeignKind
from eventstack.model.problems import EventstackError, listed
from eventstack.model.sensitive import places_in
from eventstack.program.project import Project
from eventstack.release.checkout import check_out_deployed
from eventstack.review.explain import EXIT_CODES, Outcome, Review, review_of
from eventstack.review.git import REQUIREMENTS, git
from eventstack.review.preview import run_preview

_LOSS_LINE = re.compile(r"\bloss (allowed|refused): ")
_ANY = ((),)
_LIVE_FIELDS: dict[tuple[str, str], tuple[tuple[str, ...], ...]] = {
    ("BrokerComponent", "DeadLetterCopy"): (("config", "max_age"),),
    ("BrokerComponent", "Tally"): _ANY,
    ("DaprService", "Adoption"): _ANY,
    ("DaprService", "Keeper"): _ANY,
    ("DaprService", "Service"): _ANY,
    ("EmqxListener", "EndpointSlice"): _ANY,
    ("EmqxListener", "Endpoints"): _ANY,
    ("EmqxListener", "Keeper"): _ANY,
    ("EmqxListener", "Listeners"): (("listeners",),),
    ("EmqxListener", "Pin"): _ANY,
    ("EmqxListener", "Service"): (("spec", "ports"),),
    ("StackComponent", "DeadLetterCopy"): (("config", "max_age"),),
    ("StackComponent", "Tally"): _ANY,
}
"""These fields follow the live listeners, pods, workloads and brokers, so a repair may change them."""


class RepairResult(NamedTuple):
    code: int
    verdict: str
    review: Review | None = None


def repair_drift(project: Project, stack: str, commit_variables: Sequence[str], *, is_dry_run: bool) -> RepairResult:
    deploy = last_deploy(project.folder, stack)
    if reason := _why_not_repairable(project.folder, stack, deploy):
        return _refusal("changed", f"{reason}. Deploy a commit with `pulumi up` first.")
    assert deploy is not None and deploy.commit is not None
    whole_commit, commit = deploy.commit, deploy.commit[:12]
    variables = dict.fromkeys(commit_variables, deploy.commit)
    with tempfile.TemporaryDirectory(prefix="eventstack-repair-") as scratch:
        folder, toolchain_variables = check_out_deployed(project, deploy.commit, Path(scratch).resolve())
        variables |= toolchain_variables

        def review(targets: Sequence[str] = (), *, refresh: bool = True) -> Review:
            preview = run_preview(folder, stack, None, refresh=refresh, variables=variables, targets=targets)
            return review_of(preview, project.name, stack.rpartition("/")[2])

        def repair(found: Review, targets: Sequence[str], what: str) -> RepairResult:
            if refusal := _refuse_unless_only_drift(found, lambda: review(targets, refresh=False)):
                return refusal
            if is_dry_run:
                return RepairResult(EXIT_CODES["changed"], f"A repair would apply this, from commit {commit}.", found)
            if not _up(folder, stack, whole_commit, variables | repair_variables(stack, deploy), targets):
                return RepairResult(EXIT_CODES["failed"], "The repair failed. Pulumi's output has the cause.", found)
            return RepairResult(0, f"{what}, from commit {commit}.", found)

        found = review()
        if found.outcome == "unchanged":
            return RepairResult(0, f"Nothing to repair: {stack} is as commit {commit} deployed it.")
        if not (missing := _missing(found)):
            return repair(found, (), "Repaired")
        # Pulumi refreshes only its targets, so the state keeps what is missing, and the next repair names it again.
        targets = [each.urn for each in found.preview.resources if _is_unaffected(each, missing)]
        if targets:
            rest = repair(review(targets), targets, "Repaired the rest")
        else:
            rest = RepairResult(0, "Nothing was repaired.")
        code = EXIT_CODES["failed" if rest.code == EXIT_CODES["failed"] else "destructive"]
        return RepairResult(code, " ".join((rest.verdict, *_describe_missing(missing, found))), rest.review)


def _missing(review: Review) -> dict[str, str]:
    """Returns the advice for each deleted resource that a repair must not make again, by its URN."""
    deleted = (each for each in review.preview.resources if each.was_deleted_outside)
    return {each.urn: advice for each in deleted if (advice := each.kind.advice_if_deleted(each, review.preview))}


def _is_unaffected(change: Change, missing: Mapping[str, str]) -> bool:
    """Tells whether a change is due apart from what is missing. Data that waits for a new id depends on that."""
    if change.action == "same" or change.urn in missing:
        return False
    return change.was_deleted_outside or not (change.kind.loss_noun and UNKNOWN in (change.wanted or {}).values())


def _describe_missing(missing: Mapping[str, str], review: Review) -> Iterator[str]:
    for advice in dict.fromkeys(missing.values()):
        titles = [each.title for each in review.preview.resources if missing.get(each.urn) == advice]
        yield f"Missing, and left for a person: {', '.join(titles)}. {advice}"


def _why_not_repairable(folder: Path, stack: str, deploy: Deploy | None) -> str | None:
    if deploy is None:
        return f"Pulumi's history has no deploy of {stack}"
    if deploy.kind != "update":
        return f"the last run, at {deploy.started}, was no deploy but Pulumi's `{deploy.kind}`"
    if deploy.result != "succeeded":
        return f"the last deploy, at {deploy.started}, did not get through"
    if deploy.commit is None or deploy.is_dirty:
        source = "outside a git repository" if deploy.commit is None else "with uncommitted changes"
        return f"the last deploy, at {deploy.started}, was made {source}"
    # A run that is killed leaves nothing in the history.
    if pulumi_json(folder, stack, "read the state", "stack", "export")["deployment"].get("pending_operations"):
        return "a deploy is under way, or was killed"
    return _why_not_this_commit(folder, deploy.commit)


def _refuse_unless_only_drift(review: Review, without_refresh: Callable[[], Review]) -> RepairResult | None:
    if review.destructive or _has_loss_line(review):
        return _refusal("destructive", "a destructive step needs a person. Review it, and run `pulumi up`.", review)
    if review.outcome == "failed":
        return _refusal("failed", "the preview failed.", review)
    if pending := _other_changes(review) or _changed_secrets(review, without_refresh):
        return _refusal(
            "changed",
            f"this is not drift: {listed(pending)}. A value from a variable, a file or a Secret may differ from "
            "the deployed one. Correct it, or deploy with `pulumi up`.",
            review,
        )
    return None


def _has_loss_line(review: Review) -> bool:
    """The deployed commit may run an earlier release, which reports a loss only by the documented line."""
    return any(map(_LOSS_LINE.search, (*review.preview.warnings, *review.preview.errors)))


def _refusal(outcome: Outcome, reason: str, review: Review | None = None) -> RepairResult:
    return RepairResult(EXIT_CODES[outcome], f"Nothing was repaired, because {reason}", review)


def _up(folder: Path, stack: str, commit: str, variables: Mapping[str, str], targets: Sequence[str]) -> bool:
    options = [f"--stack={stack}", f"--message={REPAIR_MESSAGE}{commit}", "--refresh", "--non-interactive"]
    ended = subprocess.run(
        ["pulumi", "up", "--yes", "--skip-preview", *options, *(f"--target={urn}" for urn in targets)],
        cwd=folder,
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        check=False,
    )
    return ended.returncode == 0


def _why_not_this_commit(folder: Path, commit: str) -> str | None:
    if git(folder, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}") is None:
        raise EventstackError(
            f"git does not know the deployed commit {commit} here. Run this in a clone with the whole history, which "
            "`git fetch --unshallow` gets. If the commit was never pushed, deploy one that is."
        )
    # Its code runs with the right to deploy, so it has to be as trusted as the branch.
    if git(folder, "merge-base", "--is-ancestor", commit, "HEAD") is None:
        return f"the deployed commit {commit[:12]} is not on this branch"
    # The packages that are installed here run the old commit, so this would deploy an upgrade of them.
    if changed := git(folder, "diff", "--name-only", commit, "--", *REQUIREMENTS):
        return f"{changed.splitlines()[0]} has changed since the deployed commit {commit[:12]}"
    return None


def _other_changes(review: Review) -> list[str]:
    pending = [each for each in review.preview.resources if each.action != "same" and not _is_repair(each)]
    shown = [each for each in pending if not each.kind.is_bookkeeping] or pending
    return [f"{each.action} {each.title}" for each in shown]


def _is_repair(change: Change) -> bool:
    if change.action not in ("create", "update"):
        return False
    if paths := _LIVE_FIELDS.get((change.component_kind, change.kind.name)):
        return all(any(field.is_under(*path) for path in paths) for field in change.changed)
    if change.kind.name == "Guard" and dig(change.wanted, "narrows"):  # It narrows only what is safe, as in any `up`.
        return all(field.is_under("narrows") for field in change.changed)
    if change.kind.is_bookkeeping:
        return False
    # One of ours is also written again for a lost mark or an unfinished rollout, with no field that differs.
    is_written_again = change.action == "update" and not change.changed and not isinstance(change.kind, ForeignKind)
    return change.is_drift or is_written_again


def _changed_secrets(review: Review, without_refresh: Callable[[], Review]) -> list[str]:
    """A secret that has drifted may have a new value too. Only a comparison with the state alone shows that."""
    holders = [each for each in review.changes if any(places_in(each.wanted, lambda part: part == SECRET))]
    recorded = without_refresh().preview.resources if holders else ()
    cleared = {each.key for each in recorded if each.action == "same" or _is_repair(each)}
    return [f"update {each.title}" for each in holders if each.key not in cleared]
