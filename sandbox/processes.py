"""Servers that end with their owner, the ports that they listen on, and waiting for them."""

import os
import random
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

from sandbox import REPOSITORY, SandboxError, janitor

T = TypeVar("T")
Command = Sequence[str | Path]

LOOPBACK = "127.0.0.1"
PATIENCE = 180.0  # seconds; only a failure ever waits this long

_port_claims: list[socket.socket] = []


def free_port() -> int:
    """A port that no other sandbox takes while this process lives, so a server can restart on it.

    It lies below the range that the kernel hands to outgoing connections.
    """
    while True:
        port = random.SystemRandom().randrange(12000, 30000)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0eventstack-port-{port}")
            with socket.socket() as probe:
                probe.bind((LOOPBACK, port))
        except OSError:
            claim.close()
            continue
        _port_claims.append(claim)
        return port


def is_listening(port: int, host: str = LOOPBACK) -> bool:
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex((host, port)) == 0


def wait_until(condition: Callable[[], T | None], what: str = "the condition", timeout: float = PATIENCE) -> T:
    """Returns the condition's first true result."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise SandboxError(f"Waited {timeout:.0f} s in vain for {what}.")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return result


def last_lines(text: str, count: int = 20) -> str:
    return "\n".join(f"  {line}" for line in text.splitlines()[-count:])


class Server:
    """A background program with a log file. It has its own session, so Ctrl-C reaches only the foreground."""

    def __init__(self, command: Command, log: Path, env: Mapping[str, str]) -> None:
        self.command, self.log, self._env = command, log, env
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=REPOSITORY,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        self.process.send_signal(how)
        self.process.wait(PATIENCE)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def wait_for_success(self) -> None:
        if code := self.process.wait():
            raise self._failure(f"{self.log.stem} exited with code {code}.")

    def _failure(self, message: str) -> SandboxError:
        return SandboxError(f"{message} Its log ends:\n{last_lines(self.log.read_text(errors='replace'))}")

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        """Fails at once, with the end of the log, if the server exits meanwhile."""

        def check() -> object:
            if self.process.poll() is not None:
                raise SandboxError(f"{self.log.stem} exited with code {self.process.returncode}.")
            return condition()

        try:
            wait_until(check, what)
        except SandboxError as error:
            raise self._failure(str(error)) from None


class Scope:
    """A private folder and every process started with `env`. Both go when the scope closes or its owner dies."""

    def __init__(self, directory: Path | None = None) -> None:
        self.token = secrets.token_hex(8)
        self.directory = directory or Path(tempfile.gettempdir(), f"eventstack-{self.token}")
        self.directory.mkdir(mode=0o700)
        self._servers: list[Server] = []
        self._janitor = subprocess.Popen(
            [sys.executable, "-IS", janitor.__file__, self.token, self.directory],
            # Outside any enclosing scope, whose own janitor would otherwise end this one before its work is done.
            env={name: value for name, value in os.environ.items() if not name.startswith(janitor.marker(""))},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def env(self, extra: Mapping[str, str] | None = None) -> dict[str, str]:
        return {**os.environ, **(extra or {}), janitor.marker(self.token): "1"}

    def folder(self, name: str) -> Path:
        path = self.directory / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def start(self, name: str, command: Command, env: Mapping[str, str] | None = None) -> Server:
        self._servers.append(Server(command, self.folder("logs") / f"{name}.log", self.env(env)))
        return self._servers[-1]

    def run(self, command: Command, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
        """Runs a program to its end and returns what it printed."""
        done = subprocess.run(
            command,
            cwd=cwd or self.directory,
            env=self.env(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise SandboxError(f"`{' '.join(map(str, command))}` failed:\n{last_lines(done.stdout + done.stderr)}")
        return done.stdout

    def detach(self) -> None:
        """Lets everything outlive this process, until `janitor.sweep` is called with the token."""
        self._janitor.communicate(janitor.KEEP)
        self._servers.clear()

    def close(self) -> None:
        for server in self._servers:
            server.kill()
        if self._janitor.returncode is None:
            self._janitor.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
