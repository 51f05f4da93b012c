"""A private chart repository and OCI registry on loopback, which serves one archive to one login."""

import base64
import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USERNAME, PASSWORD = "bot", "quiet:lake 17"


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _files(name, version, archive):
    about = {"apiVersion": "v2", "name": name, "version": version}
    config = json.dumps(about).encode()

    def blob(media_type, content):
        return {
            "mediaType": f"application/vnd.cncf.helm.{media_type}",
            "digest": _digest(content),
            "size": len(content),
        }

    layers = [blob("chart.content.v1.tar+gzip", archive)]
    manifest = json.dumps({"schemaVersion": 2, "config": blob("config.v1+json", config), "layers": layers}).encode()
    index = {"apiVersion": "v1", "entries": {name: [about | {"urls": ["chart.tgz"]}]}}
    return {
        "/charts/index.yaml": json.dumps(index).encode(),
        "/charts/chart.tgz": archive,
        "/v2/": b"{}",
        **{f"/v2/charts/{name}/manifests/{each}": manifest for each in (version, _digest(manifest))},
        **{f"/v2/charts/{name}/blobs/{_digest(each)}": each for each in (config, archive)},
    }


@contextlib.contextmanager
def serving(name, version, archive):
    """Gives the `host:port`."""
    files, login = _files(name, version, archive), base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_allowed = self.headers["Authorization"] == f"Basic {login}"
            content = files.get(self.path, b"") if is_allowed else b""
            self.send_response(401 if not is_allowed else 200 if content else 404)
            self.send_header("WWW-Authenticate", 'Basic realm="charts"')
            self.send_header("Content-Type", "application/vnd.oci.image.manifest.v1+json")
            self.send_header("Docker-Content-Digest", _digest(content))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
