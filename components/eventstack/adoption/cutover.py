"""Keeps the former owner's pods serving until ours are ready."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from eventstack.model.differences import dig, mappings_at
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.plan import Planned
from eventstack.model.problems import Findings
from eventstack.stack.definition import service_findings
from eventstack.stack.plan.stack import StackPlan

_POD = ("spec", "template")


def with_safe_cutover(plan: StackPlan, running: Mapping[str, Manifest], findings: Findings) -> StackPlan:
    """`running` has the live workloads that are taken over, by the keys of their entries."""
    workloads = [*plan.of("Deployment"), *plan.of("StatefulSet")]
    # The old pods lack the labels by which our policies would let them in.
    waits = {each.key: list(running) for each in plan.of("NetworkPolicy") if running}
    for service in (each for each in plan.of("Service") if each.taking):
        behind = [each for each in workloads if _selects(service.inputs, each.inputs)]
        for workload in (each for each in behind if each.key in running):
            _check_ports(service, running[workload.key], findings)
        # Its pods run under another name, so it goes on leading to those for now.
        if behind and not any(each.key in running for each in behind):
            waits[service.key] = [each.key for each in behind]
    _check_counts(plan, running)
    return replace(plan, resources=list(_postponed(plan.resources, waits)))


def _selects(service: Manifest, workload: Manifest) -> bool:
    selector, labels = dig(service, "spec", "selector"), dig(workload, *_POD, "metadata", "labels") or {}
    return bool(selector) and all(labels.get(key) == value for key, value in selector.items())


def _check_ports(service: Planned, live: Manifest, findings: Findings) -> None:
    containers = (each for key in ("containers", "initContainers") for each in mappings_at(live, *_POD, "spec", key))
    names = {port.get("name") for container in containers for port in container.get("ports", ())}
    assert service.taking is not None
    for port in () if service.taking.is_applied else mappings_at(service.inputs, "spec", "ports"):
        if port.get("name") == "http" and isinstance(target := port.get("targetPort"), str) and target not in names:
            findings.error(
                f"{service.key} would lead nowhere during the rollout: the running pods have no port `{target}`",
                "Set `targetByNumber: true` on its module, and give it the `port` that they listen on.",
            )


def _check_counts(plan: StackPlan, running: Mapping[str, Manifest]) -> None:
    """Any other workload keeps its count by leaving it out."""
    for module in plan.modules.values():
        for service in (each for each in module.services if each.spec.storage and each.spec.replicas is None):
            live = running.get(f"StatefulSet {plan.stack.namespace}/{service.workload}")
            if live and (count := live["spec"]["replicas"]) != 1:
                service_findings(module, service).error(
                    f"the running StatefulSet has {count} replicas, and one with `storage` gets 1 by default",
                    f"Set `replicas: {count}`.",
                )


def _postponed(entries: Sequence[Planned], waits: Mapping[str, Sequence[str]]) -> Iterator[Planned]:
    """These go last. Whatever waited for one of them waits for what that did."""
    skipped: dict[str, tuple[str, ...]] = {}
    for entry in entries:
        after = tuple(dict.fromkeys(key for each in entry.after for key in skipped.get(each, (each,))))
        if entry.key in waits:
            skipped[entry.key] = after
        else:
            yield replace(entry, after=after)
    yield from (replace(each, after=(*skipped[each.key], *waits[each.key])) for each in entries if each.key in waits)
