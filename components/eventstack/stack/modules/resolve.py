"""Turns a stack's config into the `Stack` and the `Module`s that planners read.

Declaring finds each module's definition, version and names. Resolving calls the definitions, merges the config over
what they return, and gives the services their names and ports.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from pydantic.alias_generators import to_camel

from eventstack.broker.interface import Broker
from eventstack.broker.plan import ObservedBroker, choose_broker
from eventstack.model.kubernetes.names import fit_name, is_dns_label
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
from eventstack.stack.names import StackNames, check_names
from eventstack.stack.pods.builder import guesses_http, tcp_probe
from eventstack.stack.spec.module import ModuleSpec, merge_over_definition
from eventstack.stack.spec.pods import WorkloadSettings, inherit, uses_own_port
from eventstack.stack.spec.service import Http, ServiceSpec
from eventstack.stack.spec.stack import StackSpec

DEFAULT_PORT = 8080
FIRST_LIGHT_PORT = 10001
_MAX_CALLS = 10
_SHARED_BY_SERVICES = {*WorkloadSettings.model_fields, "image", "configs", "secrets", "oauth_client"}
_FOR_ONE_SERVICE = set(ServiceSpec.model_fields) - _SHARED_BY_SERVICES
_NOT_INHERITED_WITH_STORAGE = ("replicas", "autoscaler", "disruption_budget", "strategy")
_ServiceT = TypeVar("_ServiceT", bound=ServiceSpec)


def declare_stack(
    names: StackNames, spec: StackSpec, observed: ObservedBroker | None, catalogs: Iterable[Catalog], findings: Findings
) -> Stack:
    if not is_dns_label(names.name):
        findings.error(
            f"{names.name!r} cannot name a stack",
            "Use up to 63 lower-case letters, digits and hyphens, none at either end.",
        )
    known = {catalog.name: catalog for catalog in catalogs}
    used = {module.origin.partition("/")[0] for module in spec.modules.values() if module.origin} & known.keys()
    known_sets = {name for catalog in used for name in known[catalog].version_sets}
    if set_is_unknown := bool(spec.version_set and known_sets and spec.version_set not in known_sets):
        findings.at("versionSet").error(
            f"there is no version set `{spec.version_set}`", choose_from(str(spec.version_set), known_sets)
        )
    declarations = {
        name: _declare(name, names, spec, known, set_is_unknown, findings.at("modules", name))
        for name in sorted(spec.modules)
    }
    broker = _broker(names, spec, declarations.values(), observed, findings.at("broker"))
    for name in spec.catalogs.keys() - known.keys():
        findings.at("catalogs", name).error("there is no such catalog", choose_from(name, known))
    options = {
        name: _parse_options(known[name].options, spec.catalogs.get(name, {}), findings.at("catalogs", name))
        for name in sorted(used | (spec.catalogs.keys() & known.keys()))
    }
    check_names(names, spec, broker.mode if broker else None, findings)
    unreadable = names.unreadable_sources()
    return Stack(names.data_name, names.name, spec, declarations, known, options, broker, names.guests, unreadable)


def _broker(
    names: StackNames, spec: StackSpec, modules: Iterable[Declaration], seen: ObservedBroker | None, findings: Findings
) -> Broker | None:
    if spec.broker is None:
        return None
    versions = [
        each.version
        for each in modules
        if each.enabled and each.catalog and each.origin in each.catalog.broker_mode_modules
    ]
    readers = (consumer for module in spec.modules.values() for consumer in module.consumers.values())
    names_topics = bool(spec.topics) or any(each.topics for each in readers)
    broker = choose_broker(names.data_name, spec.broker, seen, versions, findings, names_topics=names_topics)
    elsewhere = {
        name: replace(broker, stack=host.data_name, mode=host.guests_mode or broker.mode, data_names=host.topic_names)
        for name, host in names.hosts.items()
    }
    return replace(broker, data_names=names.topic_names, elsewhere=elsewhere)


def _declare(
    name: str,
    names: StackNames,
    stack: StackSpec,
    catalogs: Mapping[str, Catalog],
    set_is_unknown: bool,
    findings: Findings,
) -> Declaration:
    """A module with a mistake is declared without its definition, so that the rest can still be checked."""
    module = stack.modules[name]
    catalog, origin, definition = _find_definition(name, module, catalogs, findings)
    opt_in = module.opt_in or (definition is not None and definition.opt_in)
    enabled = not opt_in if module.disabled is None else not module.disabled
    version = _written_version(module, findings) or _inherited_version(module, stack, catalog, origin)
    is_found = definition is not None or (module.origin is None and module.definition is None)
    if not version and enabled and is_found and not (catalog and set_is_unknown) and (definition or module.image):
        fix = "Add `version`, such as `version: v1.0.0`"
        if catalog and stack.version_set:
            fix += f": the set {stack.version_set} does not have this module"
        elif catalog and catalog.version_sets:
            fix += f", or give the stack a `versionSet` ({', '.join(catalog.version_sets)})"
        findings.error("the module has no version", fix + ".")
    model = definition.options if definition else NoOptions
    options = _parse_options(model, module.options, findings.at("options")) if is_found else None
    data_name, data_stack = names.first(name).name, names.data_stack(name)
    return Declaration(
        name, data_name, data_stack, version, enabled, catalog, origin, definition, options, module, opt_in
    )


def _parse_options(model: type[Spec], written: Mapping[str, Any], findings: Findings) -> Spec | None:
    return parse(model, with_model(written, model), findings)


def _written_version(module: ModuleSpec, findings: Findings) -> str:
    image = split_image(module.image or "")
    version = (module.version or "").partition("@")[0]
    if version and image.tag and version != image.tag:
        findings.at("image").error(
            f"the image's tag is {image.tag}, but the module's version is {version}", "Remove the tag from `image`."
        )
    return version or image.tag or (f"sha256-{str(image.digest)[7:19]}" if image.digest else "")


def _inherited_version(module: ModuleSpec, stack: StackSpec, catalog: Catalog | None, origin: str | None) -> str:
    """A catalog whose versions come from a set numbers its own releases, so the stack's version never fills a gap."""
    if catalog and catalog.version_sets and stack.version_set:
        return catalog.version_sets.get(stack.version_set, {}).get(origin or "", "")
    # A module whose services all name their own tags would only be restarted by a version.
    images = [split_image(service.image or "") for service in module.services.values()]
    needs_one = module.image or module.origin or module.definition or not all(one.tag or one.digest for one in images)
    return (stack.version or "") if needs_one else ""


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
    place = findings.at("from")
    if module.definition is not None:
        place.error("both `from` and `definition` are set", "Keep one.")
    catalog_name, _, origin = module.origin.partition("/")
    origin = origin or name
    if (catalog := catalogs.get(catalog_name)) is None:
        place.error(f"there is no catalog `{catalog_name}`", choose_from(catalog_name, catalogs))
    elif origin in catalog.unavailable:
        place.error(f"`{origin}` cannot be deployed: {catalog.unavailable[origin]}", "Remove the module.")
    elif origin not in catalog.modules:
        place.error(f"the catalog has no module `{origin}`", choose_from(origin, catalog.modules))
    else:
        return catalog, origin, catalog.modules[origin]
    return None, None, None


class _NoSuchModuleError(KeyError):
    pass


class _EnabledModules(dict[str, Module]):
    def __missing__(self, name: str) -> NoReturn:
        raise _NoSuchModuleError(name)


def resolve_modules(stack: Stack, names: StackNames, findings: Findings) -> dict[str, Module]:
    """Returns all modules in install order, the disabled ones too.

    A definition that reads the other modules is called again, until none of them returns anything new.
    """
    modules: dict[str, Module] = {}
    calls: dict[str, ModuleContext] = {}
    results: dict[str, Any] = {}
    reports: dict[str, Findings] = {}
    for _ in range(_MAX_CALLS):
        enabled = _EnabledModules({name: module for name, module in modules.items() if module.declared.enabled})
        unsettled = []
        for name, declared in stack.declarations.items():
            if name in calls and not calls[name].has_read_modules:
                continue
            place = findings.at("modules", name)
            calls[name] = ModuleContext(stack, declared, Findings(place.path), enabled)
            before, results[name] = results.get(name, ...), _call_definition(calls[name])
            if before != results[name]:
                reports[name] = Findings(place.path)
                modules[name] = _resolve_module(stack, names, declared, results[name], reports[name], place)
                if calls[name].has_read_modules and (
                    before is ... or _comparable(before) != _comparable(results[name])
                ):
                    unsettled.append(name)
        order_report = Findings((*findings.path, "modules"))
        graph = dict.fromkeys(stack.spec.charts, ()) | {
            name: module.spec.depends_on for name, module in modules.items()
        }
        order = [name for name in dependency_order(graph, order_report, "dependsOn", "module") if name in modules]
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
        elif isinstance(results[name], _NoSuchModuleError):
            missing = results[name].args[0]
            findings.at("modules", name).error(
                f"the definition reads the module `{missing}`, which the stack does not run",
                did_you_mean(str(missing), enabled) or "Add or enable that module.",
            )
        elif isinstance(results[name], Exception):
            raise results[name]
        else:
            findings.include(calls[name].findings, reports[name])
    return modules


def _call_definition(context: ModuleContext) -> Any:
    """Returns what the definition returns, or None after a mistake that has been reported.

    If it raises after reading the other modules, the exception is returned, since a later call may see more of them.
    """
    declared = context.declared
    if declared.options is None or None in context.stack.catalog_options.values():
        return None
    if declared.definition is None or not declared.version:
        return None if declared.definition else {}
    if (threshold := _highest_threshold(declared.version, declared.definition.versions)) is None:
        oldest = min(declared.definition.versions, key=lambda threshold: parse_version(threshold) or "")
        context.findings.at("version").error(
            f"{declared.version} is too old for this module", f"Use {oldest} or later."
        )
        return None
    try:
        defined = declared.definition.versions[threshold](context)
    except Exception as error:
        if not context.has_read_modules:
            raise
        return error
    return defined.as_layer() if isinstance(defined, ModuleSpec) else dict(defined)


def _comparable(result: Any) -> Any:
    """Two calls of a definition may each make their own Outputs and functions, which never compare equal."""
    if isinstance(result, Exception):
        return repr(result)
    return substitute(wrap_outputs(to_data(result)), lambda part: _comparable(getattr(part, "inputs", part.label)))


def _highest_threshold(version: str, thresholds: Iterable[str]) -> str | None:
    reached = [threshold for threshold in thresholds if at_least(version, threshold)]
    return max(reached, key=lambda threshold: parse_version(threshold) or "", default=None)


def _resolve_module(
    stack: Stack, names: StackNames, declared: Declaration, defined: Any, report: Findings, findings: Findings
) -> Module:
    """While a definition raises, the config alone stands in for it, so that two definitions can read each other."""
    spec = None if defined is None else declared.spec
    if isinstance(defined, dict) and defined:
        spec = parse(ModuleSpec, merge_over_definition(defined, declared.spec.as_layer()), report)
    if spec is not None and (threshold := _highest_threshold(declared.version, spec.versions)):
        spec = parse(ModuleSpec, merge(spec.as_layer(), spec.versions[threshold].as_layer(), ModuleSpec), report)
    if spec is None:
        return Module(declared, ModuleSpec(depends_on=declared.spec.depends_on), (), findings)
    _check_version(declared, spec, report)
    if not spec.image and not (spec.services and all(service.image for service in spec.services.values())):
        report.error("the module has no image", "Add `image` and `version`, or `from: <catalog>`.")
    services = [
        _resolve_service(stack, names, Module(declared, spec, (), findings), key, service)
        for key, service in _service_specs(declared.name, spec, report).items()
    ]
    dependency_order({each.key: each.spec.after for each in services}, report.at("services"), "after", "service")
    services.sort(key=lambda service: (service.key != declared.name, service.key))
    if declared.data_name != declared.name:
        spec = _with_secret_names(spec, declared.data_name)
        services = [replace(each, spec=_with_secret_names(each.spec, each.data_name)) for each in services]
    return Module(declared, spec, tuple(services), findings)


def _with_secret_names(spec: _ServiceT, owner: str) -> _ServiceT:
    """A Secret is named like data, because its name is part of the ids of its generated values."""
    named = {key: each.model_copy(update={"name": each.name or f"{owner}-{key}"}) for key, each in spec.secrets.items()}
    return spec.model_copy(update={"secrets": named})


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
    """The module's keys that fit only one service go to the service that is named after it."""
    own = {field: getattr(module, field) for field in _FOR_ONE_SERVICE & module.model_fields_set}
    if "services" not in module.model_fields_set:
        if guesses_http(module):
            own |= _settings_for_named_ports(module)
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


def _settings_for_named_ports(module: ModuleSpec) -> dict[str, Any]:
    """Only the ports that the module names are sure to be served, so it is ready once the first of them is."""
    ports = sorted((not each.service, name, each.port) for name, each in module.ports.items() if each.protocol == "TCP")
    has_default_port = any(number == DEFAULT_PORT for _, _, number in ports)
    return {"readiness": tcp_probe(ports[0][2]) if ports else "off", "http": None if has_default_port else Http()}


def _resolve_service(stack: Stack, names: StackNames, module: Module, key: str, spec: ServiceSpec) -> Service:
    name = module.name if key == module.name else fit_name(module.name, key)
    data_name, client = names.service_data_name(module.name, key), None
    if oauth := spec.oauth_client or module.spec.oauth_client:
        holder = data_name if spec.oauth_client else module.data_name
        secret = FromSecret(secret=f"auth-client-{module.data_stack}-{holder}", key="secret")
        client = Client(oauth.id or holder, secret, oauth)
    settings = inherit(spec, module.spec, stack.spec.deployments, stack.spec.workloads)
    if spec.storage:  # a stack's default must not add pods, since each would get a volume with data of its own
        own = inherit(spec, module.spec)
        settings = settings.model_copy(update={field: getattr(own, field) for field in _NOT_INHERITED_WITH_STORAGE})
    if settings.http is not None and not settings.http:
        settings = settings.model_copy(update={"http": None})
    findings = module.findings.at("services", key) if module.spec.services else module.findings
    return Service(name, data_name, key, module.name, settings, client, findings)


def _listens(spec: ServiceSpec) -> bool:
    probes = (spec.liveness, spec.readiness, spec.startup)
    return bool(spec.http or spec.listen or spec.port or any(map(uses_own_port, probes)))


def _with_ports(stack: Stack, modules: list[Module]) -> dict[str, Module]:
    """Numbers the ports so that they stay when a module gets another name, or is turned on or off.

    So the modules are ordered by their data names, a disabled one keeps its numbers, and opt-in ones come last.
    """
    by_name = {module.name: module for module in sorted(modules, key=lambda module: module.data_name)}
    order, _ = depth_first({name: module.spec.depends_on for name, module in by_name.items()})
    numbers: Iterator[int] = itertools.repeat(DEFAULT_PORT)
    if stack.spec.light:
        fixed: set[int | None] = set()
        for service in itertools.chain.from_iterable(module.services for module in modules):
            fixed |= {service.spec.port, *(extra.port for _, extra in service.extra_ports)}
        numbers = (number for number in itertools.count(FIRST_LIGHT_PORT) if number not in fixed)
    for name in sorted(order, key=lambda name: by_name[name].declared.opt_in):
        services = tuple(
            replace(service, port=service.spec.port or next(numbers)) if _listens(service.spec) else service
            for service in by_name[name].services
        )
        by_name[name] = replace(by_name[name], services=services)
    return {module.name: by_name[module.name] for module in modules}
