"""The review for a terminal, and as JSON."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from eventstack.cli.review import layout
from eventstack.cli.review.diffs import diff_lines, visible_fields
from eventstack.cli.review.fields import shown
from eventstack.cli.review.model import Effect, Resource, Review

JSON_VERSION = 1

_BOLD, _RED, _GREEN, _YELLOW, _CYAN = "1", "31", "32", "33", "36"
_OUTCOME_COLOURS = {"unchanged": _GREEN, "changed": _YELLOW, "destructive": _RED, "failed": _RED}
_DIFF_COLOURS = {"+": _GREEN, "-": _RED, "!": _YELLOW, "@": _CYAN}


def to_terminal(review: Review, *, colour: bool) -> str:
    def paint(text: str, *codes: str) -> str:
        safe = layout.printable(text)
        return f"\x1b[{';'.join(codes)}m{safe}\x1b[0m" if colour and any(codes) else safe

    def section(title: str, sentences: Iterable[str], code: str) -> list[str]:
        lines = [f"  {paint(sentence, code)}".replace("\n", "\n    ") for sentence in sentences]
        return ["", paint(title, _BOLD), *lines] if lines else []

    lines = [paint(f"{review.stack}: {layout.headline(review)}", _BOLD, _OUTCOME_COLOURS[review.outcome])]
    lines += map(paint, layout.notes(review))
    lines += section("Errors", review.preview.errors, _RED)
    lines += section(layout.DESTRUCTIVE, layout.sentences(review, review.destructive), _RED)
    lines += section(layout.CONSEQUENCES, layout.sentences(review, review.consequences), "")
    lines += section(layout.DRIFT, layout.sentences(review, review.drift), _CYAN)
    lines += section(layout.WARNINGS, review.preview.warnings, _YELLOW)
    for name, changes in layout.by_component(layout.with_diffs(review)):
        lines += ["", paint(f"Diff of {name}", _BOLD)]
        lines += (f"  {paint(line, _DIFF_COLOURS.get(line[0], ''))}" for each in changes for line in diff_lines(each))
    return "\n".join((*lines, ""))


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


def _change(change: Resource) -> dict[str, Any]:
    return {
        "action": change.action,
        "component": change.component,
        "kind": change.kind,
        "name": change.full_name,
        "drift": change.is_drift,
        "forcedBy": list(change.forced_by),
        "fields": [
            {"path": field.name, "old": shown(field.old), "new": shown(field.new), "drift": is_drift}
            for field, is_drift in visible_fields(change)
        ],
    }
