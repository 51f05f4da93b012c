"""Checks the git repository, and copies a deployed commit into a folder where Pulumi can run it.

The user's working tree and virtual environment stay as they are.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from eventstack.model.differences import dig
from eventstack.model.problems import EventstackError, listed
from eventstack.program.project import Project, find_project
from eventstack.review.git import check_out, git


def clean_commit(folder: Path) -> str:
    """Returns the commit that is checked out. It raises if a release of that could not be recorded or taken back."""
    if (commit := git(folder, "rev-parse", "--verify", "HEAD")) is None:
        raise EventstackError(f"{folder} is in no git commit, so nothing was changed. Commit it, or use `pulumi up`.")
    if git(folder, "rev-parse", "--is-shallow-repository") == "true":
        raise EventstackError(
            "this is a shallow clone, which lacks the commits to go back to, so nothing was changed. Run "
            "`git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`."
        )
    if changed := git(folder, "status", "--porcelain", "--untracked-files=normal"):
        files = listed([line.split(maxsplit=1)[1] for line in changed.splitlines()])
        raise EventstackError(f"there are uncommitted changes, so nothing was changed. Commit or remove them: {files}")
    return commit


def why_not_runnable(folder: Path, commit: str, *, must_be_on_branch: bool) -> str | None:
    """Its code runs with the right to deploy. So where nobody is asked, it has to be as trusted as the branch."""
    if git(folder, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}") is None:
        return (
            f"git does not know the deployed commit {commit} here. Run this in a clone with the whole history, which "
            "`git fetch --unshallow` gets. If the commit was never pushed, deploy one that is"
        )
    if must_be_on_branch and not includes(folder, "HEAD", commit):
        return f"the deployed commit {commit[:12]} is not on this branch"
    return None


def includes(folder: Path, commit: str, earlier: str) -> bool:
    return git(folder, "merge-base", "--is-ancestor", earlier, commit) is not None


def check_out_deployed(project: Project, commit: str, scratch: Path) -> tuple[Path, dict[str, str]]:
    """Returns the project's folder in the copy, and the variables that Pulumi needs there.

    What git ignores, such as `.venv` or a key file, is linked into it.
    """
    top = Path(git(project.folder, "rev-parse", "--show-toplevel") or project.folder)
    tree = check_out(top, commit, scratch)
    if not (folder := tree / project.folder.resolve().relative_to(top)).is_dir():
        raise EventstackError(f"the deployed commit {commit[:12]} has the project in another folder. Deploy this one.")
    copy = find_project(folder) or Project(folder)
    toolchain = _toolchain_of(copy, project.program_folder)
    ignored = git(top, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory") or ""
    for name in map(Path, filter(None, ignored.split("\0"))):
        is_environment = any((top / each / "pyvenv.cfg").exists() for each in (name, *name.parents[:-1]))
        if not ("__pycache__" in name.parts or (tree / name).exists() or (is_environment and toolchain == "uv")):
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            _link(tree / name, top / name)
    if toolchain == "poetry":  # It names an environment after the project's path, unless one is active.
        return folder, {"VIRTUAL_ENV": _run(["poetry", "env", "info", "--path"], project.program_folder, {})}
    return folder, _own_uv_environment(copy, tree) if toolchain == "uv" else {}


def _link(link: Path, target: Path) -> None:
    try:
        link.symlink_to(target, target.is_dir())
    except OSError:  # On Windows it needs a privilege, and a junction needs none.
        if not target.is_dir():
            shutil.copy2(target, link)
        elif sys.platform == "win32":
            import _winapi

            _winapi.CreateJunction(str(target), str(link))
        else:
            shutil.copytree(target, link)


def _option(project: Project, key: str) -> str:
    return str(dig(project.document and project.document.data, "runtime", "options", key) or "")


def _toolchain_of(project: Project, program_folder: Path) -> str | None:
    """Unless Pulumi.yaml names one, Pulumi goes by the lock file."""
    folders = (program_folder, *program_folder.parents)
    locked = (name for name in ("uv", "poetry") if any((each / f"{name}.lock").exists() for each in folders))
    return _option(project, "toolchain") or next(locked, None)


def _own_uv_environment(copy: Project, tree: Path) -> dict[str, str]:
    """Pulumi runs `uv sync` before the program, which would point the user's environment at this passing copy."""
    environment = ".venv"
    if named := _option(copy, "virtualenv"):
        environment = str(copy.folder / named)
        if not Path(environment).resolve().is_relative_to(tree):
            raise EventstackError(
                f"uv would rewrite the environment {named} for a copy of the deployed commit. In Pulumi.yaml, remove "
                "`virtualenv` or name a folder of the project, and deploy that."
            )
    _run(["uv", "sync"], copy.program_folder, {"UV_PROJECT_ENVIRONMENT": environment})
    return {"UV_PROJECT_ENVIRONMENT": environment}


def _run(command: Sequence[str], folder: Path, variables: Mapping[str, str]) -> str:
    if (program := shutil.which(command[0])) is None:
        raise EventstackError(f"the project uses {command[0]}, and there is no `{command[0]}` on PATH. Install it.")
    ended = subprocess.run(
        [program, *command[1:]],
        cwd=folder,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        check=False,
    )
    if ended.returncode:
        cause = ended.stderr.strip() or "Run `pulumi install` first."
        raise EventstackError(f"`{' '.join(command)}` failed, so the deployed commit cannot be run. {cause}")
    return ended.stdout.strip()
