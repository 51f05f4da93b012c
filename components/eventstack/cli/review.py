"""`eventstack review` and `repair` each print a review: as Markdown in a pipe, and in colour on a terminal."""

import argparse
import os
import sys
from pathlib import Path

from eventstack.cli.arguments import write_file
from eventstack.model.kind import Preview
from eventstack.model.problems import EventstackError
from eventstack.program.project import find_project, find_target
from eventstack.release.repair import repair_drift
from eventstack.review.explain import EXIT_CODES, Review, review_of
from eventstack.review.formats import escape_controls, to_json, to_terminal
from eventstack.review.git import compare_with
from eventstack.review.markdown import escape_markdown, to_markdown
from eventstack.review.preview import run_preview


def review(args: argparse.Namespace) -> int:
    result = _make_review(args)
    form = args.format or ("terminal" if sys.stdout.isatty() else "markdown")
    if form == "terminal":
        output = _in_colour(result)
    else:
        output = to_json(result) if form == "json" else to_markdown(result, commit=args.commit, link=args.link)
    sys.stdout.buffer.write(output.encode())
    if args.full:
        write_file(args.full, to_markdown(result, limit=None, commit=args.commit))
    if args.json_file:
        write_file(args.json_file, to_json(result))
    return EXIT_CODES[result.outcome]


def repair(args: argparse.Namespace) -> int:
    project, stack = find_project(Path.cwd()), args.stack
    if not (project and stack):
        project, stack, _ = find_target(stack, None)
    result = repair_drift(project, stack, args.commit_env, is_dry_run=args.dry_run)
    on_terminal = sys.stdout.isatty()
    output = f"{escape_controls(result.verdict) if on_terminal else escape_markdown(result.verdict)}\n"
    if result.review:
        output = f"{_in_colour(result.review) if on_terminal else to_markdown(result.review)}\n{output}"
    sys.stdout.buffer.write(output.encode())
    return result.code


def _in_colour(result: Review) -> str:
    return to_terminal(result, colour=not os.environ.get("NO_COLOR"))


def _make_review(args: argparse.Namespace) -> Review:
    """Whatever goes wrong is a review too, so that a pull request's comment never stays on an older commit."""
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
