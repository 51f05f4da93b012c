"""`eventstack status`."""

import argparse
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from eventstack.cli.arguments import add_command
from eventstack.cli.live.arguments import add_live_options, repeated_options, seconds

if TYPE_CHECKING:
    from eventstack.status.report import Report

_NOT_WELL = 2


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "status",
        run,
        "Shows what runs, and how far behind each consumer is.",
        "It only reads. It exits with 0 if all is well, 2 for a problem or a source that cannot be reached, and 1 if "
        "it cannot start.",
        "eventstack status --stack prod",
        "eventstack status --stack prod mall depot    # only these stacks",
        "eventstack status --stack prod --watch",
        "eventstack status --stack prod --json",
    )
    parser.add_argument("names", metavar="NAME", nargs="*", help="a stack, a broker, an EMQX Service or `dapr`")
    add_live_options(parser)
    parser.add_argument("--json", action="store_true", help="print JSON; with --watch, one line each time")
    parser.add_argument("-w", "--watch", action="store_true", help="look again and again, until Ctrl-C")
    for flag, default, meaning in (
        ("--interval", "5s", "the pause between two looks of --watch"),
        ("--max-lag", "1m", "how long a message may wait"),
        ("--timeout", "8s", "how long to wait while nothing answers"),
    ):
        parser.add_argument(
            flag, metavar="TIME", type=seconds, default=default, help=f"{meaning}; by default {default}"
        )


def run(args: argparse.Namespace) -> int:
    from eventstack.program.live import open_environment
    from eventstack.status.survey import survey

    options = repeated_options(args)
    opened = open_environment(args.stack, args.config, args.catalog, deployed=args.deployed).narrowed_to(args.names)

    def look() -> "Report":
        return survey(opened, options, max_lag=args.max_lag, timeout=args.timeout)

    if args.watch:
        _watch(look, args)
    report = look()
    _show(report, args)
    return 0 if report.is_well else _NOT_WELL


def _show(report: "Report", args: argparse.Namespace) -> None:
    from eventstack.cli.display import show
    from eventstack.status.layout import blocks

    if args.json:
        print(report.to_json(indent=None if args.watch else 2), flush=True)
    else:
        show(blocks(report, is_watched=args.watch))


def _watch(look: Callable[[], "Report"], args: argparse.Namespace) -> None:
    """It ends only by Ctrl-C."""
    from eventstack.cli.display import redrawn
    from eventstack.status.layout import blocks

    if args.json or not sys.stdout.isatty():
        while True:
            _show(look(), args)
            time.sleep(args.interval)
    with redrawn() as draw:
        while True:
            draw(blocks(look(), is_watched=True))
            time.sleep(args.interval)
