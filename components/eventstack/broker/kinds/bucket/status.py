"""The status of a bucket: a stream's, under the bucket's name."""

from collections.abc import Iterator
from dataclasses import replace

from eventstack.broker.kinds.bucket.kind import bucket_of
from eventstack.broker.kinds.stream import status as stream
from eventstack.core.health import Reading, Table
from eventstack.core.plan import Planned
from eventstack.kube.look import Look

_BUCKETS = Table("buckets", dict(zip(("entries", "size"), stream.STREAMS.columns.values(), strict=True)), turn=4)


def read(entry: Planned, look: Look) -> Iterator[Reading]:
    for reading in stream.read(entry, look):
        yield replace(reading, noun="bucket", name=bucket_of(entry.name), table=_BUCKETS)
