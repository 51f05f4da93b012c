"""Calls each module's definition, merges the config over it, and gives its services their names and ports."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from pydantic.alias_generators import to_camel

from eventstack.model.kubernetes.names import fit_name
from eventstack.model.merge import merge, with_model
from eventstack.model.opaque import substitute, wrap_outputs
from eventstack.model.order import dependency_order, depth_first
from eventstack.model.problems import Findings, choose_from, did_you_mean
from eventstack.model.sensitive import FromSecret
from eventstack.model.spec import Spec, parse, to_data
from eventstack.model.versions import at_least, parse_version
from eventstack.stack.definition import (
    ANY_VERSION,
    Catalog,
    Client,
    Declaration,
    Module,
    ModuleContext,
    ModuleDefinition,
    NoOptions,
    Service,
    Stack,
)
from eventstack.stack.modules.images import may_move, split_image
from eventstack.stack.modules.inheritance import inherit, override
from eventstack.stack.names import Lineage
from eventstack.stack.pods.probes import uses_own_port
from eventstack.stack.renames import with_first_names
from eventstack.stack.spec.module import ModuleSpec
from eventstack.stack.spec.pods import WorkloadSettings
from eventstack.stack.spec.service import Http, ServiceSpec
from eventstack.stack.spec.stack import StackSpec


def declare_modules(
    lineage: Lineage, spec: StackSpec, catalogs: Mapping[str, Catalog], findings: Findings
) -> dict[str, Declaration]:
    """A module with a mistake is declared without its definition, so that the rest can still be checked."""
    used = {module.origin.partition("/")[0] for module in spec.modules.values() if module.origin}
    known_sets = {name for catalog in used & catalogs.keys() for name in catalogs[catalog].version_sets}
    if set_is_unknown := bool(spec.version_set and known_sets and spec.version_set not in known_sets):
        findings.at("versionSet").error(
            f"there is no version set `{spec.version_set}`", choose_from(str(spec.version_set), known_sets)
        )
    return {
        name: _declare(lineage, name, spec, catalogs, set_is_unknown, findings.at("modules", name))
        for name in sorted(spec.modules)
    }


def catalog_options(spec: StackSpec, catalogs: Mapping[str, Catalog], findings: Findings) -> dict[str, Any]:
    for name in spec.catalogs.keys() - catalogs.keys():
        findings.at("catalogs", name).error("there is no such catalog", choose_from(name, catalogs))
    used = {module.origin.partition("/")[0] for module in spec.modules.values() if module.origin} | {*spec.catalogs}
    return {
        name: _options(catalogs[name].options, spec.catalogs.get(name, {}), findings.at("catalogs", name))
        for name in sorted(used & catalogs.keys())
    }


def _declare(
    lineage: Lineage,
    name: str,
    stack: StackSpec,
    catalogs: Mapping[str, Catalog],
    set_is_unknown: bool,
    findings: Findings,
) -> Declaration:
    module = stack.modules[name]
    catalog, origin, definition = _find_definition(name, module, catalogs, findings)
    opt_in = module.opt_in or (definition is not None and definition.opt_in)
    enabled = module.disabled is False or (module.disabled is None and not opt_in)
    version = _own_version(module, findings)
    if not version and catalog and origin:
        version = catalog.version_sets.get(stack.version_set or "", {}).get(origin, "")
    is_found = definition is not None or (module.origin is None and module.definition is None)
    if not version and enabled and is_found and not (catalog and set_is_unknown) and (definition or module.image):
        fix = "Add `version`, such as `version: v1.0.0`"
        if catalog and stack.version_set:
            fix += f": the set {stack.version_set} does not have this module"
        elif catalog and catalog.version_sets:
            fix += f", or give the stack a `versionSet` ({', '.join(catalog.version_sets)})"
        findings.error("the module has no version", fix + ".")
    model = definition.options if definition else NoOptions
    options = _options(model, module.options, findings.at("options")) if is_found else None
    return Declaration(
        name,
        lineage.first(name).name,
        lineage.first_stack(name),
        version,
        enabled,
        catalog,
        origin,
        definition,
        options,
        module,
        opt_in,
    )


def _options(model: type[Spec], written: Mapping[str, Any], findings: Findings) -> Spec | None:
    return parse(model, with_model(written, model), findings)


def _own_version(module: ModuleSpec, findings: Findings) -> str:
    image = split_image(module.image or "")
    version = (module.version or "").partition("@")[0]
    if version and image.tag and version != image.tag:
        findings.at("image").error(
            f"the image's tag is {image.tag}, but the module's version is {version}", "Remove the tag from `image`."
        )
    return version or image.tag or (f"sha256-{str(image.digest)[7:19]}" if image.digest else "")


def _find_definition(
    name: str, module: ModuleSpec, catalogs: Mapping[str, Catalog], findings: Findings
) -> tuple[Catalog | None, str | None, ModuleDefinition | None]:
    if module.origin is None:
        if module.definition is None or isinstance(module.definition, ModuleDefinition):
            return None, None, module.definition
        if callable(module.definition):
            return None, None, ModuleDefinition({ANY_VERSION: module.definition})
        findings.at("definition").error("this key takes a Python function", "In YAML, use `from` or `image`.")
        return None, None, None
    at = findings.at("from")
    if module.definition is not None:
        at.error("both `from` and `definition` are set", "Keep one.")
    catalog_name, _, origin = module.origin.partition("/")
    origin = origin or name
    if (catalog := catalogs.get(catalog_name)) is None:
        at.error(f"there is no catalog `{catalog_name}`", choose_from(catalog_name, catalogs))
    elif origin in catalog.unavailable:
        at.error(f"`{origin}` cannot be deployed: {catalog.unavailable[origin]}", "Remove the module.")
    elif origin not in catalog.modules:
        at.error(f"the catalog has no module `{origin}`", choose_from(origin, catalog.modules))
    else:
        return catalog, origin, catalog.modules[origin]
    return None, None, None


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
