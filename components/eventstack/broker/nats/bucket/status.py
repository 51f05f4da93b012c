"""The status of a bucket: a stream's, under the bucket's name."""

from collections.abc import Iterator
from dataclasses import replace

from eventstack.broker.nats.bucket.kind import bucket_of
from eventstack.broker.nats.stream import status as stream
from eventstack.engine.status import StatusContext
from eventstack.model.health import ResourceStatus, StatusTable
from eventstack.model.plan import Planned

_BUCKETS = StatusTable(
    "buckets", dict(zip(("entries", "size"), stream.STREAMS.columns.values(), strict=True)), sort_key=4
)


def read(entry: Planned, look: StatusContext) -> Iterator[ResourceStatus]:
    for reading in stream.read(entry, look):
        yield replace(reading, noun="bucket", name=bucket_of(entry.name), table=_BUCKETS)
