"""Passes what a run's refresh has noted on to the provider process that does the rest of the run.

Pulumi gives a dynamic provider the whole config. If that has changed, it refreshes with a process that has the former
config, and then starts another. The two have the engine's address in common, so they meet in a file named after it.
"""

import hashlib
import json
import os
import sys
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path

from eventstack.model.handler import RunMemory


@dataclass
class _Progress:
    saved: int = 0
    is_loaded: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


def save(run: RunMemory) -> None:
    """Follows each `read`. The file also tells that there was a refresh, so it is written even without notes."""
    progress = run.part(_Progress)
    with progress.lock:
        if not progress.is_loaded:
            notes = run.refresh_notes[progress.saved :]
            with open(_path(), "a", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.writelines(json.dumps(note) + "\n" for note in notes)
            progress.saved += len(notes)


def load(run: RunMemory) -> None:
    """Comes before each `check` and `delete`. The first of them removes the file."""
    progress = run.part(_Progress)
    with progress.lock:
        if not progress.is_loaded and (path := _path()).exists():
            if not run.is_refreshed:
                run.refresh_notes += (tuple(json.loads(line)) for line in path.read_text("utf-8").splitlines())
            run.is_refreshed = True
            path.unlink()
        progress.is_loaded = True


def _path() -> Path:
    run = json.dumps([str(Path.cwd()), sys.argv[1:], os.environ.get("PULUMI_CONFIG")])
    return Path(tempfile.gettempdir(), f"eventstack-refresh-{hashlib.sha256(run.encode()).hexdigest()[:32]}")
