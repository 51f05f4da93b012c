"""Resolves `renamedFrom` to the names that the data of a stack and of its modules goes by.

Data keeps the first name that its stack or module had. Planners see only that name, as `data_name`, and renames.py adds
what else a rename needs to the plan.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eventstack.broker.spec import Mode
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.problems import Findings
from eventstack.stack.definition import Module
from eventstack.stack.spec.module import ModuleSpec
from eventstack.stack.spec.stack import StackSpec


class FormerStack(NamedTuple):
    """A module has moved here from this stack."""

    names: tuple[str, ...]
    """They go from its first name to its present one."""
    namespace: str
    modules: tuple[str, ...] = ()
    """These are the data names of the modules that it has in the config."""

    @property
    def name(self) -> str:
        return self.names[-1]


class FormerModule(NamedTuple):
    stack: FormerStack | None
    """It is None if the module had this name in its present stack."""
    name: str


@dataclass(frozen=True)
class StackNames:
    history: tuple[str, ...]
    """The stack's names go from its first to its present one."""
    modules: Mapping[str, tuple[FormerModule, ...]]
    """Each module with `renamedFrom` has its former names here, oldest first."""
    former_environments: Sequence[str] = ()
    knows_other_stacks: bool = False
    hosts: Mapping[str, "StackNames"] = field(default_factory=dict)
    """These modules have moved in, and the stack that each began in keeps its topic and its consumer."""
    guests: Mapping[str, Module] = field(default_factory=dict)
    """These modules have moved out and left their topic or consumer. The key is the last name that each had here."""
    guests_mode: Mode | None = None
    """The guests are planned on the assumption that this stack's broker has this mode."""

    @property
    def name(self) -> str:
        return self.history[-1]

    @property
    def data_name(self) -> str:
        return self.history[0]

    @property
    def former_names(self) -> tuple[str, ...]:
        return tuple(name for name in dict.fromkeys(self.history) if name != self.name)

    @property
    def topic_names(self) -> dict[str, str]:
        """Maps each renamed module and each guest to the name that its topic and its consumer go by."""
        own = {name: self.first(name).name for name in self.modules}
        return own | {name: guest.data_name for name, guest in self.guests.items()}

    def first(self, module: str) -> FormerModule:
        return self.modules[module][0] if module in self.modules else FormerModule(None, module)

    def data_stack(self, module: str) -> str:
        stack = self.first(module).stack
        return stack.names[0] if stack else self.data_name

    def origin(self, module: str) -> str:
        """Returns what the module's data is named after, as `stack/module`."""
        return f"{self.data_stack(module)}/{self.first(module).name}"

    def service_data_name(self, module: str, key: str) -> str:
        """The service that is named after its module may still have the module's former name as its key."""
        is_main = key in (module, *(each.name for each in self.modules.get(module, ())))
        return self.first(module).name if is_main else fit_name(self.first(module).name, key)

    def former_stacks(self, module: str) -> list[FormerStack]:
        return list(dict.fromkeys(each.stack for each in self.modules.get(module, ()) if each.stack))

    def local_names(self, module: str) -> list[str]:
        """Returns the former names that the module had in this stack."""
        return [each.name for each in self.modules.get(module, ()) if each.stack is None]

    def unreadable_sources(self) -> dict[str, tuple[str, str]]:
        """Returns the cause and the fix for each name that a rename keeps `consumes` from using."""
        errors = {}
        for name, formers in self.modules.items():
            for former in formers:
                errors[former.name] = (f"the module `{former.name}` is now called `{name}`", "Write that name.")
        for name in self.modules:
            if stack := self.first(name).stack:
                errors[name] = (
                    f"the topic of `{name}` stays with the stack `{stack.name}`",
                    "Read it by its subject, with `consumers: {NAME: {subjects: […]}}` on a module.",
                )
        return errors


def resolve_names(
    name: str, spec: StackSpec, former_environments: Sequence[str] = (), stacks: Mapping[str, FormerStack] | None = None
) -> StackNames:
    """`stacks` has the environment's stacks under each of their names, unless this one is planned alone."""
    history = (*spec.renamed_from, name)

    def resolve(written: str) -> FormerModule:
        stack, _, module = written.rpartition("/")
        if stack in ("", *history):
            return FormerModule(None, module)
        return FormerModule((stacks or {}).get(stack) or FormerStack((stack,), stack), module)

    modules = {key: tuple(map(resolve, each.renamed_from)) for key, each in spec.modules.items() if each.renamed_from}
    return StackNames(history, modules, former_environments, knows_other_stacks=stacks is not None)


def check_names(names: StackNames, spec: StackSpec, mode: Mode | None, findings: Findings) -> None:
    """`mode` is the one that the stack's broker turned out to have."""
    if spec.renamed_from and not names.former_names:
        findings.at("renamedFrom").error("this is the stack's own name", "Write the name that it had before.")
    holders = {name: name for name in spec.modules}
    for name, formers in names.modules.items():
        place = findings.at("modules", name, "renamedFrom")
        if set(formers) == {FormerModule(None, name)}:
            place.error("this is the module's own name", "Write the name that it had before.")
        if names.former_stacks(name) and not names.knows_other_stacks:
            place.error(
                "a module moves only between stacks that are planned together",
                "Put both under `eventstack:stacks`, or keep its data by `database.name` and `secrets`.",
            )
        # The first name is on the module's objects here, even if it had that name in another stack.
        for former in dict.fromkeys((formers[0].name, *names.local_names(name))):
            if (holder := holders.setdefault(former, name)) != name:
                place.error(
                    f"the name `{former}` stays with this module's data, and the module `{holder}` has it too",
                    f"Give `{holder}` another name." if holder == former else "Only one of them can carry on from it.",
                )
    if names.guests_mode and mode and mode != names.guests_mode:
        findings.at("broker").error(
            f"the modules that have moved out take its mode to be {names.guests_mode}", f"Set `mode: {mode}`."
        )


def possible_topics(names: StackNames, spec: StackSpec) -> tuple[str, list[str]] | None:
    """Returns the stack and the modules whose streams would tell the broker's mode.

    It returns None if the stack has no use for the broker that the defaults give it.
    """
    if not (spec.consumers or names.guests or any(map(_may_use_broker, spec.modules.values()))):
        return None
    modules = [names.first(name).name for name in spec.modules]
    return names.data_name, sorted(modules + [guest.data_name for guest in names.guests.values()])


def _may_use_broker(module: ModuleSpec) -> bool:
    return bool(module.has_topic or module.consumes or module.origin or module.definition or module.versions)


def written_names(stack: Any) -> list[str]:
    """Reads a stack's `renamedFrom` from config that is not validated yet."""
    written = stack.get("renamedFrom") if isinstance(stack, Mapping) else getattr(stack, "renamed_from", None)
    names = written if isinstance(written, list | tuple) else [written]
    return [name for name in names if isinstance(name, str)]
