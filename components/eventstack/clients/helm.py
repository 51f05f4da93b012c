"""Runs Helm to download and render charts. Values reach it on its standard input, and logins in a passing file."""

import base64
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import yaml

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.model.documents import read_documents
from eventstack.model.kubernetes.manifests import Manifest, identify
from eventstack.model.masking import mask
from eventstack.model.problems import EventstackError

_TIMEOUT_SECONDS = 300
_DISCOVERY = ",".join(
    f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList" for version in ("v2", "v2beta1")
)
# Helm reads values as YAML, which folds or refuses these characters unless they are escaped.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_SOURCE_FILE = re.compile(r"(^|/)(templates/.*|values\.yaml|Chart\.yaml)$")


class HelmError(EventstackError):
    """Helm ran and failed. The message is its own, so it may repeat a value."""


class Login(NamedTuple):
    username: str
    password: str


@dataclass(frozen=True)
class Capabilities:
    """What Helm is told of a cluster that it does not ask itself."""

    kube_version: str | None = None
    api_versions: frozenset[str] = frozenset()

    @classmethod
    def of(cls, cluster: Cluster) -> "Capabilities":
        found = set()
        for root in ("/api", "/apis"):
            for group in cluster.request("GET", root, headers={"accept": _DISCOVERY})["items"]:
                for version in group["versions"]:
                    name = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                    kinds = (each["responseKind"]["kind"] for each in version.get("resources") or ())
                    found |= {name, *(f"{name}/{kind}" for kind in kinds)}
        return cls(cluster.request("GET", "/version")["gitVersion"], frozenset(found))


@dataclass(frozen=True)
class Chart:
    path: Path
    sources: Mapping[str, str] = field(repr=False)
    """The text of its templates, values and Chart.yaml by their paths, and that of its subcharts."""

    @classmethod
    def open(cls, path: Path) -> "Chart":
        try:
            if path.is_file():
                files = [(name.partition("/")[2], content) for name, content in _unpacked(path.read_bytes())]
            else:
                found = (Path(top, name) for top, _, names in os.walk(path, followlinks=True) for name in names)
                files = [(each.relative_to(path).as_posix(), each.read_bytes()) for each in found]
            return cls(path, dict(_sources_in(files)))
        except (OSError, tarfile.TarError, EOFError) as error:
            raise EventstackError(f"cannot read it as a chart: {error}. Name a chart's folder or archive") from None

    @property
    def metadata(self) -> dict[str, str]:
        """Ask only once Helm has accepted the chart."""
        found: dict[str, str] = yaml.load(self.sources["Chart.yaml"], yaml.CBaseLoader)
        return found

    def render(
        self, release: str, namespace: str, values: Any, against: Cluster | Capabilities, *options: str, zone: str = ""
    ) -> str:
        """Given a cluster, Helm reads from it for `lookup` and the capabilities. `zone` is the time zone of `now`."""
        arguments = ["template", release, str(self.path), f"--namespace={namespace}", "--values=-", *options]
        arguments += ["--include-crds", "--skip-tests"]
        text = _UNSAFE_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(values, ensure_ascii=False))
        with tempfile.TemporaryDirectory() as scratch:
            kubeconfig = Path(scratch, "kubeconfig")
            if isinstance(against, Capabilities):
                arguments += [f"--api-versions={each}" for each in sorted(against.api_versions)]
                arguments += [f"--kube-version={against.kube_version}"] if against.kube_version else []
            else:
                kubeconfig.write_text(json.dumps(against.kubeconfig))
                arguments += ["--dry-run=server", "--take-ownership", "--disable-openapi-validation"]
            variables = {"KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": scratch, "HELM_DRIVER": "secret"}
            return _helm(arguments, text, variables | ({"TZ": zone} if zone else {}))


def _unpacked(archive: bytes) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        yield from ((each.name, file.read()) for each in tar if each.isfile() and (file := tar.extractfile(each)))


def _sources_in(files: Sequence[tuple[str, bytes]]) -> Iterator[tuple[str, str]]:
    for name, content in files:
        if re.search(r"(^|/)charts/[^/]+\.tgz$", name):
            folder = name.rpartition("/")[0]
            yield from _sources_in([(f"{folder}/{inner}", text) for inner, text in _unpacked(content)])
        elif _SOURCE_FILE.search(name):
            yield name, content.decode(errors="replace")


def cached_archive(repo: str | None, chart: str, version: str) -> Path:
    """Returns where a download is kept. A published version does not change, so it is fetched only once."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    name = hashlib.sha256(json.dumps([repo, chart, version]).encode()).hexdigest()[:32]
    return Path(os.environ.get("EVENTSTACK_CACHE") or Path(home, "eventstack"), "charts", f"{name}.tgz").absolute()


def download(repo: str | None, chart: str, version: str, login: Login | None = None, plain_http: bool = False) -> Path:
    """Without `login`, those of `helm repo add` and `helm registry login` count."""
    if (archive := cached_archive(repo, chart, version)).exists():
        return archive
    try:
        archive.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=archive.parent) as arrivals, tempfile.TemporaryDirectory() as private:
            source = _source_arguments(repo, chart, login, Path(private))
            options = [f"--version={version}", f"--destination={arrivals}", *(["--plain-http"] if plain_http else [])]
            _helm(["pull", *source, *options], variables={"HELM_CACHE_HOME": private})
            next(Path(arrivals).iterdir()).replace(archive)
    except OSError as error:
        raise EventstackError(f"cannot write to {archive.parent}: {error.strerror}. Set EVENTSTACK_CACHE") from None
    except HelmError as error:
        cause = mask(str(error), [login.password] if login else [])
        fix = "Check the URL, the name, the version and the login"
        raise EventstackError(f"cannot download {chart} {version}: {cause}. {fix}") from None
    return archive


def _source_arguments(repo: str | None, chart: str, login: Login | None, private: Path) -> list[str]:
    logins = private / "logins.json"
    if repo is None or repo.startswith("oci://"):
        url = f"{repo.rstrip('/')}/{chart}" if repo else chart
        if login is None:
            return [url]
        token = base64.b64encode(":".join(login).encode()).decode()
        logins.write_text(json.dumps({"auths": {urlsplit(url).netloc: {"auth": token}}}))
        return [url, f"--registry-config={logins}"]
    options = [f"--repository-cache={private}"]
    if login:
        logins.write_text(json.dumps({"repositories": [{"name": "repository", "url": repo, **login._asdict()}]}))
        options.append(f"--repository-config={logins}")
    known = json.loads(_helm(["repo", "list", "--output=json", *options]) or "[]") or ()
    if (name := next((each["name"] for each in known if each["url"].rstrip("/") == repo.rstrip("/")), None)) is None:
        return [chart, f"--repo={repo}", *options]
    _helm(["repo", "update", name, *options])
    return [f"{name}/{chart}", *options]


def with_dependencies(folder: Path, scratch: Path, _above: tuple[Path, ...] = ()) -> Path:
    """Returns the folder, or a copy with the dependencies that it lacks, since git usually ignores their archives."""

    def listed_in(name: str) -> list[dict[str, Any]]:
        documents = read_documents(folder / name, as_written=True) if (folder / name).is_file() else []
        found = documents[0].data.get("dependencies") if documents and isinstance(documents[0].data, dict) else None
        return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []

    present = Chart.open(folder).sources
    locked = {each.get("name"): each.get("version") for each in listed_in("Chart.lock")}
    missing = {
        each.get("name"): each
        for each in listed_in("Chart.yaml")
        if each.get("repository") and f"charts/{each.get('name')}/Chart.yaml" not in present
    }
    if not missing:
        return folder
    if folder.resolve() in _above:
        raise EventstackError(f"the chart {folder.name} depends on itself. Remove that from its Chart.yaml")
    copy = Path(shutil.copytree(folder, Path(tempfile.mkdtemp(dir=scratch), "chart")))
    (copy / "charts").mkdir(exist_ok=True)
    for index, (name, dependency) in enumerate(missing.items()):
        repo, target = str(dependency["repository"]), copy / "charts" / f"dependency-{index}"
        versions = (str(each) for each in (dependency.get("version"), locked.get(name)))
        exact = next((each for each in versions if re.fullmatch(r"v?\d+\.\d+\.\d+\S*", each)), None)
        if repo.startswith("file://") and (source := folder / repo.removeprefix("file://")).is_dir():
            shutil.copytree(with_dependencies(source, scratch, (*_above, folder.resolve())), target)
        elif exact and re.match("(https?|oci)://", repo) and re.fullmatch(r"\w[-.\w]*", str(name)):
            shutil.copy(download(repo, str(name), exact), target.with_suffix(".tgz"))
        else:
            raise EventstackError(
                f"its dependency `{name}` is not in its folder `charts`, and has no URL with an exact version. "
                "Run `helm dependency update` there, and commit Chart.lock"
            )
    return copy


def _helm(arguments: Sequence[str], stdin: str = "", variables: Mapping[str, str] | None = None) -> str:
    if (program := shutil.which("helm")) is None:
        raise EventstackError("there is no `helm` on PATH to render it. Install Helm 3.17 or later")
    # These would make it print values, or ask another cluster than ours.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("HELM_DEBUG", "HELM_KUBE"))}
    try:
        ended = subprocess.run(
            [program, *arguments],
            input=stdin.encode(),
            env={**inherited, **(variables or {})},
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise HelmError(f"Helm did not end within {_TIMEOUT_SECONDS} s") from None
    except UnicodeEncodeError:
        raise EventstackError("one of its values is binary, and Helm takes only text. Encode it as base64") from None
    if ended.returncode:
        before, _, after = ended.stderr.decode(errors="replace").partition("Error: ")
        # Only its output says why a repository could not be read.
        why = (
            re.findall(r"^\t(.*)", ended.stdout.decode(errors="replace"), re.MULTILINE)
            if arguments[0] == "repo"
            else []
        )
        raise HelmError(("; ".join(why) or after or before).partition("\nUse --debug")[0].strip().rstrip("."))
    return ended.stdout.decode(errors="replace")


def read_record(record: Manifest) -> Manifest:
    """Decodes the Secret or ConfigMap in which Helm keeps one revision of a release."""
    try:
        stored = base64.b64decode(record["data"]["release"])
        stored = base64.b64decode(stored) if record["kind"] == "Secret" else stored
        content: Manifest = json.loads(gzip.decompress(stored))
    except (KeyError, ValueError, OSError, EOFError):
        raise EventstackError(
            f"{identify(record)} is labelled as a record of Helm, but cannot be read as one. Repair or delete it"
        ) from None
    return content
