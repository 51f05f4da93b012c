"""A stand-in for EMQX: it answers the listener routes of the HTTP API in EMQX's format, and carries no MQTT.

`python -m sandbox.emqx --port N` serves a 5.x cluster of one node. The API key and its secret are both `sandbox`.
"""

import argparse
import base64
import contextlib
import json
import secrets
import ssl
import threading
from collections.abc import Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

Answer = tuple[int, Any]
"""A status and a body. Bytes are sent as they are, anything else as JSON."""

NODE = "emqx@emqx-0"
DEFAULT_LISTENERS = {"tcp:default": 1883, "ssl:default": 8883, "ws:default": 8083, "wss:default": 8084}


def v5_listener(
    id_: str, bind: int | str, running: Mapping[str, bool] | None = None, *, enable: bool = True
) -> dict[str, Any]:
    """`id_` is `type:name` or `gateway:type:name`. `running` has an entry for each node that configures it."""
    states = {NODE: enable} if running is None else running
    overall = set(states.values())
    *_, kind, name = id_.split(":")
    return {
        "id": id_,
        "type": kind,
        "name": name,
        "enable": enable,
        "bind": f"0.0.0.0:{bind}" if isinstance(bind, int) else bind,
        "status": {"running": overall.pop() if len(overall) == 1 else "inconsistent"},
        "node_status": [{"node": node, "status": {"running": state}} for node, state in states.items()],
    }


def v5_answers(listeners: Sequence[Mapping[str, Any]], stopped_nodes: Sequence[str] = ()) -> dict[str, Answer]:
    """Every route of a 5.x cluster that has these results of `v5_listener`."""
    gateways: dict[str, list[Any]] = {}
    for listener in listeners:
        gateway = listener["id"].split(":")[0] if listener["id"].count(":") == 2 else ""
        gateways.setdefault(gateway, []).append(listener)
    mqtt = gateways.pop("", [])
    nodes = {entry["node"]: "running" for listener in listeners for entry in listener["node_status"]}
    nodes |= dict.fromkeys(stopped_nodes, "stopped")
    return {
        "/api/v5/listeners": (200, mqtt),
        "/api/v5/nodes": (200, [{"node": node, "node_status": status} for node, status in nodes.items()]),
        "/api/v5/gateways": (200, [{"name": name, "status": "running"} for name in gateways]),
        **{f"/api/v5/gateways/{name}/listeners": (200, entries) for name, entries in gateways.items()},
    }


def v4_answers(nodes: Mapping[str, Sequence[tuple[str, str]] | None]) -> dict[str, Answer]:
    """For each node, pairs such as `("mqtt:tcp", "0.0.0.0:1883")`, or None if it is down."""
    data = [
        {
            "node": node,
            "listeners": {"error": "nodedown"}
            if pairs is None
            else [{"protocol": protocol, "listen_on": bind} for protocol, bind in pairs],
        }
        for node, pairs in nodes.items()
    ]
    return {"/api/v4/listeners": (200, {"code": 0, "data": data})}


class EmqxStandIn(ThreadingHTTPServer):
    """Serves in a thread inside `with`. `answers`, `api_keys` and `dashboard_users` may be changed at any time."""

    def __init__(self, port: int = 0, host: str = "127.0.0.1", tls: tuple[Path, Path] | None = None) -> None:
        super().__init__((host, port), _Request)
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        self.api_keys = {"sandbox": "sandbox"}
        self.dashboard_users: dict[str, str] = {}
        self.answers: dict[str, Answer] = {}
        self.tokens: set[str] = set()
        self.serve_listeners(DEFAULT_LISTENERS)
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(*tls)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def serve_listeners(self, ports: Mapping[str, int | str]) -> None:
        """Answers as one 5.x node that runs these listeners, by id."""
        self.answers = v5_answers([v5_listener(id_, port) for id_, port in ports.items()])

    def answer(self, path: str, authorization: str) -> Answer:
        if path not in self.answers:
            return 404, b""
        pairs = (base64.b64encode(f"{key}:{secret}".encode()).decode() for key, secret in self.api_keys.items())
        if authorization in (*(f"Bearer {token}" for token in self.tokens), *(f"Basic {pair}" for pair in pairs)):
            return self.answers[path]
        if path.startswith("/api/v4/"):
            return 401, b"UNAUTHORIZED"
        return 401, {"code": "BAD_API_KEY_OR_SECRET", "message": "The stand-in does not know this key"}

    def log_in(self, username: str, password: str) -> Answer:
        if (username, password) in self.dashboard_users.items():
            self.tokens.add(token := secrets.token_hex(16))
            return 200, {"token": token}
        return 401, {"code": "BAD_USERNAME_OR_PWD", "message": "The stand-in does not know this user"}

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Request(BaseHTTPRequestHandler):
    server: EmqxStandIn

    def do_GET(self) -> None:
        self._send(*self.server.answer(self.path.partition("?")[0], self.headers.get("Authorization", "")))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/api/v5/login":
            self._send(*self.server.log_in(**json.loads(body)))
        elif self.path == "/api/v5/logout":
            self.server.tokens.discard(self.headers.get("Authorization", "").removeprefix("Bearer "))
            self._send(204, b"")
        else:
            self._send(404, b"")

    def _send(self, status: int, body: Any) -> None:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        if not isinstance(body, bytes):
            self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sandbox.emqx", description="A stand-in for EMQX's HTTP API.")
    parser.add_argument("--port", type=int, default=18083)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--tls", type=Path, nargs=2, metavar=("CERTIFICATE", "KEY"))
    arguments = parser.parse_args()
    server = EmqxStandIn(arguments.port, arguments.host, arguments.tls)
    print(f"The EMQX stand-in listens on {server.url}", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
