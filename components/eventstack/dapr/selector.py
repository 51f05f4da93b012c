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
    """The workloads' own selector, as upstream, where that is exact, and otherwise Dapr's label. None after an error.

    Labels that the members merely have in common are never enough: any pod may have them tomorrow.
    """
    first = members[0]
    by_label = {APP_ID: app_id}
    common = {key: value for key, value in first.match_labels.items() if all(selects({key: value}, m) for m in members)}
    candidates = [by_label, common | by_label]
    is_exact = all(member.match_labels == first.match_labels and not member.has_expressions for member in members)
    is_labelled = all(member.labels.get(APP_ID) == app_id for member in members)
    if is_exact and first.match_labels:
        candidates.insert(1 if prefer_label and is_labelled else 0, first.match_labels)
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
    else:
        intruder = next(other for other in others if selects(covering[-1], other))
        first.findings.error(
            f"no selector matches the pods of {' and '.join(map(str, members))} without those of {intruder}",
            f"Give that one other labels, or a `{APP_ID}` other than `{app_id}`.",
        )
    return None
