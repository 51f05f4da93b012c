"""Reports any Kubernetes object for `eventstack status`. It is apart from the kinds because it imports a client."""

from collections.abc import Iterator

from eventstack.clients.kubernetes.deletion import is_terminating
from eventstack.engine.status import StatusContext
from eventstack.model.health import ResourceStatus, StatusIssue
from eventstack.model.kubernetes.manifests import identify
from eventstack.model.kubernetes.ownership import rival
from eventstack.model.plan import Planned


def object_status(entry: Planned, context: StatusContext) -> Iterator[ResourceStatus]:
    yield ResourceStatus(entry.kind.noun, entry.name, list(presence_issues(entry, context, brief=True)))


def presence_issues(entry: Planned, context: StatusContext, *, brief: bool = False) -> Iterator[StatusIssue]:
    live = context.get_object(identify(entry.inputs), brief=brief)
    if live is None:
        yield context.not_found()
    elif other := rival(live, context.component.owner):
        yield context.owned_by(other)
    elif is_terminating(live):
        yield StatusIssue("being deleted", f"Once it is gone, run {context.up_command}.")
