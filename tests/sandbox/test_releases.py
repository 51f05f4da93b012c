"""Downloading the publishers' releases, from a mirror on loopback."""

import hashlib
import http.server
import io
import json
import signal
import subprocess
import sys
import tarfile
import threading
from dataclasses import replace

import httpx
import pytest

from sandbox import REPOSITORY, SandboxError, catalog, releases, tools
from sandbox.processes import free_port

ARCH = releases.ARCHITECTURE
PULUMI_ARCH = {"amd64": "x64"}.get(ARCH, ARCH)
ETCD = f"/github.com/etcd-io/etcd/releases/download/v3.6.17/etcd-v3.6.17-linux-{ARCH}.tar.gz"
ETCD_SUMS = "/github.com/etcd-io/etcd/releases/download/v3.6.17/SHA256SUMS"
KWOK = f"/github.com/kubernetes-sigs/kwok/releases/download/v0.8.0/kwok-linux-{ARCH}"
KWOK_LISTING = "/api.github.com/repos/kubernetes-sigs/kwok/releases/tags/v0.8.0"
PLUGIN = f"pulumi-resource-kubernetes-v4.25.0-linux-{ARCH}.tar.gz"
PROGRAMS = ["etcd", "kwok", "nats-server", "pulumi", "pulumi-resource-kubernetes-4.25.0"]


def archive(*members):
    """Each file holds its own name."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for member in members:
            content = member.rpartition("/")[2].encode()
            entry = tarfile.TarInfo(member)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def release(path, checksums, *members):
    folder, _, asset = path.rpartition("/")
    packed = archive(*members)
    listed = f"{'0' * 64}  {asset}.sbom\n{hashlib.sha256(packed).hexdigest()}  {asset}\n"
    return {path: packed, f"{folder}/{checksums}": listed.encode()}


def listing(digest):
    assets = [{"name": f"kwokctl-linux-{ARCH}", "digest": None}, {"name": f"kwok-linux-{ARCH}", "digest": digest}]
    return json.dumps({"assets": assets}).encode()


def published():
    """Names and layouts as the publishers' release scripts make them."""
    nats = f"nats-server-v2.15.3-linux-{ARCH}"
    return {
        **release(ETCD, "SHA256SUMS", *(f"etcd-v3.6.17-linux-{ARCH}/{name}" for name in ("etcdctl", "etcd"))),
        **release(
            f"/github.com/nats-io/nats-server/releases/download/v2.15.3/{nats}.tar.gz",
            "SHA256SUMS",
            f"{nats}/nats-server",
        ),
        **release(
            f"/github.com/pulumi/pulumi/releases/download/v3.277.0/pulumi-v3.277.0-linux-{PULUMI_ARCH}.tar.gz",
            "pulumi-3.277.0-checksums.txt",
            *(f"pulumi/{name}" for name in ("pulumi", "pulumi-language-go", *catalog.PYTHON_HOST)),
        ),
        **release(
            f"/github.com/pulumi/pulumi-kubernetes/releases/download/v4.25.0/{PLUGIN}",
            "pulumi-kubernetes_4.25.0_checksums.txt",
            "LICENSE",
            "pulumi-resource-kubernetes",
        ),
        KWOK: b"kwok",
        KWOK_LISTING: listing(f"sha256:{hashlib.sha256(b'kwok').hexdigest()}"),
    }


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        answer = self.server.files.get(self.path)
        if answer is None:
            self.send_error(404)
        elif callable(answer):
            answer(self)
        else:
            self.begin(len(answer))
            self.wfile.write(answer)

    def begin(self, size):
        self.send_response(200)
        self.send_header("Content-Length", str(size))
        self.end_headers()

    def log_message(self, *_):
        pass


def silent(request):
    request.server.ended.wait()


def cut_short(request):
    request.begin(1000)
    request.wfile.write(b"half")


def stalls(request):
    cut_short(request)
    silent(request)


@pytest.fixture
def mirror(cache, monkeypatch):
    """Serves `files`. The catalog's builds are replaced by one that writes "built" into the program."""

    def without_go(package):
        def build(site):
            assert not any(site.target.iterdir())
            (site.target / "bin").mkdir()
            (site.target / "bin" / package.programs[0]).write_text("built")

        return replace(package, recipe=build, version_argument=None)

    monkeypatch.setattr(catalog, "PACKAGES", tuple(map(without_go, catalog.PACKAGES)))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.ended = published(), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("EVENTSTACK_MIRROR", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()


def test_all_releases_are_downloaded_side_by_side_and_nothing_is_built(mirror, cache, monkeypatch, capsys):
    everyone = threading.Barrier(len(PROGRAMS), timeout=5)

    def redirect_once_all_have_asked(request):
        everyone.wait()
        request.send_response(302)
        request.send_header("Location", f"/storage{request.path}")
        request.end_headers()

    for path in [path for path in mirror.files if "-linux-" in path]:
        mirror.files[f"/storage{path}"], mirror.files[path] = mirror.files[path], redirect_once_all_have_asked
    monkeypatch.setattr(releases, "PROGRESS_EVERY", 0)

    tools.install([*PROGRAMS, "pulumi-language-python"])

    installed = list(cache.glob("*/bin/*"))
    assert {file.name for file in installed} == {*PROGRAMS[:4], catalog.PLUGIN_PROGRAM, *catalog.PYTHON_HOST}
    assert all(file.read_text() == file.name and file.stat().st_mode & 0o100 for file in installed)
    assert all(map(tools.find, PROGRAMS))
    assert "etcd 3.6.17: 0 of 0 MB" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("program", "changes", "reason"),
    [
        ("etcd", {ETCD: archive(f"etcd-v3.6.17-linux-{ARCH}/etcd")}, "does not match its published checksum"),
        ("kwok", {KWOK: b"kwak"}, "does not match its published checksum"),
        ("etcd", {ETCD_SUMS: None}, "SHA256SUMS was answered with 404"),
        ("etcd", {ETCD_SUMS: b"00  etcd-v3.6.17-darwin-arm64.zip\n"}, "no checksum is published"),
        ("etcd", {ETCD_SUMS: b"<html>Log in to this network</html>"}, "no checksum is published"),
        ("kwok", {KWOK_LISTING: listing(None)}, "no checksum is published"),
        ("kwok", {KWOK_LISTING: b"<html></html>"}, "no checksum is published"),
        ("etcd", {ETCD: None}, "tar.gz was answered with 404"),
        ("etcd", release(ETCD, "SHA256SUMS", "../etcd"), f"lacks etcd-v3.6.17-linux-{ARCH}/etcd"),
        ("etcd", {ETCD: cut_short}, "without sending complete message body"),
        ("etcd", {ETCD: stalls}, "timed out"),
        ("etcd", {ETCD_SUMS: silent}, "timed out"),
    ],
)
def test_a_download_that_fails_is_not_used_and_the_program_is_built(
    mirror, monkeypatch, capsys, program, changes, reason
):
    mirror.files.update(changes)
    if reason == "timed out":
        monkeypatch.setattr(releases, "TIMEOUT", httpx.Timeout(5, read=0.3))
    tools.install([program])
    assert reason in capsys.readouterr().err
    assert tools.path(program).read_text() == "built"


def test_only_what_could_not_be_downloaded_is_built(mirror):
    del mirror.files[KWOK]
    tools.install(["kwok", "etcd"])
    assert [tools.path(program).read_text() for program in ("kwok", "etcd")] == ["built", "etcd"]


def test_a_download_that_takes_too_long_is_given_up(mirror, monkeypatch):
    monkeypatch.setattr(releases, "LONGEST_DOWNLOAD", 0)
    tools.install(["etcd"])
    assert tools.path("etcd").read_text() == "built"


@pytest.mark.parametrize("address", ["http://127.0.0.1:{port}", "no-url"])
def test_without_a_route_everything_is_built(mirror, monkeypatch, address):
    monkeypatch.setenv("EVENTSTACK_MIRROR", address.format(port=free_port()))
    tools.install(PROGRAMS)
    assert {tools.path(program).read_text() for program in PROGRAMS} == {"built"}


def test_ctrl_c_ends_a_download_at_once_and_leaves_nothing_to_trust(mirror):
    asked = threading.Event()
    mirror.files[ETCD] = lambda request: (asked.set(), stalls(request))
    command = [sys.executable, "-m", "sandbox", "install", "etcd"]
    # With no PATH, no etcd is found there.
    env = {"EVENTSTACK_MIRROR": mirror.url, "EVENTSTACK_CACHE": str(tools.cache()), "PATH": ""}
    with subprocess.Popen(command, cwd=REPOSITORY, env=env, stderr=subprocess.PIPE, text=True) as installer:
        assert asked.wait(60)
        installer.send_signal(signal.SIGINT)
        said = installer.communicate()[1]
    assert installer.returncode == 130
    assert said.endswith(".tar.gz\n")
    assert not tools.find("etcd")


def test_a_plugin_server_needs_only_the_archive_which_must_be_whole(mirror, monkeypatch):
    monkeypatch.setenv("EVENTSTACK_PLUGIN_SERVER", f"{mirror.url}/plugins/")
    package = catalog.plugin("4.32.0")
    path, whole = f"/plugins/{PLUGIN.replace('4.25.0', '4.32.0')}", archive("pulumi-resource-kubernetes")

    mirror.files[path] = whole[:-8] + bytes(8)
    with pytest.raises(SandboxError, match=r"EVENTSTACK_PLUGIN=4\.32\.0:FILE"):
        tools.install(packages=[package])

    mirror.files[path] = whole
    tools.install(packages=[package])
    assert (tools.folder(package) / "bin" / catalog.PLUGIN_PROGRAM).read_text() == catalog.PLUGIN_PROGRAM
