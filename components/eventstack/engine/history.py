"""An environment's last deploy, from the history that Pulumi keeps beside its state."""

import itertools
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from eventstack.clients.pulumi_cli import pulumi_json
from eventstack.guard.consent import REPAIR_VARIABLE
from eventstack.model.problems import EventstackError

REPAIR_MESSAGE = "eventstack repair of "
_REPAIR = re.compile(f"{REPAIR_MESSAGE}[0-9a-f]{{40,}}")  # a deploy's message is by default its commit's subject
_PAGE_SIZE = 20


class Deploy(NamedTuple):
    kind: str
    result: str
    started: str
    commit: str | None
    is_dirty: bool


def last_deploy(folder: Path, stack: str) -> Deploy | None:
    """A refresh and a repair change nothing of what is deployed, so they do not count."""
    for page in itertools.count(1):
        options = ["--json", f"--page-size={_PAGE_SIZE}", f"--page={page}"]
        entries = pulumi_json(folder, stack, "read the history of deploys", "stack", "history", *options)
        for entry in entries:
            if entry["kind"] != "refresh" and not _REPAIR.fullmatch(entry["message"]):
                git = entry["environment"] or {}
                is_dirty = git.get("git.dirty") != "false"
                return Deploy(entry["kind"], entry["result"], entry["startTime"], git.get("git.head"), is_dirty)
        if len(entries) < _PAGE_SIZE:
            break
    return None


def repair_of(stack: str, deploy: Deploy) -> dict[str, str]:
    """The variables that make a `pulumi up` the repair of this deploy."""
    return {REPAIR_VARIABLE: json.dumps([stack, *deploy])}


def refuse_overtaken_repair() -> None:
    """For the program. Pulumi holds the lock while that runs, so no deploy can land after this look."""
    if text := os.environ.get(REPAIR_VARIABLE):
        stack, *deploy = json.loads(text)
        if last_deploy(Path.cwd(), stack) != Deploy(*deploy):
            raise EventstackError("another deploy has run since this repair began, so the repair changes nothing")
