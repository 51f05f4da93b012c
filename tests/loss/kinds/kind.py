"""What a history needs to know of a kind of data. To add one, subclass `Kind` and list it in history.py."""

from typing import NamedTuple

from tests.loss.oracle import Consent
from tests.loss.world import Config


def edit(weight):
    """Marks a method that changes `world.config`. It says what it did, or gives None if it does not apply now."""
    return lambda method: _mark(method, "edit", weight)


def event(weight):
    """The same for what happens to the live world between runs."""
    return lambda method: _mark(method, "event", weight)


def _mark(method, sort, weight):
    method.sort, method.weight = sort, weight
    return method


def actions_of(source):
    methods = (each for cls in type(source).__mro__ for each in vars(cls).items())
    return [getattr(source, name) for name, each in methods if hasattr(each, "weight")]


def toggle(settings, key, value):
    """Sets a key that is absent and removes one that is there. Says which."""
    if settings.pop(key, None) is not None:
        return f"no {key}"
    settings[key] = value
    return f"{key}: {value}"


class Deploy(NamedTuple):
    """A run that has ended."""

    config: Config
    consent: Consent
    before: list
    """The things as it found them."""
    state_was_current: bool
    succeeded: bool
    text: str


class Kind:
    nouns = ()

    def __init__(self, world):
        self.world = world

    @property
    def is_theme(self):
        return type(self) in self.world.theme

    def furnish_stack(self, name, stack):
        """Adds its part to the config of a new stack."""

    def furnish_broker(self, name, broker):
        pass

    def is_valid(self, config):
        return True

    def declared(self, config):
        """The `Name` of each thing that the config asks for."""
        return ()

    def is_changing(self):
        """Whether the cluster is still carrying out a deletion."""
        return False

    def observe(self):
        """Each live `Thing`. Those of the kinds before it are in `world.things`."""
        return ()

    def endangered(self, config):
        """The things that a run with this config may ask consent for. `destroy` has an empty config."""
        return ()

    def stranded(self, config):
        """The things that still exist after a successful `up` with this config, but that it has cut off."""
        return ()

    def obstacles(self, config):
        """The things of someone else's that an `up` with this config may fail on."""
        return ()

    def leftovers(self, config):
        """The things of ours that are still there although this config has been deployed without them."""
        return ()

    def use(self):
        """What people do before most runs. Says what it did, like an event."""

    def watch(self, pods):
        """Called with the running pods, again and again during a run."""

    def note_run(self, config, succeeded):
        """Called after a run that changed something, before `observe`."""

    def faults(self, deploy):
        """The promises of its own that a run has broken."""
        return ()

    def finish(self):
        """Called after the last run. Readers then take all that waits for them."""

    def remove(self, thing):
        """Deletes it by hand."""
        raise NotImplementedError
