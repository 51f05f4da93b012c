"""Plans a wiring on NATS: its streams, consumers and buckets, and then the streams that its clients' subjects go to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from eventstack.broker.connection import Destination
from eventstack.broker.interface import BrokerPlan
from eventstack.broker.layout import BrokerUsage, KnownConsumer, KnownStream, Layout, prefer_declared
from eventstack.broker.nats.buckets import BUCKET_KIND, bucket_name_of, plan_bucket, stream_names_of_bucket
from eventstack.broker.nats.dead_letters import merge_copies, plan_consumer_with_dead_letters
from eventstack.broker.nats.kind import JetStreamKind
from eventstack.broker.nats.publishing import Published, plan_publishers
from eventstack.broker.nats.settings import with_defaults
from eventstack.broker.nats.streams import link_to, plan_stream
from eventstack.broker.nats.subjects import SubjectIndex, filters_overlap
from eventstack.broker.nats.tally import plan_tally
from eventstack.broker.nats.validation import report_mistakes, subject_list_mistakes
from eventstack.broker.spec import ModuleConsumerSpec
from eventstack.broker.wiring import BrokerClient, UsedNames, WiredBucket, WiredConsumer, WiredStream, Wiring
from eventstack.model.kind import Arrow, Inputs, Planned
from eventstack.model.plan import Plan
from eventstack.model.problems import Findings, did_you_mean, listed

_LOGIN_FIX = "Give this stack the login of one of them."


def plan_wiring(component: Plan, wiring: Wiring, others: Layout, outputs: Inputs) -> BrokerPlan:
    """Adds each stream, consumer and bucket to `outputs`."""
    destination = wiring.destination
    declared = merge_copies(_plan_resources(wiring))
    planner = _ClientPlanner(destination, declared, _usage(component.title, wiring, declared), others)
    used_names = planner.plan(wiring)
    entries = [*wiring.mode_record, *merge_copies(planner.entries)]
    entries += plan_tally(destination, entries, planner.streams_named)
    for entry in entries:
        if isinstance(entry.kind, JetStreamKind):
            name, value = entry.kind.output(entry)
            outputs.setdefault(f"{entry.kind.noun}s", {})[name] = value
    groups = (*_reader_groups(wiring, declared), *dict.fromkeys(planner.groups))
    plan = BrokerPlan(component.component_kind, component.name, entries, outputs, destination.context)
    return replace(plan, usage=planner.own, used_names=used_names, reader_groups=groups)


def _plan_resources(wiring: Wiring) -> list[Planned]:
    destination, stored = wiring.destination, SubjectIndex()
    streams: dict[str, Planned | KnownStream] = {}
    entries = []
    for each in wiring.resources:
        match each:
            case WiredStream(is_external=True):
                streams[each.name] = KnownStream(each.name, "", destination.account, {}, is_external=True)
                _refuse_overlap(each.name, each.defaults["subjects"], stored, each.findings.at("subjects"))
            case WiredStream():
                entry = plan_stream(destination, each.name, each.settings, each.defaults, each.findings, each.after)
                _refuse_overlap(each.name, entry.inputs["config"]["subjects"], stored, each.findings.at("subjects"))
                streams[each.name] = entry
                entries.append(entry)
            case WiredConsumer():
                entries += _plan_consumer(wiring, streams[each.stream], each)
            case WiredBucket():
                entry = plan_bucket(destination, each.name, each.settings, each.findings)
                if entry.name in streams:
                    each.findings.error(f"it is the stream {entry.name}, which `streams` has too", "Remove that.")
                _refuse_overlap(entry.name, entry.inputs["config"]["subjects"], stored, each.findings)
                entries.append(entry)
    return entries


def _plan_consumer(wiring: Wiring, stream: Planned | KnownStream, consumer: WiredConsumer) -> list[Planned]:
    is_push = bool(consumer.defaults.get("deliver_subject") or getattr(consumer.settings, "deliver_subject", None))
    settings = with_defaults(consumer.settings, wiring.consumer_defaults, is_push=is_push)
    return plan_consumer_with_dead_letters(wiring.destination, stream, replace(consumer, settings=settings))


def _refuse_overlap(stream: str, subjects: Sequence[str], stored: SubjectIndex, findings: Findings) -> None:
    for subject in subjects:
        if other := stored.add(stream, subject):
            findings.error(
                f"`{subject}` overlaps `{other.subject}` of the stream {other.holder}",
                "Give each subject to one stream; the other can copy it with `sources`.",
            )


def _reader_groups(wiring: Wiring, entries: Sequence[Planned]) -> Iterator[str]:
    """Publishers wait for the readers of their streams, and for the readers of those streams' dead letters."""
    streams = list(wiring.published_streams)
    for entry in entries:
        if "deadLetters" in entry.inputs and entry.inputs["stream"] in wiring.published_streams:
            streams.append(entry.inputs["deadLetters"]["stream"])
    return map(wiring.destination.account.readers_group, streams)


def _usage(home: str, wiring: Wiring, entries: Sequence[Planned]) -> BrokerUsage:
    """Lists what the component has on its server, apart from its clients' consumers."""
    account = wiring.destination.account
    streams, consumers = [], []
    for entry in entries:
        stream, config = entry.inputs["stream"], entry.inputs["config"]
        if name := entry.inputs.get("consumer"):
            consumers.append(KnownConsumer(name, home, account, stream, tuple(config["filter_subjects"])))
        else:
            streams.append(KnownStream(stream, home, account, config, path=wiring.stream_paths.get(stream)))
    for each in wiring.resources:
        if isinstance(each, WiredStream) and each.is_external:
            streams.append(KnownStream(each.name, home, account, each.defaults, is_external=True))
    published = list(wiring.topics.values())
    for client in wiring.clients.values():
        published += client.settings.subjects
    return BrokerUsage(home, account, streams, consumers, published)


class _ClientPlanner:
    """Finds the stream of each subject that a client publishes or reads, and checks that both ends exist."""

    def __init__(self, destination: Destination, entries: Sequence[Planned], own: BrokerUsage, others: Layout) -> None:
        self.destination, self.entries, self.own, self.others = destination, list(entries), own, others
        self.stream_entries = {each.inputs["stream"]: each for each in entries if "consumer" not in each.inputs}
        self.streams = {stream.name: stream for stream in own.streams}
        self.stored, self.published = SubjectIndex(), SubjectIndex()
        for stream in own.streams:
            for subject in stream.subjects:
                self.stored.add(stream.name, subject)
        for subject in own.published:
            self.published.add(subject, subject)
        self.consumed: dict[str | None, SubjectIndex] = defaultdict(SubjectIndex)
        for consumer in own.consumers:
            self.note_filters(consumer)
        self.publications: list[Published] = []
        self.arrows: list[Arrow] = []
        self.groups: list[str] = []

    def plan(self, wiring: Wiring) -> dict[str, UsedNames]:
        # All consumers come first, because a publisher's check asks who reads its subject.
        consumers = {name: self.plan_consumers(wiring, client) for name, client in wiring.clients.items()}
        used = {name: self.plan_client(name, client, consumers[name]) for name, client in wiring.clients.items()}
        unmanaged = sorted(stream.name for stream in self.own.streams if stream.is_external)
        self.check_topics(wiring)
        if self.publications or self.arrows or unmanaged:
            external = [each["stream"] for each in self.publications if each["external"]]
            groups = tuple(map(self.destination.account.stream_group, external))
            arrows = tuple(self.arrows)
            self.entries.append(plan_publishers(self.destination, self.publications, unmanaged, arrows, groups))
        return used

    def plan_client(self, name: str, client: BrokerClient, consumers: Sequence[WiredConsumer]) -> UsedNames:
        for index, bucket in enumerate(client.settings.buckets):
            self.use_bucket(client, bucket, client.findings.at("buckets", index))
        streams = {consumer.stream for consumer in consumers}
        for index, subject in enumerate(client.settings.subjects):
            findings = client.findings.at("publishes", index)
            if stream := self.stream_to_publish_to(subject, findings):
                self.publish(name, client, subject, stream, findings)
                streams.add(stream.name)
        return {
            "subjects": list(dict.fromkeys(client.settings.subjects)),
            "streams": sorted(streams),
            "consumers": [f"{consumer.stream}/{consumer.name}" for consumer in consumers],
            "buckets": list(dict.fromkeys(client.settings.buckets)),
        }

    def use_bucket(self, client: BrokerClient, name: str, findings: Findings) -> None:
        found = [self.streams[stream] for stream in stream_names_of_bucket(name) if stream in self.stream_entries]
        if not found:
            for stream in stream_names_of_bucket(name):
                found += self.streams_named(stream)
        if not found:
            known = [bucket_name_of(each.name) for each in self.entries if each.kind == BUCKET_KIND]
            fix = did_you_mean(name, known) or "Add it to the stack's `buckets`."
            findings.error(f"there is no bucket `{name}` on this server", fix)
        elif bucket := _only_one(found, name, findings, "Give each bucket a name of its own."):
            link = link_to(self.destination, self.entry_if_own(bucket))
            self.groups += link.after_groups
            self.arrows.append(Arrow(client.box, link.box, "uses", "-.->"))

    def streams_storing(self, subject: str) -> list[KnownStream]:
        """The component's own stream wins if it stores all of the subject."""
        own = [self.streams[name] for name in sorted(self.stored.holders_of(subject))]
        whole = [stream for stream in own if stream.stores_all_of(subject) and not stream.is_external]
        return whole or prefer_declared([*self.others.streams_storing(self.own, subject), *own])

    def streams_named(self, name: str) -> list[KnownStream]:
        own = [self.streams[name]] if name in self.streams else []
        if name in self.stream_entries:
            return own
        return prefer_declared([*self.others.streams_named(self.own, name), *own])

    def entry_if_own(self, stream: KnownStream) -> Planned | KnownStream:
        is_own = stream.home == self.own.home and not stream.is_external
        return self.stream_entries[stream.name] if is_own else stream

    def stream_to_publish_to(self, subject: str, findings: Findings) -> KnownStream | None:
        streams = self.streams_storing(subject)
        whole = [stream for stream in streams if stream.stores_all_of(subject)]
        if not streams:
            fix = "For someone else's, add it to `streams` with `external: true` and its `subjects`."
            self.refuse_unstored(subject, findings, fix)
        elif not whole:
            findings.error(
                f"only a part of `{subject}` is stored, by {_titles(streams)}",
                "Widen the stream's subjects, or list narrower ones here.",
            )
        return _only_one(whole, subject, findings, _LOGIN_FIX)

    def publish(self, name: str, client: BrokerClient, subject: str, stream: KnownStream, findings: Findings) -> None:
        link = link_to(self.destination, self.entry_if_own(stream))
        self.groups += (link.readers, *link.after_groups)
        self.arrows.append(Arrow(client.box, link.box, subject, "==>"))
        self.publications.append(Published(subject=subject, stream=stream.name, by=name, external=stream.is_external))
        self.warn_if_dropped(stream, subject, findings, "Add a consumer, or give the stream `retention: limits`.")

    def check_topics(self, wiring: Wiring) -> None:
        """The topics' streams have interest retention by our choice, unless the config says so too."""
        fix = (
            "Add `consumes` to a module, or keep the events with `retention: limits` and `maxAge`. "
            "If only programs elsewhere read them, set `retention: interest`."
        )
        for each in wiring.resources:
            if isinstance(each, WiredStream) and each.name in wiring.published_streams and not each.settings.retention:
                stream = self.streams[each.name]
                for topic in filter(stream.stores_all_of, dict.fromkeys(wiring.topics.values())):
                    self.warn_if_dropped(stream, topic, each.findings, fix)

    def warn_if_dropped(self, stream: KnownStream, subject: str, findings: Findings, fix: str) -> None:
        is_renamed = stream.config.get("subject_transform")
        if stream.config.get("retention") == "interest" and not is_renamed and not self.is_consumed(stream, subject):
            findings.warn(f"nobody consumes `{subject}`, so the interest stream {stream.name} drops it at once", fix)

    def note_filters(self, consumer: KnownConsumer) -> None:
        for subject in consumer.filters or (">",):
            self.consumed[consumer.stream].add(subject, subject)

    def is_consumed(self, stream: KnownStream, subject: str) -> bool:
        if self.consumed[stream.name].holders_of(subject):
            return True
        others = self.others.consumers_of(self.own, stream.name)
        return any(filters_overlap(consumer.filters, [subject]) for consumer in others)

    def is_published(self, subject: str) -> bool:
        return bool(self.published.holders_of(subject)) or self.others.is_published(self.own, subject)

    def refuse_unstored(self, subject: str, findings: Findings, other_fix: str) -> None:
        stored = [each for stream in self.own.streams for each in stream.subjects]
        fix = f"{did_you_mean(subject, stored)} Add it to a stream's `subjects`. {other_fix}"
        findings.error(f"no stream on this server takes `{subject}`", fix.lstrip())

    def plan_consumers(self, wiring: Wiring, client: BrokerClient) -> list[WiredConsumer]:
        consumers = []
        for name, spec in sorted(client.settings.consumers.items()):
            findings = client.findings.at("consumers", name)
            stream = self.stream_to_read(spec, findings)
            if stream or spec.subjects:
                account, stream_name = (stream.account, stream.name) if stream else (self.own.account, None)
                known = KnownConsumer(name, self.own.home, account, stream_name, spec.subjects, findings.path)
                self.own.consumers.append(known)
                self.note_filters(known)
            mistakes = list(subject_list_mistakes("subjects", spec.subjects))
            report_mistakes(mistakes, findings)
            if stream is None or mistakes:
                continue
            self.check_filters(stream, spec.subjects, findings)
            # A stream takes a subject over once all its consumers are there, and until then the old readers must run.
            self.groups.append(link_to(self.destination, self.entry_if_own(stream)).readers)
            defaults = {"filter_subjects": list(spec.subjects)}
            consumer = WiredConsumer(stream.name, name, spec, defaults, findings, client.box)
            self.entries += _plan_consumer(wiring, self.entry_if_own(stream), consumer)
            consumers.append(consumer)
        return consumers

    def stream_to_read(self, spec: ModuleConsumerSpec, findings: Findings) -> KnownStream | None:
        if spec.stream:
            if named := self.streams_named(spec.stream):
                return _only_one(named, spec.stream, findings.at("stream"), _LOGIN_FIX)
            assumption = f"this environment declares no stream {spec.stream}, so it is taken for someone else's"
            findings.at("stream").assume(assumption)
            return KnownStream(spec.stream, "", self.own.account, {}, is_external=True)
        if not spec.subjects:
            findings.error("it does not say what to read", "Add `subjects`, or `stream` to read all of one.")
        found: dict[tuple[str, str], KnownStream] = {}
        for index, subject in enumerate(spec.subjects):
            streams = self.streams_storing(subject)
            if not streams:
                self.refuse_unstored(subject, findings.at("subjects", index), "For someone else's, set `stream`.")
            found |= {(each.name, each.home): each for each in streams}
        fix = "A consumer reads one stream: make one for each, or set `stream`."
        return _only_one(list(found.values()), ", ".join(spec.subjects), findings.at("subjects"), fix)

    def check_filters(self, stream: KnownStream, subjects: Sequence[str], findings: Findings) -> None:
        """A consumer without filters needs a publisher for just one of its stream's subjects."""
        for index, subject in enumerate(subjects):
            self.check_filter(stream, subject, findings.at("subjects", index))
        if not subjects and stream.subjects and not any(map(self.is_published, stream.subjects)):
            self.check_filter(stream, stream.subjects[0], findings)

    def check_filter(self, stream: KnownStream, subject: str, findings: Findings) -> None:
        if not stream.stores_only_its_subjects:
            return
        if not stream.stores_any_of(subject):
            findings.error(
                f"`{subject}` matches none of the subjects of the stream {stream.name} ({listed(stream.subjects)})",
                "Correct it, or `stream`.",
            )
        elif not stream.is_external and not self.is_published(subject):
            findings.warn(
                f"nobody publishes `{subject}`",
                did_you_mean(subject, self.published.holders_of(">"))
                or "If a program elsewhere does, add it to the stack's own `publishes`.",
            )


def _only_one(streams: Sequence[KnownStream], wanted: str, findings: Findings, fix: str) -> KnownStream | None:
    if len(streams) > 1:
        findings.error(f"`{wanted}` leads to several streams: {_titles(streams)}", fix)
    return streams[0] if len(streams) == 1 else None


def _titles(streams: Sequence[KnownStream]) -> str:
    return listed([f"{stream.name} of the {stream.home}" for stream in streams])
