"""Chooses a selector that matches all of an app's pods and no others."""

from collections.abc import Mapping, Sequence

from eventstack.dapr.sidecar import APP_ID, app_id_of
from eventstack.dapr.workloads import Workload


def pod_labels(workload: Workload) -> dict[str, str]:
    """With the label that Dapr's injector adds. It leaves a pod alone that brings its own sidecar."""
    app_id = app_id_of(workload)
    injected = {APP_ID: app_id} if app_id and not workload.has_own_sidecar else {}
    return workload.match_labels | workload.labels | injected


def selects(selector: Mapping[str, str], workload: Workload) -> bool:
    return selector.items() <= pod_labels(workload).items()


def choose_selector(
    app_id: str, members: Sequence[Workload], others: Sequence[Workload], *, prefer_label: bool = False
) -> dict[str, str] | None:
    """A workload's own selector, as upstream, where that is exact, and otherwise Dapr's label. None after an error.

    Labels that the members merely have in common are never enough: any pod may have them tomorrow.
    """
    first = members[0]
    by_label = {APP_ID: app_id}
    common = {key: value for key, value in first.match_labels.items() if all(selects({key: value}, m) for m in members)}
    own = [member.match_labels for member in members if member.match_labels and not member.has_expressions]
    is_labelled = all(member.labels.get(APP_ID) == app_id for member in members)
    candidates = [*([by_label] if prefer_label and is_labelled else []), *own, by_label, common | by_label]
    covering = [selector for selector in candidates if all(selects(selector, member) for member in members)]
    for selector in covering:
        if not any(selects(selector, other) for other in others):
            return dict(selector)

    if unlabelled := [member for member in members if not selects(by_label, member)]:
        unlabelled[0].findings.error(
            f"the Service of the app id `{app_id}` has to select on the label `{APP_ID}`, which Dapr's injector does "
            f"not add to {unlabelled[0]}, since that has its own `daprd` container",
            f"Add the label `{APP_ID}: {app_id}` to its pod template.",
        )
        return None
    intruders = [other for other in others if selects(covering[-1], other)]
    if stranger := next((other for other in intruders if app_id_of(other) != app_id), None):
        first.findings.error(
            f"no selector matches the pods of {' and '.join(map(str, members))} without those of {stranger}",
            f"Remove the label `{APP_ID}: {app_id}` from that one.",
        )
        return None
    # A Job or a bare pod whose sidecar has this id is the app as far as Dapr can tell, and it may be gone soon.
    first.findings.warn(
        f"{intruders[0]} has the app id `{app_id}` and the labels of {first}, so it receives that app's calls",
        "Give it another id.",
    )
    return covering[-1]
