"""Gathers what the kinds say of their resources into one report, with the worst first."""

import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from eventstack.model.health import SEVERITIES, ConsumerFigures, ResourceStatus, StatusIssue, StatusTable
from eventstack.model.plan import Plan

_JSON_FORMAT = 1


class StatusRow(NamedTuple):
    component: str
    status: ResourceStatus

    @property
    def state(self) -> str:
        found = {issue.severity for issue in self.status.issues}
        return next((each for each in ("problem", "unknown") if each in found), "ok")


@dataclass
class StatusReport:
    environment: str
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    _rows: dict[tuple[str, str, str], StatusRow] = field(default_factory=dict)

    def add(self, plan: Plan, status: ResourceStatus) -> None:
        key = (plan.title, status.noun, status.name)
        self._rows[key] = StatusRow(plan.name, _merge(self._rows[key].status, status) if key in self._rows else status)

    @property
    def rows(self) -> list[StatusRow]:
        return sorted(self._rows.values(), key=_sort_key)

    @property
    def issues(self) -> list[tuple[StatusIssue, list[StatusRow]]]:
        """Lists each issue with its rows. An unreachable source is one issue, however many components need it."""
        grouped: dict[tuple[str | None, StatusIssue], list[StatusRow]] = defaultdict(list)
        for row in self.rows:
            for issue in dict.fromkeys(row.status.issues):
                grouped[None if issue.severity == "unknown" else row.component, issue].append(row)
        issues = ((issue, rows) for (_, issue), rows in grouped.items())
        return sorted(issues, key=lambda each: SEVERITIES.index(each[0].severity))

    @property
    def consumers(self) -> dict[str, ConsumerFigures]:
        """The key is `STACK/CONSUMER`, as the commands take it. One whose broker could not be asked is left out."""
        return {f"{row.component}/{row.status.name}": row.status.figures for row in self.rows if row.status.figures}

    @property
    def is_well(self) -> bool:
        return all(row.state == "ok" for row in self._rows.values())

    @property
    def tables(self) -> list[tuple[StatusTable, list[StatusRow]]]:
        tables: dict[str, tuple[StatusTable, list[StatusRow]]] = {}
        for row in self.rows:
            if table := row.status.table:
                tables.setdefault(table.key, (table, []))[1].append(row)
        return list(tables.values())

    def to_json(self, indent: int | None) -> str:
        document: dict[str, Any] = {
            "format": _JSON_FORMAT,
            "environment": self.environment,
            "time": self.time.isoformat(timespec="seconds"),
            "isWell": self.is_well,
            "findings": [
                {
                    "severity": issue.severity,
                    "about": [{**_names(row), "kind": row.status.noun} for row in rows],
                    "cause": issue.cause,
                    "detail": issue.detail,
                    "nextStep": issue.next_step,
                }
                for issue, rows in self.issues
            ],
        }
        for table, rows in self.tables:
            document[table.key] = [{**_names(row), "state": row.state, **row.status.facts} for row in rows]
        return json.dumps(document, indent=indent)


def _names(row: StatusRow) -> dict[str, str]:
    return {"component": row.component, "name": row.status.name}


def _sort_key(row: StatusRow) -> tuple[int, str, str]:
    return row.status.table.sort_key if row.status.table else 0, row.component, row.status.name


def _merge(one: ResourceStatus, other: ResourceStatus) -> ResourceStatus:
    facts = dict(one.facts)
    for key, value in other.facts.items():
        if isinstance(value, list):
            facts[key] = list(dict.fromkeys((*facts.get(key, ()), *value)))
        else:
            facts[key] = facts.get(key, 0) + value if type(value) is int else facts.get(key) or value
    table, figures = one.table or other.table, one.figures or other.figures
    return replace(one, issues=[*one.issues, *other.issues], table=table, facts=facts, figures=figures)
