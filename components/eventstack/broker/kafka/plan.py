"""Plans a wiring on Kafka: its topics, and then each group's position on each topic that it reads."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from eventstack.broker.interface import BrokerPlan
from eventstack.broker.kafka.kind import GROUP_KIND, TOPIC_KIND, KafkaKind, KafkaProperties
from eventstack.broker.kafka.spec import NAME_FIX, REGISTRY, collision_key, is_valid_name
from eventstack.broker.layout import BrokerUsage, KnownConsumer, KnownStream, Layout, prefer_declared
from eventstack.broker.wiring import BrokerClient, UsedNames, WiredGroup, WiredTopic, Wiring
from eventstack.model.kind import Arrow, Box, Inputs, Planned
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.plan import CLUSTER, Plan
from eventstack.model.problems import Findings, counted, did_you_mean, listed


def plan_wiring(component: Plan, wiring: Wiring, others: Layout, outputs: Inputs) -> BrokerPlan:
    """Adds each topic and group to `outputs`."""
    planner = _Planner(component.title, wiring, others)
    for each in wiring.resources:
        if isinstance(each, WiredTopic):
            planner.add_topic(each)
    for each in wiring.resources:
        if isinstance(each, WiredGroup):
            planner.add_group(each)
    used = {name: planner.add_client(name, client) for name, client in wiring.clients.items()}
    entries = [*wiring.mode_record, *planner.entries.values()]
    if entries:
        entries[-1] = replace(entries[-1], graph_parts=(*entries[-1].graph_parts, *planner.arrows))
    for props in (KafkaProperties(entry.inputs) for entry in planner.entries.values()):
        if props.group:
            outputs.setdefault("groups", {})[props.key] = {"topic": props.topic, "name": props.group}
        else:
            outputs.setdefault("topics", {})[props.topic] = {"name": props.topic}
    context = wiring.destination.context | {"isManaged": True, "published": sorted(set(planner.own.published))}
    plan = BrokerPlan(component.component_kind, component.name, entries, outputs, context)
    return replace(plan, usage=planner.own, used_names=used, reader_groups=tuple(dict.fromkeys(planner.awaited)))


class _Planner:
    def __init__(self, home: str, wiring: Wiring, others: Layout) -> None:
        self.wiring, self.others, self.account = wiring, others, wiring.destination.account
        published = [*wiring.topics.values()]
        published += (topic for client in wiring.clients.values() for topic in client.settings.subjects)
        self.own = BrokerUsage(home, self.account, [], [], published, is_kafka=True)
        self.topics: dict[str, KnownStream] = {}
        self.entries: dict[str, Planned] = {}
        self.arrows: list[Arrow] = []
        self.awaited = [self.account.readers_group(topic) for topic in wiring.topics.values()]

    def add(self, kind: KafkaKind, item: Inputs, further: Inputs, **options: object) -> None:
        """The guard records `item`. A switch that is off is left out of the state."""
        item = {key: value for key, value in item.items() if value}
        inputs = {key: value for key, value in (self.wiring.destination.context | further).items() if value}
        props = KafkaProperties(inputs | item | ({} if "group" in item else {"config": further["config"]}))
        entry = Planned(kind, props.key, dict(props), inventory_item=item, adopts=bool(props.adopt))
        self.entries[entry.key] = replace(entry, **options)  # type: ignore[arg-type]

    def add_topic(self, topic: WiredTopic) -> None:
        name, spec = topic.name, topic.settings
        if name == REGISTRY or (name.startswith("__") and not spec.external):
            topic.findings.error(f"the name `{name}` is reserved", "Choose another.")
        elif not is_valid_name(name):
            topic.findings.error(f"`{name}` is not a topic's name", NAME_FIX)
        path = None if topic.is_inherited else topic.findings.path
        self.topics[name] = KnownStream(name, self.own.home, self.account, {}, spec.external, path)
        self.own.streams.append(self.topics[name])
        if spec.external:
            if all(each.is_external for each in self.others.streams_named(self.own, name)):
                self.add(TOPIC_KIND, {"topic": name, "isExternal": True}, {"config": {}})
            return
        partitions = counted(spec.partitions, "partition") if spec.partitions else None
        details = (partitions, spec.retention, "compacted" if spec.compact else None)
        config = non_empty(partitions=spec.partitions, replicas=spec.replicas, settings=spec.settings)
        self.add(
            TOPIC_KIND,
            {"topic": name, "keepOnDelete": spec.keep_on_delete, "isInherited": topic.is_inherited},
            {"config": config, "adopt": spec.adopt},
            graph_parts=(Box("stream", name, (name, ", ".join(filter(None, details)))),),
            groups=(self.account.stream_group(name),),
        )

    def add_group(self, group: WiredGroup) -> None:
        for name in group.topics:
            if (topic := self.find(name, group.findings)) is None:
                continue
            key = f"{name}/{group.name}"
            if f"{GROUP_KIND.name} {key}" in self.entries:
                group.findings.error(f"the group `{group.name}` is declared twice for `{name}`", "Rename one.")
            path = None if group.is_inherited else group.findings.path
            self.own.consumers.append(KnownConsumer(group.name, self.own.home, self.account, name, (), path))
            if group.reader and not (topic.is_external or self.is_published(name)):
                fix = "If a program elsewhere does, add it to the stack's own `publishes`."
                group.findings.warn(f"nobody publishes `{name}`", did_you_mean(name, self.own.published) or fix)
            self.add_position(group, topic)

    def add_position(self, group: WiredGroup, topic: KnownStream) -> None:
        own = self.entries.get(f"{TOPIC_KIND.name} {topic.name}")
        item: Inputs = {"topic": topic.name, "group": group.name, "isInherited": group.is_inherited}
        item["keepOnDelete"] = own and own.inputs.get("keepOnDelete")
        further: Inputs = {"reader": group.key, "adopt": group.adopt, "formerGroup": group.former_name}
        further["startsAtEnd"] = group.starts_at_end
        if group.module:
            item |= {"module": group.module, "namespace": self.wiring.destination.namespace}
            further["cluster"] = CLUSTER
        reader = group.reader or Box("consumer", group.name, (group.name,))
        readers = topic.account.readers_group(topic.name)
        self.awaited.append(readers)
        self.add(
            GROUP_KIND,
            item,
            further,
            after=(own.key,) if own else (),
            after_groups=() if own else (topic.account.stream_group(topic.name),),
            groups=(readers,),
            graph_parts=(Arrow(self.box(topic), reader, "" if reader.rows[0] == group.name else group.name, "==>"),),
        )

    def add_client(self, name: str, client: BrokerClient) -> UsedNames:
        """A publisher waits for its topic, and for the offsets of all that read it."""
        published = list(dict.fromkeys(client.settings.subjects))
        for index, subject in enumerate(client.settings.subjects):
            if topic := self.find(subject, client.findings.at("publishes", index)):
                self.awaited += (topic.account.stream_group(subject), topic.account.readers_group(subject))
                self.arrows.append(Arrow(client.box, self.box(topic), "", "==>"))
        consumers = sorted(client.settings.consumers.items())
        keys = [f"{topic}/{group}" for group, spec in consumers for topic in dict.fromkeys(spec.topics)]
        return {"topics": published, "consumers": keys}

    def find(self, name: str, findings: Findings) -> KnownStream | None:
        own = [self.topics[name]] if name in self.topics else []
        if own and not own[0].is_external:
            return own[0]
        found = prefer_declared([*self.others.streams_named(self.own, name), *own])
        if len(found) > 1:
            findings.error(f"`{name}` is declared by the {listed([each.home for each in found])}", "Keep one.")
        elif not found and not is_valid_name(name):
            findings.error(f"`{name}` is not a topic's name", f"Kafka has no wildcards. {NAME_FIX}")
        elif not found:
            fix = (
                f"{did_you_mean(name, self.topics)} Add it to `topics`, with `external: true` if it is someone else's."
            )
            findings.error(f"no topic on this cluster is called `{name}`", fix.lstrip())
        return found[0] if len(found) == 1 else None

    def is_published(self, topic: str) -> bool:
        return topic in self.own.published or self.others.is_published(self.own, topic)

    def box(self, topic: KnownStream) -> Box:
        if topic.is_external:
            return Box("stream", topic.name, (topic.name, "external"))
        return Box("stream", topic.name, (topic.name,), None if topic.home == self.own.home else topic.home)


def check_sharing(usages: Iterable[BrokerUsage], findings: Findings) -> None:
    """Finds the topics and groups that clash on one cluster. It reports only at those that have a `path`."""
    root = replace(findings, path=())
    topics: dict[object, list[KnownStream]] = defaultdict(list)
    groups: dict[object, list[KnownConsumer]] = defaultdict(list)
    for usage in usages:
        for topic in (each for each in usage.streams if not each.is_external):
            topics[usage.account.server, collision_key(topic.name)].append(topic)
        for group in usage.consumers:
            groups[usage.account.server, group.name].append(group)
    for first, *later in (sorted(each, key=lambda topic: topic.path is not None) for each in topics.values()):
        for topic in later:
            if topic.path is not None and topic.name == first.name:
                fix = "Keep one, or put `{stack}` in the name. Modules can use what another declares."
                root.at(*topic.path).error(f"the {first.home} has this topic on the same cluster", fix)
            elif topic.path is not None:
                cause = f"Kafka cannot have both `{topic.name}` and `{first.name}`, which differ only in `.` and `_`"
                root.at(*topic.path).error(cause, "Rename one.")
    for oldest, *rest in (sorted(each, key=lambda group: group.path is not None) for each in groups.values()):
        for group in rest:
            if group.path is not None and group.home != oldest.home:
                root.at(*group.path).error(
                    f"the {oldest.home} has the group `{group.name}` on the same cluster, and each would hold up the "
                    "other or take its records",
                    "Rename one, for example with `{stack}`.",
                )
