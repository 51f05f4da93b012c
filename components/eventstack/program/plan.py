"""An environment's plan without any look-up: the offline commands' view, and the program's first pass."""

from collections.abc import Iterable
from dataclasses import dataclass

from eventstack.broker.plan import plan_broker
from eventstack.broker.planned import BrokerPlan
from eventstack.core.problems import ConfigPath, Findings, format_path
from eventstack.dapr.plan import DaprPlan, plan_dapr
from eventstack.emqx.plan import EmqxPlan, plan_emqx
from eventstack.kube.manifests import Manifest, ObjectId, identify
from eventstack.program.catalogs import built_in_catalogs
from eventstack.program.config import Entry, Environment
from eventstack.stack.definition import Catalog
from eventstack.stack.plan import postgres
from eventstack.stack.plan.stack import StackPlan, plan_stack
from eventstack.stack.spec.stack import StackSpec


@dataclass(frozen=True)
class EnvironmentPlan:
    stacks: dict[str, StackPlan]
    brokers: dict[str, BrokerPlan]
    emqx: dict[str, EmqxPlan]
    dapr: DaprPlan | None

    @property
    def manifests(self) -> list[Manifest]:
        plans: list[StackPlan | EmqxPlan | DaprPlan | None] = [*self.stacks.values(), *self.emqx.values(), self.dapr]
        return [manifest for plan in plans if plan is not None for manifest in plan.manifests]


def deployments_of(plans: Iterable[StackPlan]) -> list[Manifest]:
    return [manifest for plan in plans for manifest in plan.objects if manifest["kind"] == "Deployment"]


def plan_environment(environment: Environment, findings: Findings, catalogs: Iterable[Catalog] = ()) -> EnvironmentPlan:
    """Afterwards each finding points at the key that the user wrote, in the defaults if it stands there."""
    known = [*built_in_catalogs(), *catalogs] if environment.stacks else []
    stacks = {
        entry.name: plan_stack(entry.name, entry.spec, None, findings.at(*entry.path), known)
        for entry in environment.stacks
    }
    _check_sharing(environment.stacks, stacks, findings)
    brokers = {e.name: plan_broker(e.name, e.spec, None, findings.at(*e.path)) for e in environment.brokers}
    emqx = {e.name: plan_emqx(e.name, e.spec, None, findings.at(*e.path)) for e in environment.emqx}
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
            name = stack.database_name(module)
            where = postgres.location(server.url, name) if isinstance(server.url, str) else (server.url.label, name)
            if (other := databases.setdefault(where, entry.name)) != entry.name:
                place.at("modules", module.name).error(
                    f"the stack `{other}` has the database `{name}` too", "Set `database.name` to another."
                )
