"""`eventstack status` prints its report as lines and tables or as JSON, once or until Ctrl-C."""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NoReturn

from eventstack.cli.display import Block, Grid, Line, live_display, show
from eventstack.model.health import StatusIssue, StatusTable
from eventstack.model.problems import counted, listed
from eventstack.program.live import open_environment
from eventstack.status.collect import collect_status
from eventstack.status.report import StatusReport, StatusRow

_NOT_WELL = 2
_STYLES = {"problem": "bold red", "unknown": "bold yellow", "note": "cyan", "ok": "green"}


def run(args: argparse.Namespace) -> int:
    environment = open_environment(args.stack, args.config, args.catalog, deployed=args.deployed)
    collect = partial(collect_status, environment, args.names, args.max_lag, args.timeout)
    if args.watch:
        _watch(collect, args)
    report = collect()
    _print(report, args)
    return 0 if report.is_well else _NOT_WELL


def _print(report: StatusReport, args: argparse.Namespace) -> None:
    if args.json:
        print(report.to_json(indent=None if args.watch else 2), flush=True)
    else:
        show(_blocks(report, is_watched=args.watch))


def _watch(collect: Callable[[], StatusReport], args: argparse.Namespace) -> NoReturn:
    if args.json or not sys.stdout.isatty():
        while True:
            _print(collect(), args)
            time.sleep(args.interval)
    with live_display() as draw:
        while True:
            draw(_blocks(collect(), is_watched=True))
            time.sleep(args.interval)


def _blocks(report: StatusReport, *, is_watched: bool) -> Iterator[Block]:
    issues = report.issues
    counts: Counter[str] = Counter(issue.severity for issue, _ in issues)
    amounts = {"problem": counted(counts["problem"], "problem"), "unknown": f"{counts['unknown']:,} unknown"}
    when = f" at {report.time.astimezone():%H:%M:%S}" if is_watched else ""
    verdict = ", ".join(text for severity, text in amounts.items() if counts[severity]) or "all is well"
    yield Line(f"{report.environment}{when}: {verdict}", "bold green" if report.is_well else "bold red")
    for issue, rows in issues:
        yield Line()
        yield from _issue_lines(issue, rows)
    for table, rows in report.tables:
        yield Line()
        yield Grid([rows[0].status.noun, "state", *table.columns], [_cells(table, row) for row in rows])
    if is_watched:
        yield Line()


def _issue_lines(issue: StatusIssue, rows: list[StatusRow]) -> Iterator[Line]:
    about = listed([f"{row.status.noun} {_name(row)}" for row in rows])
    yield Line(f"{issue.severity}: {about}", _STYLES[issue.severity])
    yield from (Line(line, indent=2) for line in f"{issue.cause.rstrip('. ')}.".split("\n"))
    if issue.detail:
        yield from (Line(line, "dim", 2) for line in issue.detail.expandtabs().split("\n"))
    if issue.next_step:
        yield Line(f"Next: {issue.next_step}", "bold", 2)


def _name(row: StatusRow) -> str:
    name = row.status.name
    return name if name == row.component and not row.status.table else f"{row.component}/{name}"


def _cells(table: StatusTable, row: StatusRow) -> list[Line]:
    values = (column(row.status.facts) for column in table.columns.values())
    texts = (f"{value:,}" if isinstance(value, int) else str(value or "-") for value in values)
    return [Line(_name(row)), Line(row.state, _STYLES[row.state]), *map(Line, texts)]
