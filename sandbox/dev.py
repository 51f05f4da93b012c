"""`make up` and `make down`: a sandbox that stays, with the dev stack in it."""

import contextlib
import fcntl
import json
import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from sandbox import SandboxError, catalog, environment, foreground, janitor, tools
from sandbox.cluster import SimulatedCluster
from sandbox.kubectl import Kubectl
from sandbox.processes import Scope

STACK = "dev"

_NEXT = """
The dev environment is up. Its pods are simulated and its EMQX is a stand-in; the API server and NATS are real.

Next:
  source .sandbox/env           point this shell's pulumi, kubectl and eventstack at the sandbox
  pulumi stack output           URLs, streams and ports
  kubectl get pods --all-namespaces
  pulumi preview --diff         after you edit Pulumi.dev.yaml
  make up                       apply that edit
  make down                     stop the sandbox and delete everything in it
"""


class DevSandbox:
    """Lives in `.sandbox` in the project's folder."""

    def __init__(self, project: Path) -> None:
        self._project = project
        self._folder = project / ".sandbox"
        self._record = self._folder / "sandbox.json"

    def up(self) -> int:
        tools.install(catalog.SANDBOX)
        with self._exclusively():
            if variables := self._running():
                # A mistake in the config is no reason to lose a sandbox that the user has been working in.
                code = self._deploy({**os.environ, **variables, janitor.marker(self._token()): "1"})
                if code:
                    tools.say("The sandbox is still running. `make down` stops it.")
                return code
            self._remove()
            return self._start_and_deploy()

    def down(self) -> int:
        with self._exclusively():
            tools.say("Stopped and removed." if self._folder.exists() else "Not running.")
            self._remove()
        return 0

    def _start_and_deploy(self) -> int:
        tools.say("Starting Kubernetes, NATS and the EMQX stand-in")
        with Scope(self._folder) as scope:
            variables = environment.furnish(scope, SimulatedCluster(scope))
            record = {"token": scope.token, "variables": variables, "servers": janitor.members(scope.token)}
            self._record.write_text(json.dumps(record))
            exports = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
            (self._folder / "env").write_text("".join(exports))
            scope.run(["pulumi", "stack", "init", STACK, "--non-interactive"], self._project, variables)
            code = self._deploy(scope.env(variables))
            if code == 0:
                scope.detach()
            return code

    def _deploy(self, env: dict[str, str]) -> int:
        command = ["pulumi", "up", "--stack", STACK, "--yes", "--skip-preview", "--suppress-outputs"]
        code = foreground.run(command, env, self._project)
        if code == 0:
            cluster = Kubectl(Path(env["KUBECONFIG"]))
            listing = ["deployments,services,ingresses", "--all-namespaces"]
            print(cluster.kubectl("get", *listing, "--field-selector=metadata.name!=kubernetes"))
            print(f"NATS is at {env['NATS_URL']}.{_NEXT}", end="")
        return code

    def _token(self) -> str:
        return str(json.loads(self._record.read_text())["token"])

    def _running(self) -> dict[str, str] | None:
        """The variables of a sandbox whose servers are all alive."""
        if not self._record.exists():
            return None
        record = json.loads(self._record.read_text())
        if set(record["servers"]) <= set(janitor.members(record["token"])):
            return dict(record["variables"])
        tools.say("A server of the last sandbox has gone, so a new, empty one replaces it")
        return None

    def _remove(self) -> None:
        if self._record.exists():
            janitor.end_processes(self._token())
        if self._folder.exists():
            shutil.rmtree(self._folder)

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        lock = os.open(self._project, os.O_RDONLY)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SandboxError("`make up` is still at work in this folder. Wait for it, or interrupt it.") from None
            yield
        finally:
            os.close(lock)
