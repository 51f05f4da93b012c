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


def cgroups(token: str) -> dict[Path, Path]:
    """The scope's control group in each mounted hierarchy. Only the real node creates them."""
    name = f"eventstack-{token}"
    if (CGROUPS / "cgroup.controllers").exists():
        # Version 2 gives no controllers to a child of a group that holds processes.
        return {CGROUPS: CGROUPS / name}
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        mount = CGROUPS / (controllers.removeprefix("name=") or "unified")
        if mount.is_dir():
            found[mount] = mount / own.lstrip("/") / name
    return found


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
    """They stay busy until the kernel has ended their last process."""
    deadline = time.monotonic() + 60
    while (roots := [root for root in cgroups(token).values() if root.exists()]) and time.monotonic() < deadline:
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
