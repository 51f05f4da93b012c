"""The environments that a command's `--stack` and `--config` name."""

import os
from pathlib import Path
from typing import NamedTuple

from eventstack.model.problems import EventstackError, choose_from
from eventstack.program.project import STACK_FILE, Project, find_project


class Target(NamedTuple):
    project: Project
    environment: str
    file: Path


def find_targets(stack: str | None, config: str | None) -> list[Target]:
    """What `--stack` and `--config` name. With neither, all of the project's environments."""
    name = stack and stack.rpartition("/")[2]
    if config is not None:
        file = Path(os.path.abspath(config))  # noqa: PTH100 - a link to a shared file keeps its own name
        project = find_project(file.parent) or find_project(Path.cwd()) or Project(file.parent)
        named = STACK_FILE.fullmatch(file.name)
        return [Target(project, name or (named[1] if named else "dev"), file)]
    if (found := find_project(Path.cwd())) is None:
        raise EventstackError(
            "there is no Pulumi.yaml in this folder or above it. Go to the project, pass `--config FILE`, or make a "
            "project with `eventstack init`."
        )
    files = found.config_files()
    if name and name not in files:
        guess = choose_from(name, files) if files else "Write it, or pass `--config FILE`."
        raise EventstackError(f"the project in {found.folder} has no Pulumi.{name}.yaml. {guess}")
    if not files:
        raise EventstackError(f"{found.folder} has no Pulumi.<stack>.yaml. Write one, or pass `--config FILE`.")
    return [Target(found, each, file) for each, file in files.items() if not name or each == name]


def find_target(stack: str | None, config: str | None) -> Target:
    first, *others = targets = find_targets(stack, config)
    if others:
        names = ", ".join(target.environment for target in targets)
        raise EventstackError(f"the project has several environments: {names}. Choose one with `--stack NAME`.")
    return first
