"""The operator's rules for a module's version and for the broker's mode."""

from collections.abc import Mapping

from eventstack.broker.stack_spec import BY_SERVICE, BY_STACK
from eventstack.formance.catalog import CATALOG, VERSION_SETS
from eventstack.importer.formance.source import Source
from eventstack.model.versions import at_least

_FIRST_BY_STACK = "v2.0.0-rc.27"


def _listed(source: Source) -> Mapping[str, str]:
    name = source.stack.spec.versions_from_file
    if not name or source.stack.spec.version:
        return {}
    if found := next((each for each in source.all("Versions") if each.name == name), None):
        return dict(found.spec)
    if name in VERSION_SETS:
        source.report.note(
            source.stack.place,
            f"the Versions `{name}` is not in the input, so Eventstack's set of that name is used. It may be newer.",
        )
    return VERSION_SETS.get(name, {})


def module_versions(source: Source) -> dict[str, str]:
    """The module's own, then the stack's, then the one in its Versions."""
    listed, versions = _listed(source), {}
    for name, module in source.modules.items():
        versions[name] = module.spec.version or source.stack.spec.version or listed.get(name, "")
        if not versions[name]:
            file = source.stack.spec.versions_from_file
            fix = f"Add to the input the Versions `{file}` with `{name}` in it" if file else "Give the Stack a version"
            source.report.error(module.place, "the module has no version", f"{fix}, or set `spec.version`.")
    return versions


def nearest_set(source: Source, versions: Mapping[str, str]) -> str | None:
    """The set that leaves the fewest versions to write out. The Stack's own wins a tie, then the newest."""

    def shared(name: str) -> int:
        return sum(VERSION_SETS[name].get(module) == version for module, version in versions.items())

    best = max(VERSION_SETS, key=lambda name: (shared(name), name == source.stack.spec.versions_from_file, name))
    return best if shared(best) else None


def broker_mode(source: Source, versions: Mapping[str, str], is_kafka: bool) -> str | None:
    """None where Eventstack finds the operator's mode by itself, from the streams or the versions."""
    if recorded := next((each.status.mode for each in source.all("Broker") if each.status.mode), None):
        return recorded

    def mode_for(chosen: Mapping[str, str]) -> str:
        counted = (version for name, version in chosen.items() if name in CATALOG.broker_mode_modules)
        return BY_STACK if all(at_least(version, _FIRST_BY_STACK) for version in counted) else BY_SERVICE

    # The operator looks only at the stack's version or its Versions, not at a module's own.
    operators = mode_for(dict.fromkeys(CATALOG.modules, source.stack.spec.version) | dict(_listed(source)))
    if is_kafka:
        source.report.note(
            source.stack.place,
            f"the input has no Broker with a status, so the topics are named as in {operators}. "
            "If the stack has ever run a version below v2.0.0-rc.27, add its Broker to the input.",
        )
    return operators if operators == BY_SERVICE or (is_kafka and mode_for(versions) != operators) else None
