"""An environment's plan without any look-up: all that offline commands see, and where the program starts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from eventstack.broker.clashes import find_clashes
from eventstack.broker.plan import plan_broker
from eventstack.core.plan import Plan
from eventstack.core.problems import ConfigPath, Findings, format_path
from eventstack.core.spec import SpecT
from eventstack.dapr.plan import plan_dapr
from eventstack.emqx.plan import plan_emqx
from eventstack.kube.manifests import Manifest, ObjectId, identify
from eventstack.program.catalogs import built_in_catalogs
from eventstack.program.config import Entry, Environment
from eventstack.stack.definition import Catalog
from eventstack.stack.plan import postgres
from eventstack.stack.plan.stack import StackPlan, plan_stack
from eventstack.stack.spec.stack import StackSpec

PlanT = TypeVar("PlanT", bound=Plan)


@dataclass(frozen=True)
class EnvironmentPlan:
    stacks: dict[str, StackPlan]
    brokers: dict[str, Plan]
    emqx: dict[str, Plan]
    dapr: Plan | None

    @property
    def components(self) -> list[Plan]:
        return [*self.stacks.values(), *self.brokers.values(), *self.emqx.values(), *filter(None, [self.dapr])]

    @property
    def manifests(self) -> list[Manifest]:
        return [manifest for plan in self.components for manifest in plan.manifests]


def deployments_of(plans: Iterable[Plan]) -> list[Manifest]:
    return [entry.inputs for plan in plans for entry in plan.of("Deployment")]


def plan_environment(environment: Environment, findings: Findings, catalogs: Iterable[Catalog] = ()) -> EnvironmentPlan:
    """Afterwards each finding points at the key that the user wrote, in the defaults if it stands there."""
    known = [*built_in_catalogs(), *catalogs] if environment.stacks else []

    def plans(planner: Callable[[str, SpecT, None, Findings], PlanT], entries: list[Entry[SpecT]]) -> dict[str, PlanT]:
        found = {}
        for entry in entries:
            earlier = len(findings.warnings)
            plan = planner(entry.name, entry.spec, None, findings.at(*entry.path))
            found[entry.name] = replace(plan, warnings=findings.warnings[earlier:])
        return found

    stacks = plans(partial(plan_stack, catalogs=known), environment.stacks)
    _check_sharing(environment.stacks, stacks, findings)
    brokers, emqx = plans(plan_broker, environment.brokers), plans(plan_emqx, environment.emqx)
    with_streams = [
        *((e.path, stacks[e.name]) for e in environment.stacks),
        *((e.path, brokers[e.name]) for e in environment.brokers),
    ]
    find_clashes(with_streams, findings)
    dapr = None
    if entry := environment.dapr:
        workloads = deployments_of(stacks.values())
        dapr = plan_dapr(entry.name, entry.spec, None, findings.at(*entry.path), stack_workloads=workloads)
    makers = [
        *((e.path, stacks[e.name].manifests) for e in environment.stacks),
        *((e.path, emqx[e.name].manifests) for e in environment.emqx),
    ]
    _check_objects(makers, findings)
    for problems in (findings.errors, findings.warnings, findings.assumptions):
        problems[:] = dict.fromkeys(map(environment.locate, problems))
    return EnvironmentPlan(stacks, brokers, emqx, dapr)


def _check_objects(makers: Iterable[tuple[ConfigPath, Iterable[Manifest]]], findings: Findings) -> None:
    first: dict[ObjectId, ConfigPath] = {}
    for path, manifests in makers:
        for identity in map(identify, manifests):
            if identity.kind != "Namespace" and first.setdefault(identity, path) != path:
                findings.at(*path).error(f"{format_path(first[identity])} makes the {identity} too", "Rename one.")
                break


def _check_sharing(entries: list[Entry[StackSpec]], plans: dict[str, StackPlan], findings: Findings) -> None:
    namespaces: dict[str, str] = {}
    databases: dict[object, str] = {}
    for entry in entries:
        stack, place = plans[entry.name].stack, findings.at(*entry.path)
        if (other := namespaces.setdefault(stack.namespace, entry.name)) != entry.name:
            place.error(f"the stack `{other}` has the namespace `{stack.namespace}` too", "Give each its own.")
        for module in plans[entry.name].modules.values():
            if (server := postgres.server_of(stack, module)) is None or server.url is None:
                continue
            if postgres.use_of(stack, module) == "shared":
                continue
            name = stack.database_name(module)
            where = postgres.location(server.url, name) if isinstance(server.url, str) else (server.url.label, name)
            if (other := databases.setdefault(where, entry.name)) != entry.name:
                place.at("modules", module.name).error(
                    f"the stack `{other}` has the database `{name}` too", "Set `database.name` to another."
                )
