"""Plans the pause, and words it."""

from collections.abc import Iterator

from eventstack.model.changes import Change, Effect, Preview
from eventstack.model.kind import Kind
from eventstack.model.plan import CLUSTER, OWNER, Planned


class OperatorPauseKind(Kind):
    outlasts_objects = True

    def sort_key(self, change: Change) -> tuple[int]:
        return (-1,)

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action in ("create", "update") and change.inputs.get("isNeeded"):
            yield change.effect(f"pauses Formance's operator for the Stack {change.inputs['stack']}")


KIND = OperatorPauseKind("OperatorPause")


def plan_pause(stack: str, *, is_needed: bool) -> Planned:
    inputs = {"cluster": CLUSTER, "owner": OWNER, "stack": stack, "isNeeded": is_needed}
    return Planned(KIND, "operator-pause", inputs)
