"""Resolves the former names of all an environment's stacks together, since a module can move between them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from eventstack.model.problems import Findings
from eventstack.program.config import ConfigEntry, Environment
from eventstack.stack.definition import Catalog, Module
from eventstack.stack.messaging import uses_topics
from eventstack.stack.modules.resolve import declare_stack, resolve_modules
from eventstack.stack.names import FormerStack, StackNames, resolve_names
from eventstack.stack.spec.stack import StackSpec

_Entries = Mapping[str, ConfigEntry[StackSpec]]


def resolve_environment_names(
    environment: Environment, catalogs: Sequence[Catalog], findings: Findings
) -> dict[str, StackNames]:
    entries = {entry.name: entry for entry in environment.stacks}
    stacks = _stacks_by_any_name(entries, findings)
    former_environments = environment.sections.renamed_from
    names = {name: resolve_names(name, entry.spec, former_environments, stacks) for name, entry in entries.items()}
    _check_moved_names(entries, names, findings)
    return _with_hosts(entries, names, catalogs, findings)


def _stacks_by_any_name(entries: _Entries, findings: Findings) -> dict[str, FormerStack]:
    stacks = {}
    for name, entry in entries.items():
        own = resolve_names(name, entry.spec)
        modules = tuple(own.first(module).name for module in entry.spec.modules)
        stacks[name] = FormerStack(own.history, entry.spec.namespace or own.data_name, modules)
    for name, entry in entries.items():
        for former in entry.spec.renamed_from:
            if (holder := stacks.setdefault(former, stacks[name]).name) != name:
                findings.at(*entry.path, "renamedFrom").error(
                    f"the name `{former}` stays with this stack's data, and the stack `{holder}` has it too",
                    f"Give `{holder}` another name." if holder == former else "Only one of them can carry on from it.",
                )
    return stacks


def _check_moved_names(entries: _Entries, names: Mapping[str, StackNames], findings: Findings) -> None:
    holders: dict[str, str] = {}
    for stack, entry in entries.items():
        for module in entry.spec.modules:
            holders |= {f"{stack}/{each}": f"{stack}/{module}" for each in (module, *names[stack].local_names(module))}
    for stack, entry in entries.items():
        for module, formers in names[stack].modules.items():
            for former in (f"{each.stack.name}/{each.name}" for each in formers if each.stack):
                if (holder := holders.setdefault(former, f"{stack}/{module}")) != f"{stack}/{module}":
                    findings.at(*entry.path, "modules", module, "renamedFrom").error(
                        f"the name `{former}` stays with this module's data, and {holder} has it too",
                        "Remove that module, or give it another name.",
                    )


def _with_hosts(
    entries: _Entries, names: Mapping[str, StackNames], catalogs: Sequence[Catalog], findings: Findings
) -> dict[str, StackNames]:
    """A topic stays on the stream of the stack that its module began in, so both stacks have to know of it."""
    resolved, moves = dict(names), []
    for name, entry in entries.items():
        for origin, module in _moved_with_topics(entry, names[name], catalogs):
            host, ours = entries.get(origin.name), entry.spec.broker
            theirs = declare_stack(names[host.name], host.spec, None, catalogs, Findings()).broker if host else None
            if ours and theirs and ours.url == theirs.spec.url:
                last_name = [each.name for each in names[name].modules[module.name] if each.stack == origin][-1]
                guests = {**resolved[origin.name].guests, last_name: module}
                resolved[origin.name] = replace(resolved[origin.name], guests=guests, guests_mode=theirs.mode)
                moves.append((name, module.name, origin.name))
            elif ours:  # without a broker, planning the stack reports an error of its own
                findings.at(*module.findings.path, "renamedFrom").error(
                    f"its topic and its consumer stay on the stream of the stack `{origin.name}`",
                    f"Keep `{origin.name}` in the config, even with no modules, "
                    "and give both stacks the same `broker.url`.",
                )
    # This is a second pass, because one guest may read the topic of another.
    for name, module_name, host_name in moves:
        resolved[name] = replace(resolved[name], hosts={**resolved[name].hosts, module_name: resolved[host_name]})
    return resolved


def _moved_with_topics(
    entry: ConfigEntry[StackSpec], names: StackNames, catalogs: Sequence[Catalog]
) -> list[tuple[FormerStack, Module]]:
    """Only a module's definition can tell whether it has a topic or a consumer."""
    origins = {name: stack for name in names.modules if (stack := names.first(name).stack)}
    if not origins:
        return []
    ignored = Findings(entry.path)  # planning the stack finds these again
    modules = resolve_modules(declare_stack(names, entry.spec, None, catalogs, ignored), names, ignored)
    return [(origin, modules[name]) for name, origin in origins.items() if uses_topics(modules[name])]
