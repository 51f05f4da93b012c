"""Copied into each project as pip.py, where `python -m pip` finds it first.

Pulumi's language host runs `pip list` on every command, which takes 0.7 s. This asks the real pip once a session.
"""

import os
import subprocess
import sys
import zlib
from pathlib import Path

# Isolated, or a PYTHONPATH that holds this folder would make this file start itself without end.
command = [sys.executable, "-I", "-m", "pip", *sys.argv[1:]]
if sys.argv[1:2] != ["list"]:
    os.execv(sys.executable, command)

projects = Path(__file__).parents[2]
answer = projects / f"pip-{zlib.crc32(repr(command).encode())}"
if not answer.exists():
    draft = answer.with_suffix(f".{os.getpid()}")
    draft.write_bytes(subprocess.check_output(command))
    draft.replace(answer)
sys.stdout.buffer.write(answer.read_bytes())
