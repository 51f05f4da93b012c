"""`eventstack repair`."""

import argparse
import os
import sys
from typing import Any

from eventstack.cli.arguments import add_command


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "repair",
        run,
        "Undoes drift, from the commit that was last deployed.",
        "It also follows new EMQX listeners and Dapr workloads. If `up` would do anything else, it does nothing. It "
        "exits with 0 if all is in order now, 1 for a failure, 2 if a deploy has to come first, and 3 if the repair "
        "would be destructive.",
        "eventstack repair --stack prod --dry-run",
        "eventstack repair --stack prod --commit-env GIT_SHA    # with `version: {env: GIT_SHA}`",
    )
    parser.add_argument("-s", "--stack", metavar="NAME", help="the Pulumi stack; by default the project's only one")
    parser.add_argument(
        "--commit-env", metavar="NAME", action="append", default=[], help="a variable to set to the deployed commit"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="only say what would be repaired, and exit with 2 if any"
    )


def run(args: argparse.Namespace) -> int:
    from pathlib import Path

    from eventstack.cli.project import find_target
    from eventstack.program.project import find_project
    from eventstack.release.steps import repair
    from eventstack.review.layout import printable
    from eventstack.review.markdown import text, to_markdown
    from eventstack.review.terminal import to_terminal

    project, stack = find_project(Path.cwd()), args.stack
    if not (project and stack):
        project, stack, _ = find_target(stack, None)
    result = repair(project, stack, args.commit_env, is_dry_run=args.dry_run)
    on_terminal, colour = sys.stdout.isatty(), not os.environ.get("NO_COLOR")
    output = f"{printable(result.verdict) if on_terminal else text(result.verdict)}\n"
    if result.review:
        output = f"{to_terminal(result.review, colour=colour) if on_terminal else to_markdown(result.review)}\n{output}"
    sys.stdout.buffer.write(output.encode())
    return result.code
