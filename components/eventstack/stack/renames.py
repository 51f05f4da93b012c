"""What `renamedFrom` changes in a stack's plan, beyond the names that `Lineage` gives."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from eventstack.broker.connection import Account
from eventstack.broker.stack_plan import Wiring
from eventstack.model.differences import dig
from eventstack.model.kubernetes.names import MODULE_LABEL, NAME_LABEL, STACK_LABEL, fit_name
from eventstack.model.plan import Planned
from eventstack.model.problems import Findings
from eventstack.stack.definition import Module, Service, Stack
from eventstack.stack.names import Lineage, title_of
from eventstack.stack.rollout.run import Run
from eventstack.stack.spec.service import ServiceSpec

_Holder = TypeVar("_Holder", bound=ServiceSpec)


def check_lineage(stack: Stack, findings: Findings) -> None:
    lineage = stack.lineage
    if lineage.names[1:] and not lineage.former_names:
        findings.at("renamedFrom").error("this is the stack's own name", "Write the name that it had before.")
    holders = {name: name for name in stack.declarations}
    for name, formers in lineage.modules.items():
        place = findings.at("modules", name, "renamedFrom")
        if set(formers) == {(None, name)}:
            place.error("this is the module's own name", "Write the name that it had before.")
        if lineage.homes(name) and lineage.relatives.homes is None:
            place.error(
                "a module moves only between stacks that are planned together",
                "Put both under `eventstack:stacks`, or keep its data by `database.name` and `secrets`.",
            )
        # Its first name is on its objects here, wherever it had that.
        for former in dict.fromkeys((formers[0].name, *(each.name for each in formers if each.home is None))):
            if (holder := holders.setdefault(former, name)) != name:
                place.error(
                    f"the name `{former}` stays with this module's data, and the module `{holder}` has it too",
                    f"Give `{holder}` another name." if holder == former else "Only one of them can carry on from it.",
                )
    if (assumed := lineage.relatives.mode) and stack.broker and stack.broker.mode != assumed:
        findings.at("broker").error(
            f"the modules that have moved out take its mode to be {assumed}", f"Set `mode: {stack.broker.mode}`."
        )


def with_first_names(lineage: Lineage, module: Module) -> Module:
    """Secrets keep theirs for their generated values, and CronJobs so that two never run side by side."""
    first = lineage.first(module.name).name
    if first == module.name:
        return module
    cron_jobs = {
        key: cron.model_copy(update={"name": cron.name or fit_name(first, key, limit=52)})
        for key, cron in module.spec.cron_jobs.items()
    }
    services = tuple(replace(each, spec=_secrets_named(each.spec, each.first_name)) for each in module.services)
    spec = _secrets_named(module.spec, first).model_copy(update={"cron_jobs": cron_jobs})
    return replace(module, spec=spec, services=services)


def _secrets_named(spec: _Holder, owner: str) -> _Holder:
    named = {key: each.model_copy(update={"name": each.name or f"{owner}-{key}"}) for key, each in spec.secrets.items()}
    return spec.model_copy(update={"secrets": named})


def wiring_by_first_names(wiring: Wiring, lineage: Lineage) -> Wiring:
    names = {name: formers[0].name for name, formers in lineage.modules.items()}
    guests = {name: guest.first_name for name, guest in lineage.relatives.guests.items()}
    homes = {name: home.wiring for name in names if (home := lineage.first(name).home) and home.wiring}
    elsewhere = {
        name: replace(wiring, stack=theirs.stack, mode=theirs.mode, first_names=theirs.first_names)
        for name, theirs in homes.items()
    }
    return replace(wiring, first_names=names | guests, elsewhere=elsewhere)


def with_record(lineage: Lineage, run: Run) -> Run:
    """The record of what has run goes by the module's first name, and comes with it from another stack."""
    if run.module is None or run.module not in lineage.modules:
        return run
    first = lineage.first(run.module).name
    stacks = (name for home in lineage.homes(run.module) for name in dict.fromkeys(home.names))
    return replace(run, first_name=first, aliases=tuple(f"{name}/{first}/{run.step}" for name in stacks))


def former_stops(stack: Stack, module: Module) -> Iterator[Run]:
    """Pods under an old name serve until the new ones are ready, unless the two must never run together."""
    if not (formers := stack.lineage.modules.get(module.name)) or not module.declared.enabled:
        return
    if any(_is_exclusive(each) and not each.spec.storage for each in module.services) and not stack.spec.light:
        staying = [each.workload for each in module.services]
        for service in (each for each in module.services if not _is_exclusive(each)):
            is_main = service.first_name == module.first_name
            staying += (each.name if is_main else fit_name(each.name, service.key) for each in formers)
        kept = ",".join(sorted(set(staying)))
        selector = f"{STACK_LABEL}={stack.name},{MODULE_LABEL}={module.first_name},{NAME_LABEL} notin ({kept})"
        yield Run(module.name, "stop-former-name", stop=selector)
    for home in stack.lineage.homes(module.name) if any(map(_is_exclusive, module.services)) else ():
        step, place = fit_name("stop-in", home.names[0]), (home.namespace, title_of(home.names[-1]))
        yield Run(module.name, step, stop=f"{MODULE_LABEL}={module.first_name}", elsewhere=place)


def _is_exclusive(service: Service) -> bool:
    return service.spec.single or service.spec.strategy == "Recreate" or bool(service.spec.storage)


def after_former_topics(
    stack: Stack, modules: Mapping[str, Module], account: Account, steps: Iterable[Planned]
) -> Iterator[Planned]:
    """A module's pods and Jobs wait for the topics and consumers that its first stack keeps for it."""
    groups: dict[str | None, tuple[str, ...]] = {}
    for name, wiring in stack.broker.elsewhere.items() if stack.broker else ():
        spec, first = modules[name].spec, modules[name].first_name
        used = (*([first] if spec.has_topic else ()), *(spec.consumes.sources if spec.consumes else ()))
        streams = sorted(set(map(wiring.stream, used)))
        groups[first] = (*map(account.stream_group, streams), *map(account.readers_group, streams))
    if stack.spec.light:
        groups[None] = tuple(group for each in groups.values() for group in each)
    for step in steps:
        manifest = step.kind.manifest(step) if groups else None
        has_pods = dig(manifest, "spec", "template") is not None
        waits = groups.get(dig(manifest, "metadata", "labels", MODULE_LABEL), ()) if has_pods else ()
        yield replace(step, after_groups=(*step.after_groups, *waits)) if waits else step
