"""Holds what the commands share: their help, their options, asking before they act, and writing a file."""

import argparse
import pkgutil
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from eventstack.model.problems import EventstackError, InvalidError


def add_command(
    subparsers: Any, name: str, run: Callable[[argparse.Namespace], int], summary: str, details: str, *examples: str
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(
        name,
        help=summary,
        description=textwrap.fill(f"{summary} {details}", 79),
        epilog="\n  ".join(("examples:", *examples)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    return parser


def add_command_group(subparsers: Any, name: str, summary: str) -> Any:
    """Returns what `add_command` takes, for the commands below this one."""
    group = subparsers.add_parser(name, help=summary, description=summary)
    return group.add_subparsers(title="commands", metavar="COMMAND", required=True)


def on_demand(function: str) -> Callable[[argparse.Namespace], int]:
    return lambda args: pkgutil.resolve_name(function)(args)


def seconds(duration: str) -> float:
    from eventstack.model.units import SECOND, nanoseconds  # it imports Pydantic

    try:
        total = nanoseconds(duration)
    except InvalidError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not total:
        raise argparse.ArgumentTypeError("it must be more than 0.")
    return total / SECOND


def add_stack_option(parser: argparse.ArgumentParser, default: str = "the project's only one") -> None:
    parser.add_argument("-s", "--stack", metavar="NAME", help=f"the Pulumi stack; by default {default}")


def add_environment_options(parser: argparse.ArgumentParser, default: str = "the project's only one") -> None:
    add_stack_option(parser, default)
    parser.add_argument("-c", "--config", metavar="FILE", help="a config file in place of Pulumi.NAME.yaml")
    add_catalog_option(parser)


def add_catalog_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--catalog",
        metavar="MODULE:NAME",
        action="append",
        default=[],
        help="a catalog that the project's __main__.py passes to `load`; may be repeated",
    )


def add_live_options(parser: argparse.ArgumentParser) -> None:
    add_environment_options(parser)
    parser.add_argument("--deployed", action="store_true", help="go by Pulumi's state, and not by the config")


def confirm(question: str, is_confirmed: bool) -> None:
    if is_confirmed:
        return
    if not sys.stdin.isatty():
        raise EventstackError("there is no terminal to ask on, so nothing was changed. To go ahead, pass `--yes`.")
    print(f"{question} [y/N] ", end="", flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise EventstackError("nothing was changed.")


def write_file(path: str, text: str) -> None:
    try:
        Path(path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise EventstackError(f"cannot write {path}: {error.strerror}. Check the path.") from None
