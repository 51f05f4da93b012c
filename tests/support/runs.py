"""One run of the Pulumi CLI: in the background, and finished."""

import json
import os
import secrets
import signal
import subprocess
from dataclasses import dataclass, field
from typing import NamedTuple

from sandbox import janitor
from sandbox.processes import wait_until

TIMEOUT = 600
_LOOKS = {"same", "read", "refresh"}


class Step(NamedTuple):
    op: str
    type: str
    name: str


def _metadata(events, kind):
    return [event[kind]["metadata"] for event in events if kind in event]


def _steps(events, kind):
    return [Step(step["op"], step["type"], step["urn"].split("::", 3)[3]) for step in _metadata(events, kind)]


@dataclass
class Result:
    code: int
    text: str  # stdout, then stderr
    stdout: str = field(repr=False)
    events: list = field(repr=False)

    @property
    def steps(self):
        """Every step that the engine began, in order."""
        return _steps(self.events, "resourcePreEvent")

    @property
    def finished(self):
        return _steps(self.events, "resOutputsEvent")

    @property
    def changes(self):
        """The steps that change something: `assert not result.changes` says that nothing did."""
        return [step for step in self.steps if step.op not in _LOOKS]

    @property
    def outputs(self):
        """The stack's. The CLI does not print them if its refresh happens to begin with another resource."""
        found = _metadata(self.events, "resOutputsEvent")
        return [step["new"]["outputs"] for step in found if step["type"] == "pulumi:pulumi:Stack"][-1]

    @property
    def warnings(self):
        found = [event["diagnosticEvent"] for event in self.events if "diagnosticEvent" in event]
        return [diagnostic["message"] for diagnostic in found if diagnostic["severity"] == "warning"]


class Run:
    def __init__(self, command, cwd, env, folder, event_log):
        self._token = secrets.token_hex(8)
        self._stdout, self._stderr, self._events = (folder / f"{self._token}.{end}" for end in ("out", "err", "json"))
        self._events.touch()
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self.process = subprocess.Popen(
                [*command, *(["--event-log", self._events] if event_log else [])],
                cwd=cwd,
                env={**env, janitor.marker(self._token): "1"},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    @property
    def running(self):
        return self.process.poll() is None

    def so_far(self):
        """The result up to now. Its code is None while the run goes on."""
        code, stdout = self.process.poll(), self._stdout.read_text(errors="replace")
        whole_lines = self._events.read_bytes().split(b"\n")[:-1]
        return Result(code, stdout + self._stderr.read_text(errors="replace"), stdout, [*map(json.loads, whole_lines)])

    def wait_for(self, condition, what="the condition"):
        """Waits until `condition(result so far)` holds, and fails if the run ends first."""

        def check():
            result = self.so_far()
            found = condition(result)
            assert found or result.code is None, f"pulumi ended before {what}:\n{result.text}"
            return found

        return wait_until(check, what, TIMEOUT)

    def wait(self, check=True):
        try:
            self.process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"pulumi did not end within {TIMEOUT} s:\n{self.kill().text}") from None
        result = self.so_far()
        assert not check or result.code == 0, f"pulumi exited with code {result.code}:\n{result.text}"
        return result

    def interrupt(self):
        """One Ctrl-C."""
        os.killpg(self.process.pid, signal.SIGINT)

    def kill(self):
        """SIGKILL for the CLI, then for the program and the providers, as when a machine is lost."""
        self.process.kill()
        self.process.wait()
        janitor.end_processes(self._token)
        return self.so_far()
