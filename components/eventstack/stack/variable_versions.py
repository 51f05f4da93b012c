"""`version: {env: NAME}` and `digest: {env: NAME}`. They decide what is planned, so they are read before validation."""

import os
from collections.abc import Mapping
from typing import Any

from eventstack.model.problems import Findings

STAND_INS = {"version": "0000000", "digest": "sha256:" + "0" * 64}


def with_versions_read(stack: Any, findings: Findings, *, offline: bool = False) -> Any:
    """`stack` is a stack's config. What has the wrong shape is left for validation to report."""
    if not (isinstance(stack, Mapping) and isinstance(modules := stack.get("modules"), Mapping)):
        return stack
    read = {
        name: _module(module, findings.at("modules", name), offline) if isinstance(module, Mapping) else module
        for name, module in modules.items()
    }
    return {**stack, "modules": read}


def _module(module: Mapping[str, Any], findings: Findings, offline: bool) -> Mapping[str, Any]:
    disabled = module.get("disabled")
    is_off = module.get("optIn") if disabled is None else disabled
    for key, stand_in in STAND_INS.items():
        source = module.get(key)
        if not (isinstance(source, Mapping) and len(source) == 1 and isinstance(name := source.get("env"), str)):
            continue
        if not (value := os.environ.get(name)) and not is_off:
            if offline:
                findings.at(key).assume(f"the environment variable {name} is not set, so it is taken to be {stand_in}")
            else:
                findings.at(key).error(
                    f"the environment variable {name} is not set", "Export it before you run pulumi."
                )
        module = {**module, key: value or stand_in}
    return module
