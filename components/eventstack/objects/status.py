"""The status of any Kubernetes object: it exists, and is nobody else's."""

from collections.abc import Iterator

from eventstack.engine.status import StatusContext
from eventstack.model.health import ResourceStatus, StatusIssue
from eventstack.model.kubernetes.manifests import identify
from eventstack.model.kubernetes.ownership import rival
from eventstack.model.plan import Planned


def read(entry: Planned, look: StatusContext) -> Iterator[ResourceStatus]:
    yield ResourceStatus(entry.kind.noun, entry.name, list(presence(entry, look, brief=True)))


def presence(entry: Planned, look: StatusContext, *, brief: bool = False) -> Iterator[StatusIssue]:
    if (live := look.live(identify(entry.inputs), brief=brief)) is None:
        yield look.absence()
    elif other := rival(live, look.component.owner):
        yield look.rivalry(other)
    elif "deletionTimestamp" in live["metadata"]:
        yield StatusIssue("being deleted", f"Once it is gone, run {look.up}.")
