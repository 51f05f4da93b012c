"""Real NATS servers with JetStream, alone or as a cluster."""

import json
import urllib.request
from pathlib import Path
from typing import Any

from sandbox import tools
from sandbox.processes import LOOPBACK, Scope, free_port, wait_until

PROGRAMS = {"2.15": "nats-server", "2.9": "nats-server-2.9"}

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class NatsServer:
    """`config` is added to the server's file. JetStream is on unless `jetstream` is false."""

    def __init__(self, scope: Scope, config: str = "", version: str = "2.15", jetstream: bool = True) -> None:
        self.port, self._monitor_port = free_port(), free_port()
        self.name = f"nats-{self.port}"
        self.url = f"nats://{LOOPBACK}:{self.port}"
        folder = scope.folder(self.name)
        self.store: Path = folder / "store"
        self.config_file = folder / "nats.conf"
        self.config_file.write_text(config + "\n")
        command: list[str | Path] = [tools.path(PROGRAMS[version]), "--config", self.config_file, "--name", self.name]
        command += ["--addr", LOOPBACK, "--port", str(self.port), "--http_port", str(self._monitor_port)]
        if jetstream:
            command += ["--jetstream", "--store_dir", self.store]
        self._server = scope.start(self.name, command)
        self.log = self._server.log
        self._wait_until_serving()

    @property
    def running(self) -> bool:
        return self._server.process.poll() is None

    def monitor(self, page: str) -> dict[str, Any]:
        """A page of the monitoring API, such as `jsz?streams=true`; empty while the server is not ready to answer."""
        try:
            with _direct.open(f"http://{LOOPBACK}:{self._monitor_port}/{page}", timeout=10) as response:
                return dict(json.load(response))
        except OSError:
            return {}

    def stop(self) -> None:
        self._server.stop()

    def kill(self) -> None:
        self._server.kill()

    def restart(self) -> None:
        """Starts again on the same port with the same store, whether running, stopped or killed."""
        self.stop()
        self._server.start()
        self._wait_until_serving()

    def _wait_until_serving(self) -> None:
        self._server.wait_until(lambda: self.monitor("healthz?js-enabled-only=true&js-enabled=true"), "NATS to start")


class NatsCluster:
    def __init__(self, scope: Scope, config: str = "", version: str = "2.15", size: int = 3) -> None:
        addresses = [f"{LOOPBACK}:{free_port()}" for _ in range(size)]
        routes = json.dumps([f"nats://{address}" for address in addresses])
        self.servers = [
            NatsServer(scope, f'cluster {{name: sandbox, listen: "{address}", routes: {routes}}}\n{config}', version)
            for address in addresses
        ]
        self.urls = [server.url for server in self.servers]
        self.url = self.urls[0]
        self.leader()

    def leader(self) -> NatsServer:
        """Waits until one server leads JetStream and every other running one has caught up with it."""
        return wait_until(self._settled_leader, "the NATS cluster to elect a leader")

    def _settled_leader(self) -> NatsServer | None:
        running = [server for server in self.servers if server.running]
        for server in running:
            group = server.monitor("jsz").get("meta_cluster", {})
            current = {peer["name"] for peer in group.get("replicas") or [] if peer["current"]} | {server.name}
            if group.get("leader") == server.name and all(
                other.name in current and other.monitor("healthz") for other in running
            ):
                return server
        return None

    def stop(self) -> None:
        for server in self.servers:
            server.stop()

    def kill(self) -> None:
        for server in self.servers:
            server.kill()
