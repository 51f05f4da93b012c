"""Gives a broker's consumers to the modules that read them, and writes the settings that they share once."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from eventstack.broker.nats.settings import DeliverySettings
from eventstack.broker.spec import MessagingSettings
from eventstack.importer.lifting import take_shared
from eventstack.importer.output import Config, ImportLog
from eventstack.importer.pods import valid_keys
from eventstack.model.problems import choose_from
from eventstack.model.spec import fields_by_key

_LEAST_FOR_DEFAULTS = 3


def lift_consumers(broker: Config) -> Config:
    """Returns the broker's keys, with what all of its consumers set moved to `consumerDefaults`."""
    consumers = [each for stream in broker.get("streams", {}).values() for each in stream.get("consumers", {}).values()]
    keys = [key for key in fields_by_key(DeliverySettings) if key != "extra"]
    shared = take_shared(consumers, keys, least=_LEAST_FOR_DEFAULTS, by_majority=True)
    return ({"consumerDefaults": shared} if shared else {}) | broker


def assign_consumers(stack: Config, chosen: Mapping[str, str], log: ImportLog) -> None:
    """`chosen` maps patterns to modules. Any other consumer goes to the module that its name starts with."""
    modules, unused = stack.get("modules", {}), dict(chosen)
    for section in ("streams", "topics"):
        for source, entry in stack.get(section, {}).items():
            for name, settings in list(entry.get("consumers", {}).items()):
                matching = [each for each in chosen if fnmatchcase(f"{source}/{name}" if "/" in each else name, each)]
                for pattern in matching:
                    unused.pop(pattern, None)
                starts = (name[: end.start()] for end in reversed(list(re.finditer("[-_.]|$", name))))
                module = chosen[matching[0]] if matching else next((each for each in starts if each in modules), "")
                if module and module not in modules:
                    fix = choose_from(module, modules)
                    log.error(f"--consumer {matching[0]}", f"there is no module `{module}`", fix)
                elif module and _give(modules[module], section, source, name, settings):
                    del entry["consumers"][name]
                    if not matching:
                        undo = f"If another program reads it, add `--consumer '{name}='`."
                        log.note(f"consumer {name}", f"by its name it went to the module {module}. {undo}")
                elif module:
                    log.note(f"consumer {name}", f"it stays with {source}, since {module} cannot have it by that name.")
            if entry.get("consumers") == {}:
                del entry["consumers"]
    for pattern in unused:
        log.error(
            f"--consumer {pattern}", "no consumer has this name", "Write NAME or STREAM/NAME, with `*` for any text."
        )


def _give(module: Config, section: str, source: str, name: str, settings: Config) -> bool:
    present = module.get("consumers", {}).get(name)
    if section == "topics":
        own = settings | {"topics": [*(present["topics"] if present else ()), source]}
    else:
        own = {"stream": source} | {"subjects" if key == "filterSubjects" else key: it for key, it in settings.items()}
    if (present and section == "streams") or not valid_keys(MessagingSettings, {"consumers": {name: own}}):
        return False
    module.setdefault("consumers", {})[name] = own
    module["groups"] = {"broker": False}  # Its pods have their own variables for the broker.
    return True
