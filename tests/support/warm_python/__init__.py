"""Spares each Pulumi command the imports that its two or three Pythons would each repeat.

Such a Python hands its work to a fork of a server that has imported them: sitecustomize.py is the one end and
server.py the other. A `cold` project shows that the real start works too.
"""

import itertools
import os
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
# Forks share a hash seed. Commands take turns, so a plan that depends on the order of a set still differs between runs.
SERVERS = 5
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "GRPC_", "OTEL_", "PYDANTIC_", "OPENSSL_")


def _settings(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


class WarmPython:
    def __init__(self, scope):
        self._scope, self._servers, self._turns = scope, {}, itertools.cycle(range(SERVERS))
        self._env = scope.env({"PYTHONDONTWRITEBYTECODE": ""})

    def variables(self, env):
        """What to add to one command's `env`. Nothing, if that would start Python otherwise than the servers were."""
        if env.get("EVENTSTACK_COLD_PYTHON") or "PYTHONPATH" in env or _settings(env) != _settings(self._env):
            return {}
        return {"PYTHONPATH": os.fspath(FOLDER), "WARM_PYTHON": f"{sys.prefix}\n{self._socket(next(self._turns))}"}

    def _socket(self, number):
        path = self._scope.directory / f"python-{number}"
        if number not in self._servers:
            command = [sys.executable, "-u", FOLDER / "server.py", path]
            self._servers[number] = server = self._scope.start(path.name, command, self._env)
            server.wait_until(lambda: "listening" in server.log.read_text(), "a warm Python")
        return path
