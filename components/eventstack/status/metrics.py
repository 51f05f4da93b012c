"""Writes a status report in Prometheus' text format."""

from collections.abc import Iterator, Mapping

from eventstack.model.health import ConsumerFigures
from eventstack.status.report import StatusReport

# Users' dashboards and rule files have these names, so never rename one.
TIMESTAMP = "eventstack_status_timestamp_seconds"
UNKNOWN = "eventstack_unknown"
OLDEST = "eventstack_consumer_oldest_age_seconds"
DEAD_LETTERS = "eventstack_consumer_dead_letters"
DROPPED = "eventstack_consumer_dropped_messages"
_WELL = "eventstack_well"
_PROBLEM = "eventstack_problem"
_VERSION = "eventstack_module_version_info"

_OF_CONSUMERS = {
    "backlog": ("eventstack_consumer_backlog_messages", "The messages that it has not acknowledged or committed."),
    "oldest_seconds": (OLDEST, "The age of the first message of its backlog, or 0 without one."),
    "redelivered": ("eventstack_consumer_redelivered_messages", "The unacknowledged messages that came again."),
    "dead_letters": (DEAD_LETTERS, "The messages that it gave up on, and that are still listed."),
    "dropped": (DROPPED, "The messages that the broker dropped before it had read them."),
    "readers": ("eventstack_consumer_readers", "The members of a group, or a consumer's requests and subscription."),
    "is_paused": ("eventstack_consumer_paused", "1 if it is paused."),
}
_OF_FACTS = {
    ("module", "ready"): ("eventstack_module_ready_pods", "The pods that are ready."),
    ("module", "replicas"): ("eventstack_module_wanted_pods", "The pods that it should have."),
    ("module", "restarts"): ("eventstack_module_restarts", "How often the containers of its present pods restarted."),
    ("stream", "messages"): ("eventstack_stream_messages", "The messages that it holds."),
    ("stream", "bytes"): ("eventstack_stream_bytes", "The size of those."),
    ("bucket", "bytes"): ("eventstack_bucket_bytes", "The size of what it holds."),
    ("topic", "messages"): ("eventstack_topic_messages", "The offsets between its start and its end."),
}
_HELP = {
    TIMESTAMP: "When the environment was looked at.",
    _WELL: "1 if nothing has a problem or is unknown.",
    _PROBLEM: "1 if `eventstack status` reports a problem with it.",
    UNKNOWN: "1 if its source could not be asked. Its other metrics are then missing.",
    _VERSION: "1 for each version that runs.",
    **dict([*_OF_CONSUMERS.values(), *_OF_FACTS.values()]),
}

_Sample = tuple[str, Mapping[str, str], float | None]


def environment_labels(project: str, environment: str) -> dict[str, str]:
    return {"project": project, "environment": environment}


def to_prometheus(report: StatusReport, project: str) -> str:
    """A figure that is not known is left out, so that it is never taken for 0."""
    lines: dict[str, list[str]] = {name: [] for name in _HELP}
    for name, labels, value in _samples(report):
        if value is not None:
            pairs = {**environment_labels(project, report.environment), **labels}.items()
            lines[name].append(f"{name}{{{','.join(f'{key}={quoted(text)}' for key, text in pairs)}}} {int(value)}\n")
    families = (
        f"# HELP {name} {_HELP[name]}\n# TYPE {name} gauge\n{''.join(own)}" for name, own in lines.items() if own
    )
    return "".join(families)


def quoted(text: str) -> str:
    """The text format and PromQL both read this."""
    return '"' + text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") + '"'


def _samples(report: StatusReport) -> Iterator[_Sample]:
    yield TIMESTAMP, {}, report.time.timestamp()
    yield _WELL, {}, report.is_well
    for row in report.rows:
        status, name = row.status, f"{row.component}/{row.status.name}"
        severities = {issue.severity for issue in status.issues}
        thing = {"component": row.component, "kind": status.noun, "name": status.name}
        yield _PROBLEM, thing, "problem" in severities
        yield UNKNOWN, thing, "unknown" in severities
        labels = {"component": row.component, status.noun: name}
        if status.figures:
            figures = _with_age(status.figures)
            yield from ((metric, labels, getattr(figures, field)) for field, (metric, _) in _OF_CONSUMERS.items())
        for (noun, fact), (metric, _) in _OF_FACTS.items():
            yield metric, labels, status.facts.get(fact) if noun == status.noun else None
        yield from ((_VERSION, labels | {"version": version}, 1) for version in status.facts.get("running", ()))


def _with_age(figures: ConsumerFigures) -> ConsumerFigures:
    return figures._replace(oldest_seconds=0) if figures.backlog == 0 else figures
