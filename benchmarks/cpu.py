"""Runs a command, and writes to a file the CPU seconds of all its processes: `cpu.py FILE COMMAND...`."""

import ctypes
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36

# Pulumi does not wait for the dynamic provider, which counts only if it is handed to this process as an orphan.
ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
status = subprocess.call(sys.argv[2:])
with suppress(ChildProcessError):
    while True:
        os.wait()
Path(sys.argv[1]).write_text(str(os.times().children_user + os.times().children_system))
sys.exit(status)
