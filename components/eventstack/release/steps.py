"""Finds the last deploy, previews its commit, and applies that if it holds nothing but repairs."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from eventstack.cli.review import EXIT_CODES
from eventstack.clients.pulumi_cli import pulumi_json
from eventstack.engine.history import REPAIR_MESSAGE, Deploy, last_deploy, repair_of
from eventstack.model.wording import listed
from eventstack.program.project import Project
from eventstack.release.checkout import check_out_deployed, reason_against
from eventstack.release.pending import new_secrets, pending_changes
from eventstack.review.engine import run_preview
from eventstack.review.explain import review_of
from eventstack.review.model import Review


class Result(NamedTuple):
    code: int
    verdict: str
    review: Review | None = None


def repair(project: Project, stack: str, commit_variables: Sequence[str], *, is_dry_run: bool) -> Result:
    deploy = last_deploy(project.folder, stack)
    if reason := _unfit(project.folder, stack, deploy):
        return _refusal("changed", f"{reason}. Deploy a commit with `pulumi up` first.")
    assert deploy is not None and deploy.commit is not None
    commit, variables = deploy.commit[:12], dict.fromkeys(commit_variables, deploy.commit)
    with tempfile.TemporaryDirectory(prefix="eventstack-repair-") as scratch:
        folder = check_out_deployed(project.folder, deploy.commit, Path(scratch).resolve())

        def review(*, refresh: bool) -> Review:
            preview = run_preview(folder, stack, None, refresh=refresh, variables=variables)
            return review_of(preview, project.name, stack.rpartition("/")[2])

        found = review(refresh=True)
        if found.outcome == "unchanged":
            return Result(0, f"Nothing to repair: {stack} is as commit {commit} deployed it.")
        if refusal := _objection(found, lambda: review(refresh=False)):
            return refusal
        if is_dry_run:
            return Result(EXIT_CODES["changed"], f"A repair would apply this, from commit {commit}.", found)
        if not _up(folder, stack, deploy.commit, variables | repair_of(stack, deploy)):
            return Result(EXIT_CODES["failed"], "The repair failed. Pulumi's output has the cause.", found)
        return Result(0, f"Repaired, from commit {commit}.", found)


def _unfit(folder: Path, stack: str, deploy: Deploy | None) -> str | None:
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
    return reason_against(folder, deploy.commit)


def _objection(review: Review, without_refresh: Callable[[], Review]) -> Result | None:
    if review.destructive:
        return _refusal("destructive", "a destructive step needs a person. Review it, and run `pulumi up`.", review)
    if review.outcome == "failed":
        return _refusal("failed", "the preview failed.", review)
    if pending := pending_changes(review) or new_secrets(review, without_refresh):
        return _refusal(
            "changed",
            f"this is not drift: {listed(pending)}. A value from a variable, a file or a Secret may differ from "
            "the deployed one. Correct it, or deploy with `pulumi up`.",
            review,
        )
    return None


def _refusal(outcome: str, reason: str, review: Review | None = None) -> Result:
    return Result(EXIT_CODES[outcome], f"Nothing was repaired, because {reason}", review)


def _up(folder: Path, stack: str, commit: str, variables: Mapping[str, str]) -> bool:
    options = [f"--stack={stack}", f"--message={REPAIR_MESSAGE}{commit}", "--refresh", "--non-interactive"]
    ended = subprocess.run(
        ["pulumi", "up", "--yes", "--skip-preview", *options],
        cwd=folder,
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        check=False,
    )
    return ended.returncode == 0
