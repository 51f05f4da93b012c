"""Removes a scope's processes and files once its owner is gone, even if the owner was killed.

Runs as a script that blocks on a pipe from the owner, so it imports only the standard library.
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path

KEEP = b"keep"
CGROUPS = Path("/sys/fs/cgroup")


def marker(token: str) -> str:
    """The variable that a scope's processes inherit. The token is in the name so that scopes can nest."""
    return f"EVENTSTACK_SCOPE_{token}"


def cgroup_name(token: str) -> str:
    return f"eventstack-{token}"


def members(token: str) -> list[int]:
    """The scope's processes. Process groups would not do: Pulumi gives each plugin a new one."""
    entry = f"{marker(token)}=1".encode()
    found = []
    for process in Path("/proc").iterdir():
        with contextlib.suppress(OSError):
            if process.name.isdigit() and entry in (process / "environ").read_bytes().split(b"\0"):
                found.append(int(process.name))
    return found


def end_processes(token: str) -> None:
    while pids := members(token):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)


def _remove_cgroups(token: str) -> None:
    """Only the real node makes any. They stay busy until the kernel has ended its last process."""
    name = cgroup_name(token)
    deadline = time.monotonic() + 60
    while (roots := [*CGROUPS.glob(name), *CGROUPS.glob(f"*/{name}")]) and time.monotonic() < deadline:
        for root in roots:
            for folder, _, _ in os.walk(root, topdown=False):
                with contextlib.suppress(OSError):
                    Path(folder).rmdir()
        time.sleep(0.05)


def sweep(token: str, directory: Path) -> None:
    end_processes(token)
    _remove_cgroups(token)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__" and sys.stdin.buffer.read() != KEEP:
    sweep(sys.argv[1], Path(sys.argv[2]))
