"""The names that a stack and its modules have had. Their data goes by the first, for good."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from eventstack.broker.stack_plan import Wiring
from eventstack.broker.stack_spec import Mode
from eventstack.model.kubernetes.names import fit_name
from eventstack.stack.spec.module import ModuleSpec
from eventstack.stack.spec.stack import StackSpec

if TYPE_CHECKING:
    from eventstack.stack.definition import Module


def written_names(stack: Any) -> list[str]:
    """A stack's `renamedFrom`, from config that is not validated yet."""
    written = stack.get("renamedFrom") if isinstance(stack, Mapping) else getattr(stack, "renamed_from", None)
    names = written if isinstance(written, list | tuple) else [written]
    return [name for name in names if isinstance(name, str)]


def first_name_of(name: str, module: ModuleSpec) -> str:
    return (*module.renamed_from, name)[0].rpartition("/")[2]


def title_of(stack: str) -> str:
    return f"StackComponent/{stack}"


@dataclass(frozen=True)
class Home:
    """Another stack, which a module has come from."""

    names: tuple[str, ...]
    """From its first to its present one."""
    namespace: str
    modules: tuple[str, ...] = ()
    """The first names of those that it has now."""
    wiring: Wiring | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Relatives:
    """What a stack is told of its environment."""

    former_environments: Sequence[str] = ()
    homes: Mapping[str, Home] | None = None
    """The environment's stacks, by each of their names. None for a stack that is planned alone."""
    guests: "Mapping[str, Module]" = field(default_factory=dict)
    """Modules that have moved out and still have their topic or consumer here, by the last name they had here."""
    mode: Mode | None = None
    """The broker mode that the guests were planned with."""


class Former(NamedTuple):
    home: Home | None
    """None for the module's present stack."""
    name: str


@dataclass(frozen=True)
class Lineage:
    names: tuple[str, ...]
    """The stack's, from its first to its present one."""
    modules: Mapping[str, tuple[Former, ...]] = field(default_factory=dict)
    """For each module with `renamedFrom`, from its first name on."""
    relatives: Relatives = field(default_factory=Relatives)

    @classmethod
    def of(cls, name: str, spec: StackSpec, relatives: Relatives) -> Self:
        names = (*spec.renamed_from, name)

        def former(written: str) -> Former:
            stack, _, module = written.rpartition("/")
            if stack in ("", *names):
                return Former(None, module)
            return Former((relatives.homes or {}).get(stack) or Home((stack,), stack), module)

        renamed = {key: module.renamed_from for key, module in spec.modules.items() if module.renamed_from}
        return cls(names, {key: tuple(map(former, written)) for key, written in renamed.items()}, relatives)

    @property
    def present(self) -> str:
        return self.names[-1]

    @property
    def former_names(self) -> tuple[str, ...]:
        return tuple(name for name in dict.fromkeys(self.names) if name != self.present)

    def first(self, module: str) -> Former:
        return self.modules[module][0] if module in self.modules else Former(None, module)

    def first_stack(self, module: str) -> str:
        return (self.first(module).home or self).names[0]

    def first_service(self, module: str, key: str) -> str:
        """The service that is named after its module may still have its old key."""
        is_main = key in (module, *(each.name for each in self.modules.get(module, ())))
        return self.first(module).name if is_main else fit_name(self.first(module).name, key)

    def origin(self, module: str) -> str:
        """What its data is named after, as `stack/module`."""
        return f"{self.first_stack(module)}/{self.first(module).name}"

    def homes(self, module: str) -> list[Home]:
        return list(dict.fromkeys(each.home for each in self.modules.get(module, ()) if each.home))
