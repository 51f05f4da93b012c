"""Downloads programs from their publishers' GitHub releases, and checks them against the published checksums."""

import gzip
import hashlib
import os
import platform
import shutil
import tarfile
import tempfile
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import httpx

from sandbox import SandboxError

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())

# In seconds.
TIMEOUT = httpx.Timeout(10, connect=4)
LONGEST_DOWNLOAD = 600.0  # past this, a build would have been quicker
PROGRESS_EVERY = 3.0


@dataclass(frozen=True)
class Release:
    repository: str
    tag: str
    asset: str
    # The release's file in the format of `sha256sum`. Without one, the digest that GitHub lists for the asset counts.
    checksums: str | None
    # Where the programs are in the .tar.gz. None if the asset is the program itself.
    folder: str | None
    # A URL that holds the asset in the release's place. It need not hold the checksums.
    server: str | None = None

    def url(self, file: str) -> str:
        if self.server:
            return f"{self.server.rstrip('/')}/{file}"
        return _mirrored(f"github.com/{self.repository}/releases/download/{self.tag}/{file}")

    @property
    def checksums_url(self) -> str:
        listing = f"api.github.com/repos/{self.repository}/releases/tags/{self.tag}"
        return self.url(self.checksums) if self.checksums else _mirrored(listing)


def _mirrored(address: str) -> str:
    mirror = os.environ.get("EVENTSTACK_MIRROR")
    return f"{mirror.rstrip('/')}/{address}" if mirror else f"https://{address}"


def download(release: Release, programs: Sequence[str], target: Path, say: Callable[[str], None]) -> None:
    """Puts `programs` into the folder `target`, or raises a SandboxError that says why not."""
    try:
        with (
            httpx.Client(timeout=TIMEOUT, follow_redirects=True) as client,
            tempfile.TemporaryFile(dir=target.parent) as file,
        ):
            published = _published_checksum(client, release)
            if _receive(client, release.url(release.asset), file, say) != published and published:
                raise SandboxError(f"{release.asset} does not match its published checksum")
            file.seek(0)
            _unpack(release, file, programs, target)
    except httpx.HTTPStatusError as error:
        raise SandboxError(f"{error.request.url.path} was answered with {error.response.status_code}") from None
    except (httpx.HTTPError, httpx.InvalidURL, ImportError, ValueError) as error:  # the last two for a proxy
        raise SandboxError(f"no answer for {release.asset}: {error}") from None
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        raise SandboxError(f"{release.asset} cannot be unpacked: {error}") from None
    say("downloaded, and its checksum matches" if published else "downloaded. The server has no checksum for it")


def _published_checksum(client: httpx.Client, release: Release) -> str | None:
    answer = client.get(release.checksums_url)
    if release.server and answer.is_client_error:
        return None
    answer.raise_for_status()
    try:
        if release.checksums:
            listed = {name: checksum for checksum, name in map(str.split, answer.text.strip().splitlines())}
        else:
            listed = {asset["name"]: asset["digest"] or "" for asset in answer.json()["assets"]}
    except (ValueError, KeyError, TypeError):
        listed = {}
    if not listed.get(release.asset):
        raise SandboxError(f"no checksum is published for {release.asset}")
    return listed[release.asset].removeprefix("sha256:")


def _receive(client: httpx.Client, url: str, file: IO[bytes], say: Callable[[str], None]) -> str:
    """Returns the checksum of what it wrote."""
    checksum = hashlib.sha256()
    started = reported = time.monotonic()
    with client.stream("GET", url) as answer:
        answer.raise_for_status()
        size = answer.headers.get("Content-Length")
        total = f" of {int(size) / 1e6:.0f}" if size else ""
        for chunk in answer.iter_bytes():
            file.write(chunk)
            checksum.update(chunk)
            now = time.monotonic()
            if now - started > LONGEST_DOWNLOAD:
                raise SandboxError(f"the download took more than {LONGEST_DOWNLOAD:.0f} s")
            if now - reported >= PROGRESS_EVERY:
                say(f"{file.tell() / 1e6:.0f}{total} MB")
                reported = now
    return checksum.hexdigest()


def _unpack(release: Release, file: IO[bytes], programs: Sequence[str], target: Path) -> None:
    def keep(program: str, content: IO[bytes]) -> None:
        with (target / program).open("wb") as output:
            shutil.copyfileobj(content, output)
        (target / program).chmod(0o755)

    target.mkdir()
    if release.folder is None:
        keep(programs[0], file)
        return
    wanted = {Path(release.folder, program): program for program in programs}
    with gzip.open(file) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in archive:
            if Path(member.name) in wanted and member.isfile() and (content := archive.extractfile(member)):
                keep(wanted.pop(Path(member.name)), content)
        stream.read()  # gzip checks its own sum only at the end
    if wanted:
        raise SandboxError(f"{release.asset} lacks {', '.join(map(str, wanted))}")
