"""Follows docs/tutorial.md: makes its edits, runs its commands, and compares what they print with the page."""

import re
import shutil
import subprocess
import sys

from sandbox import REPOSITORY
from tests.support.pages import code_blocks, commands, is_shown_by

TUTORIAL = REPOSITORY / "docs" / "tutorial.md"
FILES = {"yaml": "Pulumi.dev.yaml", "diff": "Pulumi.dev.yaml", "python": "publish.py"}


def patched(text, diff):
    lines = diff.splitlines(keepends=True)
    before, after = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    assert text.count(before) == 1, f"the file does not have these lines once:\n{before}\nIt is:\n{text}"
    return text.replace(before, after)


def test_the_tutorial_can_be_followed(project, start_nats):
    # The fixtures stand in for `make up`, and this project's folder for the clone.
    clone = project(env={"NATS_URL": start_nats().url})
    (clone.directory / ".venv").symlink_to(sys.prefix)
    (clone.directory / ".sandbox" / "tutorial").mkdir(parents=True)
    shutil.copy(clone.directory / "pip.py", clone.directory / ".sandbox" / "tutorial")
    [start, *blocks] = code_blocks(TUTORIAL)
    assert start.text == "make up\nsource .sandbox/env\n"

    folder, failures = clone.directory, []
    for block in blocks:
        if block.language != "console":
            file = folder / FILES[block.language]
            file.write_text(patched(file.read_text(), block.text) if block.language == "diff" else block.text)
            continue
        for command, shown in commands(block.text):
            if command.startswith("cd "):
                folder /= command.removeprefix("cd ")
                continue
            done = subprocess.run(
                command,
                shell=True,
                cwd=folder,
                env=clone.env,
                text=True,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            printed = re.sub(r"\x1b\[[\d;]*m", "", done.stdout)
            assert is_shown_by(printed, shown), f"`{command}` near line {block.line} printed:\n{printed}"
            if done.returncode:
                failures.append(command)
    # A review that finds a change, and a status that finds a problem, exit with 2.
    assert failures == ["eventstack review --format terminal", "eventstack status --max-lag 1s", "pulumi up --yes"]


def test_the_readme_shows_only_output_that_the_tutorial_has():
    def shown_in(page):
        return [pair for block in code_blocks(page) if block.language == "console" for pair in commands(block.text)]

    readme, tutorial = shown_in(REPOSITORY / "README.md"), dict(shown_in(TUTORIAL))
    assert readme
    assert [command for command, shown in readme if not is_shown_by(tutorial[command], shown)] == []
