"""The ways to fill a package's folder. Each leaves the programs in its `bin`."""

import contextlib
import os
import shutil
import ssl
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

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


def maven(*artifacts: str) -> Recipe:
    """Copies the jars of each GROUP:NAME:VERSION and of its dependencies into the folder `bin/jars`."""

    def install(site: Site) -> None:
        entry = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
        folder = site.scope.folder(site.target.name)
        (folder / "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>sandbox</groupId><artifactId>jars</artifactId>"
            f"<version>1</version><dependencies>{''.join(entry.format(*each.split(':')) for each in artifacts)}"
            "</dependencies></project>"
        )
        options = [f"-Dmaven.repo.local={site.scratch / 'maven'}", f"-DoutputDirectory={site.target / 'bin' / 'jars'}"]
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        env = {
            "JAVA_HOME": str(site.program("java").resolve().parents[1]),
            "MAVEN_OPTS": f"-XX:TieredStopAtLevel=1 -Djavax.net.ssl.trustStore={_system_trust_store(folder)}",
        }
        site.scope.run([site.program("mvn"), "--batch-mode", "--strict-checksums", *options, goal], folder, env)

    return install


def _system_trust_store(folder: Path) -> Path:
    """Java brings its own authorities, which lack those of a company's proxy. The other installers use the system's."""
    system = ssl.create_default_context()
    pairs = zip(system.get_ca_certs(), system.get_ca_certs(binary_form=True), strict=True)
    # `cryptography` objects to the few old authorities whose serial number is zero.
    trusted = [x509.load_der_x509_certificate(der) for fields, der in pairs if fields["serialNumber"] != "00"]
    entries = [pkcs12.PKCS12Certificate(certificate, b"%d" % index) for index, certificate in enumerate(trusted)]
    (folder / "trusted.p12").write_bytes(pkcs12.serialize_java_truststore(entries, NoEncryption()))
    return folder / "trusted.p12"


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
