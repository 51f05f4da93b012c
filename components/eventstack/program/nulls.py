"""Finds each `null` in an environment's config that has nothing to remove. In doubt, it has something."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, get_origin

from eventstack.broker.spec import BrokerSpec
from eventstack.dapr.spec import DaprSpec
from eventstack.emqx.spec import EmqxSpec
from eventstack.model.merge import merge
from eventstack.model.spec import config_keys, type_at
from eventstack.program.config import PREFIX, Environment, Sections
from eventstack.stack.spec.stack import StackSpec

Path = tuple[str, ...]

_UNLAYERED = {"brokers": dict[str, BrokerSpec], "emqx": dict[str, EmqxSpec], "dapr": DaprSpec}
_SET_BY_A_GROUP = re.compile(r"(POSTGRES|PG|OTEL|PUBLISHER|NATS|STACK).*|AUTH_ISSUER|BROKER|DEBUG|DEV|PORT|TOPICS")


class IdleNull(NamedTuple):
    path: Path
    is_collection: bool
    """An empty list or mapping there would mean the same."""


def idle_nulls(environment: Environment) -> Iterator[IdleNull]:
    config = {key.removeprefix(PREFIX): value for key, value in environment.config.items()}
    for key in (key for key, value in config.items() if value is None):
        yield IdleNull((PREFIX + key,), _is_collection(Sections, (key,)))
    for key, kind in _UNLAYERED.items():
        for path in _nulls(config.get(key)):
            yield IdleNull((PREFIX + key, *path), _is_collection(kind, path))
    stacks = config["stacks"] if isinstance(config.get("stacks"), Mapping) else {}
    yield from (IdleNull((f"{PREFIX}stacks", name), False) for name, own in stacks.items() if own is None)

    shared = environment.sections.all_defaults
    merged = {name: merge(shared, own, StackSpec) for name, own in stacks.items() if isinstance(own, Mapping)}
    layers: list[tuple[Path, Any, Any, list[Any]]] = [
        ((f"{PREFIX}defaults",), config.get("defaults"), {}, [shared, *merged.values()]),
        (
            (f"{PREFIX}environmentDefaults",),
            config.get("environmentDefaults"),
            config.get("defaults"),
            [shared, *merged.values()],
        ),
        *(((f"{PREFIX}stacks", name), stacks[name], shared, [stack]) for name, stack in merged.items()),
    ]
    for place, layer, below, results in layers:
        for path in _nulls(layer):
            if _at(below, path) is None and not any(_is_inherited(stack, path) for stack in results):
                yield IdleNull((*place, *path), _is_collection(StackSpec, path))


def _nulls(data: Any, path: Path = ()) -> Iterator[Path]:
    """Lists are not entered: they are replaced whole, and in `objects` and `patches` a null is Kubernetes' own."""
    for key, value in data.items() if isinstance(data, Mapping) else ():
        yield from [(*path, key)] if value is None else _nulls(value, (*path, key))


def _at(data: Any, path: Path) -> Any:
    for key in path:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data


def _is_inherited(stack: Mapping[str, Any], path: Path) -> bool:
    """Whether an outer level of the stack, a definition or a built-in default may give this key a value."""
    outer = [stack.get("workloads")]
    modules = stack.get("modules")
    in_reach = list(modules.values()) if isinstance(modules, Mapping) else []
    if path[0] == "modules" and len(path) > 2:
        in_reach = [module := _at(stack, path[:2])]
        if _at(module, ("from",)):
            return True
        outer += [stack, stack.get("deployments"), stack.get("jobs"), module, _at(module, ("services", path[1]))]
    elif path[0] not in ("workloads", "deployments", "jobs"):
        return False
    if any(_at(level, path[start:]) is not None for level in outer for start in range(1, len(path))):
        return True
    kind: Any = StackSpec
    for depth, key in enumerate(path[:-1]):
        if key in getattr(kind, "keeps_nulls", ()):
            return key != "env" or _may_be_set(path[depth + 1], [*outer, *in_reach, _at(stack, path[:depth])])
        kind = type_at(kind, key)
    return False


def _may_be_set(variable: str, levels: list[Any]) -> bool:
    choosers = (_at(level, (key,)) for level in levels for key in ("from", "groups", "listen"))
    return bool(_SET_BY_A_GROUP.fullmatch(variable)) or any(choosers)


def _is_collection(kind: Any, path: Path) -> bool:
    for key in path[:-1]:
        kind = type_at(kind, key)
    keys = config_keys(kind)
    fields = (field for name, field in kind.model_fields.items() if keys[name] == keys.get(path[-1])) if keys else ()
    # Without `services` a module is one service, and with an empty mapping it is none.
    return path[-1] != "services" and any(get_origin(field.annotation) in (dict, tuple) for field in fields)
