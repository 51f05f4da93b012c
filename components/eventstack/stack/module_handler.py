"""Tells the guard when a module would leave its database for another, or its record in a stack that it has moved to.

The `create-database` step checks a module's move once more, since only it knows an address that a run has to make.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.guard.checks import GuardMemory
from eventstack.model.handler import Assessment, GuardedChange, Handler, Props
from eventstack.model.kubernetes.manifests import annotation
from eventstack.model.loss import Loss
from eventstack.model.owner import component_owner
from eventstack.model.properties import Properties
from eventstack.stack.database.moves import DATABASE, DatabaseProperties, UsedDatabase, database_loss, database_move
from eventstack.stack.rollout.live_jobs import FAILED, ONCE_FOR, StepJobs, job_outcome
from eventstack.stack.rollout.run import CREATE_DATABASE, SHARED_SUFFIX


class ModuleItem(Properties):
    """The guard's inventory keeps this of a module, beside the component's context."""

    name: str
    namespace: str
    origin: str
    """Its data is named after this `stack/module`, which no rename changes."""
    stacks: Sequence[str]
    renamed_from: Sequence[str] = ()
    database: DatabaseProperties | None = None

    @property
    def stack(self) -> str:
        return self.stacks[-1]

    @property
    def used_database(self) -> UsedDatabase | None:
        return UsedDatabase(self.database, self.namespace) if self.database else None


@dataclass
class _Wanted:
    """A run that removes something notes here the modules that it is to have, by their origins."""

    modules: dict[str, ModuleItem] = field(default_factory=dict)


class ModuleHandler(Handler):
    def assets(self, name: str, item: Props) -> Iterable[tuple[str, str]]:
        database = ModuleItem.load(item).database
        return [(DATABASE, database.loss_name)] if database else []

    def note_remaining(self, wanted: Props, leaving: Sequence[GuardedChange]) -> None:
        module = ModuleItem.load(wanted)
        self.run.part(_Wanted).modules[module.origin] = module

    def assess(self, change: GuardedChange) -> Assessment:
        was = ModuleItem.load(change.was)
        now = ModuleItem.load(change.wanted) or self.run.part(_Wanted).modules.get(was.origin)
        losses = list(_moved_database(was, now) if now else self._replaced_database(was))
        if losses and _never_got_its_database(was):
            losses = []
        if now and now.namespace != was.namespace and was.stack not in now.stacks:
            losses.append(_forgotten_move(was, now))
        return Assessment(losses)

    def _replaced_database(self, was: ModuleItem) -> Iterator[Loss]:
        """A module may just be removed. But if another gets a database in the same run, that may be its new name."""
        listed = {each.origin: each for each in self._listed_before()}
        if not (old := was.used_database) or was.origin not in listed:
            return
        wanted = list(self.run.part(_Wanted).modules.values())
        if any(each.used_database and each.used_database.is_same(old) for each in wanted):
            return
        new = [each for each in wanted if each.database and not listed.get(each.origin, ModuleItem()).database]
        if not new:
            return
        heir = max(new, key=lambda each: (was.stack in each.stacks, each.name == was.name))
        advice = f"If the module {heir.name} carries on from {was.name}, give it {_renamed_from(was, heir.stack)}."
        if not any(was.stack in each.stacks for each in wanted):
            advice = (
                f"If the stack {heir.stack} was called {was.stack}, end its `renamedFrom` with `{was.stack}`. {advice}"
            )
        effect = f"leaves the database {old} behind, while {heir.name} starts on {heir.used_database}"
        yield database_loss(old.database, was.stack, effect, f"{advice} Allowing it drops nothing.")

    def _listed_before(self) -> Iterator[ModuleItem]:
        for inventory in list(self.run.part(GuardMemory).attempted.values()):
            for component in inventory.values():
                yield from (ModuleItem(item) for key, item in component.contents.items() if key.startswith("Module "))


def _moved_database(was: ModuleItem, now: ModuleItem) -> Iterator[Loss]:
    move = database_move(now.name, was.used_database, now.used_database)
    if move and all(isinstance(each.database.id, str) for each in (move.old, move.new)):
        yield move.loss(was.stack)


def _never_got_its_database(module: ModuleItem) -> bool:
    """The Job has failed, as for a misspelt host or another environment's database. Correcting that loses nothing."""
    cluster, label = cluster_from(module["cluster"]), module.origin.partition("/")[2]
    jobs = StepJobs(cluster, module.namespace, component_owner(module), module.name, CREATE_DATABASE, 0, label)
    failed = (annotation(job, ONCE_FOR) or "" for job in jobs.existing() if job_outcome(job) == FAILED)
    return any(module.database and module.database.id == each.removesuffix(SHARED_SUFFIX) for each in failed)


def _forgotten_move(was: ModuleItem, now: ModuleItem) -> Loss:
    """Reverting a move in git does this. The module's generated values and its record of Jobs are where it is now."""
    effect = (
        f"{now.name} runs in the stack {was.stack}, and would start afresh in {now.stack}: it would get new generated "
        "values, run its migration and hooks again, and run beside its old pods"
    )
    advice = f"To move it there with all that it has, give {now.stack}/{now.name} {_renamed_from(was)}."
    if was.namespace != was.stack:
        advice += f" Keep the stack {was.stack} in the config for this deploy, even with no modules."
    return Loss(f"{was.name}.renamedFrom", effect, "name", advice=advice)


def _renamed_from(was: ModuleItem, within: str = "") -> str:
    """Returns the key by which a module carries on from `was`. Names in the stack `within` need no stack."""
    names = [each.removeprefix(f"{within}/") for each in (*was.renamed_from, f"{was.stack}/{was.name}")]
    return f"`renamedFrom: [{', '.join(names)}]`" if len(names) > 1 else f"`renamedFrom: {names[0]}`"
