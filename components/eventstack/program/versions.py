"""Finds the variables from which an environment takes its versions. With the commit, they say what a release is."""

import os
from collections.abc import Mapping

from eventstack.model.differences import dig
from eventstack.program.config import Environment
from eventstack.stack.spec.stack import VERSION_PLACEHOLDERS


def version_variables(environment: Environment) -> dict[str, str]:
    """Returns their present values. Any other `{env: …}` may be a secret, even under a key that is called `version`."""
    names = set()
    for stack in (environment.sections.all_defaults, *environment.sections.stacks.values()):
        modules = dig(stack, "modules")
        for holder in (stack, *(modules.values() if isinstance(modules, Mapping) else ())):
            names |= {name for key in VERSION_PLACEHOLDERS if isinstance(name := dig(holder, key, "env"), str)}
    return {name: os.environ.get(name, "") for name in sorted(names)}
