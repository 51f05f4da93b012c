"""Declares the commands that work on a running environment's versions and streams, and those that report on it."""

import argparse
from typing import Any

from eventstack.cli.arguments import (
    add_catalog_option,
    add_command,
    add_command_group,
    add_environment_options,
    add_live_options,
    on_demand,
    seconds,
)

_LAG = ("--max-lag", "1m", "how long a message may wait")
_TIMEOUT = ("--timeout", "8s", "how long to wait while nothing answers")


def add_parsers(subparsers: Any) -> None:
    _add_promote(subparsers)
    _add_status(subparsers)
    _add_alerts(subparsers)
    _add_stream(subparsers)


def _add_durations(parser: argparse.ArgumentParser, *options: tuple[str, str, str]) -> None:
    for flag, default, meaning in options:
        parser.add_argument(
            flag, metavar="TIME", type=seconds, default=default, help=f"{meaning}; by default {default}"
        )


def _add_promote(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "promote",
        on_demand("eventstack.cli.promote:run"),
        "Writes the versions that run in one environment into another's config.",
        "It changes nothing else in that file, and deploys nothing. It exits with 2 if the source is unwell.",
        "eventstack promote staging prod",
        "eventstack promote staging prod mall/orders depot    # one module, and all of one stack",
    )
    parser.add_argument("source", metavar="FROM", help="the Pulumi stack whose versions run")
    parser.add_argument("target", metavar="TO", help="the Pulumi stack whose file is edited")
    parser.add_argument("names", metavar="NAME", nargs="*", help="STACK, STACK/MODULE or MODULE, as TO names them")
    add_catalog_option(parser)
    parser.add_argument("--dry-run", action="store_true", help="only show the difference")
    _add_durations(parser, _LAG, _TIMEOUT)


def _add_status(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "status",
        on_demand("eventstack.cli.status:run"),
        "Shows what runs, and how far behind each consumer is.",
        "It only reads. It exits with 0 if all is well, 2 for a problem or a source that cannot be reached, and 1 if "
        "it cannot start. With `--format prometheus`, a problem is a metric, and the code is 0.",
        "eventstack status --stack prod",
        "eventstack status --stack prod mall depot    # only these stacks",
        "eventstack status --stack prod --watch",
        "eventstack status --stack prod --json",
        "eventstack status --stack prod --deployed --format prometheus --output eventstack.prom",
    )
    parser.add_argument("names", metavar="NAME", nargs="*", help="a stack, a broker, an EMQX Service or `dapr`")
    add_live_options(parser)
    forms = "by default text; with --watch, json is one line each time"
    parser.add_argument("--format", choices=("text", "json", "prometheus"), default="text", help=forms)
    parser.add_argument("--json", dest="format", action="store_const", const="json", help="short for --format json")
    parser.add_argument("-o", "--output", metavar="FILE", help="replace this file with the JSON or the metrics")
    parser.add_argument("-w", "--watch", action="store_true", help="look again and again, until Ctrl-C")
    _add_durations(parser, ("--interval", "5s", "the pause between two looks of --watch"), _LAG, _TIMEOUT)


def _add_alerts(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "alerts",
        on_demand("eventstack.cli.status:alerts"),
        "Prints Prometheus alert rules for each consumer, offline.",
        "They go by the metrics of `eventstack status --format prometheus`.",
        "eventstack alerts --stack prod > eventstack.rules.yaml",
        "eventstack alerts --stack prod --format operator | kubectl apply -n monitoring -f -",
    )
    add_live_options(parser)
    forms = "a rule file, or the Prometheus Operator's PrometheusRule; by default rules"
    parser.add_argument("--format", choices=("rules", "operator"), default="rules", help=forms)
    stale = ("--stale", "10m", "how old the metrics may be")
    _add_durations(parser, ("--max-lag", "5m", _LAG[2]), stale, ("--for", "5m", "how long a backlog has to last"))


def _add_stream(subparsers: Any) -> None:
    summary = "Backs up, restores or moves NATS streams and buckets, with their consumers and dead letters."
    actions = add_command_group(subparsers, "stream", summary)
    backup = add_command(
        actions,
        "backup",
        on_demand("eventstack.cli.streams:backup"),
        "Saves each stream in a new folder, while it is in use.",
        "The folder holds your messages, so only you can read it, and git ignores it.",
        "eventstack stream backup --stack prod mall/orders",
    )
    restore = add_command(
        actions,
        "restore",
        on_demand("eventstack.cli.streams:restore"),
        "Brings streams back from their backups, on the config's server.",
        "It replaces a stream that has been written to only if EVENTSTACK_ALLOW_LOSS names it.",
        "eventstack stream restore --stack prod backups/prod/orders-20260131T080000Z-k3v9x2ab",
    )
    restore.add_argument("backups", metavar="FOLDER", nargs="+", help="as `backup` or `move` has printed it")
    restore.add_argument("--only", metavar="NAME", action="append", default=[], help="the stack that has the stream")
    move = add_command(
        actions,
        "move",
        on_demand("eventstack.cli.streams:move"),
        "Takes streams to the server or the storage that the config now has.",
        "Run it before `pulumi up`. Publishers get errors meanwhile, and nothing that was acknowledged is lost. If it "
        "is cut short, run it again.",
        "eventstack stream move --stack prod mall/orders",
        "eventstack stream move --stack prod mall --from-env FORMER_NATS_URL",
    )
    add_environment_options(move)
    move.add_argument("--from-env", metavar="NAME", help="a variable with the former URL, if the state lacks that")
    for parser in (backup, move):
        parser.add_argument("names", metavar="NAME", nargs="*", help="STACK/STREAM, or STACK; by default all")
        parser.add_argument("--folder", default="backups", help="where the backups go; by default backups")
    for parser in (backup, restore):
        add_live_options(parser)
    for parser in (restore, move):
        parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
