"""The console script. Each command is a module whose `add_parser` sets `run`, and that imports little until then."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from eventstack.cli import check, graph, import_, init, render, repair, review, schema, status
from eventstack.cli.messages import commands as messages
from eventstack.cli.takeover import command as takeover
from eventstack.model.problems import EventstackError

_COMMANDS = (init, check, render, graph, review, repair, status, messages, import_, takeover, schema)
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # Not argparse's 2, which `review` uses for "there are changes".
        self.exit(1, f"{self.format_usage()}{self.prog}: error: {message}\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="eventstack",
        description="Checks and reviews an Eventstack project, and shows how it runs. `pulumi up` deploys it.",
        epilog="example:\n  eventstack check --stack prod",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        code: int = args.run(args)
        sys.stdout.flush()
    except EventstackError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would flush once more on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return code
