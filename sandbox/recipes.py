"""The ways to fill a package's folder. Each leaves the programs in its `bin`."""

import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sandbox import REPOSITORY, SandboxError
from sandbox.processes import Scope


@dataclass(frozen=True)
class Site:
    """Where a recipe works."""

    scope: Scope
    target: Path
    scratch: Path  # caches that survive an interrupted install, and go after a finished one
    program: Callable[[str], Path]  # installs another program if need be


Recipe = Callable[[Site], None]


def conda(*specs: str, alone: bool = False) -> Recipe:
    """Packages from conda-forge; with `alone`, without their dependencies."""

    def install(site: Site) -> None:
        command = [sys.executable, "-m", "sandbox.conda", str(site.target), str(site.scratch / "conda"), *specs]
        site.scope.run([*command, *(["--alone"] if alone else [])], cwd=REPOSITORY)

    return install


def go_build(site: Site, folder: Path, package: str, output: Path, link: str = "", update: bool = True) -> None:
    caches = {name: os.environ.get(name) or str(site.scratch / name.lower()) for name in ("GOCACHE", "GOMODCACHE")}
    flags = f"-modcacherw -buildvcs=false -mod={'mod' if update else 'readonly'}"
    command: list[str | Path] = [site.program("go"), "build", "-trimpath", "-gcflags=all=-dwarf=false"]
    site.scope.run(
        [*command, "-ldflags", f"-s -w {link}", "-o", output, package],
        cwd=folder,
        env={
            **caches,
            "CGO_ENABLED": "0",
            "GOFLAGS": flags,
            "GOWORK": "off",
            "GOTOOLCHAIN": "auto",  # Pulumi needs a later patch release than some systems and conda-forge have
            "GOTMPDIR": str(site.scope.folder("go-work")),
        },
    )


def go(program: str, package: str, *directives: str, link: str = "", main: str = "") -> Recipe:
    """Builds `package` in a module of our own, whose go.mod holds `directives` and whose source is `main`."""

    def install(site: Site) -> None:
        folder = site.scope.folder(site.target.name)
        (folder / "go.mod").write_text("\n".join(["module sandbox", "go 1.26", *directives, ""]))
        if main:
            (folder / "main.go").write_text(main)
        go_build(site, folder, package, site.target / "bin" / program, link)

    return install


def pip(folder: str, requirement: str) -> Recipe:
    """A Python package without its dependencies, in a folder to put on PYTHONPATH."""

    def install(site: Site) -> None:
        target = f"--target={site.target / 'bin' / folder}"
        site.scope.run([sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", target, requirement])

    return install


def debian(packages: Sequence[str]) -> Recipe:
    """Unpacks the system's own packages, with any library that it lacks, and leaves the system untouched."""

    def install(site: Site) -> None:
        if not shutil.which("apt-get"):
            raise SandboxError(f"{', '.join(packages)} come from Debian's packages, and this system has no apt-get.")
        lists, cache = site.scope.folder("apt/lists/partial").parent, site.scope.folder("apt/archives/partial").parent
        options = [f"Dir::State::Lists={lists}", f"Dir::Cache={cache.parent}", f"Dir::Cache::Archives={cache}"]
        apt = ["apt-get", "--yes", *(f"-o{option}" for option in [*options, "Debug::NoLocking=1"])]
        # An unrelated source may be broken. If one that we need is, the download says so.
        with contextlib.suppress(SandboxError):
            site.scope.run([*apt, "update"])
        site.scope.run([*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages])
        for archive in cache.glob("*.deb"):
            site.scope.run(["dpkg", "--extract", archive, site.target])

    return install
