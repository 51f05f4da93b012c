"""Finding and installing programs."""

import os
import subprocess
import sys
import tomllib

import pytest

from sandbox import REPOSITORY, SandboxError, catalog, tools
from sandbox.catalog import Package
from tests.support import wait_until
from tests.support.runner import command_line

SLOW_INSTALL = """
from sandbox import catalog, tools

def recipe(site):
    site.scope.run(["sh", "-c", "echo $$ >../builder; mv ../builder half-made; exec sleep 600"], site.target)

tools.install(packages=[catalog.Package("demo", "1.2.3", ("demo",), recipe)])
"""


def write_program(folder, version):
    folder.mkdir(parents=True)
    (folder / "demo").write_text(f"#!/bin/sh\necho demo version v{version}\n")
    (folder / "demo").chmod(0o755)


def offer_demo(monkeypatch, **options):
    def recipe(site):
        (site.scratch / "build-cache").mkdir(parents=True)
        site.scratch.chmod(0o555)
        write_program(site.target / "bin", "1.2.3")

    monkeypatch.setattr(catalog, "PACKAGES", (Package("demo", "1.2.3", ("demo",), recipe, **options),))


def test_an_interrupted_install_is_not_trusted_and_is_done_again(cache, monkeypatch, capsys):
    offer_demo(monkeypatch)
    leftover = cache / "demo-1.2.3" / "half-made"
    with subprocess.Popen([sys.executable, "-c", SLOW_INSTALL], cwd=REPOSITORY) as installer:
        wait_until(leftover.exists)
        installer.kill()
    wait_until(lambda: not command_line(leftover.read_text().strip()), "the build to end with its installer")
    with pytest.raises(SandboxError, match="demo is not installed"):
        tools.path("demo")

    tools.install(["demo"])
    assert "Installing demo 1.2.3" in capsys.readouterr().err
    assert tools.path("demo").is_file()
    assert not leftover.exists()
    assert not (cache / "scratch").exists()

    tools.install(["demo"])
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("version", "later_suits", "used"),
    [("1.2.0", False, True), ("1.10.0", False, False), ("1.10.0", True, True), ("1.1.9", True, False)],
)
def test_a_program_on_path_is_used_if_it_suits(cache, tmp_path, monkeypatch, version, later_suits, used):
    offer_demo(monkeypatch, later_suits=later_suits)
    write_program(tmp_path / "own", version)
    monkeypatch.setenv("PATH", str(tmp_path / "own"))
    tools.install(["demo"])
    assert tools.path("demo").parent == (tmp_path / "own" if used else cache / "demo-1.2.3" / "bin")


def test_the_sdk_is_pinned_to_the_plugin():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    files = [REPOSITORY / "requirements.txt", *REPOSITORY.glob("examples/*/requirements.txt")]
    for requirements in (
        project["optional-dependencies"]["sandbox"],
        *(file.read_text().splitlines() for file in files),
    ):
        assert f"pulumi-kubernetes=={catalog.PASSED_PLUGIN}" in requirements


def test_one_setting_chooses_the_plugin_and_keeps_the_one_that_old_states_name(tmp_path, tool):
    def pulumi_home(setting):
        code = "import sys, pathlib, sandbox.environment as e; e.pulumi_variables(pathlib.Path(sys.argv[1]))"
        env = {**os.environ, "EVENTSTACK_PLUGIN": setting, "PYTHONPATH": str(tool("newest-sdk"))}
        command = [sys.executable, "-c", code, tmp_path]
        return subprocess.run(command, env=env, cwd=REPOSITORY, capture_output=True, text=True).stderr

    assert "asks for plugin 4.34.2, not 4.32.0. Run `make venv`" in pulumi_home("4.32.0")
    assert "not a file's absolute path" in pulumi_home(f"4.34.2:{tmp_path}/own")
    (tmp_path / "own").touch()
    assert not pulumi_home(f"4.34.2:{tmp_path}/own")
    linked = {link.parent.name: link.readlink() for link in tmp_path.glob("pulumi-home/plugins/*/*")}
    assert linked.keys() == {"resource-kubernetes-v4.25.0", "resource-kubernetes-v4.34.2"}
    assert linked["resource-kubernetes-v4.34.2"] == tmp_path / "own"
