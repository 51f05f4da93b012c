"""Renames in a history. The model goes by first names, as data does, and this gives Pulumi the present ones.

No rename is undone, since `renamedFrom` has to stay. The environment is renamed by a move to another organization,
which changes every mark and leaves older copies of the state usable.
"""

import re
from collections import Counter

from tests.loss.kinds.kind import edit

PROGRAM = """
    import os
    import pulumi
    from eventstack.program.deploy import build, export, load

    pulumi.runtime.settings.SETTINGS.organization = os.environ["ORGANIZATION"]
    export(build(load()))
"""
_ENVIRONMENT = "organization"


class Renames:
    def __init__(self, world):
        self._world = world
        self._counts = Counter()
        """How often each stack, each (stack, module) and the environment were renamed."""

    def _names(self, key, first):
        return [first, *(f"{first}v{number + 2}" for number in range(self._counts[key]))]

    def _rename(self, key, first):
        self._counts[key] += 1
        return "rename {} to {}".format(*self._names(key, first)[-2:])

    @edit(1)
    def rename_a_stack(self):
        stack = self._world.pick(self._world.config.stacks)
        return stack and self._rename(stack, stack)

    @edit(1)
    def rename_a_module(self):
        stacks = self._world.config.stacks
        stack, module = self._world.pick((name, key) for name in stacks for key in stacks[name]["modules"]) or (0, 0)
        return f"{stack}: {self._rename((stack, module), module)}" if stack else None

    @edit(1)
    def rename_the_environment(self):
        return self._rename(_ENVIRONMENT, "acme")

    def rename_a_stack_with_its_modules(self):
        stack = min(self._world.config.stacks)
        modules = [self._rename((stack, key), key) for key in self._world.config.stacks[stack]["modules"]]
        return "; ".join([self._rename(stack, stack), *modules])

    def apply(self, project):
        """To its config, which has the first names."""
        *former, project.env["ORGANIZATION"] = self._names(_ENVIRONMENT, "acme")
        project.config["renamedFrom"] = [f"{each}/{project.name}/{project.stack}" for each in former]
        stacks = project.config["stacks"]
        for name, stack in stacks.items():
            for reading in (each["consumes"] for each in stack["modules"].values() if "consumes" in each):
                reading["from"] = [self._names((name, source), source)[-1] for source in reading["from"]]
            stack["modules"] = dict(self._present((name, key), key, each) for key, each in stack["modules"].items())
        project.config["stacks"] = dict(self._present(name, name, stack) for name, stack in stacks.items())

    def _present(self, key, first, settings):
        *former, present = self._names(key, first)
        return present, settings | ({"renamedFrom": former} if former else {})

    def as_given(self, consent):
        """A removed stack goes by whichever name the state has for it."""
        given = [name for name in consent if ":" not in name]
        for stack, _, rest in (name.partition(":") for name in consent if ":" in name):
            given += (f"{each}:{rest}" for each in self._names(stack, stack))
        return sorted(given)

    @staticmethod
    def by_first_names(printed):
        return sorted({re.sub(r"^(\w+)v\d+:", r"\1:", name) for name in printed})
