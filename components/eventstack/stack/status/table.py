"""The table of modules, to which their workloads and their Jobs both add."""

from collections.abc import Iterable

from eventstack.model.health import Facts, ResourceStatus, StatusIssue, StatusTable, rounded_age


def _migration(facts: Facts) -> str | None:
    last = facts["migration"]
    return last and f"{last['version']} {last['outcome']}, {rounded_age(last['ageSeconds'])} ago"


_MODULES = StatusTable(
    "modules",
    {
        "wanted": lambda facts: ", ".join(facts["wanted"]),
        "running": lambda facts: ", ".join(facts["running"]),
        "ready": lambda facts: f"{facts['ready']}/{facts['replicas']}",
        "restarts": lambda facts: facts["restarts"],
        "migration": _migration,
    },
    sort_key=1,
)


def module_reading(module: str, troubles: Iterable[StatusIssue], **facts: object) -> ResourceStatus:
    blank: Facts = {"wanted": [], "running": [], "ready": 0, "replicas": 0, "restarts": 0, "migration": None}
    return ResourceStatus("module", module, list(troubles), _MODULES, blank | facts)
