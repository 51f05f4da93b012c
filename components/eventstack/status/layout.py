"""A report as lines and tables."""

from collections import Counter
from collections.abc import Iterator

from eventstack.cli.display import Block, Grid, Line
from eventstack.model.health import StatusTable
from eventstack.model.wording import counted, listed
from eventstack.status.report import Finding, Report, Row

_STYLES = {"problem": "bold red", "unknown": "bold yellow", "note": "cyan", "ok": "green"}


def blocks(report: Report, *, is_watched: bool = False) -> Iterator[Block]:
    findings = report.findings
    counts: Counter[str] = Counter(finding.trouble.severity for finding in findings)
    amounts = {"problem": counted(counts["problem"], "problem"), "unknown": f"{counts['unknown']:,} unknown"}
    when = f" at {report.time.astimezone():%H:%M:%S}" if is_watched else ""
    verdict = ", ".join(text for severity, text in amounts.items() if counts[severity]) or "all is well"
    yield Line(f"{report.environment}{when}: {verdict}", "bold green" if report.is_well else "bold red")
    for finding in findings:
        yield Line()
        yield from _finding(finding)
    for table, rows in report.tables:
        yield Line()
        yield Grid([rows[0].reading.noun, "state", *table.columns], [_cells(table, row) for row in rows])
    if is_watched:
        yield Line()


def _finding(finding: Finding) -> Iterator[Line]:
    trouble = finding.trouble
    about = listed([f"{row.reading.noun} {_name(row)}" for row in finding.rows])
    yield Line(f"{trouble.severity}: {about}", _STYLES[trouble.severity])
    yield from (Line(line, indent=2) for line in f"{trouble.cause.rstrip('. ')}.".split("\n"))
    if trouble.detail:
        yield from (Line(line, "dim", 2) for line in trouble.detail.expandtabs().split("\n"))
    if trouble.next_step:
        yield Line(f"Next: {trouble.next_step}", "bold", 2)


def _name(row: Row) -> str:
    name = row.reading.name
    return name if name == row.component and not row.reading.table else f"{row.component}/{name}"


def _cells(table: StatusTable, row: Row) -> list[Line]:
    values = (column(row.reading.facts) for column in table.columns.values())
    texts = (f"{value:,}" if isinstance(value, int) else str(value or "-") for value in values)
    return [Line(_name(row)), Line(row.state, _STYLES[row.state]), *map(Line, texts)]
