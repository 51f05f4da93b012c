"""All that the kinds said, with the worst first."""

import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from eventstack.model.health import SEVERITIES, ResourceStatus, StatusIssue, StatusTable
from eventstack.model.plan import Plan

_FORMAT = 1


class Row(NamedTuple):
    component: str
    reading: ResourceStatus

    @property
    def state(self) -> str:
        found = {trouble.severity for trouble in self.reading.issues}
        return next((each for each in ("problem", "unknown") if each in found), "ok")


class Finding(NamedTuple):
    trouble: StatusIssue
    rows: list[Row]
    """All that it is true of."""


@dataclass
class Report:
    environment: str
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    _rows: dict[tuple[str, str, str], Row] = field(default_factory=dict)

    def add(self, plan: Plan, reading: ResourceStatus) -> None:
        key = (plan.title, reading.noun, reading.name)
        self._rows[key] = Row(plan.name, _joined(self._rows[key].reading, reading) if key in self._rows else reading)

    def _in_order(self) -> list[Row]:
        return sorted(self._rows.values(), key=lambda row: (_turn(row), row.component, row.reading.name))

    @property
    def findings(self) -> list[Finding]:
        """A source that cannot be reached is one finding, however many components need it."""
        grouped: dict[tuple[str | None, StatusIssue], list[Row]] = defaultdict(list)
        for row in self._in_order():
            for trouble in dict.fromkeys(row.reading.issues):
                grouped[None if trouble.severity == "unknown" else row.component, trouble].append(row)
        findings = (Finding(trouble, rows) for (_, trouble), rows in grouped.items())
        return sorted(findings, key=lambda each: SEVERITIES.index(each.trouble.severity))

    @property
    def is_well(self) -> bool:
        return all(row.state == "ok" for row in self._rows.values())

    @property
    def tables(self) -> list[tuple[StatusTable, list[Row]]]:
        tables: dict[str, tuple[StatusTable, list[Row]]] = {}
        for row in self._in_order():
            if table := row.reading.table:
                tables.setdefault(table.key, (table, []))[1].append(row)
        return list(tables.values())

    def to_json(self, indent: int | None) -> str:
        document: dict[str, Any] = {
            "format": _FORMAT,
            "environment": self.environment,
            "time": self.time.isoformat(timespec="seconds"),
            "isWell": self.is_well,
            "findings": [
                {
                    "severity": trouble.severity,
                    "about": [{**_named(row), "kind": row.reading.noun} for row in rows],
                    "cause": trouble.cause,
                    "detail": trouble.detail,
                    "nextStep": trouble.next_step,
                }
                for trouble, rows in self.findings
            ],
        }
        for table, rows in self.tables:
            document[table.key] = [{**_named(row), "state": row.state, **row.reading.facts} for row in rows]
        return json.dumps(document, indent=indent)


def _named(row: Row) -> dict[str, str]:
    return {"component": row.component, "name": row.reading.name}


def _turn(row: Row) -> int:
    return row.reading.table.sort_key if row.reading.table else 0


def _joined(one: ResourceStatus, other: ResourceStatus) -> ResourceStatus:
    facts = dict(one.facts)
    for key, value in other.facts.items():
        if isinstance(value, list):
            facts[key] = list(dict.fromkeys((*facts.get(key, ()), *value)))
        else:
            facts[key] = facts.get(key, 0) + value if type(value) is int else facts.get(key) or value
    return replace(one, issues=[*one.issues, *other.issues], table=one.table or other.table, facts=facts)
