"""`make up` and `make down`, with the dev stack's files and an empty program."""

import secrets
import shutil
import subprocess
import sys

import pytest

from sandbox import REPOSITORY, janitor


@pytest.fixture
def checkout(tmp_path):
    for name in ("Pulumi.yaml", "Pulumi.dev.yaml"):
        shutil.copy(REPOSITORY / name, tmp_path)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    return tmp_path


@pytest.fixture
def token():
    return secrets.token_hex(8)


@pytest.fixture
def make(checkout, scope, token):
    def run(action, program=""):
        (checkout / "__main__.py").write_text(program)
        command = [sys.executable, "-m", "sandbox", "-C", checkout, action]
        env = scope.env({janitor.marker(token): "1"})
        return subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)

    return run


def test_the_sandbox_stays_through_a_mistake_until_down(make, checkout, token):
    first = make("up")
    assert first.returncode == 0, first.stdout + first.stderr
    assert "source .sandbox/env" in first.stdout
    assert (checkout / "Pulumi.dev.yaml").read_text() == (REPOSITORY / "Pulumi.dev.yaml").read_text()
    servers = janitor.members(token)

    second = make("up", "raise SystemExit(1)")
    assert second.returncode != 0
    assert "still running" in second.stderr
    assert set(servers) <= set(janitor.members(token))
    shell = ". .sandbox/env && kubectl --context eventstack-sandbox get nodes"
    assert "Ready" in subprocess.check_output(["sh", "-c", shell], cwd=checkout, text=True)

    assert make("down").returncode == 0
    assert (janitor.members(token), (checkout / ".sandbox").exists()) == ([], False)


def test_a_first_up_that_fails_leaves_nothing(make, checkout, token):
    failed = make("up", "raise SystemExit('no such shop')")
    assert failed.returncode != 0
    assert "no such shop" in failed.stdout
    assert (janitor.members(token), (checkout / ".sandbox").exists()) == ([], False)
