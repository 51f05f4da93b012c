"""Streams, of brokers and of stacks. A stream's data is its messages. A stack's are busy: pods use them in a run."""

import json
from dataclasses import dataclass

from tests.loss.kinds.kind import Kind, edit, event, toggle
from tests.loss.kinds.stream_config import (
    BY_SERVICE,
    BY_STACK,
    COPY,
    LETTERS,
    consumer_name,
    is_valid,
    readers,
    stack_stream,
    wanted_streams,
)
from tests.loss.oracle import Name, Thing
from tests.loss.world import owner_of

THEIRS = "someone else's"
VISITOR = "visitor"  # another environment's consumer
_HOUR = 3600 * 10**9


@dataclass(frozen=True)
class StreamFacts:
    config: dict
    messages: dict
    consumers: list

    @property
    def has_visitor(self):
        return any(each["name"] == VISITOR for each in self.consumers)


def is_busy(name):
    """Whether pods fill and empty it during a run. Only the stacks, `…a` and `…b`, have pods."""
    is_on_broker = name.noun in ("stream", "consumer", "topic", "group")
    return name.owner.endswith(("a", "b")) and is_on_broker and LETTERS not in name.short


def is_derived(name):
    """Eventstack keeps such a stream beside one of the config, as for dead letters."""
    return "_" in name.short


def is_endangered(stream, config):
    wanted, live = wanted_streams(config).get(stream.name), stream.facts
    may_hold = bool(live.messages) or is_busy(stream.name) or live.has_visitor
    if wanted is None or wanted.url != stream.place:
        return may_hold
    if "storage" not in wanted.settings:  # it is external, or for dead letters
        return False
    if wanted.settings["storage"] != live.config["storage"]:
        return True
    if wanted.settings["retention"] == "interest" != live.config["retention"]:
        return may_hold
    return len(live.messages) > wanted.settings.get("maxMsgs", len(live.messages))


def new_stream(retention, *subjects):
    return {"retention": retention, "storage": "file"} | ({"subjects": [*subjects]} if subjects else {})


def publish_by_hand(world, stream, subject, count):
    """Between runs. It is owed to those who read it by every config that may be in force."""
    live = {each.name for each in world.live("consumer") if each.place == stream.place}
    wanted = [wanted_streams(each).get(stream.name) for each in world.deployed]
    is_in_force = all(each and each.url == stream.place for each in wanted)
    owed = live.intersection(*(readers(each, subject) for each in world.deployed)) if is_in_force else ()
    for sent in filter(None, [world.publish(stream.place, subject) for _ in range(count)]):
        world.ledger.owe(sent, owed)
    return f"{count} on {subject}"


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
        yield from (stream for stream in self.world.live(*self.nouns) if self.is_endangered(stream, config))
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
        for stream in self.world.live(*self.nouns):
            *former, now = (self.wanted(each).get(stream.name) for each in (*self.world.recorded, config))
            if now and now.url != stream.place and all(each and each.url == stream.place for each in former):
                yield from (
                    each for each in self.world.things if stream.name in each.names and each.place == stream.place
                )

    def obstacles(self, config):
        places = {(name, each.url) for name, each in self.wanted(config).items() if not each.settings.get("external")}
        return [thing for thing in self.world.things if not thing.is_ours and (thing.name, thing.place) in places]

    def leftovers(self, config):
        places = {(name, wanted.url) for name, wanted in self.wanted(config).items()}
        return [thing for thing in self.world.live(*self.nouns) if (thing.name, thing.place) not in places]

    def _change(self, change, applies=lambda name: True):
        wanted = self.wanted(self.world.config)
        name = self.world.pick(name for name, each in wanted.items() if "storage" in each.settings and applies(name))
        return name and f"{name.noun} {name.short}: {change(wanted[name].settings)}"

    def _switch(self, key, *values):
        def switch(settings):
            settings[key] = self.world.other(settings[key], *values)
            return f"{key}: {settings[key]}"

        return self._change(switch)


class Streams(Stored):
    nouns = ("stream",)
    wanted = staticmethod(wanted_streams)

    def __init__(self, world):
        super().__init__(world)
        self._given_away = {}
        """For each that has become `external`, whether the run got through."""

    def is_endangered(self, thing, config):
        source, is_copy, _ = thing.name.short.partition(COPY)
        others = {each.name.short: each for each in self.world.live("stream") if is_copy}
        has_letters = any(each.facts.messages for name, each in others.items() if name.startswith(source + LETTERS))
        return has_letters or is_endangered(thing, config) or is_endangered(others.get(source, thing), config)

    def leftovers(self, config):
        places = {(name.short, each.url) for name, each in self.wanted(config).items()}
        return [each for each in super().leftovers(config) if (each.name.short.split("_")[0], each.place) not in places]

    def furnish_stack(self, name, stack):
        stack["broker"] = {"url": self._address(name), "mode": BY_STACK, "stream": new_stream("interest")}
        if name.endswith("a"):
            stack["modules"]["orders"]["publishes"] = True

    def furnish_broker(self, name, broker):
        broker |= {"url": self._address(name), "streams": {f"{name}-one": self._new_stream(f"{name}-one")}}

    def _address(self, owner, url=None):
        url, variable = url or next(iter(self.world.servers)), f"URL_{owner.upper()}"
        self.world.config.env[variable] = url
        return self.world.pick([url, url, {"env": variable}])

    def _new_stream(self, name):
        return new_stream(self.world.pick(["limits", "interest"]), f"{name}.*") | {"consumers": {}}

    def is_valid(self, config):
        return is_valid(config, self.world.servers)

    def observe(self):
        for url, server in self.world.servers.items():
            for info in (each for each in server.streams() if each["config"]["name"].startswith(self.world.prefix)):
                name = info["config"]["name"]
                yield self._thing(url, info, StreamFacts(info["config"], server.messages(name), server.consumers(name)))

    def _thing(self, url, info, facts):
        name, config = facts.config["name"], facts.config
        # The same body on another server is a copy of it. The ledger answers for an interest stream.
        items = frozenset((name, body) for _, body in facts.messages.values())
        identity, formers = Name(owner_of(name), "stream", name), [*self.world.deployed, *self.world.recorded]
        is_data = not is_derived(identity) or (
            LETTERS in name and all(identity in self.wanted(each) for each in formers)
        )
        holds = items if is_data and config["retention"] != "interest" else frozenset()
        if is_theirs := config.get("description") == THEIRS:  # it must not even be marked
            holds = items | {(url, info["created"], json.dumps(config, sort_keys=True))}
        birth = info["created"] if is_data else None
        is_ours = not (is_theirs or self._given_away.get((url, birth)))
        return Thing(identity, url, holds, items, None, is_ours, facts.has_visitor, birth, facts)

    def note_run(self, config, succeeded):
        wanted = wanted_streams(config)
        for stream in (each for each in self.world.things if each.name in wanted):
            if wanted[stream.name].url == stream.place and wanted[stream.name].settings.get("external"):
                self._given_away[stream.place, stream.birth] = succeeded or not stream.is_ours
            elif succeeded:
                self._given_away.pop((stream.place, stream.birth), None)

    def obstacles(self, config):
        unsure = [each for each in self.world.live("stream") if (each.place, each.birth) in self._given_away]
        return super().obstacles(config) + unsure

    def endangered(self, config):
        yield from super().endangered(config)
        live = {stream.name.short for stream in self.world.live("stream")}
        for name, stack in config.stacks.items():
            other = self._other_mode(stack["broker"]["mode"])
            recorded = [each.stacks[name]["broker"]["mode"] for each in self.world.recorded if name in each.stacks]
            if other in recorded or stack_stream(name, other) in live:
                yield Thing(Name(name, "mode", f"{name}.mode"), "the state")

    def faults(self, deploy):
        now = {(each.name, each.place): each.birth for each in self.world.things}
        for stream in (each for each in deploy.before if each.name.noun == "stream"):
            wanted, is_gone = wanted_streams(deploy.config).get(stream.name), (stream.name, stream.place) not in now
            if is_gone and wanted and wanted.url == stream.place and wanted.settings.get("external"):
                yield f"silent loss: the external stream {stream.name.short} was deleted"
            is_deleted = now.get((stream.name, stream.place)) != stream.birth
            if is_deleted and stream.facts.has_visitor and VISITOR not in deploy.text:
                yield f"silent loss: nothing named another environment's consumer on {stream.name.short}"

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

    @edit(1)
    def start_or_stop_publishing(self):
        if not (stack := self.world.pick(self.world.config.stacks)):
            return None
        modules = self.world.config.stacks[stack]["modules"]
        for reader in [key for key, each in modules.items() if "consumes" in each]:
            del modules[reader]
        return f"{stack}: nobody consumes orders, which has {toggle(modules['orders'], 'publishes', True)}"

    @edit(3)
    def limit_the_count(self):
        return self._change(lambda each: toggle(each, "maxMsgs", self.world.pick([2, 2, 5])), lambda n: not is_busy(n))

    @edit(1)
    def limit_the_age(self):
        return self._change(lambda settings: toggle(settings, "maxAge", "24h"))

    @edit(2)
    def let_consumers_expire(self):
        limits = {"consumer_limits": {"inactive_threshold": _HOUR}}
        return self._change(lambda settings: toggle(settings, "extra", limits), lambda name: not is_busy(name))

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

    @edit(3)
    def move_to_another_server(self):
        config = self.world.config
        if not (owner := self.world.pick(config.owners)):
            return None
        now = config.url(config.owners[owner].get("broker", config.owners[owner]))
        kafka = [self.world.kafka_url] if owner in config.stacks and self.world.chance(0.5) else []
        return self._move(owner, self.world.other(now, *self.world.servers, *kafka))

    @edit(2)
    def move_with_a_snapshot(self):
        world, done = self.world, []
        if not (owner := world.pick(world.config.brokers if world.chance(0.7) else self.owners_on_nats())):
            return None
        streams = [each for each in world.live("stream") if each.name.owner == owner]
        if len({each.place for each in streams}) != 1 or any(
            each.facts.config["storage"] != "file" for each in streams
        ):
            return None
        source = world.servers[streams[0].place]
        target = world.servers[world.other(source.url, *world.servers)]
        for stream in (each for each in streams if not is_derived(each.name) and not target.info(each.name.short)):
            source.copy_stream(stream.name.short, target)
            done.append(f"{stream.name.short} is copied")
            if not is_busy(stream.name) and stream.facts.config["max_msgs"] < 0 and world.chance(0.7):
                done.append(publish_by_hand(world, stream, f"{stream.name.short}.a", 3))
        return "; ".join([*done, self._move(owner, target.url)])

    def _move(self, owner, url):
        config = self.world.config
        settings = config.owners[owner]
        connection = settings.get("broker", settings)
        if isinstance(connection["url"], str):
            connection["url"] = self._address(owner, url)
        else:
            config.env[connection["url"]["env"]] = url
        if url == self.world.kafka_url:
            del connection["stream"]
            modules = {key: each for key, each in settings["modules"].items() if key not in ("baskets", "books")}
            settings |= {"streams": {}, "buckets": {}, "modules": modules}
        elif owner in config.stacks:
            connection.setdefault("stream", new_stream("interest"))
        return f"{owner}: url: {connection['url']}, which leads to {url}"

    @edit(2)
    def name_a_stream_that_was_made_by_hand(self):
        config = self.world.config
        if not (owner := self.world.pick(config.brokers)):
            return None
        name, broker = f"{owner}-handmade", config.brokers[owner]
        server = self.world.servers[config.url(broker)]
        if name in broker["streams"] or server.info(name):
            return None
        server.add_stream(name, subjects=[f"{name}.*"], description=THEIRS)
        self.world.publish(server.url, f"{name}.a")
        broker["streams"][name] = new_stream("limits", f"{name}.*") | {"consumers": {}}
        broker |= {"ephemeral": True} if self.world.chance(0.5) else {}
        return f"{owner}: name {name}, which someone has made; ephemeral: {broker.get('ephemeral')}"

    def use(self):
        quiet = [each for each in self.world.live("stream") if not is_busy(each.name) and not is_derived(each.name)]
        done = [
            publish_by_hand(self.world, each, f"{each.name.short}.{self.world.pick('ab')}", self.world.pick([1, 3, 4]))
            for each in quiet
        ]
        return done and f"messages arrive: {', '.join(done)}"

    @event(0.3)
    def someone_takes_the_place_of_a_stream(self):
        streams = [each for each in self.world.live("stream") if each.name.owner in self.world.config.brokers]
        if not (stream := self.world.pick(each for each in streams if not is_derived(each.name))):
            return None
        self.remove(stream)
        subjects = [f"theirs.{stream.name.short}"]
        self.world.servers[stream.place].add_stream(stream.name.short, subjects=subjects, description=THEIRS)
        return f"someone puts their stream in the place of {stream.name.short}"
