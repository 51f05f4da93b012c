"""Kafka's groups, and the members that the pods are. A group is owed every record that its topic has kept for it."""

import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from eventstack.clients.kafka.connection import RefusedError
from tests.loss.kafka_member import Member
from tests.loss.kinds.kind import Kind, edit, event, toggle
from tests.loss.kinds.streams import is_busy
from tests.loss.kinds.topics import topic_name, wanted_topics
from tests.loss.manifests import worker
from tests.loss.oracle import Event, Name, Thing
from tests.loss.world import owner_of
from tests.support.kafka import delete_records

_NOTICE_TICKS = 5
"""A member learns of new partitions only this much later."""


def group_name(topic, group):
    return Name(owner_of(group), "group", f"{topic}/{group}")


def topic_of(name):
    return topic_name(name.short.partition("/")[0])


def wanted_groups(config):
    """Gives each group on each of its topics, with whether its pods are disabled."""
    wanted = {}
    for name, stack in config.stacks.items():
        for key, module in stack["modules"].items():
            read = {group: each["topics"] for group, each in module.get("consumers", {}).items()}
            read |= {f"{name}-{key}": [f"{name}.orders"]} if "consumes" in module else {}
            is_disabled = bool(stack.get("disabled") or module.get("disabled"))
            wanted |= {group_name(topic, group): is_disabled for group, topics in read.items() for topic in topics}
    for broker in config.brokers.values():
        for topic, settings in broker["topics"].items():
            wanted |= {group_name(topic, group): False for group in settings.get("consumers", ())}
    return wanted


class Groups(Kind):
    nouns = ("group",)

    def __init__(self, world, topics, renames):
        super().__init__(world)
        self._kafka, self._topics, self._renames = world.kafka, topics, renames
        self._members, self._pods, self._ticks_behind = {}, {}, defaultdict(int)
        self._booked, self._in_force = set(), set()
        self.play = None
        """The judge sets this. It plays the pods while a command runs."""

    def furnish_stack(self, name, stack):
        stack["modules"]["ledger"] = self._ledger()
        if stack["topics"]:
            stack["modules"]["books"] = worker(consumers={f"{name}-books": {"topics": [f"{name}-one"]}})

    def _ledger(self):
        return worker(consumes={"from": ["orders"]})

    def furnish_broker(self, name, broker):
        broker["topics"][f"{name}-one"]["consumers"] = {f"{name}-audit": {}}

    def is_valid(self, config):
        """The main stack always has a reader, because a history without one shows little."""
        for name, stack in config.stacks.items():
            readers = [each for each in stack["modules"].values() if each.keys() & {"consumes", "consumers"}]
            if name.endswith("a") and all(each.get("disabled") for each in readers):
                return False
            if not all(group["topics"] for each in readers for group in each.get("consumers", {}).values()):
                return False
        return all(topic_of(each).short in wanted_topics(config) for each in wanted_groups(config))

    @property
    def running(self):
        return set(self._members)

    def declared(self, config):
        return wanted_groups(config)

    def observe(self):
        """A group's facts are the numbers of the records that it is going to get."""
        self.read(everything=False)
        topics = {each.name.short: each.facts for each in self.world.things if each.name.noun == "topic"}
        names = [name for name in self._kafka.groups.describe() if name.startswith(self.world.prefix)]
        for group, committed in self._kafka.groups.offsets(names).items():
            positions = committed | (self._members[group].positions if group in self._members else {})
            for topic in sorted({each.topic for each in positions} & topics.keys()):
                coming, partitions = set(), topics[topic].records
                for partition, start in self._kafka.records.starts(partitions).items():
                    if (position := positions.get(partition, -1)) >= start:
                        coming |= {int(each.value) for each in partitions[partition] if each.offset >= position}
                yield Thing(group_name(topic, group), "Kafka", part_of=topic_name(topic), facts=coming)

    def note_run(self, config, succeeded):
        """A disabled module keeps its group and gets no new one. Nothing is owed to a group that a run may remove."""
        wanted = wanted_groups(config)
        self._in_force &= wanted.keys()
        self._in_force |= {name for name, is_disabled in wanted.items() if succeeded and not is_disabled}

    def book(self):
        """A new group starts at the first record, and one that returns goes on where it was."""
        topics = {each.name: each for each in self.world.live("topic")}
        for name in self._in_force:
            for record in topics[topic_of(name)].facts.all_records if topic_of(name) in topics else ():
                if (name, number := int(record.value)) not in self._booked:
                    self._booked.add((name, number))
                    self.world.ledger.owe(Event(number, topic_of(name).short), [name])

    def audit(self, has_consent, is_halfway):
        """The next `up` can still mend the offsets of a group that has no member, but one that succeeds must have."""
        world, stored, coming = self.world, set(), set()
        for thing in world.things:
            if thing.name.noun == "topic":
                stored.update(int(record.value) for record in thing.facts.all_records)
            elif any(thing.name in wanted_groups(each) for each in world.deployed):
                coming.update((thing.name, number) for number in thing.facts)

        def is_coming(name, number):
            can_be_mended = is_halfway and name.short.partition("/")[2] not in self._members and not has_consent(name)
            return (name, number) in coming or (can_be_mended and number in stored)

        found = world.ledger.audit(is_coming, has_consent)
        for name in (each for each in world.ledger.readers if has_consent(each) or each not in self._in_force):
            world.ledger.allow_repeats(name)
        return found

    def endangered(self, config):
        topics = {each.name: each for each in self.world.live("topic")}
        live = {each.name: each for each in self.world.live("group")}
        known = {name for each in (*self.world.deployed, *self.world.recorded) for name in wanted_groups(each)}
        for name in sorted((known | live.keys()) - wanted_groups(config).keys()):
            topic = topics.get(topic_of(name))
            if topic and (is_busy(topic.name) or self._has_backlog(name, topic.facts)):
                yield Thing(name, "Kafka", part_of=topic.name)

    def _has_backlog(self, name, facts):
        group = name.short.partition("/")[2]
        committed = self._kafka.groups.offsets([group])[group]
        return any(each.offset >= committed.get(at, 0) for at, records in facts.records.items() for each in records)

    def watch(self, pods):
        """One member stands for all the pods of a group. It joins anew when they change, as they would rebalance."""
        wanted, uids = defaultdict(set), defaultdict(set)
        for pod in (each for each in pods if not each.is_job):
            read = [each.split("/") for each in pod.env.get("KAFKA_CONSUMERS", "").split(",") if each]
            read += [(topic, pod.env["PUBLISHER_QUEUE_GROUP"]) for topic in pod.env.get("TOPICS", "").split()]
            for topic, group in read:
                wanted[group].add(topic)
                uids[group].add(pod.metadata["uid"])
        with suppress(RefusedError):  # A run has deleted a topic at this moment.
            for group, member in [*self._members.items()]:
                self._ticks_behind[group] += bool(set(member.partitions()) - member.positions.keys())
                if uids[group] != self._pods[group] or self._ticks_behind[group] > _NOTICE_TICKS:
                    self._members.pop(group).leave()
            for group in wanted.keys() - self._members.keys():
                self._members[group] = Member(self._kafka, group, wanted[group])
                self._pods[group], self._ticks_behind[group] = uids[group], 0

    def read(self, members=None, *, everything=True):
        for member in self._members.values() if members is None else members:
            stalled = [each for each in member.topics if group_name(each, member.group) in self.world.stalled]
            with suppress(RefusedError):
                for partition, record in member.read(stalled if everything else member.topics):
                    name = group_name(partition.topic, member.group)
                    self.world.ledger.deliver(name, "Kafka", int(record.value), is_handled=True)

    def _read_elsewhere(self, chance):
        """The groups of a broker have no pods. Their programs run now and then, between two deploys."""
        for name in sorted(self._in_force):
            if not is_busy(name) and self.world.is_settled and self._is_live(name) and self.world.chance(chance):
                topic, _, group = name.short.partition("/")
                self.read([member := Member(self._kafka, group, {topic})])
                member.leave()

    def _is_live(self, name):
        return any(each.name == name for each in self.world.live("group"))

    def use(self):
        self.read()
        self._read_elsewhere(0.4)
        return "the readers read on"

    def finish(self):
        self.world.stalled.clear()
        self.read()
        self._read_elsewhere(1)

    def close(self):
        while self._members:
            self._members.popitem()[1].leave()

    def forget(self, topic):
        """A topic that people delete is no run's fault."""
        for name in {name for name, _ in self._booked if topic_of(name) == topic}:
            self.world.ledger.write_off(name)

    def _command(self, *arguments):
        self.world.ledger.counts["commands"] += 1
        project = self.world.project
        with ThreadPoolExecutor() as pool:
            running = pool.submit(project.run, "eventstack", *arguments, "--stack", project.stack, check=False)
            self.play(running)
        result = running.result()
        self.world.report([f"traceback in {arguments[0]}: {result.text}"] if "Traceback" in result.text else [])
        return result

    def _pick(self):
        live = {each.name for each in self.world.live("group")}
        return self.world.pick(sorted(self._in_force & live)) if self.world.is_settled else None

    def _replay(self, name, *start):
        """All that the topic holds is then owed to the group again, even what it has handled."""
        group = name.short.partition("/")[2]
        self.world.ledger.counts["replays"] += 1
        result = self._command("replay", f"{self._renames.present(name.owner)}/{group}", "--yes", *start)
        self.world.look()
        for each in (each for each in self.world.ledger.readers if each.short.endswith(f"/{group}")):
            self.world.ledger.allow_repeats(each)
        if result.code and "nothing to read again" not in result.text:
            self.world.report([f"failed replay: of {name.short}: {result.text}"])
        return result

    @event(5)
    def a_reader_stalls_or_recovers(self):
        if not (name := self.world.pick(sorted(self._in_force))):
            return None
        self.world.stalled ^= {name}
        return f"{name.short} {'stalls' if name in self.world.stalled else 'recovers'}"

    @event(3)
    def someone_replays(self):
        if not (name := self._pick()):
            return None
        self.world.stalled.discard(name)
        self.read()
        self._read_elsewhere(1)
        [topic] = (each for each in self.world.live("topic") if each.name == topic_of(name))
        was_read = name.short.partition("/")[2] in self._members
        result = self._replay(name, "--from-offset", "0")
        coming = next(each.facts for each in self.world.live("group") if each.name == name)
        if missing := {int(each.value) for each in topic.facts.all_records} - coming:
            self.world.report([f"short replay: {name.short} will not get {sorted(missing)} again"])
        if was_read and name.short.partition("/")[2] not in self._members:
            self.world.report([f"the replay left the pods of {name.short} stopped"])
        return f"the replay of {name.short} exits with {result.code}"

    @event(3)
    def retention_passes_a_position(self):
        """`status` has to tell, and the command that it suggests has to save the records that are left."""
        if not (name := self._pick()):
            return None
        (topic, _, group), world = name.short.partition("/"), self.world
        for _ in range(8):
            self._topics.publish(topic)
        world.look()
        self.book()
        [facts] = (each.facts for each in world.live("topic") if each.name.short == topic)
        partition, records = max(facts.records.items(), key=lambda each: len(each[1]))
        if (
            facts.is_compacted
            or len(records) < 2
            or any(each != name and topic_of(each).short == topic for each in self._in_force)
        ):
            return f"8 records are published on {topic}"
        delete_records(world.kafka_server, partition, records[-1].offset)
        world.ledger.write_off(name, {int(each.value) for each in records[:-1]})
        status = world.project.run("eventstack", "status", "--json", "--stack", world.project.stack, check=False)
        findings = [each for each in json.loads(status.stdout)["findings"] if "retention has passed" in each["cause"]]
        if group not in [about["name"] for each in findings for about in each["about"]]:
            world.report([f"silent status: retention has passed {name.short}"])
        self._replay(name, f"--from-offset={topic}/{partition.number}:{records[-1].offset}")
        return f"retention passes {name.short}, which is then replayed"

    @edit(5)
    def add_or_remove_a_reader(self):
        if not (stack := self.world.pick(self.world.config.stacks)):
            return None
        return f"{stack}: {toggle(self.world.config.stacks[stack]['modules'], 'ledger', self._ledger())}"

    @edit(6)
    def change_what_a_group_reads(self):
        stacks = self.world.config.stacks
        if not (name := self.world.pick(name for name, each in stacks.items() if "books" in each["modules"])):
            return None
        [group] = stacks[name]["modules"]["books"]["consumers"].values()
        group["topics"] = sorted({*group["topics"]} ^ {f"{name}-{self.world.pick(['one', 'two', 'two'])}"})
        return f"{name}: books reads {group['topics']}"

    @edit(3)
    def add_or_remove_a_group_of_a_broker(self):
        topics = {
            name: each for broker in self.world.config.brokers.values() for name, each in broker["topics"].items()
        }
        if not (name := self.world.pick(topics)):
            return None
        return f"topic {name}: {toggle(topics[name], 'consumers', {f'{owner_of(name)}-audit': {}})}"
