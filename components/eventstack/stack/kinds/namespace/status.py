"""The status of a stack's namespace."""

from collections.abc import Iterator

from eventstack.adoption.originals import originals_in
from eventstack.clients.kubernetes.look import Look
from eventstack.model.health import Reading, Trouble
from eventstack.model.kubernetes.manifests import ObjectId
from eventstack.model.plan import Planned


def read(entry: Planned, look: Look) -> Iterator[Reading]:
    name = entry.inputs["name"]
    if (live := look.cluster.get(ObjectId("v1", "Namespace", None, name))) is None:
        yield Reading("namespace", name, [look.absence()])
    elif "deletionTimestamp" in live["metadata"]:
        yield Reading("namespace", name, [Trouble("being deleted", f"Once it is gone, run {look.up}.")])
    elif originals := originals_in(look.cluster, name, look.component.owner, metadata_only=True):
        yield Reading("namespace", name, [look.open_takeover(each.former for each in originals)])
