"""The package, installed outside the checkout. Its dependencies come from this environment, not from a registry."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
import yaml

from sandbox import REPOSITORY
from tests.stack.planning import POSTGRES, module

OFFLINE = ("--quiet", "--no-deps", "--no-build-isolation", "--no-index")


def call(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the package as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(REPOSITORY / "components", folder / "components", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, folder)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "Package")):
        call("git", *command, cwd=folder)
    return folder


def install(folder, requirement):
    call(sys.executable, "-m", "venv", "--without-pip", folder)
    [packages] = folder.glob("lib/*/site-packages")
    # A plain path does not load that folder's own .pth files, so the checkout stays out of sight.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    call(folder / "bin/python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", requirement)
    assert call(folder / "bin/python", "-Ic", "import eventstack; print(eventstack.__file__)").startswith(str(packages))
    return folder


@pytest.mark.parametrize(("source", "cli"), [("wheel", "3.277"), ("git", "3.125")])
def test_a_new_project_deploys_all_four_components(
    source, cli, repository, tmp_path, project, cluster, unique, start_nats, emqx_url
):
    requirement = f"git+file://{repository}"
    if source == "wheel":
        call(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", tmp_path, repository)
        [requirement] = tmp_path.glob("*.whl")
        assert "eventstack/py.typed" in zipfile.ZipFile(requirement).namelist()
    venv, new = install(tmp_path / "venv", requirement), tmp_path / "eventstack"
    new.mkdir()
    call(venv / "bin/eventstack", "init", cwd=new)
    assert str(repository if source == "git" else requirement) in (new / "requirements.txt").read_text()

    name, url = unique("acme"), start_nats().url
    settings = yaml.safe_load((new / "Pulumi.yaml").read_text())
    settings["runtime"]["options"]["virtualenv"] = str(venv)
    app = module(publishes=True, database={"migrate": {}}, oauthClient={})
    api = {"url": emqx_url, "username": "sandbox", "password": {"config": "emqx"}}
    config = {
        "eventstack:stacks": {name: {"broker": {"url": url}, "postgres": POSTGRES, "modules": {"app": app}}},
        "eventstack:brokers": {"own": {"url": url, "streams": {"readings": {"consumers": {"archiver": {}}}}}},
        "eventstack:emqx": {"edge": {"namespace": name, "selector": {"app": "emqx"}, "api": api}},
        "eventstack:dapr": {"manifests": ["cart.yaml"], "defaultNamespace": name},
    }
    files = {"Pulumi.yaml": yaml.safe_dump(settings), "cart.yaml": CART}
    program = (new / "__main__.py").read_text()
    deployment = project(config, name=settings["name"], program=program, files=files, cli=cli)
    deployment.set_secret("db", "secret")
    deployment.set_secret("emqx", "sandbox")
    deployment.up()
    assert cluster.names("services", name) == ["app", "cart-dapr", "edge"]
    assert list(deployment.outputs()["brokers"]["own"]["consumers"]) == ["readings/archiver"]
    assert "name: cart-dapr" in deployment.run(str(venv / "bin/eventstack"), "render", "--stack", "test").stdout
    assert not deployment.preview().changes
    deployment.destroy()
    assert cluster.get("namespace", name) is None


CART = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: cart}
spec:
  selector: {matchLabels: {app: cart}}
  template:
    metadata:
      labels: {app: cart}
      annotations: {dapr.io/enabled: "true", dapr.io/app-id: cart}
"""


def test_the_mocked_suite_passes_on_the_newest_kubernetes_sdk(tool):
    env = {**os.environ, "PYTHONPATH": str(tool("newest-sdk"))}
    version = call(
        sys.executable, "-c", "from importlib.metadata import version; print(version('pulumi-kubernetes'))", env=env
    )
    assert version.strip() == "4.34.2"
    call(sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("test_mocked.py"), env=env, cwd=REPOSITORY)
