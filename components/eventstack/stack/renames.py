"""Adds to a stack's plan what a rename needs besides the names of its data.

That is the steps that re-mark a database and stop former pods, the aliases of a module's steps, the sources of its
generated keys, and the namespace's record. No other planner knows that anything was renamed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from eventstack.model.differences import dig
from eventstack.model.kind import Planned
from eventstack.model.kubernetes.manifests import Manifest, annotated
from eventstack.model.kubernetes.names import MODULE_LABEL, NAME_LABEL, STACK_LABEL, fit_name
from eventstack.model.opaque import concat, derive
from eventstack.model.owner import former_environment, split_mark, with_title, without_organization
from eventstack.model.plan import OWNER
from eventstack.stack.database import postgres
from eventstack.stack.database.roles import own_role
from eventstack.stack.definition import Module, Service, Stack
from eventstack.stack.generated import GeneratedKey
from eventstack.stack.names import FormerStack, StackNames
from eventstack.stack.namespace import rename_annotations
from eventstack.stack.pods.data import module_secrets
from eventstack.stack.rollout.jobs import JobPlanner, ModuleSteps
from eventstack.stack.rollout.run import MARK_DATABASE, Run
from eventstack.stack.rollout.schedule import Schedule

_MARK_SQL = r"""\set formers `printf %s "$FORMER_MARKS"`
\set role `printf %s "$ROLE"`
SELECT format('COMMENT ON DATABASE %I IS %L', datname, verb || substr(:'mark', 5) || ending)
FROM pg_database, unnest(string_to_array(:'formers', ',')) AS former,
  (VALUES ('Made', ''), ('Made', ' (ephemeral)'), ('Used', '')) AS form (verb, ending)
WHERE datname = :'name' AND shobj_description(oid, 'pg_database') = verb || substr(former, 5) || ending \gexec
SELECT format('COMMENT ON ROLE %I IS %L', rolname, opening || :'mark')
FROM pg_roles, unnest(string_to_array(:'formers', ',')) AS former,
  unnest(ARRAY['', 'A login of ' || :'role' || '. ']) AS opening
WHERE (opening <> '' OR rolname = :'role') AND shobj_description(oid, 'pg_authid') = opening || former \gexec
"""


@dataclass(frozen=True)
class RenamePlanner:
    names: StackNames
    stack: Stack
    modules: Mapping[str, Module]

    def add_record(self, namespace: Manifest) -> Manifest:
        annotations = rename_annotations(
            self.names.history, {name: self.names.origin(name) for name in self.names.modules}
        )
        return annotated(namespace, annotations) if annotations else namespace

    def add_steps(self, steps: ModuleSteps, jobs: JobPlanner) -> ModuleSteps:
        steps = replace(steps, database=[*self._mark_database(jobs), *steps.database])
        if jobs.module.name not in self.names.modules:
            return steps
        return replace(steps, stops=list(self._stop_former_pods(jobs.module)), routes_wait_for_pods=True)

    def add_key_sources(self, generated: Mapping[str, GeneratedKey]) -> dict[str, GeneratedKey]:
        """A module that has moved takes its generated values from its Secrets in its former stacks."""
        keys = dict(generated)
        for name in self.names.modules:
            sources = tuple(map(_location, self.names.former_stacks(name)))
            for secret, data in module_secrets(self.modules[name]):
                for id_ in keys.keys() & {f"{secret}/{key}" for key in data}:
                    keys[id_] = keys[id_]._replace(sources=sources)
        return keys

    def add_aliases(self, schedule: Schedule) -> Schedule:
        """Gives a renamed module's steps the logical names that they had, so that none of its Jobs runs again."""
        if not self.names.modules:
            return schedule
        entries = {entry.key: self._under_data_name(entry) for entry in schedule.entries}

        def renamed(keys: Sequence[str]) -> tuple[str, ...]:
            return tuple(entries[key].key if key in entries else key for key in keys)

        return Schedule(
            [replace(entry, after=renamed(entry.after)) for entry in entries.values()],
            {name: renamed(keys) for name, keys in schedule.ready.items()},
        )

    def wait_for_hosts(self, steps: Sequence[Planned]) -> Iterator[Planned]:
        """A moved module's pods and Jobs wait for the topics and consumers that its first stack keeps for it."""
        groups: dict[str | None, tuple[str, ...]] = {}
        for name in self.names.hosts:
            if wiring := self.stack.messaging.get(name):
                groups[self.modules[name].data_name] = wiring.after_groups
        if self.stack.spec.light:
            groups[None] = tuple(group for each in groups.values() for group in each)
        for step in steps:
            manifest = step.kind.manifest(step) if groups else None
            has_pods = dig(manifest, "spec", "template") is not None
            waits = groups.get(dig(manifest, "metadata", "labels", MODULE_LABEL), ()) if has_pods else ()
            yield replace(step, after_groups=(*step.after_groups, *waits)) if waits else step

    def _under_data_name(self, entry: Planned) -> Planned:
        module, _, step = entry.name.partition("/")
        if entry.kind.name != "Run" or not step or module not in self.names.modules:
            return entry
        data_name = self.modules[module].data_name
        name = f"{data_name}/{step}"
        aliases: list[str] = []
        for stack in self.names.former_stacks(module):
            aliases += (f"{component}/{name}" for component in dict.fromkeys(stack.names))
        return replace(entry, name=name, inputs=entry.inputs | {"firstName": data_name}, aliases=tuple(aliases))

    def _mark_database(self, jobs: JobPlanner) -> list[Run]:
        """This step writes the present owner in the comments of the database and of its roles."""
        module, stacks = jobs.module, list(self.names.former_names)
        if postgres.database_use(self.stack, module) != "shared":
            for stack in self.names.former_stacks(module.name):
                stacks += stack.names
        environments = list(self.names.former_environments)
        if not (stacks or environments) or jobs.server is None:
            return []
        role = own_role(self.stack, module)
        if not (role or postgres.creates_database(jobs.server)):
            return []
        variables = {"FORMER_MARKS": derive(_former_marks, OWNER, environments, list(map(_title, stacks)))}
        variables |= {"ROLE": role.owner} if role else {}
        return [jobs.sql_step(MARK_DATABASE, _MARK_SQL, variables, concat(OWNER, " on ", jobs.database_id))]

    def _stop_former_pods(self, module: Module) -> Iterator[Run]:
        """Pods under a former name serve until the new ones are ready, unless the two must never run together."""
        exclusive = [service for service in module.services if _is_exclusive(service)]
        if not (module.declared.enabled and exclusive):
            return
        # A StatefulSet keeps its name, and so does the one Deployment of light mode.
        if not (self.stack.spec.light or all(service.spec.storage for service in exclusive)):
            staying = {service.workload for service in module.services}
            for service in (each for each in module.services if not _is_exclusive(each)):
                is_main = service.data_name == module.data_name
                for former in self.names.modules[module.name]:
                    staying.add(former.name if is_main else fit_name(former.name, service.key))
            kept = ",".join(sorted(staying))
            pods = f"{STACK_LABEL}={self.stack.name},{MODULE_LABEL}={module.data_name},{NAME_LABEL} notin ({kept})"
            yield Run(module.name, "stop-former-name", stop=pods)
        for stack in self.names.former_stacks(module.name):
            step = fit_name("stop-in", stack.names[0])
            yield Run(module.name, step, stop=f"{MODULE_LABEL}={module.data_name}", elsewhere=_location(stack))


def _is_exclusive(service: Service) -> bool:
    return service.spec.single or service.spec.strategy == "Recreate" or bool(service.spec.storage)


def _title(stack: str) -> str:
    return f"StackComponent/{stack}"


def _location(stack: FormerStack) -> tuple[str, str]:
    return stack.namespace, _title(stack.name)


def _former_marks(owner: str, environments: Sequence[str], titles: Sequence[str]) -> str:
    """Lists every comment that a database may have from before a rename, with and without an organization."""
    present, title = split_mark(owner)
    earlier = [former_environment(each, present.rpartition(":")[0]) for each in environments]
    marks: set[str] = set()
    for environment in (present, *earlier):
        for form in (environment, without_organization(environment)):
            marks.update(with_title(form, each) for each in (title, *titles))
    return ",".join(postgres.MADE_BY + mark for mark in sorted(marks - {owner}))
