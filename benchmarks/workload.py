"""The full Formance v3.2 on NATS, as Eventstack's config and as the baseline's resources."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from eventstack.core.opaque import evaluate
from eventstack.core.problems import Findings
from eventstack.kube.manifests import annotated
from eventstack.program.config import load_environment
from eventstack.program.plan import plan_environment
from eventstack.stack.kinds.generated.handler import generate
from eventstack.stack.plan.data import Generated
from eventstack.stack.plan.stack import StackPlan
from eventstack.stack.plan.steps import BROKER, NAMESPACE, Apply, Run

_MODULES = "gateway auth ledger payments wallets webhooks orchestration reconciliation transactionplane".split()  # noqa: SIM905
PASSWORD = "benchmark"


def formance_config(names: Sequence[str], nats_url: str) -> dict[str, Any]:
    defaults = {
        "versionSet": "v3.2",
        "postgres": {"url": "postgresql://formance@postgres.data.svc:5432", "password": {"env": "POSTGRES_PASSWORD"}},
        "broker": {"url": nats_url},
        "catalogs": {"formance": {"temporal": {"address": "temporal.infra.svc:7233", "namespace": "formance"}}},
        "modules": {name: {"from": "formance"} for name in _MODULES},
    }
    stacks = {name: {"host": f"{name}.example.com"} for name in names}
    return {"eventstack:defaults": defaults, "eventstack:stacks": stacks}


def baseline_resources(config: dict[str, Any]) -> list[dict[str, Any]]:
    findings = Findings()
    plan = plan_environment(load_environment("bench", config, findings), findings)
    findings.raise_errors()
    return [resource for stack in plan.stacks.values() for resource in _resources(stack)]


def _resources(plan: StackPlan) -> Iterator[dict[str, Any]]:
    """A step that is only Eventstack's bookkeeping makes no resource, and hands on what it waits for."""
    name = plan.stack.name
    generated = {id_: generate(key.spec.generate) for id_, key in plan.generated.items()}
    jetstream = list(_jetstream(plan))
    yield {"key": name, "after": [], "manifest": plan.namespace}
    yield from jetstream
    stands_for = {NAMESPACE: [name], BROKER: [each["key"] for each in jetstream]}
    for step in plan.steps:
        after = list(dict.fromkeys(key for earlier in step.after for key in stands_for[earlier]))
        manifest = step.manifest if isinstance(step, Apply) else step.job if isinstance(step, Run) else None
        stands_for[step.key] = [f"{name} {step.key}"] if manifest else after
        if manifest:
            filled = evaluate(manifest, lambda leaf: generated[leaf.id] if isinstance(leaf, Generated) else PASSWORD)
            if manifest["kind"] in ("Service", "Ingress"):  # or it would wait for an address that never comes
                filled = annotated(filled, {"pulumi.com/skipAwait": "true"})
            yield {"key": f"{name} {step.key}", "after": after, "manifest": filled}


def _jetstream(plan: StackPlan) -> Iterator[dict[str, Any]]:
    def entry(key: str, after: list[str], operation: str, body: dict[str, Any]) -> dict[str, Any]:
        return {"key": key, "after": after, "nats": {"subject": f"$JS.API.{operation}", "body": json.dumps(body)}}

    assert plan.broker is not None
    for stream in plan.broker.streams:
        body: dict[str, Any] = {"name": stream.name, "subjects": stream.subjects, "retention": "interest"}
        yield entry(f"stream {stream.name}", [], f"STREAM.CREATE.{stream.name}", body)
    for consumer in plan.broker.consumers:
        push = {key: consumer.config[key] for key in ("deliver_subject", "deliver_group")}
        settings = {"durable_name": consumer.name, "ack_policy": "explicit", "filter_subjects": consumer.filters}
        body = {"stream_name": consumer.stream, "config": settings | push}
        operation = f"CONSUMER.CREATE.{consumer.stream}.{consumer.name}"
        yield entry(f"consumer {consumer.key}", [f"stream {consumer.stream}"], operation, body)
