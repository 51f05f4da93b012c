"""Fills a plan's opaque values in."""

import json
from collections.abc import Callable
from typing import Any

import pulumi
from pulumi.runtime.sync_await import _sync_await

from eventstack.core.opaque import Derived, Given, Opaque, evaluate, leaves, substitute
from eventstack.core.problems import EventstackError, InvalidError
from eventstack.core.sensitive import FromConfig, FromEnv, FromFile

Lookup = Callable[[Opaque], Any]
"""Gives a leaf's value, as itself or as an Output."""


def wait_for(value: Any) -> Any:
    """Blocks until the Outputs in a tree are in. Gives `pulumi.UNKNOWN` if a preview cannot know one of them."""
    output = pulumi.Output.from_input(value)
    # The SDK has no public way to do this; its own invokes use the same function.
    return _sync_await(output.future()) if _sync_await(output.is_known()) else pulumi.UNKNOWN


def unknown() -> pulumi.Output[Any]:
    return pulumi.Output.from_input(pulumi.UNKNOWN)


def local_value(leaf: Opaque) -> Any:
    """The value of a leaf that needs no cluster."""
    if isinstance(leaf, Given):
        return leaf.value
    if isinstance(leaf, FromEnv | FromFile):
        return leaf.read()
    if not isinstance(leaf, FromConfig):
        raise TypeError(f"no value for <{leaf.label}>")
    secrets = json.loads(pulumi.runtime.get_config("eventstack:secrets") or "{}")
    if not isinstance(secrets.get(leaf.config), str):
        raise EventstackError(". ".join(leaf.absence(secrets)))
    return secrets[leaf.config]


def resolve(tree: Any, lookup: Lookup) -> Any:
    """The tree with an Output for each opaque value, secret where that is."""
    return substitute(tree, lambda part: _resolve_part(part, lookup))


def _resolve_part(part: Opaque, lookup: Lookup) -> Any:
    sources = {id(leaf): lookup(leaf) for leaf in leaves(part)}

    def compute(values: list[Any]) -> Any:
        by_leaf = dict(zip(sources, values, strict=True))
        try:
            return evaluate(part, lambda leaf: by_leaf[id(leaf)])
        except (EventstackError, InvalidError) as error:
            raise pulumi.RunError(f"the value {part.label}: {error}") from None

    values = list(sources.values())
    pending = any(isinstance(value, pulumi.Output) for value in values)
    result = pulumi.Output.all(*values).apply(compute) if pending else compute(values)
    if part.is_secret:
        return pulumi.Output.secret(result)
    return pulumi.Output.unsecret(result) if pending and isinstance(part, Derived) and part.conceals else result
