"""The project as it stood at the deployed commit."""

from pathlib import Path

from eventstack.model.problems import EventstackError
from eventstack.review.git import REQUIREMENTS, check_out, git


def reason_against(folder: Path, commit: str) -> str | None:
    if git(folder, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}") is None:
        raise EventstackError(
            f"git does not know the deployed commit {commit} here. Run this in a clone with the whole history, which "
            "`git fetch --unshallow` gets. If the commit was never pushed, deploy one that is."
        )
    # Its code runs with the right to deploy, so it has to be as trusted as the branch.
    if git(folder, "merge-base", "--is-ancestor", commit, "HEAD") is None:
        return f"the deployed commit {commit[:12]} is not on this branch"
    # The packages that are installed here run the old commit, so this would deploy an upgrade of them.
    if changed := git(folder, "diff", "--name-only", commit, "--", *REQUIREMENTS):
        return f"{changed.splitlines()[0]} has changed since the deployed commit {commit[:12]}"
    return None


def check_out_deployed(folder: Path, commit: str, scratch: Path) -> Path:
    """The project's folder in a copy. What git ignores, such as `.venv` or a file with a key, is linked into it."""
    top = Path(git(folder, "rev-parse", "--show-toplevel") or folder)
    tree = check_out(top, commit, scratch)
    ignored = git(top, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory") or ""
    for name in filter(None, ignored.split("\0")):
        if "__pycache__" not in Path(name).parts and not (link := tree / name).exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(top / name)
    if not (copy := tree / folder.resolve().relative_to(top)).is_dir():
        raise EventstackError(f"the deployed commit {commit[:12]} has the project in another folder. Deploy this one.")
    return copy
