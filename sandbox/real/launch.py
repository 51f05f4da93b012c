"""The part of `sandbox/run --real` that stays outside the namespaces."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from sandbox import REPOSITORY, SandboxError, catalog, foreground, tools
from sandbox.processes import Scope
from sandbox.real import images, isolation

MARK = "EVENTSTACK_REAL_NODE"  # set for the command inside


def obstacle() -> str | None:
    """Why the real node cannot run here, if it cannot."""
    if os.geteuid() != 0:
        return "the real node needs root"
    if not shutil.which("apt-get"):
        return "the real node takes its container runtime from Debian's packages, and this system has no apt-get"
    probe = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, text=True)
    if probe.returncode:
        return f"the real node needs namespaces of its own ({probe.stderr.strip()})"
    return None


def install(*programs: str) -> None:
    tools.install([*programs, *catalog.SANDBOX, "busybox", "postgres"], [images.shop_package()])


def run(command: list[str], directory: Path, kafka: bool) -> int:
    if reason := obstacle():
        raise SandboxError(f"Cannot start: {reason}. Leave out --real to use the simulated node.")
    install()
    with Scope() as scope:
        # The next child is the first process of the namespace, so the kernel ends all the others with it.
        isolation.unshare(isolation.PROCESSES)
        inside = [sys.executable, "-m", "sandbox.real.inside", scope.token, str(scope.directory), str(directory)]
        return foreground.run([*inside, "kafka" if kafka else "", *command], scope.env({MARK: "1"}), REPOSITORY)
