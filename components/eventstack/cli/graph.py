"""`eventstack graph`."""

import argparse
from typing import Any

from eventstack.cli.arguments import add_command, add_environment_options


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "graph",
        run,
        "Draws modules, streams and routes as Mermaid, offline.",
        "GitHub shows the result as a picture inside a `mermaid` code block.",
        "eventstack graph --stack prod > prod.mmd",
    )
    add_environment_options(parser)


def run(args: argparse.Namespace) -> int:
    from eventstack.cli.mermaid import draw
    from eventstack.cli.project import find_target
    from eventstack.program.offline import check_target

    checked = check_target(find_target(args.stack, args.config), args.catalog)
    if not checked.report():
        return 1
    print(draw(checked.plan.components))
    return 0
