"""Every program that the sandbox and the tests use, with its pinned version and its source."""

import os
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sandbox import SandboxError, kafka_server
from sandbox.recipes import Recipe, Site, conda, debian, go, pip
from sandbox.releases import ARCHITECTURE, Release

# The newest version on which the whole suite has passed. Every requirements file pins the SDK to it.
PASSED_PLUGIN = "4.25.0"
# The one that builds from a published Go module, and that the released states in tests/state name.
_FIRST_PLUGIN = "4.25.0"
# EVENTSTACK_PLUGIN is VERSION or VERSION:FILE. sandbox/prepare installs the SDK of that version.
PLUGIN_VERSION, _, PLUGIN_FILE = (os.environ.get("EVENTSTACK_PLUGIN") or PASSED_PLUGIN).partition(":")
PLUGIN_PROGRAM = "pulumi-resource-kubernetes"
PYTHON_HOST = ("pulumi-language-python", "pulumi-language-python-exec", "pulumi-resource-pulumi-python")


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    programs: tuple[str, ...]
    recipe: Recipe
    # Makes the first program print its version. Without it, a copy on PATH is never used.
    version_argument: str | None = "--version"
    # A copy on PATH must be of the same minor release, unless any later one will do.
    later_suits: bool = False
    # Appended to the programs' names where they are looked up, to tell an old release from the current one.
    suffix: str = ""
    duration: str = ""  # of the recipe
    # Tried first. The recipe runs only if this cannot be had.
    release: Release | None = None


_PULUMI_VERSION = "3.277.0"


def _pulumi(site: Site) -> None:
    go(
        "pulumi",
        "github.com/pulumi/pulumi/pkg/v3/cmd/pulumi",
        f"require github.com/pulumi/pulumi/pkg/v3 v{_PULUMI_VERSION}",
        f"require github.com/pulumi/pulumi/sdk/v3 v{_PULUMI_VERSION}",
        link=f"-X github.com/pulumi/pulumi/sdk/v3/go/common/version.Version=v{_PULUMI_VERSION}",
    )(site)
    # The language host is not served as a Go module. The older release's works beside this CLI.
    for program in PYTHON_HOST:
        shutil.copy(site.program(f"{program}-3.125"), site.target / "bin")


def plugin_folder(version: str) -> str:
    return f"plugins/resource-kubernetes-v{version}"


# The plugin's own main package embeds a schema that its module does not ship. Only code generation needs one.
_PLUGIN_MAIN = f"""package main

import "github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/provider"

func main() {{ provider.Serve("kubernetes", "{_FIRST_PLUGIN}", []byte("{{}}"), []byte("{{}}")) }}
"""


def _build_plugin(site: Site, version: str) -> None:
    if version != _FIRST_PLUGIN:
        raise SandboxError(f"Plugin {version} cannot be built. If you have it, set EVENTSTACK_PLUGIN={version}:FILE.")
    go(
        PLUGIN_PROGRAM,
        ".",
        "require github.com/pulumi/pulumi-kubernetes/provider/v4 v4.0.0-20260115033456-f47bc2d6f199",
        "replace github.com/pulumi/pulumi-kubernetes/sdk/v4 => github.com/pulumi/pulumi-kubernetes/sdk/v4 v4.22.2",
        main=_PLUGIN_MAIN,
    )(site)


def plugin(version: str) -> Package:
    release = Release(
        "pulumi/pulumi-kubernetes",
        f"v{version}",
        f"{PLUGIN_PROGRAM}-v{version}-linux-{ARCHITECTURE}.tar.gz",
        f"pulumi-kubernetes_{version}_checksums.txt",
        folder=".",
        server=os.environ.get("EVENTSTACK_PLUGIN_SERVER"),
    )
    build = partial(_build_plugin, version=version)
    return Package(
        "pulumi-kubernetes",
        version,
        (PLUGIN_PROGRAM,),
        build,
        None,
        suffix=f"-{version}",
        duration="10 min",
        release=release,
    )


def _from_dapr(part: str, version: str, *, duration: str) -> Package:
    """Dapr's own main packages need far more modules than are published."""
    name, main = f"dapr-{part}", Path(__file__).with_name(f"dapr_{part}.go").read_text()
    recipe = go(name, ".", f"require github.com/dapr/dapr v{version}", main=main)
    return Package(name, version, (name,), recipe, None, duration=duration)


_NACK_VERSION = "0.22.4"
_nack = go(
    "nack",
    "github.com/nats-io/nack/cmd/jetstream-controller",
    f"require github.com/nats-io/nack v{_NACK_VERSION}",
    # Its control loop would serve metrics on every address, and no flag turns that off.
    link="-X sigs.k8s.io/controller-runtime/pkg/metrics/server.DefaultBindAddress=0",
)


def _pgbouncer(site: Site) -> None:
    """conda-forge has none. The launcher finds the libraries that were unpacked with it."""
    debian(["pgbouncer"])(site)
    launcher = site.target / "bin" / "pgbouncer"
    launcher.parent.mkdir(exist_ok=True)
    launcher.write_text(
        '#!/bin/sh\nroot=$(dirname "$(readlink -f "$0")")/..\n'
        'LD_LIBRARY_PATH=$(echo "$root"/usr/lib/*-linux-gnu) exec "$root/usr/sbin/pgbouncer" "$@"\n'
    )
    launcher.chmod(0o755)


def _promtool(site: Site) -> None:
    """conda-forge's Prometheus lacks it."""
    debian(["prometheus"])(site)
    (site.target / "bin").mkdir(exist_ok=True)
    (site.target / "bin" / "promtool").symlink_to("../usr/bin/promtool")


def _from_go(name: str, version: str, module: str, folder: str = "", *, duration: str, suffix: str = "") -> Package:
    recipe = go(name, module + folder, f"require {module} v{version}")
    return Package(name, version, (name,), recipe, suffix=suffix, duration=duration)


def _with_archive(repository: str, package: Package) -> Package:
    """etcd and nats-server lay their releases out alike."""
    folder = f"{package.name}-v{package.version}-linux-{ARCHITECTURE}"
    return replace(
        package, release=Release(repository, f"v{package.version}", f"{folder}.tar.gz", "SHA256SUMS", folder)
    )


# The programs' names, by version, of the plugins to install.
PLUGINS = {
    version: f"{PLUGIN_PROGRAM}-{version}"
    for version in (_FIRST_PLUGIN, PLUGIN_VERSION)
    if not (PLUGIN_FILE and version == PLUGIN_VERSION)
}
_NATS = "github.com/nats-io/nats-server/v2"
_NODE_PACKAGES = ("containerd", "runc", "containernetworking-plugins", "busybox-static", "iptables", "iproute2")

PACKAGES = (
    Package(
        "kubernetes",
        "1.34.3",
        ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet", "kube-proxy"),
        conda("kubernetes-server==1.34.3", "kubernetes-client==1.34.3"),
    ),
    _with_archive("etcd-io/etcd", _from_go("etcd", "3.6.17", "go.etcd.io/etcd/server/v3", duration="1 min")),
    replace(
        _from_go("kwok", "0.8.0", "sigs.k8s.io/kwok", "/cmd/kwok", duration="3 min"),
        release=Release("kubernetes-sigs/kwok", "v0.8.0", f"kwok-linux-{ARCHITECTURE}", checksums=None, folder=None),
    ),
    _with_archive("nats-io/nats-server", _from_go("nats-server", "2.15.3", _NATS, duration="1 min")),
    _with_archive("nats-io/nats-server", _from_go("nats-server", "2.9.10", _NATS, duration="1 min", suffix="-2.9")),
    _from_go("nats", "0.5.0", "github.com/nats-io/natscli", "/nats", duration="3 min"),
    Package(
        "pulumi",
        _PULUMI_VERSION,
        ("pulumi", *PYTHON_HOST),
        _pulumi,
        "version",
        later_suits=True,
        duration="6 min",
        release=Release(
            "pulumi/pulumi",
            f"v{_PULUMI_VERSION}",
            f"pulumi-v{_PULUMI_VERSION}-linux-{ARCHITECTURE.replace('amd64', 'x64')}.tar.gz",
            f"pulumi-{_PULUMI_VERSION}-checksums.txt",
            folder="pulumi",
        ),
    ),
    Package(
        "pulumi",
        "3.125.0",
        ("pulumi", *PYTHON_HOST),
        conda("pulumi-core==3.125.0", "pulumi-sdk-python==3.125.0", alone=True),
        "version",
        suffix="-3.125",
    ),
    *map(plugin, PLUGINS),
    Package("pulumi-kubernetes-sdk", "4.34.2", ("newest-sdk",), pip("newest-sdk", "pulumi-kubernetes==4.34.2"), None),
    _from_dapr("reconciler", "1.18.3", duration="4 min"),
    _from_dapr("sidecar", "1.18.1", duration="5 min"),
    Package("nack", _NACK_VERSION, ("nack",), _nack, None, duration="3 min"),
    Package("pgbouncer", "1", ("pgbouncer",), _pgbouncer, None),
    Package("go", "1.26.3", ("go",), conda("go-nocgo==1.26.3"), "version", later_suits=True),
    Package("caddy", "2.11.2", ("caddy",), conda("caddy==2.11.2"), "version"),
    Package("actionlint", "1.7.12", ("actionlint",), conda("actionlint==1.7.12")),
    Package("promtool", "1", ("promtool",), _promtool, None),
    Package("helm", "4.2.0", ("helm",), conda("kubernetes-helm==4.2.0"), "version"),
    Package("seaweedfs", "4.18", ("weed",), conda("seaweedfs==4.18"), None),  # another release has other defaults
    # Never from PATH: the real node's image is made of this folder.
    Package(
        "postgresql", "17.10", ("postgres", "initdb", "pg_ctl", "pg_isready", "psql"), conda("postgresql==17.10"), None
    ),
    # The libraries that are left out are for graphics and sound.
    Package(
        "java",
        "21.0.9",
        ("java", "mvn"),
        conda("openjdk==21.0.9", "maven==3.9.16", "libzlib", "libgcc", "libstdcxx", alone=True),
        None,
    ),
    Package("kafka", kafka_server.VERSION, ("kafka",), kafka_server.install, None, duration="1 min"),
    Package("python", "3.15.0", ("python",), conda("python ==3.15.0 *_cp315"), None, suffix="-newest"),
    Package("container-runtime", "1", ("busybox",), debian(_NODE_PACKAGES), None),
)

SANDBOX = (
    "kubectl",
    "helm",
    "etcd",
    "kwok",
    "nats-server",
    "pulumi",
    *([] if PLUGIN_FILE else [PLUGINS[PLUGIN_VERSION]]),
)
TESTS = (
    *SANDBOX,
    *PLUGINS.values(),
    "nats-server-2.9",
    "pulumi-3.125",
    "newest-sdk",
    "caddy",
    "actionlint",
    "promtool",
    "postgres",
    "weed",
    "python-newest",
    "dapr-reconciler",
    "dapr-sidecar",
    "nack",
    "pgbouncer",
    "kafka",
)
