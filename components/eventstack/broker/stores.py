"""Plans what a stack or a broker declares by name on its server."""

from collections.abc import Mapping, Sequence

from eventstack.broker.connection import Account, Destination
from eventstack.broker.layout import KnownStream, Presence, Reader
from eventstack.broker.nats.buckets import plan_bucket, stream_names_of_bucket
from eventstack.broker.nats.dead_letters import plan_reader
from eventstack.broker.nats.streams import plan_stream
from eventstack.broker.nats.subjects import SubjectIndex
from eventstack.broker.spec import Stores, StreamSpec
from eventstack.model.plan import Plan, Planned
from eventstack.model.problems import ConfigPath, Findings


def plan_stores(
    site: Destination, spec: Stores, topics: Sequence[Planned], topics_key: str, findings: Findings
) -> list[Planned]:
    """The entries of `topics`, which are set up under `topics_key`, and then those of the spec."""
    entries, index = list(topics), SubjectIndex()
    taken = {each.name: each.inputs["config"]["subjects"] for each in topics if each.kind.noun == "stream"}
    for name, subjects in taken.items():
        _refuse_overlap(name, subjects, index, findings)
    for key, settings in sorted(spec.streams.items()):
        place = findings.at("streams", key)
        if key in taken:
            place.error(
                "the modules' topics have a stream of this name",
                f"Rename it, or put its settings under `{topics_key}.stream`.",
            )
        stream: Planned | KnownStream = KnownStream(key, "", site.account, {}, is_external=True)
        if not settings.external:
            base = {"subjects": [] if settings.mirror or settings.sources else [key], "num_replicas": site.replicas}
            entries.append(stream := plan_stream(site, key, settings, base, place))
        subjects = stream.inputs["config"]["subjects"] if isinstance(stream, Planned) else settings.subjects
        _refuse_overlap(key, subjects or (), index, place.at("subjects"))
        entries += _plan_consumers(site, stream, settings, place.at("consumers"))
    for key, bucket in sorted(spec.buckets.items()):
        place = findings.at("buckets", key)
        entries.append(entry := plan_bucket(site, key, bucket, place))
        if entry.name in spec.streams:
            place.error(f"it is the stream {entry.name}, which `streams` has too", "Remove that.")
        _refuse_overlap(entry.name, entry.inputs["config"]["subjects"], index, place)
    return entries


def _refuse_overlap(stream: str, subjects: Sequence[str], index: SubjectIndex, findings: Findings) -> None:
    for subject in subjects:
        if other := index.add(stream, subject):
            findings.error(
                f"`{subject}` overlaps `{other[1]}` of the stream {other[0]}",
                "Give each subject to one stream; the other can copy it with `sources`.",
            )


def _plan_consumers(
    site: Destination, stream: Planned | KnownStream, spec: StreamSpec, findings: Findings
) -> list[Planned]:
    consumers = sorted(spec.consumers.items())
    if spec.retention == "workqueue":
        index = SubjectIndex()
        for name, settings in consumers:
            for other, _ in filter(None, [index.add(name, each) for each in settings.filter_subjects or (">",)]):
                findings.at(name).error(
                    f"on a work queue, it cannot share subjects with `{other}`", "Give each its own `filterSubjects`."
                )
    if spec.max_consumers and 0 < spec.max_consumers < len(consumers):
        findings.error("there are more of them than `maxConsumers`", "Raise that.")
    return [
        each
        for name, settings in consumers
        for each in plan_reader(site, stream, name, settings, {}, findings.at(name))
    ]


def places_of(spec: Stores, findings: Findings) -> dict[str, ConfigPath]:
    """By the name of the stream that each one is."""
    buckets = {
        stream: findings.at("buckets", key).path for key in spec.buckets for stream in stream_names_of_bucket(key)
    }
    return buckets | {key: findings.at("streams", key).path for key in spec.streams}


def presence_of(plan: Plan, account: Account, spec: Stores, paths: Mapping[str, ConfigPath] = {}) -> Presence:
    """`paths` has the places of the streams at which a clash with another component is to be reported."""
    home, streams, readers = plan.title, [], []
    for inputs in (entry.inputs for entry in plan.resources if "stream" in entry.inputs):
        name, config = inputs["stream"], inputs["config"]
        if "consumer" in inputs:
            readers.append(Reader(inputs["consumer"], home, account, name, tuple(config["filter_subjects"])))
        else:
            streams.append(KnownStream(name, home, account, config, path=paths.get(name)))
    streams += (
        KnownStream(name, home, account, {"subjects": each.subjects or ()}, is_external=True)
        for name, each in sorted(spec.streams.items())
        if each.external
    )
    return Presence(home, account, streams, readers, list(plan.outputs["subjects"].values()))
