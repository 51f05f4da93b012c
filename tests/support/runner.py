"""`sandbox/run` in the background, watched from outside."""

import json
import os
import secrets
import subprocess
from pathlib import Path

from sandbox import REPOSITORY, janitor
from sandbox.processes import PATIENCE, wait_until


def command_line(pid):
    """Empty for a process that has ended."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return b""


class Runner:
    """Runs `script` on a terminal of its own, then waits for a line there and exits with the number in it."""

    def __init__(self, directory, *options, script=""):
        self._directory, self._token = directory, secrets.token_hex(8)
        self._keyboard, terminal = os.openpty()
        steps = f"""
            {script}
            python -c 'import json, os; print(json.dumps(dict(os.environ)))' >env.draft
            mv env.draft env.json
            read code
            exit $code
        """
        with (directory / "output").open("w") as output:
            self.process = subprocess.Popen(
                ["setsid", "--ctty", REPOSITORY / "sandbox/run", *options, "sh", "-ec", steps],
                cwd=directory,
                env={**os.environ, janitor.marker(self._token): "1"},
                stdin=terminal,
                stdout=output,
                stderr=output,
            )
        os.close(terminal)

    @property
    def output(self):
        return (self._directory / "output").read_text()

    def wait_until_started(self):
        file = self._directory / "env.json"
        wait_until(lambda: file.exists() or self.process.poll() is not None, "the command to start")
        assert file.exists(), self.output
        self.env = json.loads(file.read_text())
        (self.folder,) = [path for path in Path(self.env["KUBECONFIG"]).parents if path.name.startswith("eventstack-")]

    def processes(self):
        return janitor.members(self._token)

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def wait(self):
        return self.process.wait(PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)
