"""A container's variables: each name once, in an order that `$(VAR)` can expand, and no secret among them."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.opaque import Opaque, Value, derive
from eventstack.model.problems import Findings, choose_from, did_you_mean
from eventstack.model.sensitive import FromSecret
from eventstack.stack.definition import Catalog, ContainerContext, VariableGroup
from eventstack.stack.plan.groups import BUILT_IN_GROUPS
from eventstack.stack.plan.order import depth_first
from eventstack.stack.spec.pods import EnvSource
from eventstack.stack.spec.values import FromConfigMap, FromField, Variable, Verbatim

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
# Kubernetes defines its own, and lower case is more likely meant for a shell.
_SHOULD_BE_DEFINED = re.compile(r"(?!KUBERNETES_)[A-Z][A-Z0-9_]*")


def escape(text: str) -> str:
    """Keeps text as it is through Kubernetes' expansion, which reads `$$` and `$(` only."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def collect_variables(
    context: ContainerContext, catalogs: Mapping[str, Catalog], findings: Findings
) -> dict[str, Variable]:
    settings = context.settings
    values: dict[str, Variable | None] = {}
    for group in _chosen_groups(context, catalogs, findings):
        values |= group(context)
    values |= sorted(settings.env.items())
    prefix = settings.env_prefix or ""
    named = {name if name == "STACK" else prefix + name: value for name, value in values.items() if value is not None}
    graph = {name: [used for used in _references(value) if used != name] for name, value in named.items()}
    for name, uses in graph.items():
        for used in uses:
            if used not in named and not settings.env_from and _SHOULD_BE_DEFINED.fullmatch(used):
                findings.at("env", name.removeprefix(prefix)).warn(
                    f"$({used}) names no variable of this container, so it stays as written",
                    did_you_mean(used, named) or "Define it, or write the value as `{text: …}`.",
                )
    ordered, cycles = depth_first(graph)
    for cycle in cycles:
        findings.at("env").error(f"variables refer to each other: {' -> '.join(cycle)}", "Remove one reference.")
    return {name: named[name] for name in ordered}


def _chosen_groups(
    context: ContainerContext, catalogs: Mapping[str, Catalog], findings: Findings
) -> list[VariableGroup]:
    known = {f"{name}/{key}": group for name, catalog in catalogs.items() for key, group in catalog.groups.items()}
    known |= BUILT_IN_GROUPS
    if catalog := context.module.declared.catalog:
        known |= catalog.groups
    switches = dict.fromkeys(BUILT_IN_GROUPS, True) | dict(sorted(context.settings.groups.items()))
    for name in switches.keys() - known.keys():
        findings.at("groups", name).error("there is no such group of variables", choose_from(name, known))
    return [known[name] for name, is_on in switches.items() if is_on and name in known]


def _references(value: Variable) -> list[str]:
    return [name for name in _REFERENCE.findall(value) if name] if isinstance(value, str) else []


def env_from_entry(source: EnvSource) -> dict[str, Any]:
    reference = non_empty(name=source.secret or source.config_map, optional=source.optional or None)
    return non_empty(prefix=source.prefix) | {"secretRef" if source.secret else "configMapRef": reference}


def env_entry(name: str, value: Variable, keep: Callable[[str, Value], FromSecret]) -> dict[str, Any]:
    """`keep` gives the place in the namespace's Secrets where a sensitive value is found."""
    if isinstance(value, FromField):
        return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": value.field}}}
    if isinstance(value, FromConfigMap):
        return {"name": name, "valueFrom": {"configMapKeyRef": {"name": value.config_map, "key": value.key}}}
    if isinstance(value, Opaque) and value.is_secret:
        kept = keep(name, value)
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": kept.secret, "key": kept.key}}}
    if not isinstance(value, str):
        value = derive(escape, value.text if isinstance(value, Verbatim) else value)
    # The API server drops an empty `value`, which a refresh would then report as drift.
    return {"name": name} if value == "" else {"name": name, "value": value}
