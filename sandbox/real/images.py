"""The real node's images, built from local programs. Those with a public image's name are stand-ins for it."""

import hashlib
import os
import re
from functools import cache
from pathlib import Path

from sandbox import REPOSITORY, tools
from sandbox.catalog import Package
from sandbox.processes import Scope
from sandbox.real.archive import Image, Layer
from sandbox.recipes import Site, go_build

PAUSE = "eventstack.local/pause:1"
BUSYBOX = "docker.io/library/busybox:1"
NATS = "docker.io/library/nats:2.15-alpine"
POSTGRES = "docker.io/library/postgres:17-alpine"
SHOP = "eventstack.local/shop"
SHOP_VERSIONS = ("v1.0.0", "v1.1.0")

_SHOP_SOURCE = REPOSITORY / "examples" / "shop"
_PATH = "PATH=/usr/local/bin:/bin"
_POSTGRES_ID = 70
_POSTGRES_DATA = "/var/lib/postgresql/data"
_NATS_ENTRYPOINT = '#!/bin/sh\ncase "${1:--}" in -*) set -- nats-server "$@" ;; esac\nexec "$@"\n'


def shop_package() -> Package:
    """The demo shop's programs. Its version is a hash of the source, so an edit is built on the next run."""

    def build(site: Site) -> None:
        for version in SHOP_VERSIONS:
            go_build(site, _SHOP_SOURCE, ".", site.target / version, f"-X main.version={version}", update=False)

    sources = sorted([*_SHOP_SOURCE.glob("*.go"), *_SHOP_SOURCE.glob("go.*")])
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    return Package("shop", digest[:12], (), build, duration="1 min")


def standard(scope: Scope) -> list[Image]:
    base = _base(scope)
    pause = ["/bin/sh", "-c", "trap exit TERM INT; while :; do sleep 86400 & wait; done"]
    return [
        Image(PAUSE, [base], {"Env": [_PATH], "Entrypoint": pause, "User": "65535:65535"}),
        Image(BUSYBOX, [base], {"Env": [_PATH], "Cmd": ["sh"]}),
        _nats(scope),
        postgres(scope),
        *map(_shop, SHOP_VERSIONS),
    ]


def with_program(scope: Scope, tag: str, path: str, program: Path, **config: list[str]) -> Image:
    """A shell, and a local program at `path`."""
    layer = Layer()
    layer.file(path, program)
    for library in _libraries(scope, program):
        layer.file(library, library)
    return Image(tag, [_base(scope), layer], {"Env": [_PATH], **config})


@cache
def _base(scope: Scope) -> Layer:
    layer, busybox = Layer(), tools.path("busybox")
    for command in scope.run([busybox, "--list"]).split():
        layer.link(f"/bin/{command}", "busybox")
    layer.file("/bin/busybox", busybox)
    layer.folder("/tmp", 0o1777)
    # No more than the public images have, so that a program that needs its user's name fails here as it does there.
    users = {"root": 0, "postgres": _POSTGRES_ID, "nobody": 65534}
    layer.file("/etc/passwd", "".join(f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in users.items()))
    layer.file("/etc/group", "".join(f"{name}:x:{uid}:\n" for name, uid in users.items()))
    return layer


def _libraries(scope: Scope, *programs: Path) -> set[Path]:
    listing = scope.run(["sh", "-c", 'ldd "$@" || true', "ldd", *programs])  # ldd fails for a static program
    return {Path(os.path.normpath(found)) for found in re.findall(r"(?:=> |\t)(/.*) \(0x", listing)}


def _nats(scope: Scope) -> Image:
    command = ["nats-server", "--config", "/etc/nats/nats-server.conf"]
    config = {"Entrypoint": ["docker-entrypoint.sh"], "Cmd": command}
    image = with_program(scope, NATS, "/usr/local/bin/nats-server", tools.path("nats-server"), **config)
    image.layers[-1].file("/usr/local/bin/docker-entrypoint.sh", _NATS_ENTRYPOINT)
    image.layers[-1].file("/etc/nats/nats-server.conf", "port: 4222\nmonitor_port: 8222\n")
    return image


def postgres(scope: Scope) -> Image:
    layer, prefix = Layer(), tools.path("postgres").parent.parent
    programs = [prefix / "bin" / name for name in ("postgres", "initdb", "psql", "pg_isready", "createdb", "pg_dump")]
    modules = [prefix / "lib" / name for name in ("plpgsql.so", "dict_snowball.so", "pgcrypto.so")]
    shared = [prefix / "share" / name for name in ("extension", "timezonesets", "tsearch_data", "zoneinfo/UTC")]
    files = [*programs, *modules, *_libraries(scope, *programs, *modules), *(prefix / "share").iterdir()]
    # A pod's volume may hide the cache's path, as one at /tmp does. The programs have that path compiled in, so its
    # replacement has to be as long.
    cached = bytes(prefix)
    home = b"/postgresql".ljust(len(cached), b"_")
    for file in [*files, *shared, *(file for folder in shared for file in folder.rglob("*"))]:
        if file.is_file():
            layer.file(os.fsdecode(bytes(file).replace(cached, home)), file.read_bytes().replace(cached, home))
    for program in programs:
        layer.link(f"/usr/local/bin/{program.name}", f"{home.decode()}/bin/{program.name}")
    layer.file("/usr/local/bin/docker-entrypoint.sh", Path(__file__).with_name("postgres-entrypoint.sh"))
    layer.folder(_POSTGRES_DATA, 0o1777, _POSTGRES_ID)
    config = {
        # The socket is in /dev/shm, the one folder that is writable whatever the pod's settings.
        "Env": [_PATH, f"PGDATA={_POSTGRES_DATA}", "PGHOST=/dev/shm"],
        "Entrypoint": ["docker-entrypoint.sh"],
        "Cmd": ["postgres"],
        "Volumes": {_POSTGRES_DATA: {}},
        "StopSignal": "SIGINT",
    }
    return Image(POSTGRES, [_base(scope), layer], config)


def _shop(version: str) -> Image:
    """The same as examples/shop/Dockerfile makes."""
    layer = Layer()
    layer.file("/shop", tools.folder(shop_package()) / version)
    return Image(f"{SHOP}:{version}", [layer], {"Entrypoint": ["/shop"], "User": "65532:65532"})
