"""The status of a stack's namespace."""

from collections.abc import Iterator

from eventstack.adoption.originals import originals_in
from eventstack.engine.status import StatusContext
from eventstack.model.health import ResourceStatus, StatusIssue
from eventstack.model.kubernetes.manifests import ObjectId
from eventstack.model.plan import Planned


def read(entry: Planned, look: StatusContext) -> Iterator[ResourceStatus]:
    name = entry.inputs["name"]
    if (live := look.cluster.get(ObjectId("v1", "Namespace", None, name))) is None:
        yield ResourceStatus("namespace", name, [look.absence()])
    elif "deletionTimestamp" in live["metadata"]:
        yield ResourceStatus("namespace", name, [StatusIssue("being deleted", f"Once it is gone, run {look.up}.")])
    elif originals := originals_in(look.cluster, name, look.component.owner, metadata_only=True):
        yield ResourceStatus("namespace", name, [look.open_takeover(each.former for each in originals)])
