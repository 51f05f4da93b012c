"""Joins a stack's modules to streams, by the subjects that they publish and read, and checks that the ends meet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from eventstack.broker.connection import Destination
from eventstack.broker.layout import KnownStream, Layout, Presence, Reader, declared_first
from eventstack.broker.nats.buckets import BUCKET_KIND as BUCKET
from eventstack.broker.nats.buckets import bucket_name_of, stream_names_of_bucket
from eventstack.broker.nats.dead_letters import plan_reader
from eventstack.broker.nats.publishing import Published, plan_publishers
from eventstack.broker.nats.streams import link_to
from eventstack.broker.nats.subjects import SubjectIndex, covers
from eventstack.broker.nats.validation import filters_overlap, subject_list_mistakes
from eventstack.broker.spec import ModuleConsumerSpec, Traffic
from eventstack.model.plan import Arrow, Box, Planned
from eventstack.model.problems import Findings, did_you_mean
from eventstack.model.wording import listed

Links = dict[str, list[str]]
"""What one module uses, by what it is: its `subjects`, its `streams`, its `consumers` as `stream/name`, and so on."""


class Party(NamedTuple):
    """A module, or the programs that run elsewhere."""

    traffic: Traffic
    findings: Findings
    box: Box


@dataclass(frozen=True)
class Wired:
    entries: list[Planned]
    presence: Presence
    links: Mapping[str, Links]
    readers: tuple[str, ...]
    """The groups of those who read a stream that the stack publishes to."""


def wire(
    site: Destination, entries: Sequence[Planned], own: Presence, others: Layout, parties: Mapping[str, Party]
) -> Wired:
    """`entries` and `own` have the stack's streams."""
    return _Wirer(site, entries, own, others).run(parties)


class _Wirer:
    def __init__(self, site: Destination, entries: Sequence[Planned], own: Presence, others: Layout) -> None:
        self.site, self.entries, self.own, self.others = site, list(entries), own, others
        self.planned = {
            each.inputs["stream"]: each for each in entries if "stream" in each.inputs and "consumer" not in each.inputs
        }
        self.streams = {stream.name: stream for stream in own.streams}
        self.stored, self.sent = SubjectIndex(), SubjectIndex()
        for stream in own.streams:
            for subject in stream.subjects:
                self.stored.add(stream.name, subject)
        self.readers = list(own.readers)
        self.published: list[Published] = []
        self.shows: list[Arrow] = []
        self.groups: list[str] = []

    def run(self, parties: Mapping[str, Party]) -> Wired:
        subjects = [*self.own.published, *(each for party in parties.values() for each in party.traffic.subjects)]
        for subject in subjects:
            self.sent.add(subject, subject)
        # All consumers first: a publisher's check asks who reads it.
        consumers = {
            name: [found for key in sorted(party.traffic.consumers) if (found := self.consume(party, key))]
            for name, party in parties.items()
        }
        links = {name: self.link(name, party, consumers[name]) for name, party in parties.items()}
        if self.published or self.shows:
            groups = tuple(
                self.site.account.stream_group(each["stream"]) for each in self.published if each["external"]
            )
            self.entries.append(plan_publishers(self.site, self.published, tuple(self.shows), groups))
        presence = replace(self.own, readers=self.readers, published=subjects)
        return Wired(self.entries, presence, links, tuple(dict.fromkeys(self.groups)))

    def link(self, name: str, party: Party, consumers: Sequence[tuple[str, str]]) -> Links:
        for at, bucket in enumerate(party.traffic.buckets):
            self.open_bucket(party, bucket, party.findings.at("buckets", at))
        subjects = party.traffic.subjects
        written = [
            self.publish(name, party, each, party.findings.at("publishes", at)) for at, each in enumerate(subjects)
        ]
        return {
            "subjects": list(dict.fromkeys(subjects)),
            "streams": sorted({*filter(None, written), *(stream for stream, _ in consumers)}),
            "consumers": list(map("/".join, consumers)),
            "buckets": list(dict.fromkeys(party.traffic.buckets)),
        }

    def open_bucket(self, party: Party, name: str, findings: Findings) -> None:
        own = [self.streams[stream] for stream in stream_names_of_bucket(name) if stream in self.planned]
        if not (found := own or [each for stream in stream_names_of_bucket(name) for each in self.named(stream)]):
            known = [bucket_name_of(each.name) for each in self.entries if each.kind == BUCKET]
            findings.error(
                f"there is no bucket `{name}` on this server",
                did_you_mean(name, known) or "Add it to the stack's `buckets`.",
            )
        elif bucket := _only(found, name, findings, "Give each bucket a name of its own."):
            link = link_to(self.site, self.target(bucket))
            self.groups += link.waiting.get("after_groups", ())
            self.shows.append(Arrow(party.box, link.box, "uses", "-.->"))

    def storing(self, subject: str) -> list[KnownStream]:
        """The stack's own stream settles it, if it takes all of the subject."""
        own = [self.streams[name] for name in sorted(self.stored.holders_of(subject))]
        whole = [stream for stream in own if _takes_all(stream, subject) and not stream.is_external]
        return whole or declared_first([*self.others.storing(self.own, subject), *own])

    def named(self, name: str) -> list[KnownStream]:
        own = [self.streams[name]] if name in self.streams else []
        return own if name in self.planned else declared_first([*self.others.named(self.own, name), *own])

    def target(self, stream: KnownStream) -> Planned | KnownStream:
        return self.planned[stream.name] if stream.home == self.own.home and not stream.is_external else stream

    def publish(self, module: str, party: Party, subject: str, findings: Findings) -> str | None:
        """Gives the stream that takes it."""
        streams = self.storing(subject)
        whole = [stream for stream in streams if _takes_all(stream, subject)]
        if streams and not whole:
            findings.error(
                f"only a part of `{subject}` is stored, by {_titles(streams)}",
                "Widen the stream's subjects, or list narrower ones here.",
            )
        elif not whole:
            self.refuse_stray(
                subject, findings, "For someone else's, add it to `streams` with `external: true` and its `subjects`."
            )
        if (
            not whole
            or (stream := _only(whole, subject, findings, "Give this stack the login of one of them.")) is None
        ):
            return None
        link = link_to(self.site, self.target(stream))
        self.groups += (link.readers, *link.waiting.get("after_groups", ()))
        self.shows.append(Arrow(party.box, link.box, subject, "==>"))
        self.published.append({"subject": subject, "stream": stream.name, "by": module, "external": stream.is_external})
        is_renamed = stream.config.get("subject_transform")
        if stream.config.get("retention") == "interest" and not is_renamed and not self.is_read(stream, subject):
            findings.warn(
                f"nobody consumes `{subject}`, so the interest stream {stream.name} drops it at once",
                "Add a consumer, or give the stream `retention: limits`.",
            )
        return stream.name

    def is_read(self, stream: KnownStream, subject: str) -> bool:
        def among(readers: Sequence[Reader]) -> bool:
            return any(filters_overlap(each.filters, [subject]) for each in readers)

        own = [reader for reader in self.readers if reader.stream == stream.name]
        return among(own) or among(self.others.readers(self.own, stream.name))

    def refuse_stray(self, subject: str, findings: Findings, otherwise: str) -> None:
        stored = [each for stream in self.own.streams for each in stream.subjects]
        findings.error(
            f"no stream on this server takes `{subject}`",
            " ".join(filter(None, (did_you_mean(subject, stored), "Add it to a stream's `subjects`.", otherwise))),
        )

    def consume(self, party: Party, name: str) -> tuple[str, str] | None:
        spec, findings = party.traffic.consumers[name], party.findings.at("consumers", name)
        stream = self.stream_for(spec, findings)
        if stream or spec.subjects:
            self.readers.append(
                Reader(
                    name,
                    self.own.home,
                    stream.account if stream else self.own.account,
                    stream.name if stream else None,
                    spec.subjects,
                    findings.path,
                )
            )
        mistakes = list(subject_list_mistakes("subjects", spec.subjects))
        for field, cause, fix in mistakes:
            findings.at(field).error(cause, fix)
        if stream is None or mistakes:
            return None
        for at, subject in enumerate(spec.subjects):
            self.check_filter(stream, subject, findings.at("subjects", at))
        for subject in [] if spec.subjects or any(map(self.is_published, stream.subjects)) else stream.subjects[:1]:
            self.check_filter(stream, subject, findings)
        base = {"filter_subjects": list(spec.subjects)}
        self.entries += plan_reader(self.site, self.target(stream), name, spec, base, findings, party.box)
        return stream.name, name

    def stream_for(self, spec: ModuleConsumerSpec, findings: Findings) -> KnownStream | None:
        if spec.stream and (named := self.named(spec.stream)):
            return _only(named, spec.stream, findings.at("stream"), "Give this stack the login of one of them.")
        if spec.stream:
            findings.at("stream").assume(
                f"this environment declares no stream {spec.stream}, so it is taken for someone else's"
            )
            return KnownStream(spec.stream, "", self.own.account, {}, is_external=True)
        if not spec.subjects:
            findings.error("it does not say what to read", "Add `subjects`, or `stream` to read all of one.")
        found: dict[tuple[str, str], KnownStream] = {}
        for at, subject in enumerate(spec.subjects):
            if not (streams := self.storing(subject)):
                self.refuse_stray(subject, findings.at("subjects", at), "For someone else's, set `stream`.")
            found |= {(each.name, each.home): each for each in streams}
        fix = "A consumer reads one stream: make one for each, or set `stream`."
        return _only(list(found.values()), ", ".join(spec.subjects), findings.at("subjects"), fix) if found else None

    def is_published(self, subject: str) -> bool:
        return bool(self.sent.holders_of(subject)) or self.others.is_published(self.own, subject)

    def check_filter(self, stream: KnownStream, subject: str, findings: Findings) -> None:
        if not stream.keeps_its_subjects:
            return
        if not stream.stores(subject):
            findings.error(
                f"`{subject}` matches none of the subjects of the stream {stream.name} ({listed(stream.subjects)})",
                "Correct it, or `stream`.",
            )
        elif not stream.is_external and not self.is_published(subject):
            findings.warn(
                f"nobody publishes `{subject}`",
                did_you_mean(subject, self.sent.holders_of(">"))
                or "If a program elsewhere does, add it to the stack's own `publishes`.",
            )


def _takes_all(stream: KnownStream, subject: str) -> bool:
    return any(covers(stored, subject) for stored in stream.subjects)


def _only(streams: Sequence[KnownStream], wanted: str, findings: Findings, fix: str) -> KnownStream | None:
    if len(streams) > 1:
        findings.error(f"`{wanted}` leads to several streams: {_titles(streams)}", fix)
    return streams[0] if len(streams) == 1 else None


def _titles(streams: Sequence[KnownStream]) -> str:
    return listed([f"{stream.name} of the {stream.home}" for stream in streams])
