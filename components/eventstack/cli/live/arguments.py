"""What the commands that reach a running environment share: their options, and asking before they act."""

import argparse
import sys

from eventstack.cli.arguments import add_environment_options
from eventstack.model.problems import EventstackError, InvalidError


def add_live_options(parser: argparse.ArgumentParser) -> None:
    add_environment_options(parser)
    parser.add_argument("--deployed", action="store_true", help="go by Pulumi's state, and not by the config")


def repeated_options(args: argparse.Namespace) -> dict[str, list[str]]:
    """By program, those beside `--stack` that a suggested command needs to mean the same environment."""
    stack = ["--stack", args.stack] if args.stack else []
    ours = [*([f"--config={args.config}"] if args.config else []), *(f"--catalog={each}" for each in args.catalog)]
    return {
        "eventstack": [*stack, *ours, *(["--deployed"] if args.deployed else [])],
        "pulumi": [*stack, *([f"--config-file={args.config}"] if args.config else [])],
    }


def seconds(duration: str) -> float:
    from eventstack.model.units import SECOND, nanoseconds

    try:
        total = nanoseconds(duration)
    except InvalidError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not total:
        raise argparse.ArgumentTypeError("it must be more than 0.")
    return total / SECOND


def confirm(question: str, is_given: bool) -> None:
    if is_given:
        return
    if not sys.stdin.isatty():
        raise EventstackError("there is no terminal to ask on, so nothing was changed. To go ahead, pass `--yes`.")
    print(f"{question} [y/N] ", end="", flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise EventstackError("nothing was changed.")
