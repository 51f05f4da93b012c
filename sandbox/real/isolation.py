"""Keeps what kubelet and containerd do to a machine away from this one."""

import ctypes
import os
from pathlib import Path

from sandbox import SandboxError, janitor
from sandbox.processes import Scope

MOUNTS, CGROUPS, PROCESSES, NETWORK = 0x00020000, 0x02000000, 0x20000000, 0x40000000  # CLONE_NEW* in <sched.h>

# Both programs write to fixed places under these.
_PRIVATE_FOLDERS = ("/run", "/var/lib", "/var/log")
# kubelet sets these for the whole machine, whatever namespace it is in.
_KERNEL_SETTINGS = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
)


def unshare(namespaces: int) -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(namespaces):
        raise SandboxError(f"Cannot create a namespace: {os.strerror(ctypes.get_errno())}.")


def isolate(scope: Scope, token: str) -> None:
    unshare(MOUNTS | NETWORK)
    scope.run(["mount", "--make-rprivate", "/"])
    scope.run(["mount", "-t", "proc", "proc", "/proc"])
    for folder in _PRIVATE_FOLDERS:
        scope.run(["mount", "-t", "tmpfs", "tmpfs", folder])
    for name in _KERNEL_SETTINGS:
        setting, copy = Path("/proc/sys", name), scope.folder("kernel") / Path(name).name
        copy.write_text(setting.read_text())
        scope.run(["mount", "--bind", copy, setting])
    _confine_cgroups(scope, token)
    scope.run(["mount", "--make-rshared", "/"])


def _confine_cgroups(scope: Scope, token: str) -> None:
    """Makes the scope's groups look like the roots, so that every pod's group lies below them."""
    groups = janitor.cgroups(token)
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    kinds = {Path(target): (kind, options) for _, target, kind, options, *_ in mounts}
    for mount, group in groups.items():
        group.mkdir()
        if mount.name == "cpuset":
            for name in ("cpuset.cpus", "cpuset.mems"):
                (group / name).write_text((group.parent / name).read_text())
        (group / "cgroup.procs").write_text("0")
    unshare(CGROUPS)
    for mount in groups:
        kind, options = kinds[mount]
        scope.run(["umount", mount])
        scope.run(["mount", "-t", kind, "-o", options, kind, mount])
    if janitor.CGROUPS in groups:
        _delegate_controllers(janitor.CGROUPS)


def _delegate_controllers(root: Path) -> None:
    """On version 2, a group passes its controllers on only when it holds no process itself."""
    (root / "node").mkdir()
    (root / "node" / "cgroup.procs").write_text("0")
    controllers = (root / "cgroup.controllers").read_text().split()
    (root / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))
