"""Gets text with control characters past Pulumi's Kubernetes provider, which reads its own JSON as YAML.

That turns U+0085 into a space, and fails on DEL and the other C1 controls. In base64 they come through.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import replace

from eventstack.model.differences import dig
from eventstack.model.kind import Planned
from eventstack.model.kubernetes.manifests import Manifest, identify, non_empty
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.kubernetes.used_keys import to_base64, value_sources
from eventstack.model.kubernetes.workloads import containers_of
from eventstack.model.opaque import substitute
from eventstack.model.passwords import ContainerExtractor, PasswordDetector, Span, config_map_of
from eventstack.model.problems import Findings, format_path
from eventstack.model.sensitive import places_in
from eventstack.objects.kind import ObjectKind
from eventstack.objects.plan import planned_object
from eventstack.stack.objects import stack_object
from eventstack.stack.passwords import pod_of, variables_of_probes
from eventstack.stack.plan import StackPlan

_CONTROLS = re.compile("[\x7f-\x9f\ufffe\uffff]+")


class _ControlDetector(PasswordDetector):
    def is_password_variable(self, name: str, value: str) -> bool:
        return False

    def is_password_field(self, name: str, value: str) -> bool:
        return False

    def spans(self, name: str, text: str) -> list[Span]:
        return [found.span() for found in _CONTROLS.finditer(text)]


def with_controls_encoded(plan: StackPlan, findings: Findings) -> StackPlan:
    """Variables and arguments take such text from a Secret, and a mounted file is `binaryData`. The rest is refused."""
    entries: list[Planned] = []
    for entry in plan.resources:
        if isinstance(entry.kind, ObjectKind) and any(_controls_in(entry.inputs)):
            if pod_of(entry.inputs):
                secret, entry = _through_secret(plan, entry)
                entries.append(secret)
            elif entry.kind.name == "ConfigMap" and _is_only_mounted(plan, entry.inputs):
                entry = replace(entry, inputs=_as_binary(entry.inputs))
            for place, character in _controls_in(entry.inputs):
                findings.error(
                    f"`{place}` of {entry.key} has the character U+{ord(character):04X}, which Pulumi cannot send",
                    "Remove it, or put the text in a Secret.",
                )
        entries.append(entry)
    return replace(plan, resources=entries)


def _controls_in(manifest: Manifest) -> Iterator[tuple[str, str]]:
    for path, text in places_in(manifest, lambda part: isinstance(part, str)):
        if found := _CONTROLS.search(text):
            yield format_path(path), found[0][0]


def _through_secret(plan: StackPlan, entry: Planned) -> tuple[Planned, Planned]:
    """Each key is a digest of its text, so that other text restarts the pods."""
    manifest, data = substitute(entry.inputs, lambda part: part), {}
    _, kind, namespace, name = identify(manifest)
    name = fit_name(name, kind.lower(), "eventstack-text")
    for container in containers_of(pod_of(manifest) or {}):
        extractor = ContainerExtractor(container, _ControlDetector(), lambda _, text: [text], "EVENTSTACK_TEXT_")
        extractor.extract(but=frozenset(variables_of_probes(container)))
        for variable in (each for each in container.get("env") or () if isinstance(each.get("value"), list)):
            encoded = to_base64(variable.pop("value")[0])
            data[key := hashlib.sha256(encoded.encode()).hexdigest()[:16]] = encoded
            variable["valueFrom"] = {"secretKeyRef": {"name": name, "key": key}}
    made = stack_object(plan.stack, "v1", "Secret", name, data=data)
    made["metadata"]["namespace"] = namespace
    secret = planned_object(made, plan.stack.namespace, entry.after)
    return replace(secret, adopts=entry.adopts), replace(entry, inputs=manifest, after=(*entry.after, secret.key))


def _is_only_mounted(plan: StackPlan, config_map: Manifest) -> bool:
    """Variables cannot read `binaryData`, and a program that asks the API server would not expect it."""
    _, _, namespace, name = identify(config_map)
    pods = (pod_of(each) for each in plan.manifests if dig(each, "metadata", "namespace") == namespace)
    readers = [source for pod in filter(None, pods) for source in value_sources(pod) if config_map_of(source) == name]
    return bool(readers) and all("configMap" in source for source in readers)


def _as_binary(config_map: Manifest) -> Manifest:
    data = config_map.get("data") or {}
    binary = {key: to_base64(text) for key, text in data.items() if isinstance(text, str) and _CONTROLS.search(text)}
    rest = {key: text for key, text in data.items() if key not in binary}
    return non_empty(**config_map | {"data": rest, "binaryData": (config_map.get("binaryData") or {}) | binary})
