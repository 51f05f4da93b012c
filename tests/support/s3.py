"""SeaweedFS as an S3 server on loopback, with one bucket."""

import contextlib
import os
from pathlib import Path

import httpx

from sandbox import tools
from sandbox.processes import LOOPBACK, free_port, is_listening

_PARTS = ("master", "volume", "filer", "s3")
_LOGIN = {"AWS_ACCESS_KEY_ID": "sandbox", "AWS_SECRET_ACCESS_KEY": "sandbox-secret"}


class Bucket:
    """`env` makes it Pulumi's backend, and hides every other source of AWS credentials."""

    def __init__(self, ports):
        self._filer = f"http://{LOOPBACK}:{ports['filer']}/buckets/state"
        endpoint = f"http://{LOOPBACK}:{ports['s3']}"
        self.env = {
            **{name: None for name in os.environ if name.startswith("AWS_")},
            **_LOGIN,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "PULUMI_BACKEND_URL": f"s3://state?endpoint={endpoint}&region=us-east-1&s3ForcePathStyle=true",
        }

    def read(self, key):
        return httpx.get(f"{self._filer}/{key}", trust_env=False).raise_for_status().text

    def write(self, key):
        return httpx.put(f"{self._filer}/{key}", content="text", trust_env=False).is_success


@contextlib.contextmanager
def bucket(scope):
    ports, grpc_ports = ({part: free_port() for part in _PARTS} for _ in range(2))
    folder = scope.folder(f"s3-{ports['s3']}")
    flags = {
        "dir": folder,
        "ip": LOOPBACK,  # by default, the machine's outside address
        "ip.bind": LOOPBACK,
        "master.peers": "none",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 32,
        "volume.minFreeSpace": "101MiB",
        "s3": "true",
        "s3.port.iceberg": 0,
        **{f"{part}.localSocket": folder / f"{part}.sock" for part in ("filer", "s3")},
        **{f"{part}.port": port for part, port in ports.items()},
        **{f"{part}.port.grpc": port for part, port in grpc_ports.items()},
    }
    command = [tools.path("weed"), f"-logdir={folder}", "server", *(f"-{key}={value}" for key, value in flags.items())]
    server = scope.start("seaweedfs", command, {**_LOGIN, "HOME": str(folder), "SENTRY_DSN": ""})
    try:
        made = Bucket(ports)
        server.wait_until(lambda: is_listening(ports["s3"]) and made.write("ready"), "SeaweedFS to take a file")
        yield made
    finally:
        server.kill()
        for part, port in grpc_ports.items():
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)  # no flag moves these
