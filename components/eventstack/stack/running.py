"""Fits a plan to objects from before a default changed, so that none restarts, reruns or shows a password for it."""

from dataclasses import replace
from itertools import takewhile

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.model.differences import dig, mappings_at
from eventstack.model.kind import Planned
from eventstack.model.kubernetes.manifests import Manifest, annotation, identify
from eventstack.model.kubernetes.names import APPLIED
from eventstack.model.kubernetes.workloads import has_finished_rollout, pod_spec
from eventstack.model.opaque import Written, leaves
from eventstack.model.passwords import PasswordDetector, replaced_at
from eventstack.model.problems import Findings, format_path
from eventstack.model.sensitive import places_in
from eventstack.objects.admission import is_as_wanted, spec_digests
from eventstack.stack.definition import Service
from eventstack.stack.objects import plan_extra_objects
from eventstack.stack.passwords import concealed
from eventstack.stack.plan import StackPlan
from eventstack.stack.pods.builder import guesses_http, tcp_probe


def keep_what_runs(cluster: Cluster, plan: StackPlan) -> StackPlan:
    entries = {entry.key: entry for entry in plan.resources}
    for written in plan_extra_objects(plan.stack, plan.modules, plan.files.objects.values()):
        entry = entries.get(str(identify(written)))
        if entry and written["kind"] == "Job" and entry.inputs.get("spec") != written.get("spec"):
            entries[entry.key] = _with_live_job(cluster, plan, entry, written)
    for service in (each for module in plan.modules.values() if guesses_http(module.spec) for each in module.services):
        name = plan.stack.name if plan.stack.spec.light else service.workload
        if entry := entries.get(
            f"{'StatefulSet' if service.spec.storage else 'Deployment'} {plan.stack.namespace}/{name}"
        ):
            container = service.name if plan.stack.spec.light else service.spec.container_name or service.name
            entries[entry.key] = _with_live_probe(cluster, entry, service, container)
    secrets = {entry.name for entry in plan.of("Secret") if _passwords_in(entry.inputs)}
    for entry in list(entries.values()):
        is_object = entry.kind.manifest(entry) is entry.inputs and entry.kind.name != "Secret"
        if is_object and (_passwords_in(entry.inputs) or (secrets and secrets & _texts_in(entry.inputs))):
            entries[entry.key] = _with_former_passwords_hidden(cluster, entry)
    return replace(plan, resources=list(entries.values()))


def _with_former_passwords_hidden(cluster: Cluster, entry: Planned) -> Planned:
    """Pulumi's diff prints the value that a field had."""
    live = cluster.get(identify(entry.inputs)) or {}
    content = {key: live[key] for key in ("spec", "data") if key in live}
    texts = dict(places_in(content, lambda part: isinstance(part, str)))
    written = dict(places_in(entry.inputs, lambda part: isinstance(part, Written)))
    staying = _texts_in(entry.inputs) | {part.value for part in written.values()}
    leaving = {path[:1] for path, _ in PasswordDetector().find(content) if texts[path] not in staying}
    # The provider makes a whole list secret for one secret in it.
    concealed_in = {tuple(takewhile(lambda part: isinstance(part, str), path)) for path in written}
    return replace(entry, hidden_diffs=tuple(sorted(map(format_path, leaving | concealed_in))))


def _passwords_in(tree: object) -> set[object]:
    return {leaf.value for leaf in leaves(tree) if isinstance(leaf, Written)}


def _texts_in(tree: object) -> set[object]:
    return {text for _, text in places_in(tree, lambda part: isinstance(part, str))}


def _with_live_job(cluster: Cluster, plan: StackPlan, entry: Planned, written: Manifest) -> Planned:
    """A Job's template cannot change. So one that has a password in clear keeps it, until it has to run anyway."""
    if (live := cluster.get(identify(written))) is None:
        return entry
    hidden = concealed(plan.stack, written, Findings())
    has_passwords = _passwords_in(hidden["spec"]) <= _texts_in(live["spec"])
    was_sent = annotation(live, APPLIED) in (spec_digests(written), spec_digests(hidden))
    is_same = (was_sent and has_passwords) or is_as_wanted(written["spec"], live["spec"])
    return replace(entry, inputs=entry.inputs | {"spec": hidden["spec"]}) if is_same else entry


def _with_live_probe(cluster: Cluster, entry: Planned, service: Service, name: str) -> Planned:
    """Pods with these ports that got ready on the port `http` do serve it, so they go on being asked there."""
    live, probe = cluster.get(identify(entry.inputs)), tcp_probe(service.port)
    if live is None or service.port is None or not has_finished_rollout(live):
        return entry
    running = {each["name"]: each for each in mappings_at(pod_spec(live), "containers")}.get(name, {})
    for index, wanted in enumerate(pod_spec(entry.inputs)["containers"]):
        is_patched = wanted.get("readinessProbe") not in (None, service.spec.readiness)
        has_same_ports = wanted["name"] == name and is_as_wanted(wanted.get("ports"), running.get("ports"))
        if has_same_ports and not is_patched and is_as_wanted(probe, dig(running, "readinessProbe")):
            path = ("spec", "template", "spec", "containers", index)
            return replace(entry, inputs=replaced_at(entry.inputs, path, wanted | {"readinessProbe": probe}))
    return entry
