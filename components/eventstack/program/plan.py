"""Plans a whole environment without any look-up. Offline commands see only this, and the program starts from it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from eventstack.api.catalogs import built_in_catalogs
from eventstack.broker.interface import BrokerPlan
from eventstack.broker.layout import BrokerUsage, Layout
from eventstack.broker.nats.conflicts import check_deliver_subjects, check_sharing
from eventstack.broker.plan import plan_broker
from eventstack.dapr.plan import plan_dapr
from eventstack.emqx.plan import plan_emqx
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.names import STATEFUL
from eventstack.model.plan import Plan
from eventstack.model.problems import ConfigPath, Findings, format_path
from eventstack.model.spec import SpecT
from eventstack.program.config import ConfigEntry, Environment
from eventstack.program.moves import resolve_environment_names
from eventstack.stack.database import postgres
from eventstack.stack.definition import Catalog
from eventstack.stack.plan.stack import StackPlan, plan_stack
from eventstack.stack.spec.stack import StackSpec

PlanT = TypeVar("PlanT", bound=Plan)


@dataclass(frozen=True)
class EnvironmentPlan:
    stacks: dict[str, StackPlan]
    brokers: dict[str, BrokerPlan]
    emqx: dict[str, Plan]
    dapr: Plan | None

    @property
    def components(self) -> list[Plan]:
        return [*self.stacks.values(), *self.brokers.values(), *self.emqx.values(), *filter(None, [self.dapr])]

    @property
    def manifests(self) -> list[Manifest]:
        return [manifest for plan in self.components for manifest in plan.manifests]


def deployments_of(plans: Iterable[Plan]) -> list[Manifest]:
    return [
        entry.inputs
        for plan in plans
        for entry in plan.resources
        if entry.kind.name == "Deployment" or dig(entry.inputs, "metadata", "labels", STATEFUL)
    ]


def plan_environment(environment: Environment, findings: Findings, catalogs: Iterable[Catalog] = ()) -> EnvironmentPlan:
    """Afterwards each finding points at the key that the user wrote, in the defaults if it stands there."""
    known = [*built_in_catalogs(), *catalogs] if environment.stacks else []

    def planned(planner: Callable[[str, SpecT, None, Findings], PlanT], entry: ConfigEntry[SpecT]) -> PlanT:
        reports[entry.path] = report = Findings(entry.path)
        return replace(planner(entry.name, entry.spec, None, report), warnings=report.warnings)

    def planned_stack(entry: ConfigEntry[StackSpec], others: Layout | None = None) -> StackPlan:
        return planned(partial(plan_stack, catalogs=known, others=others, names=names[entry.name]), entry)

    reports: dict[ConfigPath, Findings] = {}
    names = resolve_environment_names(environment, known, findings)
    stacks = {e.name: planned_stack(e) for e in environment.stacks}
    brokers = {e.name: planned(plan_broker, e) for e in environment.brokers}
    emqx = {e.name: planned(plan_emqx, e) for e in environment.emqx}
    standalone = [plan.usage for plan in brokers.values() if plan.usage]

    def usages() -> list[BrokerUsage]:
        return [*standalone, *(plan.broker_usage for plan in stacks.values() if plan.broker_usage)]

    # A stack that looked beyond its own streams is planned again, now that the others' are known.
    if len(everyone := usages()) > 1 and (asking := [e for e in environment.stacks if stacks[e.name].others.was_asked]):
        layout = Layout(everyone)
        stacks |= {e.name: planned_stack(e, layout) for e in asking}
    findings.include(*reports.values())
    findings.assumptions.extend(each for report in reports.values() for each in report.assumptions)
    check_sharing(usages(), findings)
    _check_namespaces_and_databases(environment.stacks, stacks, findings)
    with_streams = [
        *((e.path, stacks[e.name]) for e in environment.stacks),
        *((e.path, brokers[e.name]) for e in environment.brokers),
    ]
    check_deliver_subjects(with_streams, findings)
    dapr = None
    if entry := environment.dapr:
        workloads = deployments_of(stacks.values())
        dapr = plan_dapr(entry.name, entry.spec, None, findings.at(*entry.path), stack_workloads=workloads)
    makers = [
        *((e.path, stacks[e.name].manifests) for e in environment.stacks),
        *((e.path, emqx[e.name].manifests) for e in environment.emqx),
    ]
    _check_duplicate_objects(makers, findings)
    for problems in (findings.errors, findings.warnings, findings.assumptions):
        problems[:] = dict.fromkeys(map(environment.locate, problems))
    return EnvironmentPlan(stacks, brokers, emqx, dapr)


def _check_duplicate_objects(makers: Iterable[tuple[ConfigPath, Iterable[Manifest]]], findings: Findings) -> None:
    first: dict[ObjectId, ConfigPath] = {}
    for path, manifests in makers:
        for identity in map(identify, manifests):
            if identity.kind != "Namespace" and first.setdefault(identity, path) != path:
                findings.at(*path).error(f"{format_path(first[identity])} makes the {identity} too", "Rename one.")
                break


def _check_namespaces_and_databases(
    entries: list[ConfigEntry[StackSpec]], plans: dict[str, StackPlan], findings: Findings
) -> None:
    namespaces: dict[str, str] = {}
    databases: dict[object, str] = {}
    for entry in entries:
        stack, place = plans[entry.name].stack, findings.at(*entry.path)
        if (other := namespaces.setdefault(stack.namespace, entry.name)) != entry.name:
            place.error(f"the stack `{other}` has the namespace `{stack.namespace}` too", "Give each its own.")
        for module in plans[entry.name].modules.values():
            if (server := postgres.server_of(stack, module)) is None or server.url is None:
                continue
            if postgres.database_use(stack, module) == "shared":
                continue
            name = stack.database_name(module)
            where = postgres.location(server.url, name) if isinstance(server.url, str) else (server.url.label, name)
            if (other := databases.setdefault(where, entry.name)) != entry.name:
                place.at("modules", module.name).error(
                    f"the stack `{other}` has the database `{name}` too", "Set `database.name` to another."
                )
