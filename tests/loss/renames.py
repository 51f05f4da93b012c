"""Renames in a history. The model goes by first names, as data does, and this gives Pulumi the present ones.

A module's `renames` and `moved` are in the model's config, so a revert takes them back. A stack's and the
environment's `renamedFrom` has to stay.
"""

import re
from collections import Counter

from tests.loss.kinds.kind import edit


def _names(first, count):
    return [first, *(f"{first}v{number + 2}" for number in range(count))]


def _present(first, count, settings):
    *former, present = _names(first, count)
    return present, settings | ({"renamedFrom": former} if former else {})


class Renames:
    def __init__(self, world):
        self._world, self._counts, self._environments = world, Counter(), []

    def present(self, owner):
        return _names(owner, self._counts[owner])[-1]

    @edit(1)
    def rename_a_stack(self):
        stack = self._world.pick(self._world.config.stacks)
        return stack and self._rename(stack)

    def _rename(self, stack):
        self._counts[stack] += 1
        return f"rename {stack} to {self.present(stack)}"

    @edit(2)
    def rename_a_module(self):
        stacks = self._world.config.stacks
        stack, key = self._world.pick((name, key) for name in stacks for key in stacks[name]["modules"]) or (0, 0)
        return self._rename_module(stack, key) if stack else None

    def _rename_module(self, stack, key):
        module = self._world.config.stacks[stack]["modules"][key]
        module["renames"] = module.get("renames", 0) + 1
        return f"{stack}: rename {key} to {_names(key, module['renames'])[-1]}"

    def rename_a_stack_with_its_modules(self):
        stack = min(self._world.config.stacks)
        modules = [self._rename_module(stack, key) for key in self._world.config.stacks[stack]["modules"]]
        return "; ".join([self._rename(stack), *modules])

    def rename_the_environment(self):
        project = self._world.project
        self._environments.append(f"{project.name}/{project.stack}")
        project.pulumi("stack", "rename", name := f"{project.stack}v2")
        project.stack = name
        return f"rename the environment to {name}"

    def apply(self, config):
        """To Pulumi's config, which has the first names."""
        config["renamedFrom"] = self._environments
        stacks = config["stacks"]
        for name, stack in [*stacks.items()]:
            counts = {key: each.pop("renames", 0) for key, each in stack["modules"].items()}
            for reading in (each["consumes"] for each in stack["modules"].values() if "consumes" in each):
                reading["from"] = [_names(source, counts[source])[-1] for source in reading["from"]]
            if stack["modules"].get("till", {}).pop("moved", False):
                names = _names("till", counts["till"])
                moved = stack["modules"].pop("till") | {"renamedFrom": [f"{name}/{each}" for each in names]}
                stacks[f"{self._world.prefix}z"] = {"modules": {names[-1]: moved}}
            stack["modules"] = dict(_present(key, counts[key], each) for key, each in stack["modules"].items())
        config["stacks"] = dict(_present(name, self._counts[name], stack) for name, stack in stacks.items())

    def as_given(self, consent):
        """A removed stack goes by whichever name the state has for it."""
        given = [name for name in consent if ":" not in name]
        for stack, _, rest in (name.partition(":") for name in consent if ":" in name):
            given += (f"{each}:{rest}" for each in _names(stack, self._counts[stack]))
            given += [rest] if rest.endswith((".database", ".renamedFrom")) and ":" not in rest else []
        return sorted(given)

    @staticmethod
    def by_first_names(printed):
        return sorted({re.sub(r"^(\w+)v\d+(?=:|\.renamedFrom)", r"\1", name) for name in printed})
