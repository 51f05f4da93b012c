"""Runs the preview."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from eventstack.model.changes import Preview
from eventstack.model.problems import EventstackError
from eventstack.review.events import Event, read_events


def run_preview(
    folder: Path, stack: str, config: Path | None, *, refresh: bool = True, variables: Mapping[str, str] | None = None
) -> Preview:
    if (program := shutil.which("pulumi")) is None:
        raise EventstackError("there is no `pulumi` on PATH. Install it, or compare offline with `--base REF`.")
    command = [program, "preview", f"--stack={stack}", "--json", "--non-interactive", "--color=never"]
    command.append("--refresh" if refresh else "--refresh=false")
    # Only the stream of events has what the refresh found; the plain JSON form leaves it out.
    variables = {**os.environ, **(variables or {}), "PULUMI_ENABLE_STREAMING_JSON_PREVIEW": "true"}
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        ended = subprocess.run(
            [*command, *([f"--config-file={config}"] if config else [])],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        output.seek(0)
        return read_events(_events(output), ended.returncode, ended.stderr)


def _events(lines: Iterable[str]) -> Iterator[Event]:
    for line in lines:
        try:
            event = json.loads(line)
        except ValueError:
            event = None
        yield event if isinstance(event, dict) else {"diagnosticEvent": {"severity": "info#err", "message": line}}
