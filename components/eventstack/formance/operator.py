"""Formance's operator as the former owner of a stack: what an adoption checks, and which records `finish` removes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from eventstack.adoption.owners import former_owner_of
from eventstack.adoption.owners.base import Cleanup, Takeover
from eventstack.adoption.owners.operators import CatalogOperator
from eventstack.adoption.take import ADOPTION, before_adoption
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.formance.crds import API_GROUP, API_VERSION
from eventstack.formance.module_parts import origin_of
from eventstack.formance.pause import end_pause, find_stack, is_paused, is_paused_by_us, objects_of_stack, plan_pause
from eventstack.model.differences import dig
from eventstack.model.kind import Planned
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation, controlled_by, identify
from eventstack.model.owner import Owner
from eventstack.model.problems import Findings
from eventstack.model.versions import parse_version
from eventstack.objects.cascade import contents_of
from eventstack.stack.database import postgres
from eventstack.stack.definition import Module
from eventstack.stack.plan import StackPlan
from eventstack.stack.rollout.live_jobs import job_outcome

POLICIES = ("default-deny-ingress", "allow-gateway-ingress", "allow-from-gateway")
"""Even for a paused Stack, the operator rewrites or deletes the NetworkPolicies of these names."""
_OUR_POLICY = "eventstack-{}"
_MIGRATED = "formance.com/module-version"
_AGENT = "formance.com/created-by-agent"
_KINDS_WITHOUT_STACK = ("Stack", "Settings", "Versions")
_HARMLESS_TO_LEAVE = ("Secret", "ConfigMap", "ServiceAccount")


class FormanceOperator(CatalogOperator):
    group = API_GROUP

    def rename_contested_objects(self, cluster: Cluster, plan: StackPlan) -> StackPlan:
        """Policies add up, so ours can stand beside the operator's under other names until its Stack is gone."""
        renamed = {policy.key: _renamed(policy) for policy in plan.of("NetworkPolicy") if policy.name in POLICIES}
        if not (renamed and _visible_stack(cluster, plan.stack.namespace)):
            return plan
        entries = []
        for entry in plan.resources:
            after = tuple(renamed[key].key if key in renamed else key for key in entry.after)
            entries.append(replace(renamed.get(entry.key, entry), after=after))
        return replace(plan, resources=entries)

    def migrated_versions(self, cluster: Cluster, plan: StackPlan) -> Mapping[str, str]:
        """The version is empty if the operator's record is about another database than the module's."""
        records = objects_of_stack(cluster, "Database", plan.stack.namespace)
        by_service = {record["spec"]["service"]: record for record in records}
        versions = {}
        for name, module in plan.modules.items():
            if record := by_service.get(origin_of(module.declared)):
                is_same = _is_same_database(record, plan, module)
                versions[name] = (annotation(record, _MIGRATED) or "") if is_same else ""
        return versions

    def plan_stop(self, cluster: Cluster, plan: StackPlan, findings: Findings) -> StackPlan:
        if not any(entry.key == ADOPTION for entry in plan.resources):
            return plan
        name, is_adopting = plan.stack.namespace, any(entry.adoption for entry in plan.resources)
        stack = find_stack(cluster, name) if is_adopting else _visible_stack(cluster, name)
        if stack and is_adopting:
            check_pause_holds(cluster, stack, findings)
            for module_name, version in self.migrated_versions(cluster, plan).items():
                _refuse_downgrade(plan.modules[module_name], version)
            for module in plan.modules.values():
                _check_client_id(cluster, name, module)
                _check_signing_key(cluster, name, module)
        is_needed = stack is not None and not is_paused(stack)
        if is_needed:
            findings.warn(f"`up` pauses Formance's operator for the Stack {name}, and for no other")
        return before_adoption(plan, plan_pause(name, is_needed=is_needed))

    def has_paused(self, cluster: Cluster, namespace: str) -> bool:
        return is_paused_by_us(_visible_stack(cluster, namespace))

    def plan_cleanup(self, takeover: Takeover) -> Cleanup:
        cluster, name = takeover.cluster, str(takeover.namespace)
        stack = find_stack(cluster, name)
        cleanup = Cleanup(find_records(cluster, name))
        if stack and not is_paused(stack):
            obstacle = f"the operator is not paused for the Stack {name}. Run `pulumi up` with `adopt: true`."
            cleanup.obstacles.append(obstacle)
        namespace = cluster.get(ObjectId("v1", "Namespace", None, name))
        _sort_dependents(cluster, [*filter(None, [namespace]), *contents_of(cluster, name)], cleanup)
        return cleanup

    def why_not_hand_back(self, takeover: Takeover, undone_owners: Collection[Owner]) -> Iterator[str]:
        name = str(takeover.namespace)
        stack = find_stack(takeover.cluster, name)
        if stack is None or "deletionTimestamp" in stack["metadata"]:
            yield f"the Stack {name} has been deleted, so no operator would take its objects back. Run `finish`."

    def hand_back(self, takeover: Takeover) -> None:
        end_pause(takeover.cluster, str(takeover.namespace))


def _visible_stack(cluster: Cluster, name: str) -> Manifest | None:
    """A deployer that takes nothing over need not be allowed to read Stacks."""
    try:
        return find_stack(cluster, name)
    except ClusterError as error:
        if error.status != 403:
            raise
        return None


def _renamed(policy: Planned) -> Planned:
    metadata = policy.inputs["metadata"]
    name = _OUR_POLICY.format(metadata["name"])
    return replace(policy, name=name, inputs=policy.inputs | {"metadata": metadata | {"name": name}})


def _is_same_database(record: Manifest, plan: StackPlan, module: Module) -> bool:
    """The server's address is compared only if the config has it in clear."""
    server, name = postgres.server_of(plan.stack, module), plan.stack.database_name(module)
    uri = dig(record, "status", "uri")
    if server is None or not uri or dig(record, "status", "database") != name:
        return False
    return not isinstance(server.url, str) or postgres.location(server.url, name) == postgres.location(uri, name)


def check_pause_holds(cluster: Cluster, stack: Manifest, findings: Findings) -> None:
    name = stack["metadata"]["name"]
    if "deletionTimestamp" in stack["metadata"]:
        findings.error(
            f"the Stack {name} is being deleted, and its clean-up cannot be paused", "Wait until it is gone."
        )
    if _AGENT in (stack["metadata"].get("labels") or {}):
        findings.error(
            f"Formance's agent keeps the Stack {name}, and for such a Stack the operator takes the namespace back",
            f"Disconnect the agent from it, then run `kubectl label stacks.formance.com {name} {_AGENT}-`.",
        )
    for job in cluster.select("batch/v1", "Job", name):
        if former_owner_of(job).api_version == API_VERSION and not _has_ended(job):
            findings.error(f"the operator's {identify(job)} has not ended", "Wait for it, or delete it if it is stuck.")


def _refuse_downgrade(module: Module, migrated: str) -> None:
    migrate = module.spec.database and module.spec.database.migrate
    theirs, ours = parse_version(migrated), parse_version(module.version)
    if migrate and not migrate.allow_downgrade and theirs is not None and ours is not None and ours < theirs:
        module.findings.at("version").error(
            f"the operator has migrated its database to {migrated}, which {module.version} may not be able to use",
            f"Set `version: {migrated}`.",
        )


def _check_client_id(cluster: Cluster, stack: str, module: Module) -> None:
    """Old and new pods serve side by side during the rollout, so both have to log in under one id."""
    ours = next((service.client for service in module.services if service.client), None)
    if ours is None:
        return
    for theirs in objects_of_stack(cluster, "AuthClient", stack):
        if theirs["metadata"]["name"] == f"{stack}-{origin_of(module.declared)}" and theirs["spec"]["id"] != ours.id:
            module.findings.error(
                "its running pods log in under another client id, and auth would refuse them during the rollout",
                f"Set `oauthClient: {{id: {theirs['spec']['id']}}}`.",
            )


def _check_signing_key(cluster: Cluster, stack: str, module: Module) -> None:
    options, findings = module.declared.options, module.findings.at("options")
    if origin_of(module.declared) != "auth" or options.signing_key or options.published_signing_key:
        return
    for auth in objects_of_stack(cluster, "Auth", stack):
        if auth["spec"].get("signingKey") or auth["spec"].get("signingKeyFromSecret"):
            findings.error("a new signing key would end every token in use", "Set `signingKey` to the operator's.")
        else:
            findings.warn(
                "auth gets a new signing key, so every client needs a new token",
                "To put that off until after the takeover, set `publishedSigningKey: true`.",
            )


def find_records(cluster: Cluster, name: str) -> list[Manifest]:
    """Returns the operator's objects that serve only this Stack, in the order in which they can be removed."""
    kinds = [kind for kind in cluster.resources(API_VERSION) if kind not in _KINDS_WITHOUT_STACK]
    records = _dependents_first([record for kind in kinds for record in objects_of_stack(cluster, kind, name)])
    # Only the Stack tells which Versions it used, so those go before it.
    if stack := find_stack(cluster, name):
        records += [*_own_versions(cluster, stack), stack]
    # The Settings go last, because some of them hold a clean-up back.
    settings = cluster.select(API_VERSION, "Settings", None)
    return records + [each for each in settings if set(dig(each, "spec", "stacks") or ()) == {name}]


def _dependents_first(records: Sequence[Manifest]) -> list[Manifest]:
    """If an owner went first, the garbage collector would delete its dependents with their finalizers on."""
    by_uid = {record["metadata"]["uid"]: record for record in records}

    def depth(uid: str, below: frozenset[str]) -> int:
        references = by_uid[uid]["metadata"].get("ownerReferences") or ()
        owners = ({owner["uid"] for owner in references} & by_uid.keys()) - below
        return max((1 + depth(owner, below | {uid}) for owner in owners), default=0)

    return sorted(records, key=lambda each: (-depth(each["metadata"]["uid"], frozenset()), str(identify(each))))


def _own_versions(cluster: Cluster, stack: Manifest) -> list[Manifest]:
    """Versions that a tool has installed stay: the operator's chart brings a set for stacks that are yet to be made."""
    name = dig(stack, "spec", "versionsFromFile")
    used = [dig(each, "spec", "versionsFromFile") for each in cluster.select(API_VERSION, "Stack", None)]
    versions = cluster.get(ObjectId(API_VERSION, "Versions", None, name)) if name and used.count(name) == 1 else None
    return [versions] if versions and not former_owner_of(versions).prunes else []


def _sort_dependents(cluster: Cluster, contents: Sequence[Manifest], cleanup: Cleanup) -> None:
    """Decides for each object that the records own whether it stays, goes with them, or stops `finish`."""
    policies = {live["metadata"]["name"] for live in contents if live["kind"] == "NetworkPolicy"}
    for live in controlled_by(cleanup.records, contents):
        identity = identify(live)
        is_superseded = identity.kind == "NetworkPolicy" and _OUR_POLICY.format(identity.name) in policies
        if identity.kind in _HARMLESS_TO_LEAVE:
            cleanup.orphaned.append(live)
        elif is_superseded or (identity.kind == "Job" and _has_ended(cluster.get(identity))):
            cleanup.collected.append(live)
        else:
            cleanup.obstacles.append(
                f"{identity} still belongs to {former_owner_of(live)}, and would be deleted with it. "
                "Add it to the config and run `pulumi up` with `adopt: true`, or delete it."
            )


def _has_ended(job: Manifest | None) -> bool:
    return job is None or job_outcome(job) is not None
