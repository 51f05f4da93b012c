"""What a stack that adopts needs to know of the operator."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from eventstack.adoption.ending import Ending
from eventstack.adoption.predecessor import Predecessor
from eventstack.adoption.step import ADOPTION, before_adoption
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.formance.module_parts import origin_of
from eventstack.formance.takeover import records
from eventstack.formance.takeover.pause.kind import plan_pause
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, annotation
from eventstack.model.plan import Planned
from eventstack.model.problems import Findings
from eventstack.model.versions import parse_version
from eventstack.stack.database import postgres
from eventstack.stack.definition import Module

if TYPE_CHECKING:
    from eventstack.clients.kubernetes.cluster import Cluster
    from eventstack.stack.plan.stack import StackPlan

_MIGRATED = "formance.com/module-version"


class Operator(Predecessor):
    group = "formance.com"

    def out_of_its_way(self, cluster: "Cluster", plan: "StackPlan") -> "StackPlan":
        """Policies add up, so ours can stand beside the operator's under other names until its Stack is gone."""
        contested = [each.key for each in plan.of("NetworkPolicy") if each.name in records.POLICIES]
        if not (contested and _visible_stack(cluster, plan.stack.namespace)):
            return plan
        moved = {each.key: _standing_in(each) for each in plan.resources if each.key in contested}

        def amended(entry: Planned) -> Planned:
            after = tuple(moved[key].key if key in moved else key for key in entry.after)
            return replace(moved.get(entry.key, entry), after=after)

        return replace(plan, resources=list(map(amended, plan.resources)))

    def migrated(self, cluster: "Cluster", plan: "StackPlan") -> Mapping[str, str]:
        """Of another database than the module's, the record says nothing."""
        found = {each["spec"]["service"]: each for each in records.of_stack(cluster, "Database", plan.stack.namespace)}
        return {
            name: (_is_of(database, plan, module) and annotation(database, _MIGRATED)) or ""
            for name, module in plan.modules.items()
            if (database := found.get(origin_of(module.declared)))
        }

    def prepare(self, cluster: "Cluster", plan: "StackPlan", findings: Findings) -> "StackPlan":
        if not any(each.key == ADOPTION for each in plan.resources):
            return plan
        name, is_taking = plan.stack.namespace, any(each.taking for each in plan.resources)
        stack = records.find_stack(cluster, name) if is_taking else _visible_stack(cluster, name)
        if stack and is_taking:
            for cause, fix in records.hindrances(cluster, stack):
                findings.error(cause, fix)
            for each, version in self.migrated(cluster, plan).items():
                _check_database(plan.modules[each], version)
            for module in plan.modules.values():
                _check_logins(cluster, name, module)
        if is_needed := bool(stack and not records.is_paused(stack)):
            findings.warn(f"`up` pauses Formance's operator for the Stack {name}, and for no other")
        return before_adoption(plan, plan_pause(name, is_needed=is_needed))

    def is_paused(self, cluster: "Cluster", namespace: str) -> bool:
        return records.is_paused_by_us(_visible_stack(cluster, namespace))

    def ending(self, cluster: "Cluster", namespace: str, contents: list[Manifest]) -> Ending:
        return records.ending(cluster, namespace, contents)

    def reasons_to_stay(self, cluster: "Cluster", namespace: str) -> Iterator[str]:
        if (stack := records.find_stack(cluster, namespace)) is None or "deletionTimestamp" in stack["metadata"]:
            yield f"the Stack {namespace} has been deleted, so no operator would take its objects back. Run `finish`."

    def resume(self, cluster: "Cluster", namespace: str) -> None:
        records.resume(cluster, namespace)


def _visible_stack(cluster: "Cluster", name: str) -> Manifest | None:
    """A deployer that takes nothing over need not be allowed to read it."""
    try:
        return records.find_stack(cluster, name)
    except ClusterError as error:
        if error.status != 403:
            raise
        return None


def _standing_in(policy: Planned) -> Planned:
    metadata = policy.inputs["metadata"]
    name = records.stand_in_name(metadata["name"])
    return replace(policy, name=name, inputs=policy.inputs | {"metadata": metadata | {"name": name}})


def _is_of(database: Manifest, plan: "StackPlan", module: Module) -> bool:
    """The address is compared where the config has it in clear."""
    server, name, uri = (
        postgres.server_of(plan.stack, module),
        plan.stack.database_name(module),
        dig(database, "status", "uri"),
    )
    if server is None or not uri or dig(database, "status", "database") != name:
        return False
    return not isinstance(server.url, str) or postgres.location(server.url, name) == postgres.location(uri, name)


def _check_database(module: Module, migrated: str) -> None:
    migrate = module.spec.database and module.spec.database.migrate
    theirs, ours = parse_version(migrated), parse_version(module.version)
    if migrate and not migrate.allow_downgrade and theirs is not None and ours is not None and ours < theirs:
        module.findings.at("version").error(
            f"the operator has migrated its database to {migrated}, which {module.version} may not be able to use",
            f"Set `version: {migrated}`.",
        )


def _check_logins(cluster: "Cluster", stack: str, module: Module) -> None:
    """Old and new pods serve side by side during the rollout."""
    origin = origin_of(module.declared)
    own = next((service.client for service in module.services if service.client), None)
    for client in records.of_stack(cluster, "AuthClient", stack) if own else ():
        if own and client["metadata"]["name"] == f"{stack}-{origin}" and client["spec"]["id"] != own.id:
            module.findings.error(
                "its running pods log in under another client id, and auth would refuse them during the rollout",
                f"Set `oauthClient: {{id: {client['spec']['id']}}}`.",
            )
    options = module.declared.options
    if origin == "auth" and not (options.signing_key or options.published_signing_key):
        for auth in records.of_stack(cluster, "Auth", stack):
            findings = module.findings.at("options")
            if auth["spec"].get("signingKey") or auth["spec"].get("signingKeyFromSecret"):
                findings.error("a new signing key would end every token in use", "Set `signingKey` to the operator's.")
            else:
                findings.warn(
                    "auth gets a new signing key, so every client needs a new token",
                    "To put that off until after the takeover, set `publishedSigningKey: true`.",
                )
