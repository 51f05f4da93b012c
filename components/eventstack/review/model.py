"""What a review says, whatever form it is printed in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from eventstack.model.changes import Change, Effect, Job, Preview

Outcome = Literal["unchanged", "changed", "destructive", "failed"]


@dataclass(frozen=True)
class Review:
    project: str
    stack: str
    preview: Preview
    changes: Sequence[Change]
    """Without bookkeeping."""
    effects: Sequence[Effect]

    @property
    def jobs(self) -> list[Job]:
        return sorted((each.job for each in self.effects if each.job), key=lambda job: (job.component, job.module))

    @property
    def destructive(self) -> list[Effect]:
        return sorted((each for each in self.effects if each.destructive), key=lambda each: not each.loses_data)

    @property
    def consequences(self) -> list[Effect]:
        return [each for each in self.effects if not (each.destructive or each.drift)]

    @property
    def drift(self) -> list[Effect]:
        return [each for each in self.effects if each.drift and not each.destructive]

    @property
    def totals(self) -> dict[str, int]:
        actions = [change.action for change in self.changes]
        counts = {action: actions.count(action) for action in ("create", "update", "replace", "delete")}
        drifted = sum(bool(change.drifted) or change.was_deleted_outside for change in self.changes)
        return {**counts, "jobs": len(self.jobs), "drifted": drifted}

    @property
    def outcome(self) -> Outcome:
        if self.preview.errors:
            return "failed"
        if self.destructive:
            return "destructive"
        return "changed" if self.changes or self.effects else "unchanged"
