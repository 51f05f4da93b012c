"""The components that a takeover command looks at.

The config alone would miss one that has just been taken out of it, and the state alone one whose first run was killed.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from eventstack.adoption.predecessor import Predecessor
from eventstack.adoption.state import State
from eventstack.api.catalogs import built_in_catalogs
from eventstack.engine.observer import LiveComponent
from eventstack.engine.state import recorded_components
from eventstack.program.live import open_environment, organization_of
from eventstack.program.offline import load_catalogs
from eventstack.program.project import find_project, find_target


class Scope:
    def __init__(self, stack: str | None, config: str | None, catalogs: Sequence[str]) -> None:
        self._stack, self._config, self._catalogs = stack, config, catalogs
        project = None if config else find_project(Path.cwd())
        if project is None or (stack is None and project.config_files()):
            target = find_target(stack, config)
            project, self._stack = target.project, stack or target.environment
        self._project = project

    def read_state(self) -> State:
        return State(self._project.folder, self._stack)

    @cached_property
    def predecessors(self) -> list[Predecessor]:
        catalogs = (*built_in_catalogs(), *load_catalogs(self._project.program_folder, self._catalogs))
        return [each.predecessor for each in catalogs if each.predecessor]

    def components(self, state: State) -> list[LiveComponent]:
        found = {each.title: each for each in recorded_components(state.resources, organization_of(self._stack))}
        for planned in self._planned:
            recorded = found.get(planned.title)
            entries = {
                each.key: each for each in (*(recorded.plan.resources if recorded else ()), *planned.plan.resources)
            }
            found[planned.title] = replace(planned, plan=replace(planned.plan, resources=list(entries.values())))
        return list(found.values())

    @cached_property
    def _planned(self) -> list[LiveComponent]:
        opened = open_environment(self._stack, self._config, self._catalogs)
        return [] if opened.is_from_state else list(map(opened.observed, opened.components))
