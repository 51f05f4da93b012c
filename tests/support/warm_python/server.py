"""Imports the libraries and the program, then forks for each proxy that sitecustomize.py makes of a Python."""

import contextlib
import fcntl
import gc
import importlib
import marshal
import os
import runpy
import signal
import socket
import sys
from pathlib import Path

LIBRARIES = ("nats", "pulumi", "pulumi.dynamic", "pulumi.runtime.mocks", "tenacity", "urllib3", "yaml")
OURS = ("eventstack.program.deploy", "eventstack.formance.catalog", "eventstack.guard.resources")


def warm_up():
    for name in (*LIBRARIES, *OURS):
        importlib.import_module(name)
    specs = [sys.modules["eventstack.model.spec"].Spec]
    for spec in specs:  # the list grows as it is read
        specs += spec.__subclasses__()
        spec.model_rebuild()
    gc.freeze()  # or each fork's collector would copy every page


def accept(path):
    """Returns only in a fork, with its proxy's connection."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(path)
        listener.listen()
        print("listening")
        while True:
            proxy, _ = listener.accept()
            if os.fork() == 0:
                return proxy
            proxy.close()
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass


def report(proxy, fork, files):
    """Tells the proxy who does its work, and then how that ended."""
    for file in files:
        os.close(file)
    with contextlib.suppress(OSError):
        proxy.send(b"%d" % fork)
    code = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    with contextlib.suppress(OSError):
        proxy.send(b"%d" % code)
    os._exit(0)


def die_with(lifeline):
    """The kernel kills this process as the pipe's other end closes, so a SIGKILL for the proxy is one for the fork."""
    os.set_inheritable(lifeline, False)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        os.read(lifeline, 1)
        os._exit(1)  # it had closed already


def take_place_of(pid, streams):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a server under a shell's `&` ignores it
    for number, file in enumerate(streams):
        os.dup2(file, number)
        os.close(file)
    os.chdir(f"/proc/{pid}/cwd")
    entries = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    os.environ.clear()
    os.environb.update(entry.split(b"=", 1) for entry in entries if entry)


def main():
    warm_up()
    proxy = accept(sys.argv[1])
    request, files, _, _ = socket.recv_fds(proxy, 1 << 16, 4)
    if fork := os.fork():
        report(proxy, fork, files)
    proxy.close()
    pid, sys.argv, sys.orig_argv = marshal.loads(request)
    die_with(files[3])
    take_place_of(pid, files[:3])
    if sys.argv[0] == "-m":
        sys.path[0] = os.fspath(Path.cwd())
        runpy.run_module("pulumi.dynamic", run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = os.fspath(Path(sys.argv[0]).resolve().parent)
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
