"""Runs `pulumi preview`, and reads the engine's events.

A preview that refreshes gives three views of a resource: as last deployed, as it is live, and as the program wants
it. What differs between the first two is drift, and between the first and the last, the change under review.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from eventstack.kinds import kind_of
from eventstack.model.adoption import TakeoverReport
from eventstack.model.diagnostics import STRUCTURED_VARIABLE, read_record
from eventstack.model.differences import SECRET, UNKNOWN, FieldChange, differences, dig, key_part
from eventstack.model.kind import Action, Change, Inputs, Preview
from eventstack.model.loss import Loss
from eventstack.model.passwords import PasswordDetector, replaced_at
from eventstack.model.printing import hide_secrets
from eventstack.model.problems import EventstackError, format_path
from eventstack.model.sensitive import places_in

Event = Mapping[str, Any]

_SECRET_SIGNATURE = "4dabf18193072939515e22adb298388d"
_UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
_ACTIONS: dict[str, Action] = {
    "create": "create",
    "import": "create",
    "update": "update",
    "replace": "replace",
    "import-replacement": "replace",
    "delete": "delete",
    "same": "same",
}
_OWN_MARKS = (
    "pulumi.com/",
    "eventstack.dev/owner",
    "eventstack.dev/applied",
    "kubectl.kubernetes.io/last-applied-configuration",
)
_PULUMI_PREFIX = re.compile(r"^\s*(error: |warning: )*(\S+ resource '[^\n]*?' has a problem: )?")
_GENERIC_ERROR = re.compile(
    r"preview failed|an unhandled error occurred: .*|.*exited with non-zero exit code.*|one or more errors occurred"
    r"|Resource monitor has terminated.*"
)


def run_preview(
    folder: Path,
    stack: str,
    config: Path | None,
    *,
    refresh: bool = True,
    variables: Mapping[str, str] | None = None,
    options: Iterable[str] = (),
) -> Preview:
    if (program := shutil.which("pulumi")) is None:
        raise EventstackError("there is no `pulumi` on PATH. Install it, or compare offline with `--base REF`.")
    command = [program, "preview", f"--stack={stack}", "--json", "--non-interactive", "--color=never"]
    command.append("--refresh" if refresh else "--refresh=false")
    command += options
    # Only the stream of events has what the refresh found; the plain JSON form leaves it out.
    switches = {"PULUMI_ENABLE_STREAMING_JSON_PREVIEW": "true", STRUCTURED_VARIABLE: "1"}
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        ended = subprocess.run(
            [*command, *([f"--config-file={config}"] if config else [])],
            cwd=folder,
            env={**os.environ, **(variables or {}), **switches},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        output.seek(0)
        return read_events(_parse_events(output), ended.returncode, ended.stderr)


def _parse_events(lines: Iterable[str]) -> Iterator[Event]:
    for line in lines:
        try:
            event = json.loads(line)
        except ValueError:
            event = None
        yield event if isinstance(event, dict) else {"diagnosticEvent": {"severity": "info#err", "message": line}}


def read_events(events: Iterable[Event], exit_code: int = 0, stderr: str = "") -> Preview:
    steps: dict[str, Event] = {}
    refreshes: dict[str, Event] = {}
    messages: dict[str, list[str]] = {}
    for event in events:
        if (diagnostic := event.get("diagnosticEvent")) and not diagnostic.get("ephemeral"):
            messages.setdefault(diagnostic["severity"], []).append(diagnostic["message"])
        elif step := event.get("resourcePreEvent", {}).get("metadata"):
            if step["op"] in _ACTIONS and step["urn"] not in steps:
                steps[step["urn"]] = step
        elif (step := event.get("resOutputsEvent", {}).get("metadata")) and step["urn"] not in steps:
            # Some versions name a refresh by its result, so it is known by coming before the resource's own step.
            refreshes.setdefault(step["urn"], step)
    resources = [
        _change(step, refreshes.get(dig(step, "old", "urn") or urn))
        for urn, step in steps.items()
        if _is_reviewed(step)
    ]
    printed = "".join(messages.get("info#err", ()))
    logged = [*messages.get("warning", ()), *re.findall(r"^warning: .*", printed, re.MULTILINE)]
    return _with_warnings(resources, logged, _errors(messages.get("error", []), printed + stderr, exit_code))


def _with_warnings(resources: list[Change], logged: Iterable[str], errors: list[str]) -> Preview:
    """Sorts the run's warnings into Eventstack's structured records and ordinary text."""
    losses: dict[Loss, bool] = {}
    takeovers: dict[str, TakeoverReport] = {}
    effect_warnings: dict[str, str] = {}
    warnings: list[str] = []
    for text in _without_prefixes(logged):
        match read_record(text):
            case ("loss", data):
                losses[Loss(data["name"], data["effect"])] = data["isAllowed"]
            case ("takeover", data):
                takeovers[data["title"]] = TakeoverReport.from_data(data)
            case ("effect", data):
                effect_warnings[data["message"]] = data["text"]
                warnings.append(data["message"])
            case _:
                warnings.append(text)
    changes = [_taken_over(each, takeovers[each.title]) if each.title in takeovers else each for each in resources]
    return Preview(changes, losses, warnings, errors, effect_warnings=effect_warnings)


def _taken_over(change: Change, report: TakeoverReport) -> Change:
    """The engine sees a creation, because its state lacks the object. The run in fact updates the live one."""
    if change.action == "replace" or not change.wanted:
        return change
    update = replace(change, action="update", recorded=change.wanted, live=change.wanted)
    return replace(update, changed=report.fields, drifted=(), takeover=report)


def _without_prefixes(texts: Iterable[str]) -> list[str]:
    return list(filter(None, dict.fromkeys(_PULUMI_PREFIX.sub("", text).strip() for text in texts)))


def _errors(errors: list[str], printed: str, exit_code: int) -> list[str]:
    if exit_code == 0:
        return []
    specific = [text for text in _without_prefixes(errors) if not _GENERIC_ERROR.fullmatch(text)]
    return (
        specific
        or _without_prefixes([printed, *errors])
        or [f"pulumi exited with code {exit_code}, and gave no reason"]
    )


def _is_reviewed(step: Event) -> bool:
    if step["type"].startswith("pulumi:providers:"):
        # A default provider holds a copy of the config, and a provider that comes or goes changes nothing by itself.
        return step["op"] in ("update", "replace") and not step["urn"].rpartition("::")[2].startswith("default")
    return bool((step.get("new") or step.get("old") or {}).get("custom"))


def _change(step: Event, refresh: Event | None) -> Change:
    old, new, action = step.get("old") or {}, step.get("new") or {}, _ACTIONS[step["op"]]
    live, wanted = _inputs(step, "old"), _inputs(step, "new")
    recorded = _inputs(refresh, "old") if refresh else live
    live, recorded = (_without_passwords(each, wanted) for each in (live, recorded))
    parent = (new or old).get("parent", "").split("::", 3)
    parent_type = parent[2].rpartition("$")[2] if len(parent) == 4 else ""
    is_in_component = parent_type not in ("", "pulumi:pulumi:Stack")
    resource = Change(
        kind_of(step["type"]),
        step["urn"].split("::", 3)[3],
        action,
        parent[3] if is_in_component else "",
        parent_type.rpartition(":")[2] if is_in_component else "",
        recorded,
        live,
        wanted,
        forced_by=_forced_by(step),
        outputs=_with_placeholders(
            old.get("outputs", {}) if action == "update" else _workload_outputs(old.get("outputs", {}))
        ),
        urn=step["urn"],
        retained=bool(old.get("retainOnDelete")),
    )
    if resource.was_deleted_outside:
        return replace(resource, changed=[each for each in differences(recorded, wanted) if each.new != UNKNOWN])
    if action not in ("update", "replace"):
        return resource
    pending, own = list(differences(live, wanted)), list(differences(recorded, wanted))
    outside = list(differences(recorded, live))
    # The engine blanks secrets, so only the provider can tell which of them differ.
    secrets, outside_secrets = _secret_changes(step, wanted), _secret_changes(refresh or {}, wanted)
    changed = [each for each in pending if not each.overlaps(outside)]
    changed += [each for each in own if each.overlaps(outside) and each.overlaps(pending)]
    return replace(
        resource,
        changed=[*changed, *(each for each in secrets if not each.overlaps(outside_secrets))],
        drifted=[each for each in (*pending, *secrets) if each.overlaps((*outside, *outside_secrets))],
    )


def _workload_outputs(outputs: Inputs) -> Inputs:
    """Keeps enough to recognise a workload that an unfinished run has stopped. Whole objects are slow to read."""
    if (replicas := dig(outputs, "spec", "replicas")) is None:
        return {}
    metadata = {key: dig(outputs, "metadata", key) for key in ("name", "labels", "annotations")}
    return {"metadata": metadata, "spec": {"replicas": replicas}}


def _forced_by(step: Event) -> list[str]:
    detailed = [path for path, diff in (step.get("detailedDiff") or {}).items() if "replace" in diff["diffKind"]]
    return sorted(detailed or step.get("keys") or ())


def _secret_changes(step: Event, wanted: Inputs | None) -> list[FieldChange]:
    found = []
    secrets = [path for path, _ in places_in(wanted or {}, lambda part: part == SECRET)]
    for name in sorted(step.get("detailedDiff") or step.get("diffs") or ()):
        for path in secrets:
            place = format_path(path)
            if name == place or name.startswith((f"{place}.", f"{place}[")):
                parts = (key_part(part) if isinstance(part, str) else f"[{part}]" for part in path)
                found.append(FieldChange(tuple(filter(None, (*parts, name[len(place) :]))), SECRET, SECRET))
    return found


def _without_passwords(old: Inputs | None, wanted: Inputs | None) -> Inputs | None:
    """An earlier release may have stored one in clear. What is still wanted in clear is no password."""
    detector = PasswordDetector()
    detector.learn_variables(old)
    if paths := [path for path, _ in detector.find(old)]:
        public = {text for _, text in places_in(wanted, lambda part: isinstance(part, str))}
        for path in paths:
            old = replaced_at(old, path, lambda text: text if text in public else SECRET)
    return old


def _inputs(step: Event, side: str) -> Inputs | None:
    if not step.get(side):
        return None
    inputs: Inputs = _with_placeholders(
        {key: value for key, value in step[side].get("inputs", {}).items() if key[:2] != "__"}
    )
    metadata = inputs.get("metadata")
    if isinstance(metadata, dict) and isinstance(marks := metadata.pop("annotations", None), dict):
        kept = {key: value for key, value in marks.items() if not key.startswith(_OWN_MARKS)}
        metadata |= {"annotations": kept} if kept else {}
    return hide_secrets(step["type"].rpartition(":")[2], inputs)


def _with_placeholders(value: Any) -> Any:
    if isinstance(value, dict):
        return SECRET if _SECRET_SIGNATURE in value else {key: _with_placeholders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_placeholders(item) for item in value]
    return UNKNOWN if value == _UNKNOWN else value
