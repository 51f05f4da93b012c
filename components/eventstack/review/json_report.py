"""The review as JSON, for other programs."""

import json
from dataclasses import asdict
from typing import Any

from eventstack.model.changes import Change, Effect
from eventstack.model.differences import shown
from eventstack.review.diffs import visible_fields
from eventstack.review.model import Review

JSON_VERSION = 1


def to_json(review: Review) -> str:
    document = {
        "version": JSON_VERSION,
        "project": review.project,
        "stack": review.stack,
        "base": review.preview.base,
        "outcome": review.outcome,
        "totals": review.totals,
        "destructive": list(map(_effect, review.destructive)),
        "consequences": list(map(_effect, review.consequences)),
        "drift": list(map(_effect, review.drift)),
        "jobs": list(map(asdict, review.jobs)),
        "changes": list(map(_change, review.changes)),
        "warnings": list(review.preview.warnings),
        "errors": list(review.preview.errors),
    }
    return json.dumps(document, indent=2) + "\n"


def _effect(effect: Effect) -> dict[str, Any]:
    found = {"component": effect.component, "text": effect.text, "reason": effect.reason}
    return found | {"losesData": effect.loses_data, "drift": effect.drift}


def _change(change: Change) -> dict[str, Any]:
    return {
        "action": change.action,
        "component": change.component,
        "kind": change.kind.name,
        "name": change.full_name,
        "drift": change.is_drift,
        **({"takenFrom": change.takeover.former} if change.takeover else {}),
        "forcedBy": list(change.forced_by),
        "fields": [
            {"path": field.name, "old": shown(field.old), "new": shown(field.new), "drift": is_drift}
            for field, is_drift in visible_fields(change)
        ],
    }
