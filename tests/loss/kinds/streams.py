"""Streams, of brokers and of stacks. A stream's data is its messages, by their sequence numbers."""

from dataclasses import dataclass

from tests.loss.kinds.kind import Kind, edit, event, toggle
from tests.loss.kinds.stream_config import (
    BUCKET_PREFIX,
    BY_SERVICE,
    BY_STACK,
    consumer_name,
    stack_stream,
    wanted_streams,
)
from tests.loss.oracle import Name, Thing
from tests.loss.world import owner_of

_THEIRS = "someone else's"
_HOUR = 3600 * 10**9


@dataclass(frozen=True)
class StreamFacts:
    config: dict
    created: str
    messages: dict


def live_streams(world):
    for url, server in world.servers.items():
        for info in (each for each in server.streams() if not each["config"]["name"].startswith(BUCKET_PREFIX)):
            config = info["config"]
            name, facts = config["name"], StreamFacts(config, info["created"], server.messages(config["name"]))
            messages = frozenset((url, name, facts.created, sequence) for sequence in facts.messages)
            itself = frozenset([(url, name, facts.created)])
            is_ours = config.get("description") != _THEIRS
            # An interest stream keeps each message for consumers, whose consent is enough to drop it.
            holds = itself if not is_ours or (messages and config["retention"] == "interest") else messages
            identity = Name(owner_of(name), "stream", name)
            yield Thing(identity, url, holds, messages | itself, is_ours=is_ours, birth=facts.created, facts=facts)


def is_endangered(stream, config):
    wanted, live = wanted_streams(config).get(stream.name), stream.facts
    if wanted is None or wanted.url != stream.place:
        return bool(live.messages)
    if wanted.settings["storage"] != live.config["storage"]:
        return True
    becomes_interest = wanted.settings["retention"] == "interest" != live.config["retention"]
    return len(live.messages) > (0 if becomes_interest else wanted.settings.get("maxMsgs", len(live.messages)))


def _settings(retention):
    return {"retention": retention, "storage": "file"}


class Stored(Kind):
    """What streams and buckets share: each lives on the server that its owner's `url` leads to."""

    def wanted(self, config):
        raise NotImplementedError

    def is_endangered(self, thing, config):
        raise NotImplementedError

    def owners_on_nats(self):
        config = self.world.config
        return [
            name for name, each in config.owners.items() if config.url(each.get("broker", each)) in self.world.servers
        ]

    def endangered(self, config):
        yield from (stream for stream in self.world.live(self.noun) if self.is_endangered(stream, config))
        yield from (Thing(name, "a former server") for name in self._beyond_reach(config))

    def declared(self, config):
        return self.wanted(config)

    def _beyond_reach(self, config):
        """The state does not keep what a variable led to, so there the amount is unknown and counts as some."""
        for recorded in self.world.recorded:
            env = recorded.env | self.world.project.env | self.world.config.env  # a variable outlives its stack
            for name, wanted in self.wanted(recorded).items():
                owners = (each.owners.get(name.owner, recorded.owners[name.owner]) for each in (recorded, config))
                then, now = (each.get("broker", each)["url"] for each in owners)
                leads_to = (url if isinstance(url, str) else env[url["env"]] for url in (then, now))
                if not isinstance(then, str) and wanted.url not in leads_to:
                    yield from (name, *(consumer_name(name, consumer) for consumer in wanted.consumers))

    def stranded(self, config):
        """Only the state can tell a run that there was another server."""
        for stream in self.world.live(self.noun):
            *former, now = (self.wanted(each).get(stream.name) for each in (*self.world.recorded, config))
            if now and now.url != stream.place and all(each and each.url == stream.place for each in former):
                yield from (
                    thing
                    for thing in self.world.things
                    if stream.name in thing.names and thing.place == stream.place and thing.holds
                )

    def obstacles(self, config):
        places = {(name, wanted.url) for name, wanted in self.wanted(config).items()}
        return [thing for thing in self.world.things if not thing.is_ours and (thing.name, thing.place) in places]

    def leftovers(self, config):
        places = {(name, wanted.url) for name, wanted in self.wanted(config).items()}
        return [thing for thing in self.world.live(self.noun) if (thing.name, thing.place) not in places]

    def _change(self, change):
        wanted = {name: each for name, each in self.wanted(self.world.config).items() if each.settings}
        name = self.world.pick(wanted)
        return name and f"{self.noun} {name.short}: {change(wanted[name].settings)}"

    def _switch(self, key, *values):
        def switch(settings):
            settings[key] = self.world.other(settings[key], *values)
            return f"{key}: {settings[key]}"

        return self._change(switch)


class Streams(Stored):
    noun = "stream"
    wanted, is_endangered = staticmethod(wanted_streams), staticmethod(is_endangered)

    def furnish_stack(self, name, stack):
        stack["broker"] = {"url": self._address(name), "mode": BY_STACK, "stream": _settings("interest")}
        if name.endswith("a"):
            stack["modules"]["orders"]["publishes"] = True
        stack["streams"] = {f"{name}-own": self._new_stream(f"{name}-own")}

    def furnish_broker(self, name, broker):
        broker |= {"url": self._address(name), "streams": {f"{name}-one": self._new_stream(f"{name}-one")}}

    def _address(self, owner, url=None):
        url, variable = url or next(iter(self.world.servers)), f"URL_{owner.upper()}"
        self.world.config.env[variable] = url
        return self.world.pick([url, {"env": variable}])

    def _new_stream(self, name):
        return {"subjects": [f"{name}.*"], **_settings(self.world.pick(["limits", "interest"])), "consumers": {}}

    def observe(self):
        return live_streams(self.world)

    def endangered(self, config):
        yield from super().endangered(config)
        live = {stream.name.short for stream in self.world.live("stream")}
        for name, stack in config.stacks.items():
            other = self._other_mode(stack["broker"]["mode"])
            recorded = [each.stacks[name]["broker"]["mode"] for each in self.world.recorded if name in each.stacks]
            if other in recorded or stack_stream(name, other) in live:
                yield Thing(Name(name, "mode", f"{name}.mode"), "the state")

    def remove(self, thing):
        self.world.servers[thing.place].delete(thing.name.short)

    def _other_mode(self, mode):
        return BY_SERVICE if mode == BY_STACK else BY_STACK

    @edit(3)
    def add_or_remove_a_stream(self):
        if not (broker := self.world.pick(self.world.config.brokers)):
            return None
        name = f"{broker}-{self.world.pick(['one', 'two'])}"
        return f"{broker}: {toggle(self.world.config.brokers[broker]['streams'], name, self._new_stream(name))}"

    @edit(2)
    def add_or_remove_a_stacks_own_stream(self):
        if not (name := self.world.pick(each for each in self.owners_on_nats() if each in self.world.config.stacks)):
            return None
        stack = self.world.config.stacks[name]
        stack["modules"]["orders"].pop("consumers", None)
        return f"{name}: {toggle(stack.setdefault('streams', {}), f'{name}-own', self._new_stream(f'{name}-own'))}"

    @edit(1)
    def start_or_stop_publishing(self):
        if not (stack := self.world.pick(self.world.config.stacks)):
            return None
        modules = self.world.config.stacks[stack]["modules"]
        for reader in modules.keys() - {"orders"}:
            del modules[reader]
        return f"{stack}: only the module orders, with {toggle(modules['orders'], 'publishes', True)}"

    @edit(4)
    def limit_the_count(self):
        return self._change(lambda settings: toggle(settings, "maxMsgs", self.world.pick([2, 2, 5, 100])))

    @edit(1)
    def limit_the_age(self):
        return self._change(lambda settings: toggle(settings, "maxAge", "24h"))

    @edit(3)
    def let_consumers_expire(self):
        limits = {"consumer_limits": {"inactive_threshold": _HOUR}}
        return self._change(lambda settings: toggle(settings, "extra", limits))

    @edit(2)
    def switch_retention(self):
        return self._switch("retention", "limits", "interest")

    @edit(2)
    def switch_storage(self):
        return self._switch("storage", "file", "memory")

    @edit(1)
    def switch_mode(self):
        if not (stack := self.world.pick(self.world.config.stacks)):
            return None
        broker = self.world.config.stacks[stack]["broker"]
        broker["mode"] = self._other_mode(broker["mode"])
        return f"{stack}: mode: {broker['mode']}"

    @edit(4)
    def move_to_another_server(self):
        config = self.world.config
        if not (owner := self.world.pick(config.owners)):
            return None
        is_stack = owner in config.stacks
        connection = config.stacks[owner]["broker"] if is_stack else config.brokers[owner]
        url = self.world.other(config.url(connection), *self.world.servers, *[self.world.kafka_url] * is_stack)
        if isinstance(connection["url"], str):
            connection["url"] = self._address(owner, url)
        else:
            config.env[connection["url"]["env"]] = url
        if url == self.world.kafka_url:
            del connection["stream"]
            config.stacks[owner] |= {"streams": {}, "buckets": {}}
            config.stacks[owner]["modules"]["orders"].pop("consumers", None)
        elif is_stack:
            connection.setdefault("stream", _settings("interest"))
        return f"{owner}: url: {connection['url']}, which leads to {url}"

    def use(self):
        done = []
        for stream in self.world.live("stream"):
            if not done or self.world.rng.random() < 0.7:
                [pattern], count = stream.facts.config["subjects"], self.world.pick([1, 3, 4])
                token = "orders" if stream.name.short == stream.name.owner else self.world.pick("ab")
                self.world.servers[stream.place].publish(pattern.replace("*", token), count)
                done.append(f"{count} on {pattern.replace('*', token)}")
        return done and f"messages arrive: {', '.join(done)}"

    @event(1)
    def someone_takes_the_place_of_a_stream(self):
        streams = [each for each in self.world.live("stream") if each.name.owner in self.world.config.brokers]
        if not (stream := self.world.pick(streams)):
            return None
        self.remove(stream)
        subjects = [f"theirs.{stream.name.short}"]
        self.world.servers[stream.place].add_stream(stream.name.short, subjects=subjects, description=_THEIRS)
        return f"someone puts their stream in the place of {stream.name.short}"
