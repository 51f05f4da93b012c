"""The copy of the deployed commit that a repair runs. Scripts stand in for Poetry and uv."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from eventstack.model.problems import EventstackError
from eventstack.program.project import find_project
from eventstack.release.checkout import check_out_deployed


@pytest.fixture
def copied(folder, write, monkeypatch, tmp_path_factory):
    def copy(lock, **options):
        write("Pulumi.yaml", json.dumps({"name": "p", "runtime": {"name": "python", "options": options}}))
        for name, text in {
            lock: "",
            ".gitignore": ".venv\nkeys/\n*.pem\n",
            ".venv/pyvenv.cfg": "",
            "keys/a": "a",
        }.items():
            write(name, text)
        write("b.pem", "b")
        write("bin/poetry", '#!/bin/sh\necho "/envs/of$PWD"\n').chmod(0o755)
        write(
            "bin/uv", '#!/bin/sh\nmkdir -p "$UV_PROJECT_ENVIRONMENT"; touch "$UV_PROJECT_ENVIRONMENT/synced"\n'
        ).chmod(0o755)
        monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
        for arguments in (("init",), ("add", "."), ("commit", "--message=First")):
            subprocess.run(
                ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", *arguments],
                check=True,
                capture_output=True,
            )
        return check_out_deployed(find_project(folder), "HEAD", tmp_path_factory.mktemp("scratch"))

    return copy


def test_poetry_gets_the_environment_of_the_projects_own_folder(copied, folder):
    assert copied("poetry.lock")[1] == {"VIRTUAL_ENV": f"/envs/of{folder}"}


@pytest.mark.parametrize("options", [{}, {"toolchain": "uv", "virtualenv": ".venv"}])
def test_uv_syncs_an_environment_of_the_copys_own(copied, folder, options):
    copy, _ = copied("uv.lock", **options)
    assert [(each / ".venv/synced").exists() for each in (copy, folder)] == [True, False]
    assert (copy / "keys/a").read_text() == "a"


def test_an_environment_that_uv_would_share_with_the_user_is_refused(copied, folder):
    with pytest.raises(EventstackError, match="remove `virtualenv`"):
        copied("uv.lock", virtualenv=str(folder / ".venv"))


def test_ignored_files_arrive_without_the_right_to_make_links(copied, monkeypatch):
    def refuse(*_):
        raise OSError("a required privilege is not held")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    copy, _ = copied("requirements.txt")
    assert [(copy / name).read_text() for name in ("keys/a", "b.pem")] == ["a", "b"]
