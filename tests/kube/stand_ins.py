"""A proxy, and an API server with one Service whose pod greets and then echoes. Both listen on loopback."""

import base64
import hashlib
import json
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

from websocket import ABNF, WebSocket

GREETING = b"hello" * 20_000
_ANSWERS = {
    "/api/v1": {"resources": [{"name": "services", "kind": "Service", "namespaced": True}]},
    "/apis/discovery.k8s.io/v1": {"resources": [{"name": "slices", "kind": "EndpointSlice", "namespaced": True}]},
    "/api/v1/namespaces/infra/services/echo": {"spec": {"ports": [{"port": 7, "protocol": "TCP"}]}},
    "/apis/discovery.k8s.io/v1/namespaces/infra/slices": {
        "metadata": {},
        "items": [{"ports": [{"port": 7}], "endpoints": [{"targetRef": {"kind": "Pod", "name": "echo-0"}}]}],
    },
}


@contextmanager
def serving(handler, tls=None, **attributes):
    """`tls` is a certificate's and a key's path. The handler finds `attributes` on its `server`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(attributes, daemon_threads=True, port=server.server_address[1], seen=[])
        if tls:
            server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            server.tls.load_cert_chain(*tls)
            server.socket = server.tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class ApiServer(BaseHTTPRequestHandler):
    """Accepts `server.token`, and adds each request's path and headers to `server.seen`."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.seen.append((path, self.headers))
        is_known = self.headers["authorization"] == f"Bearer {self.server.token}"
        if is_known and path.endswith("/portforward"):
            return self._forward()
        body = json.dumps(_ANSWERS.get(path, {})).encode()
        self.send_response(200 if is_known else 401)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body)

    def _forward(self):
        digest = hashlib.sha1(f"{self.headers['sec-websocket-key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode())
        self.send_response(101)
        self.send_header("upgrade", "websocket")
        self.send_header("connection", "upgrade")
        self.send_header("sec-websocket-accept", base64.b64encode(digest.digest()).decode())
        self.send_header("sec-websocket-protocol", self.headers["sec-websocket-protocol"])
        self.end_headers()
        self.close_connection = True
        peer = WebSocket()
        peer.sock = self.connection
        self._relay(peer)

    def _relay(self, peer):
        self._send_frames(b"\0\7\0", b"\1\7\0", b"\0" + GREETING[:9], b"\0" + GREETING[9:])
        while (frame := peer.recv_frame()).opcode == ABNF.OPCODE_BINARY:
            self._send_frames(frame.data)

    def _send_frames(self, *payloads):
        self.wfile.write(b"".join(ABNF(1, 0, 0, 0, ABNF.OPCODE_BINARY, 0, each).format() for each in payloads))

    def log_message(self, *_):
        pass


class Proxy(socketserver.StreamRequestHandler):
    """Speaks CONNECT and SOCKS5, and wants `server.login`. Whatever host is asked for, it leads to `server.target`."""

    def handle(self):
        if (self._socks if self.rfile.peek(1)[:1] == b"\5" else self._connect)():
            with socket.create_connection(("127.0.0.1", self.server.target)) as far, suppress(OSError):
                other = {far: self.connection, self.connection: far}
                while data := (ready := select.select(other, (), ())[0][0]).recv(65536):
                    other[ready].sendall(data)

    def _connect(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        self.server.seen.append(head.split()[1].decode().rpartition(":")[0])
        is_known = base64.b64encode(self.server.login.encode()) in head
        self.wfile.write(b"HTTP/1.1 %s\r\n\r\n" % (b"200 OK" if is_known else b"407 Proxy Authentication Required"))
        return is_known

    def _socks(self):
        self._counted(skip=1)
        self.wfile.write(b"\5\2")
        is_known = self._counted(skip=1) + b":" + self._counted() == self.server.login.encode()
        self.wfile.write(b"\1\0" if is_known else b"\1\1")
        if is_known:
            self.server.seen.append(self._counted(skip=4).decode())
            self.rfile.read(2)
            self.wfile.write(b"\5\0\0\1" + bytes(6))
        return is_known

    def _counted(self, skip=0):
        return self.rfile.read(self.rfile.read(skip + 1)[-1])
