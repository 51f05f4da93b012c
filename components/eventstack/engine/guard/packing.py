"""Stores a component's long list of items as one JSON text, which a preview prints as a tree all the same.

Pulumi copies a mapping once for each of its keys whenever it reports a step, which takes seconds for a thousand.
"""

import json
from contextlib import suppress

from eventstack.engine.provider import Props

FEWEST_ITEMS = 50


def packed(component: Props) -> Props:
    """One that holds an Output stays a tree, so that what is secret or unknown stays so."""
    with suppress(TypeError):
        if len(component["items"]) >= FEWEST_ITEMS:
            return component | {"items": json.dumps(component["items"], separators=(",", ":"), sort_keys=True)}
    return component


def unpacked(props: Props) -> Props:
    """Of the inputs or outputs of the Inventory or the Guard."""
    if "components" not in props:
        return props
    return props | {"components": {title: _unpacked(each) for title, each in props["components"].items()}}


def as_given(components: Props, given: Props) -> Props:
    """With the items in the form that they came in."""
    return {title: each | {"items": given["components"][title]["items"]} for title, each in components.items()}


def _unpacked(component: Props) -> Props:
    items = component["items"]
    return component | {"items": json.loads(items, object_hook=_without_nulls)} if isinstance(items, str) else component


def _without_nulls(mapping: Props) -> Props:
    """As a tree has none once it has been through the engine."""
    return {key: value for key, value in mapping.items() if value is not None}
