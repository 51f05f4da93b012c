"""Runs the user's command as a shell would."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from sandbox.processes import Command
from sandbox.tools import say

ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_SENT_BY_KERNEL = 0x80  # si_code of a signal from the terminal, which the command has had as well


def exit_on_signals() -> None:
    """Makes a signal unwind the stack like an error, without a traceback."""
    for ending in ENDING_SIGNALS:
        signal.signal(ending, lambda number, _: sys.exit(128 + number))


def _reap_all_but(pid: int) -> None:
    """As the first process of the real node's namespace, this one inherits every orphan."""
    while os.getpid() == 1:
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if not ended or ended.si_pid == pid:
            return
        os.waitpid(ended.si_pid, 0)


def run(command: Command, env: Mapping[str, str], cwd: Path) -> int:
    """Returns the exit code. Signals are the command's to handle: after one Ctrl-C, Pulumi finishes its step."""
    try:
        process = subprocess.Popen(command, env={**env, "PWD": str(cwd)}, cwd=cwd)
    except OSError as error:
        say(f"Cannot run {command[0]}: {error.strerror}.")
        return 127 if isinstance(error, FileNotFoundError) else 126
    watched = {*ENDING_SIGNALS, signal.SIGCHLD}
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    try:
        while (code := process.poll()) is None:
            received = signal.sigwaitinfo(watched)
            if received.si_signo in ENDING_SIGNALS and received.si_code != _SENT_BY_KERNEL:
                process.send_signal(received.si_signo)
            _reap_all_but(process.pid)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
    return code if code >= 0 else 128 - code
