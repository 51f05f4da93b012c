"""The `eventstack:` keys of an environment, with the defaults merged in. It imports no Pulumi."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic

from pydantic import Field

from eventstack.broker.spec import BrokerSpec
from eventstack.dapr.spec import DaprSpec
from eventstack.emqx.spec import EmqxSpec
from eventstack.model.merge import merge
from eventstack.model.order import dependency_order
from eventstack.model.owner import FormerEnvironments
from eventstack.model.problems import ConfigPath, Findings, Problem, choose_from
from eventstack.model.sensitive import places_in
from eventstack.model.spec import Spec, SpecT, parse
from eventstack.program.placeholders import as_written, expand
from eventstack.stack.names import written_names
from eventstack.stack.spec.stack import StackSpec, with_versions_read

PREFIX = "eventstack:"
MAX_STACKS = 1000


class Sections(Spec):
    """The outline of the config. Each entry is validated by itself, so that one mistake hides no other."""

    secrets: dict[str, Any] = Field(default={}, description="Encrypted values, for `{config: NAME}`.")
    defaults: dict[str, Any] = Field(default={}, description="Under every stack.")
    environment_defaults: dict[str, Any] = Field(
        default={}, description="Merged over `defaults`, to extend Pulumi.yaml's."
    )
    stacks: dict[str, Any] = Field(
        default={}, max_length=MAX_STACKS, description="Sets of modules, each in one namespace."
    )
    brokers: dict[str, Any] = Field(default={}, description="Streams that belong to no stack.")
    emqx: dict[str, Any] = Field(default={}, description="Services made from EMQX's listeners.")
    dapr: dict[str, Any] | None = Field(default=None, description="Dapr Services for workloads from elsewhere.")
    allow_loss: tuple[str, ...] = Field(default=(), description="Consent by name to lose data.")
    renamed_from: FormerEnvironments = Field(
        default=(), description="The Pulumi project and stack that this one was before."
    )

    @cached_property
    def all_defaults(self) -> Any:
        return merge(self.defaults, self.environment_defaults, StackSpec)


SECTION_KEYS = tuple(str(field.alias) for field in Sections.model_fields.values())
DEPLOYING = ("stacks", "brokers", "emqx", "dapr")


def is_unconfigured(config: Mapping[str, Any]) -> bool:
    """Whether the config says nothing of what to deploy, not even that it is nothing."""
    return all(config.get(PREFIX + section) is None for section in DEPLOYING)


@dataclass(frozen=True)
class Entry(Generic[SpecT]):
    name: str
    path: ConfigPath
    spec: SpecT


@dataclass(frozen=True)
class Environment:
    name: str
    config: Mapping[str, Any]
    """The `eventstack:` keys, before any validation."""
    sections: Sections
    stacks: list[Entry[StackSpec]]
    brokers: list[Entry[BrokerSpec]]
    emqx: list[Entry[EmqxSpec]]
    dapr: Entry[DaprSpec] | None

    def locate(self, problem: Problem) -> Problem:
        """Points at the key as it was written, in the defaults if that is where."""
        path = problem.path
        layers: dict[ConfigPath, Any] = {(): self.config}
        stack = None
        if path[:1] == (f"{PREFIX}stacks",) and len(path) > 2:
            stack = _data_name(str(path[1]), self.sections.stacks.get(str(path[1])), self.name)
            layers = {
                path[:2]: self.sections.stacks.get(str(path[1])),
                (f"{PREFIX}environmentDefaults",): self.sections.environment_defaults,
                (f"{PREFIX}defaults",): self.sections.defaults,
            }
            path = path[2:]
        found = {place: as_written(data, path, self.name, stack) for place, data in layers.items()}
        place = max(found, key=lambda each: len(found[each]))
        return replace(problem, path=(*place, *found[place], *path[len(found[place]) :]))


def load_environment(name: str, config: Mapping[str, Any], findings: Findings, *, offline: bool = True) -> Environment:
    """`config` has whole keys, such as `eventstack:stacks`. An entry with a mistake is reported and left out."""
    ours = {key: value for key, value in config.items() if key.startswith(PREFIX)}
    sections = _sections(ours, findings)

    def entries(section: str, model: type[SpecT]) -> list[Entry[SpecT]]:
        found: dict[str, Entry[SpecT]] = {}
        for key, data in sorted(getattr(sections, section).items()):
            place = findings.at(PREFIX + section, key)
            entry_name = expand(key, place, name)
            if section == "stacks":
                data = expand(merge(sections.all_defaults, data, StackSpec), place, name, _data_name(key, data, name))
                data = with_versions_read(data, place, offline=offline)
            else:
                data = expand(data, place, name)
            if entry_name in found:
                place.error(f"another entry is named `{entry_name}` too", "Rename one.")
            elif (spec := parse(model, data, place)) is not None:
                found[entry_name] = Entry(entry_name, place.path, spec)
            elif section == "stacks":
                _check_dependencies(data, place.at("modules"))
        return list(found.values())

    stacks, brokers, emqx = entries("stacks", StackSpec), entries("brokers", BrokerSpec), entries("emqx", EmqxSpec)
    place = findings.at(f"{PREFIX}dapr")
    dapr = None if sections.dapr is None else parse(DaprSpec, expand(sections.dapr, place, name), place)
    entry = Entry("dapr", place.path, dapr) if dapr else None
    return Environment(name, ours, sections, stacks, brokers, emqx, entry)


def _data_name(key: str, stack: Any, environment: str) -> str:
    """What `{stack}` stands for. It names streams and subjects, so a rename leaves it as it was."""
    name: str = expand((*written_names(stack), key)[0], Findings(), environment)
    return name


def _sections(config: Mapping[str, Any], findings: Findings) -> Sections:
    known = [PREFIX + key for key in SECTION_KEYS]
    valid = {}
    for key, value in config.items():
        report = Findings()
        if key not in known:
            findings.at(key).error("unknown key", choose_from(key, known))
        elif key != f"{PREFIX}secrets" and (encrypted := list(places_in(value, _is_encrypted, (key,)))):
            for path, _ in encrypted:
                refuse_encrypted(findings.at(*path))
        elif parse(Sections, {key.removeprefix(PREFIX): value}, report) is not None:
            valid[key.removeprefix(PREFIX)] = value
        findings.errors.extend(replace(problem, path=(key, *problem.path[1:])) for problem in report.errors)
    # A null in the defaults is kept, for a catalog's definition below them.
    with_nulls = {
        "defaults": valid.get("defaults") or {},
        "environment_defaults": valid.get("environmentDefaults") or {},
    }
    return Sections.model_validate(valid).model_copy(update=with_nulls)


def refuse_encrypted(findings: Findings) -> None:
    findings.error(
        "an encrypted value here would reach the program as plain text, and be stored in clear",
        f"Move it to `{PREFIX}secrets` and write `{{config: NAME}}` in its place.",
    )


def _is_encrypted(value: Any) -> bool:
    return isinstance(value, Mapping) and value.keys() == {"secure"} and isinstance(value["secure"], str)


def _check_dependencies(stack: Any, findings: Findings) -> None:
    """For a stack that cannot be planned, so that these mistakes are not kept for a second run."""
    modules = stack.get("modules") if isinstance(stack, Mapping) else None
    if not isinstance(modules, Mapping):
        return
    graph = {}
    for name, module in modules.items():
        listed = module.get("dependsOn") if isinstance(module, Mapping) else None
        if module is not None:
            graph[str(name)] = [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []
    dependency_order(graph, findings, "dependsOn", "module")
