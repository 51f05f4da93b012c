"""Compares two offline plans, and gives the steps that the engine would take between them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from eventstack.broker.fields import config_key, to_wire
from eventstack.broker.planned import BrokerPlan
from eventstack.broker.subjects import passes
from eventstack.cli.offline import Checked
from eventstack.cli.review.fields import SECRET, Hidden, differences, dig
from eventstack.cli.review.model import OWN_TYPE, Inputs, Preview, Resource
from eventstack.cli.review.streams import fixed_settings
from eventstack.core.consent import Loss
from eventstack.core.opaque import Derived, Opaque, substitute
from eventstack.core.sensitive import FromConfig
from eventstack.kube.manifests import Manifest, identify, present
from eventstack.stack.plan.stack import StackPlan
from eventstack.stack.plan.steps import Apply, Run

_LIMITS = ("max_age", "max_bytes", "max_msgs", "max_msgs_per_subject")
_IMMUTABLE: dict[str, list[tuple[str, ...]]] = {
    "Deployment": [("spec", "selector")],
    "DaemonSet": [("spec", "selector")],
    "StatefulSet": [("spec", key) for key in ("selector", "serviceName", "volumeClaimTemplates")],
    "Job": [("spec", "template"), ("spec", "selector")],
    "PersistentVolumeClaim": [("spec", key) for key in ("accessModes", "storageClassName", "volumeMode")],
    "Secret": [("type",)],
    "Service": [("spec", "clusterIP")],
}


def compare(base: Checked, head: Checked) -> Preview:
    before, after = ({_key(each): each for each in _Inventory(checked).resources()} for checked in (base, head))
    resources = [_step(before.get(key), resource) for key, resource in after.items()]
    resources += [
        replace(old, action="delete", recorded=old.wanted, live=old.wanted, wanted=None)
        for key, old in before.items()
        if key not in after
    ]
    warnings = [str(finding) for finding in head.findings if finding.severity == "warning"]
    losses = {loss: True for resource in resources for loss in _losses(resource)}
    return Preview(resources, losses, warnings)


def _key(resource: Resource) -> tuple[str, ...]:
    return resource.type, resource.component_kind, resource.component, resource.logical_name


def _step(old: Resource | None, new: Resource) -> Resource:
    if old is None:
        return new
    changed = list(differences(old.inputs, new.inputs))
    done = [old.inputs["onceFor"]] if "onceFor" in old.inputs else []
    step = replace(new, recorded=old.inputs, live=old.inputs, changed=changed, done=done)
    if new.is_own("Run"):
        # A change to the Job alone waits for the next version.
        changed = [each for each in changed if each.is_under("onceFor") or each.is_under("stop")]
    forced_by = _forced_by(step)
    return replace(step, action="replace" if forced_by else "update" if changed else "same", forced_by=forced_by)


def _forced_by(step: Resource) -> list[str]:
    if step.is_own("Stream", "Consumer"):
        return fixed_settings(step)
    paths = _IMMUTABLE.get(step.kind, ()) if step.is_object() else ()
    return [".".join(path) for path in paths if dig(step.live, *path) != dig(step.wanted, *path)]


def _losses(step: Resource) -> Iterator[Loss]:
    """What may be lost. How much, only the broker knows."""
    if step.live is None or step.action == "same":
        return
    if step.is_own("Generated"):
        for id_ in sorted(step.live["keys"].keys() - (step.wanted or {"keys": {}})["keys"].keys()):
            yield Loss(id_, f"removes the generated key {id_}, which leaves the data that it encrypts unreadable")
    if step.action != "update":
        return
    if step.is_own("BrokerMode"):
        modes = f"from {step.live['mode']} to {step.inputs['mode']}"
        yield Loss(f"{step.component}.mode", f"changes the broker mode {modes}, which renames every topic")
    if step.is_own("Stream") and step.live["server"] != step.inputs["server"]:
        yield Loss(
            step.name, f"gives {step.title} another address; if that is another server, its messages stay behind"
        )
    if step.is_own("Stream", "Consumer"):
        for change in _narrowings(step, to_wire(step.live["config"]), to_wire(step.inputs["config"])):
            yield Loss(step.name, f"{change} on {step.title}, which may drop messages")


def _narrowings(step: Resource, was: Inputs, target: Inputs) -> Iterator[str]:
    for limit in (*_LIMITS, "max_deliver", "inactive_threshold"):
        old, new = (config.get(limit, 0) for config in (was, target))
        if new > 0 and not 0 < old <= new:
            yield f"lowers {config_key(limit)} to {step.inputs['config'][limit]}"
    if target.get("retention") == "interest" != was.get("retention"):
        yield "sets retention to interest"
    filters = target.get("filter_subjects")
    if filters and not all(passes(filters, subject) for subject in was["filter_subjects"] or [">"]):
        yield "narrows filterSubjects"


class _Inventory:
    """The resources that the program would register."""

    def __init__(self, checked: Checked) -> None:
        self._plan, self._secrets = checked.plan, checked.environment.sections.secrets

    def resources(self) -> Iterator[Resource]:
        plan = self._plan
        parts = [("StackComponent", name, self._stack(stack)) for name, stack in plan.stacks.items()]
        parts += [("BrokerComponent", name, self._broker(broker)) for name, broker in plan.brokers.items()]
        parts += [("EmqxListener", name, map(_object, emqx.manifests)) for name, emqx in plan.emqx.items()]
        parts += [("DaprService", "dapr", map(_object, plan.dapr.manifests))] if plan.dapr else []
        for kind, component, entries in parts:
            for type_, name, inputs in entries:
                wanted = substitute(inputs, lambda part: Hidden(f"<{part.label}>", self._identity(part)))
                yield Resource(type_, name, "create", component, kind, wanted=wanted)

    def _identity(self, value: Any) -> Any:
        """Changes when anything that the value is made from does, such as a secret's ciphertext."""
        if isinstance(value, Derived):
            return getattr(value.function, "__qualname__", ""), self._identity(value.inputs)
        if isinstance(value, FromConfig):
            return repr(self._secrets.get(value.config))
        if isinstance(value, Mapping):
            return tuple((key, self._identity(value[key])) for key in sorted(value))
        if isinstance(value, list | tuple):
            return tuple(map(self._identity, value))
        return value.label if isinstance(value, Opaque) else repr(value)

    def _stack(self, plan: StackPlan) -> Iterator[tuple[str, str, Inputs]]:
        namespace = plan.stack.namespace
        yield f"{OWN_TYPE}Namespace", namespace, plan.namespace["metadata"] | {"ephemeral": plan.stack.spec.ephemeral}
        keys = {id_: True for id_, key in plan.generated.items() if key.spec.encrypts}
        yield f"{OWN_TYPE}Generated", "generated", {"keys": keys}
        if plan.broker:
            yield from self._broker(plan.broker)
        for step in plan.steps:
            if isinstance(step, Apply):
                yield _object(step.manifest)
            elif isinstance(step, Run):
                props = present(module=step.module, step=step.step, job=step.job, onceFor=step.once_for)
                props |= present(stop=step.stop, version=step.version, onDelete=step.on_delete, namespace=namespace)
                yield f"{OWN_TYPE}Run", f"{namespace}/{step.key}", props

    def _broker(self, plan: BrokerPlan) -> Iterator[tuple[str, str, Inputs]]:
        kept = {stream.name: {"keepOnDelete": True} for stream in plan.streams if stream.keep_on_delete}
        url = plan.connection.url
        server = {"server": {"url": url.partition("?")[0] if isinstance(url, str) else url}}
        if plan.topics:
            yield f"{OWN_TYPE}BrokerMode", "mode", {"mode": plan.mode}
        for stream in plan.streams:
            props = {**server, "stream": stream.name, "config": stream.config, **kept.get(stream.name, {})}
            yield f"{OWN_TYPE}Stream", stream.name, props
        for each in plan.consumers:
            props = {**server, "stream": each.stream, "consumer": each.name, "config": each.config}
            yield f"{OWN_TYPE}Consumer", each.key, props | kept.get(each.stream, {})


def _object(manifest: Manifest) -> tuple[str, str, Inputs]:
    identity = identify(manifest)
    if identity.kind == "Secret":
        manifest = manifest | {
            field: {key: _literal(value) for key, value in manifest[field].items()}
            for field in ("data", "stringData")
            if isinstance(manifest.get(field), dict)
        }
    return f"kubernetes:{identity.api_version}:{identity.kind}", str(identity), manifest


def _literal(value: Any) -> Any:
    return value if isinstance(value, Opaque) else Hidden(SECRET.label, repr(value))
