"""Renames that concern more than one stack: a name that is used twice, and a module that has moved."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from eventstack.model.problems import Findings
from eventstack.program.config import ConfigEntry
from eventstack.stack.definition import Module
from eventstack.stack.names import Home, Lineage, Relatives, first_name_of
from eventstack.stack.plan.stack import StackPlan
from eventstack.stack.pods.variables import uses_topics
from eventstack.stack.spec.stack import StackSpec

Entries = Sequence[ConfigEntry[StackSpec]]


def relatives_of(entries: Entries, former_environments: Sequence[str], findings: Findings) -> dict[str, Relatives]:
    """By stack, as far as the config alone tells."""
    homes = {entry.name: _home(entry) for entry in entries}
    for entry in entries:
        for former in entry.spec.renamed_from:
            if (holder := homes.setdefault(former, homes[entry.name]).names[-1]) != entry.name:
                findings.at(*entry.path, "renamedFrom").error(
                    f"the name `{former}` stays with this stack's data, and the stack `{holder}` has it too",
                    f"Give `{holder}` another name." if holder == former else "Only one of them can carry on from it.",
                )
    relatives = Relatives(former_environments, homes)
    _check_moved_names(entries, relatives, findings)
    return {entry.name: relatives for entry in entries}


def _home(entry: ConfigEntry[StackSpec]) -> Home:
    names = (*entry.spec.renamed_from, entry.name)
    modules = tuple(first_name_of(name, module) for name, module in entry.spec.modules.items())
    return Home(names, entry.spec.namespace or names[0], modules)


def _check_moved_names(entries: Entries, relatives: Relatives, findings: Findings) -> None:
    lineages = {entry.name: Lineage.of(entry.name, entry.spec, relatives) for entry in entries}
    holders: dict[tuple[str, str], str] = {}
    for entry in entries:
        for name in entry.spec.modules:
            former = (each.name for each in lineages[entry.name].modules.get(name, ()) if each.home is None)
            holders |= {(entry.name, each): f"{entry.name}/{name}" for each in (name, *former)}
    for entry in entries:
        for name, formers in lineages[entry.name].modules.items():
            own = f"{entry.name}/{name}"
            for stack, module in ((each.home.names[-1], each.name) for each in formers if each.home):
                if (holder := holders.setdefault((stack, module), own)) != own:
                    findings.at(*entry.path, "modules", name, "renamedFrom").error(
                        f"the name `{stack}/{module}` stays with this module's data, and {holder} has it too",
                        "Remove that module, or give it another name.",
                    )


def with_shared_topics(plans: Mapping[str, StackPlan], findings: Findings) -> dict[str, Relatives]:
    """For the stacks that have to be planned again: a topic stays on the stream of the stack that it began in."""
    changed: dict[str, Relatives] = {}
    for name, plan in plans.items():
        lineage = plan.stack.lineage
        for module in (plan.all_modules[each] for each in lineage.modules):
            home = lineage.first(module.name).home
            if home is None or not uses_topics(module) or not (host := _host(plans, plan, home, module, findings)):
                continue
            own, theirs = (changed.get(each.name, each.stack.lineage.relatives) for each in (plan, host))
            last = [each.name for each in lineage.modules[module.name] if each.home == home][-1]
            mode = host.stack.broker.mode if host.stack.broker else None
            changed[host.name] = replace(theirs, guests={**theirs.guests, last: module}, mode=mode)
            changed[name] = own
    for name, relatives in changed.items():
        homes = {key: _wired(home, plans, changed) for key, home in (relatives.homes or {}).items()}
        changed[name] = replace(relatives, homes=homes)
    return changed


def _host(
    plans: Mapping[str, StackPlan], plan: StackPlan, home: Home, module: Module, findings: Findings
) -> StackPlan | None:
    host = plans.get(stack := home.names[-1])
    ours, theirs = plan.stack.spec.broker, host.stack.spec.broker if host else None
    if ours and theirs and ours.url == theirs.url:
        return host
    if ours:  # without one it has an error of its own
        findings.at(*module.findings.path, "renamedFrom").error(
            f"its topic and its consumer stay on the stream of the stack `{stack}`",
            f"Keep `{stack}` in the config, even with no modules, and give both stacks the same `broker.url`.",
        )
    return None


def _wired(home: Home, plans: Mapping[str, StackPlan], changed: Mapping[str, Relatives]) -> Home:
    if (stack := home.names[-1]) not in changed or (wiring := plans[stack].stack.broker) is None:
        return home
    guests = {name: guest.first_name for name, guest in changed[stack].guests.items()}
    return replace(home, wiring=replace(wiring, first_names={**wiring.first_names, **guests}))
