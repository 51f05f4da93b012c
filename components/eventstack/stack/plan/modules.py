"""Calls each module's definition, merges the config over it, and gives its services their names and ports."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from pydantic.alias_generators import to_camel

from eventstack.model.kubernetes.names import fit_name
from eventstack.model.merge import merge
from eventstack.model.opaque import substitute, wrap_outputs
from eventstack.model.problems import Findings, did_you_mean
from eventstack.model.sensitive import FromSecret
from eventstack.model.spec import parse, to_data
from eventstack.model.versions import at_least, parse_version
from eventstack.stack.definition import Client, Declaration, Module, ModuleContext, Service, Stack
from eventstack.stack.plan.images import may_move
from eventstack.stack.plan.inheritance import inherit, override
from eventstack.stack.plan.order import dependency_order, depth_first
from eventstack.stack.plan.probes import uses_own_port
from eventstack.stack.plan.renames import with_first_names
from eventstack.stack.spec.module import ModuleSpec
from eventstack.stack.spec.pods import WorkloadSettings
from eventstack.stack.spec.service import Http, ServiceSpec

DEFAULT_PORT = 8080
FIRST_LIGHT_PORT = 10001
_MAX_CALLS = 10
_SHARED = {*WorkloadSettings.model_fields, "image", "configs", "secrets", "oauth_client"}
_NOT_FROM_THE_STACK = ("replicas", "autoscaler", "disruption_budget", "strategy")
_FOR_ONE_SERVICE = set(ServiceSpec.model_fields) - _SHARED


class _NoSuchModuleError(KeyError):
    pass


class _Enabled(dict[str, Module]):
    def __missing__(self, name: str) -> NoReturn:
        raise _NoSuchModuleError(name)


def resolve_modules(stack: Stack, findings: Findings) -> dict[str, Module]:
    """All modules, the disabled ones too, in install order.

    A definition that looks at the modules is called again, until none of them gives anything new.
    """
    modules: dict[str, Module] = {}
    calls: dict[str, ModuleContext] = {}
    given: dict[str, Any] = {}
    reports: dict[str, Findings] = {}
    for _ in range(_MAX_CALLS):
        seen = _Enabled({name: module for name, module in modules.items() if module.declared.enabled})
        unsettled = []
        for name in [name for name in stack.declarations if name not in calls or calls[name].has_looked]:
            place = findings.at("modules", name)
            calls[name] = ModuleContext(stack, stack.declarations[name], Findings(place.path), seen)
            before, given[name] = given.get(name, ...), _call_definition(calls[name])
            if before != given[name]:
                reports[name] = Findings(place.path)
                modules[name] = _resolve(stack, stack.declarations[name], given[name], reports[name], place)
                if calls[name].has_looked and (before is ... or _outline(before) != _outline(given[name])):
                    unsettled.append(name)
        order_report = Findings((*findings.path, "modules"))
        graph = {name: module.spec.depends_on for name, module in modules.items()}
        order = dependency_order(graph, order_report, "dependsOn", "module")
        modules = _with_ports(stack, [modules[name] for name in order])
        if not unsettled:
            break
    findings.include(order_report)
    for name in (name for name in modules if modules[name].declared.enabled):
        if name in unsettled:
            findings.at("modules", name).error(
                f"the definition still gives something new after {_MAX_CALLS} calls",
                "Do not let what it reads from `context.modules` depend on what it gives.",
            )
        elif isinstance(given[name], _NoSuchModuleError):
            missing = given[name].args[0]
            findings.at("modules", name).error(
                f"the definition reads the module `{missing}`, which the stack does not run",
                did_you_mean(str(missing), seen) or "Add or enable that module.",
            )
        elif isinstance(given[name], Exception):
            raise given[name]
        else:
            findings.include(calls[name].findings, reports[name])
    return modules


def _call_definition(context: ModuleContext) -> Any:
    """What it gives or raises, as it may have looked for what a later call will see. None after a reported mistake."""
    declared = context.declared
    if declared.options is None or None in context.stack.catalog_options.values():
        return None
    if declared.definition is None or not declared.version:
        return None if declared.definition else {}
    if (threshold := reached(declared.version, declared.definition.versions)) is None:
        oldest = min(declared.definition.versions, key=lambda threshold: parse_version(threshold) or "")
        context.findings.at("version").error(
            f"{declared.version} is too old for this module", f"Use {oldest} or later."
        )
        return None
    try:
        defined = declared.definition.versions[threshold](context)
    except Exception as error:
        if not context.has_looked:
            raise
        return error
    return defined.as_layer() if isinstance(defined, ModuleSpec) else dict(defined)


def _outline(given: Any) -> Any:
    """For comparing two calls, each of which may make its own Outputs and functions."""
    if isinstance(given, Exception):
        return repr(given)
    return substitute(wrap_outputs(to_data(given)), lambda part: _outline(getattr(part, "inputs", part.label)))


def reached(version: str, thresholds: Iterable[str]) -> str | None:
    """The highest threshold at or below the version."""
    passed = [threshold for threshold in thresholds if at_least(version, threshold)]
    return max(passed, key=lambda threshold: parse_version(threshold) or "", default=None)


def _resolve(stack: Stack, declared: Declaration, defined: Any, report: Findings, findings: Findings) -> Module:
    """Where the definition has failed so far, the config alone stands in, so that two can read each other."""
    spec = None if defined is None else declared.spec
    if isinstance(defined, dict) and defined:
        spec = parse(ModuleSpec, override(defined, declared.spec.as_layer()), report)
    if spec is not None and (threshold := reached(declared.version, spec.versions)):
        spec = parse(ModuleSpec, merge(spec.as_layer(), spec.versions[threshold].as_layer(), ModuleSpec), report)
    if spec is None:
        return Module(declared, ModuleSpec(depends_on=declared.spec.depends_on), (), findings)
    _check_version(declared, spec, report)
    if not spec.image and not (spec.services and all(service.image for service in spec.services.values())):
        report.error("the module has no image", "Add `image` and `version`, or `from: <catalog>`.")
    services = {
        key: _service(stack, declared.name, key, spec, service)
        for key, service in _service_specs(declared.name, spec, report).items()
    }
    graph = {key: service.spec.after for key, service in services.items()}
    dependency_order(graph, report.at("services"), "after", "service")
    by_name = sorted(services.values(), key=lambda service: (service.key != declared.name, service.key))
    return with_first_names(stack.lineage, Module(declared, spec, tuple(by_name), findings))


def _check_version(declared: Declaration, spec: ModuleSpec, findings: Findings) -> None:
    version = declared.version
    if version and may_move(f"{spec.version or version} {spec.image}") and spec.digest is None:
        findings.at("version").warn(
            f"the tag `{version}` can move: no preview shows that, pods may differ, and a migration runs only once",
            "Use a full version, or add `digest`.",
        )
    has_thresholds = spec.versions or (declared.definition and len(declared.definition.versions) > 1)
    has_thresholds = has_thresholds or any(hook.since for hook in (*spec.pre_upgrade, *spec.post_upgrade))
    if has_thresholds and parse_version(f"v{version}") is not None:
        findings.at("version").warn(
            f"without its `v`, {version} is not a version, and ranks above every threshold",
            f"Write v{version} if the image has that tag.",
        )


def _service_specs(name: str, module: ModuleSpec, findings: Findings) -> Mapping[str, ServiceSpec]:
    own = {field: getattr(module, field) for field in _FOR_ONE_SERVICE & module.model_fields_set}
    if "services" not in module.model_fields_set:
        if module.ports and not own.keys() & {"http", "port", "listen", "readiness"}:
            findings.at("ports").warn(
                f"the module is taken to serve HTTP on port {DEFAULT_PORT} too, and is not ready until it does",
                "Add `http: false` if it does not, or `http: {}` if it does.",
            )
        return {name: ServiceSpec().model_copy(update={"http": Http(), **own})}
    if name not in module.services:
        for field in sorted(own):
            findings.at(to_camel(field)).error(
                "this key is for one service, and none is named after the module", "Move it under `services.<name>`."
            )
    elif layer := module.as_layer(_FOR_ONE_SERVICE):
        main = parse(ServiceSpec, merge(module.services[name].as_layer(), layer, ServiceSpec), findings)
        return {**module.services, name: main or module.services[name]}
    return module.services


def _service(stack: Stack, module_name: str, key: str, module: ModuleSpec, spec: ServiceSpec) -> Service:
    name = module_name if key == module_name else fit_name(module_name, key)
    client, lineage = None, stack.lineage
    first_name = lineage.first_service(module_name, key)
    if declaration := spec.oauth_client or module.oauth_client:
        holder = first_name if spec.oauth_client else lineage.first(module_name).name
        secret = FromSecret(secret=f"auth-client-{lineage.first_stack(module_name)}-{holder}", key="secret")
        client = Client(declaration.id or holder, secret, declaration)
    settings = inherit(spec, module, stack.spec.deployments, stack.spec.workloads)
    if spec.storage:  # more pods would mean more volumes, each with data of its own
        own = inherit(spec, module)
        settings = settings.model_copy(update={field: getattr(own, field) for field in _NOT_FROM_THE_STACK})
    if settings.http is not None and not settings.http:
        settings = settings.model_copy(update={"http": None})
    return Service(name, key, module_name, None, settings, client, first_name)


def _listens(spec: ServiceSpec) -> bool:
    probes_own_port = any(map(uses_own_port, (spec.liveness, spec.readiness, spec.startup)))
    return bool(spec.http or spec.listen or spec.port or probes_own_port)


def _with_ports(stack: Stack, modules: list[Module]) -> dict[str, Module]:
    """A disabled module keeps its numbers and opt-in ones count last, so that a toggle moves no other port.

    The order is that of the first names, so that a rename moves none either.
    """
    by_name = {module.name: module for module in sorted(modules, key=lambda module: module.first_name)}
    order = depth_first({name: module.spec.depends_on for name, module in by_name.items()})[0]
    everything = [service for module in modules for service in module.services]
    fixed = {each.spec.port for each in everything} | {one.port for each in everything for _, one in each.further_ports}
    numbers: Iterator[int] = itertools.repeat(DEFAULT_PORT)
    if stack.spec.light:
        numbers = (number for number in itertools.count(FIRST_LIGHT_PORT) if number not in fixed)
    numbered = {}
    for module in sorted(map(by_name.__getitem__, order), key=lambda module: module.declared.opt_in):
        services = tuple(
            replace(service, port=service.spec.port or next(numbers)) if _listens(service.spec) else service
            for service in module.services
        )
        numbered[module.name] = replace(module, services=services)
    return {module.name: numbered[module.name] for module in modules}
