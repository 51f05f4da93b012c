"""Writes Prometheus alert rules for an environment's consumers, on the metrics of `eventstack status`."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from eventstack.broker.nats.fields import CONSUMER, to_wire
from eventstack.broker.nats.status import consumers_by_name
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.plan import Plan
from eventstack.model.units import SECOND
from eventstack.status.metrics import DEAD_LETTERS, DROPPED, OLDEST, TIMESTAMP, UNKNOWN, environment_labels, quoted

_STACK_OPTION = "--stack {{ $labels.environment }}"
_SEE_STATUS = f"See `eventstack status {_STACK_OPTION}`."


class Limits(NamedTuple):
    """All are in seconds."""

    max_lag: float
    stale: float
    lasting: float


class _Watched(NamedTuple):
    name: str
    longest_wait: float = 0
    """A reader may take as long over one message as the consumer gives it."""
    held_until: float = 0
    """Until this time, the config lets its messages wait."""
    has_dead_letters: bool = False


def _consumers(plan: Plan) -> Iterator[_Watched]:
    def held_until(inputs: Mapping[str, Any], pause: str | None = None) -> float:
        if inputs.get("isStopped") or plan.outputs.get("disabled"):
            return math.inf
        return datetime.fromisoformat(pause).timestamp() if pause else 0

    for name, entry in consumers_by_name(plan).items():
        config = to_wire(entry.inputs["config"])
        wait = max([CONSUMER.effective(config, "ack_wait"), *config.get("backoff", ())]) / SECOND
        yield _Watched(f"{plan.name}/{name}", wait, held_until(entry.inputs, config.get("pause_until")), True)
    # A group has an entry for each of its topics. Kafka knows no dead letters.
    for name, inputs in {entry.inputs["group"]: entry.inputs for entry in plan.of("ConsumerGroup")}.items():
        yield _Watched(f"{plan.name}/{name}", held_until=held_until(inputs))


def alert_rules(project: str, environment: str, plans: Iterable[Plan], limits: Limits) -> dict[str, Any]:
    """Returns a rule file. A consumer that is added later gets the plain limits until the file is written again."""
    labels = environment_labels(project, environment)
    ours = ",".join(f"{key}={quoted(value)}" for key, value in labels.items())
    consumers = sorted(each for plan in plans for each in _consumers(plan))
    stale = f"{TIMESTAMP}{{{ours}}}[{_duration(limits.stale)}]"
    rules = [
        _rule(
            "EventstackMetricsStale",
            f"time() - max by (project, environment) (max_over_time({stale})) > {math.ceil(limits.stale)} "
            f"or absent_over_time({stale})",
            "Nothing has looked at {{ $labels.environment }} lately, so no other alert can fire.",
            "See why `eventstack status --format prometheus` does not run, or is not scraped.",
        ),
        _rule(
            "EventstackStatusUnknown",
            f"max by (project, environment, component) ({UNKNOWN}{{{ours}}}) > 0",
            "The cluster or the broker of {{ $labels.component }} cannot be asked.",
            _SEE_STATUS,
            lasting=limits.lasting,
        ),
        _rule(
            "EventstackConsumerLostMessages",
            f"{DROPPED}{{{ours}}} > 0",
            "The broker dropped {{ $value }} of the messages of {{ $labels.consumer }} unread.",
            _SEE_STATUS,
        ),
    ]
    for each in consumers:
        own = list(_consumer_rules(f"{ours},consumer={quoted(each.name)}", each, limits))
        # Prometheus tells two rules of one name apart by their labels, which are templates.
        name = each.name.replace("{{", '{{ "{{" }}')
        rules += [rule | {"labels": rule["labels"] | {"consumer": name}} for rule in own]
    known = "|".join(re.sub(r"[][\\.+*?(){}|^$]", r"\\\g<0>", each.name) for each in consumers)
    rules += _consumer_rules(f"{ours},consumer!~{quoted(known)}", _Watched("", has_dead_letters=True), limits)
    return {"groups": [{"name": f"eventstack-{project}-{environment}", "rules": rules}]}


def _consumer_rules(selector: str, consumer: _Watched, limits: Limits) -> Iterator[dict[str, Any]]:
    if consumer.held_until < math.inf:
        after_pause = f" and on () vector(time()) > {consumer.held_until:.0f}" if consumer.held_until else ""
        yield _rule(
            "EventstackConsumerBehind",
            f"{OLDEST}{{{selector}}} > {math.ceil(max(limits.max_lag, consumer.longest_wait))}{after_pause}",
            "The backlog of {{ $labels.consumer }} has waited for {{ $value | humanizeDuration }}.",
            _SEE_STATUS,
            lasting=limits.lasting,
        )
    if consumer.has_dead_letters:
        yield _rule(
            "EventstackConsumerDeadLetters",
            f"{DEAD_LETTERS}{{{selector}}} > 0",
            "{{ $labels.consumer }} gave up on {{ $value }} of its messages.",
            f"See `eventstack dead-letters {{{{ $labels.consumer }}}} {_STACK_OPTION}`.",
        )


def _rule(name: str, expression: str, summary: str, next_step: str, lasting: float = 0) -> dict[str, Any]:
    """What may pass by itself is a warning. A loss, or no metrics at all, is critical."""
    return {
        "alert": name,
        "expr": expression,
        **({"for": _duration(lasting)} if lasting else {}),
        "labels": {"severity": "warning" if lasting else "critical"},
        "annotations": {"summary": summary, "description": next_step},
    }


def _duration(seconds: float) -> str:
    return f"{math.ceil(seconds)}s"


def as_prometheus_rule(rules: Mapping[str, Any]) -> dict[str, Any]:
    name = fit_name(re.sub("[^a-z0-9]+", "-", rules["groups"][0]["name"].lower()).strip("-"))
    return {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {"name": name},
        "spec": rules,
    }
