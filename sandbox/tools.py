"""Finds the catalog's programs, and installs the missing ones into the user's cache folder."""

import contextlib
import fcntl
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from multiprocessing.pool import ThreadPool
from pathlib import Path

from sandbox import SandboxError, catalog, releases
from sandbox.catalog import Package
from sandbox.processes import Scope
from sandbox.recipes import Site
from sandbox.releases import Release

_COMPLETE = ".complete"  # written last, so a folder without it is an interrupted install


def cache() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "eventstack")
    return Path(os.environ.get("EVENTSTACK_CACHE") or default).absolute()


def folder(package: Package) -> Path:
    return cache() / f"{package.name}-{package.version}"


def say(message: str) -> None:
    print(f"sandbox: {message}\n", end="", file=sys.stderr, flush=True)  # in one piece, since threads share it


def _package_of(name: str) -> Package:
    known = {program + package.suffix: package for package in catalog.PACKAGES for program in package.programs}
    if name not in known:
        raise SandboxError(f"There is no program called {name!r}. Choose from: {', '.join(sorted(known))}.")
    return known[name]


def find(name: str) -> Path | None:
    package = _package_of(name)
    program = name.removesuffix(package.suffix)
    if (folder(package) / _COMPLETE).exists():
        return folder(package) / "bin" / program
    return _on_path(package, os.environ.get("PATH", "")).get(program)


def path(name: str) -> Path:
    if found := find(name):
        return found
    raise SandboxError(f"{name} is not installed. Run `make tools`, or `python -m sandbox install {name}`.")


@functools.cache
def _on_path(package: Package, search: str) -> dict[str, Path]:
    """The package's programs, if all are on PATH in a version that suits."""
    found = {name: Path(file).absolute() for name in package.programs if (file := shutil.which(name, path=search))}
    if not package.version_argument or len(found) < len(package.programs):
        return {}
    try:
        command = [str(found[package.programs[0]]), package.version_argument]
        env = {**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"}
        answer = subprocess.run(command, env=env, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    has, wants = _release(answer), _release(package.version)
    return found if has == wants or (package.later_suits and has > wants) else {}


def _release(text: str) -> tuple[int, ...]:
    match = re.search(r"(\d+)\.(\d+)", text)
    return tuple(map(int, match.groups())) if match else ()


def install(names: Iterable[str] = (), packages: Iterable[Package] = ()) -> None:
    """Installs what is missing of the named programs, and of `packages` that are not in the catalog."""
    missing = [_package_of(name) for name in names if not find(name)]
    missing += [package for package in packages if not (folder(package) / _COMPLETE).exists()]
    if not missing:
        return
    scratch = cache() / "scratch"
    # Unlike an executor's, this pool's threads do not hold up an exit on Ctrl-C.
    with _install_lock(), Scope() as scope, ThreadPool(len(missing)) as pool:
        say(f"Installing into {cache()}")
        missing = [package for package in dict.fromkeys(missing) if not (folder(package) / _COMPLETE).exists()]
        downloads = {each: pool.apply_async(_download, (each, each.release)) for each in missing if each.release}
        for package in missing:
            if package not in downloads:
                _install(package, scope, scratch)
        if to_build := [package for package, download in downloads.items() if not download.get()]:
            say(f"Building the rest from source. That keeps up to 11 GB in {scratch}, until the last build is done")
        for package in to_build:
            _install(package, scope, scratch)
        if scratch.exists():
            for parent, _, _ in os.walk(scratch):
                Path(parent).chmod(0o700)  # Go makes a downloaded toolchain read-only
            shutil.rmtree(scratch)


@contextlib.contextmanager
def _install_lock() -> Iterator[None]:
    try:
        cache().mkdir(parents=True, exist_ok=True)
        lock = (cache() / "lock").open("w")
    except OSError as error:
        raise SandboxError(f"Cannot write to {cache()}: {error.strerror}. Set EVENTSTACK_CACHE to a folder.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("Waiting for another install to finish")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _emptied(package: Package) -> Path:
    shutil.rmtree(folder(package), ignore_errors=True)
    folder(package).mkdir()
    return folder(package)


def _download(package: Package, release: Release) -> bool:
    def report(message: str) -> None:
        say(f"{package.name} {package.version}: {message}")

    target = _emptied(package)
    report(f"downloading {release.asset}")
    try:
        releases.download(release, package.programs, target / "bin", report)
    except SandboxError as error:
        report(f"not downloaded: {error}")
        shutil.rmtree(target)
        return False
    (target / _COMPLETE).touch()
    return True


def _install(package: Package, scope: Scope, scratch: Path) -> None:
    def program(name: str) -> Path:
        if not find(name):
            _install(_package_of(name), scope, scratch)
        return path(name)

    target = folder(package)
    if (target / _COMPLETE).exists():
        return
    say(f"Installing {package.name} {package.version}" + (f" (about {package.duration})" if package.duration else ""))
    package.recipe(Site(scope, _emptied(package), scratch, program))
    (target / _COMPLETE).touch()
