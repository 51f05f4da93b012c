"""What the config alone says of each module: its definition, its version and whether it runs."""

from collections.abc import Mapping
from typing import Any

from eventstack.model.merge import with_model
from eventstack.model.problems import Findings, choose_from
from eventstack.model.spec import Spec, parse
from eventstack.stack.definition import ANY_VERSION, Catalog, Declaration, ModuleDefinition, NoOptions
from eventstack.stack.plan.images import split_image
from eventstack.stack.spec.module import ModuleSpec
from eventstack.stack.spec.stack import StackSpec


def declare_modules(spec: StackSpec, catalogs: Mapping[str, Catalog], findings: Findings) -> dict[str, Declaration]:
    """A module with a mistake is declared without its definition, so that the rest can still be checked."""
    used = {module.origin.partition("/")[0] for module in spec.modules.values() if module.origin}
    known_sets = {name for catalog in used & catalogs.keys() for name in catalogs[catalog].version_sets}
    if set_is_unknown := bool(spec.version_set and known_sets and spec.version_set not in known_sets):
        findings.at("versionSet").error(
            f"there is no version set `{spec.version_set}`", choose_from(str(spec.version_set), known_sets)
        )
    return {
        name: _declare(name, spec, catalogs, set_is_unknown, findings.at("modules", name))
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
    name: str, stack: StackSpec, catalogs: Mapping[str, Catalog], set_is_unknown: bool, findings: Findings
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
    return Declaration(name, version, enabled, catalog, origin, definition, options, module, opt_in)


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
