"""Reports the status of a Service. A Dapr app's Service has to lead to a pod, or other apps cannot call the app."""

from collections.abc import Iterator

from eventstack.dapr.sidecar import ENABLED
from eventstack.engine.status import StatusContext
from eventstack.model.differences import dig
from eventstack.model.health import ResourceStatus, StatusIssue, StatusTable, note
from eventstack.model.kind import Planned
from eventstack.model.kubernetes.manifests import Manifest, has_labels, identify
from eventstack.objects.handler import presence_issues

_SERVICES = StatusTable("daprServices", {"endpoints": lambda facts: facts["endpoints"]}, sort_key=6)


def read_status(entry: Planned, context: StatusContext) -> Iterator[ResourceStatus]:
    issues, live = list(presence_issues(entry, context)), context.get_object(identify(entry.inputs))
    if not has_labels(entry.inputs, {ENABLED: "true"}):
        yield ResourceStatus(entry.kind.noun, entry.name, issues)
        return
    endpoints = context.ready_endpoints(live) if live else 0
    if live and not endpoints:
        issues.append(_without_endpoints(live, context))
    yield ResourceStatus("Dapr Service", entry.name, issues, _SERVICES, {"endpoints": endpoints})


def _without_endpoints(service: Manifest, context: StatusContext) -> StatusIssue:
    namespace, selector = service["metadata"]["namespace"], service["spec"].get("selector", {})
    counts = [
        workload["spec"]["replicas"]
        for kind in ("Deployment", "StatefulSet")
        for workload in context.list_objects("apps/v1", kind, namespace).values()
        if has_labels(dig(workload, "spec", "template"), selector)
    ]
    if context.component.plan.outputs.get("disabled"):
        return note("it has no endpoints, because the stack is disabled")
    if counts and not any(counts):
        return note("it has no endpoints, because its app is scaled to 0")
    labels = ",".join(map("=".join, selector.items()))
    if any(has_labels(pod, selector) for pod in context.list_objects("v1", "Pod", namespace).values()):
        cause, step = "none of its pods is ready", f"See `kubectl describe pods -n {namespace} -l {labels}`."
    else:
        cause, step = (
            f"no pod has the labels {labels}",
            f"Start its app. If the app's labels changed, run {context.up_command}.",
        )
    return StatusIssue(f"other apps cannot call it: {cause}", step)
