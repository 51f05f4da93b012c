"""What a history needs to know of a kind of data. To add one, subclass `Kind` and list it in history.py."""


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
    return [getattr(source, name) for name, each in vars(type(source)).items() if hasattr(each, "weight")]


def toggle(settings, key, value):
    """Sets a key that is absent and removes one that is there. Says which."""
    if settings.pop(key, None) is not None:
        return f"no {key}"
    settings[key] = value
    return f"{key}: {value}"


class Kind:
    noun = None
    resources = ()
    """The Kubernetes resources that it reads through `world.objects`."""

    def __init__(self, world):
        self.world = world

    def furnish_stack(self, name, stack):
        """Adds its part to the config of a new stack."""

    def furnish_broker(self, name, broker):
        pass

    def declared(self, config):
        """The `Name` of each thing that the config asks for."""
        return ()

    def observe(self):
        """Each live `Thing`."""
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
        """Everyday traffic, which comes before most runs. Says what it did, like an event."""

    def note_run(self, config, succeeded):
        """Called after a run that changed something, before `observe`."""

    def remove(self, thing):
        """Deletes it by hand."""
        raise NotImplementedError
