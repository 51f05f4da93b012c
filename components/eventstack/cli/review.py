"""`eventstack review`."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eventstack.cli.arguments import add_command, add_environment_options, write_file
from eventstack.model.problems import EventstackError

if TYPE_CHECKING:
    from eventstack.review.model import Review

EXIT_CODES = {"unchanged": 0, "failed": 1, "changed": 2, "destructive": 3}


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "review",
        run,
        "Prints a preview as a pull-request comment.",
        "It exits with 0 for no change, 1 for a failure, 2 for a change and 3 for a destructive change.",
        "eventstack review --stack prod > comment.md",
        "eventstack review --stack prod --base origin/main    # no credentials, no cluster",
        "eventstack review --stack prod --format json",
    )
    add_environment_options(parser)
    parser.add_argument("--base", metavar="REF", help="compare offline with a git revision, and run no preview")
    parser.add_argument(
        "--format", choices=("markdown", "terminal", "json"), help="by default terminal on one, and markdown elsewhere"
    )
    parser.add_argument("--json", dest="format", action="store_const", const="json", help="short for --format json")
    parser.add_argument("--full", metavar="FILE", help="also write the Markdown there, with nothing left out")
    parser.add_argument("--json-file", metavar="FILE", help="also write the JSON form there")
    parser.add_argument("--commit", metavar="SHA", default="", help="the commit to name in the comment")
    parser.add_argument("--link", metavar="URL", default="", help="where the comment says the full review is")


def run(args: argparse.Namespace) -> int:
    from eventstack.review.json_report import to_json
    from eventstack.review.markdown import to_markdown
    from eventstack.review.terminal import to_terminal

    review = _review(args)
    form = args.format or ("terminal" if sys.stdout.isatty() else "markdown")
    if form == "terminal":
        output = to_terminal(review, colour=not os.environ.get("NO_COLOR"))
    else:
        output = to_json(review) if form == "json" else to_markdown(review, commit=args.commit, link=args.link)
    sys.stdout.buffer.write(output.encode())
    if args.full:
        write_file(args.full, to_markdown(review, limit=None, commit=args.commit))
    if args.json_file:
        write_file(args.json_file, to_json(review))
    return EXIT_CODES[review.outcome]


def _review(args: argparse.Namespace) -> "Review":
    """Whatever goes wrong is a review too, so that a pull request's comment never stays on an older commit."""
    from eventstack.cli.project import find_target
    from eventstack.model.changes import Preview
    from eventstack.program.project import find_project
    from eventstack.review.engine import run_preview
    from eventstack.review.explain import review_of
    from eventstack.review.git import compare_with

    name, stack = "eventstack", args.stack or "unknown"
    try:
        project = None if args.config else find_project(Path.cwd())
        name = project.name if project else name
        if project and args.stack and args.base is None:
            preview = run_preview(project.folder, args.stack, None)  # a stack need not have a config file
        else:
            target = find_target(args.stack, args.config)
            name, stack = target.project.name, args.stack or target.environment
            if args.base is None:
                preview = run_preview(target.project.folder, stack, target.file)
            else:
                preview = compare_with(args.base, target, args.catalog)
    except EventstackError as error:
        preview = Preview(errors=[str(error)], base=args.base)
    return review_of(preview, name, stack.rpartition("/")[2])
