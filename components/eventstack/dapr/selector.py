"""Chooses a selector that matches all of an app's pods and no others."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from eventstack.dapr.sidecar import APP_ID, app_id_of
from eventstack.dapr.workloads import WORKLOAD_KINDS, Workload


def pod_labels(workload: Workload) -> dict[str, str]:
    """With the label that Dapr's injector adds. It leaves a pod alone that brings its own sidecar."""
    app_id = app_id_of(workload)
    injected = {APP_ID: app_id} if app_id and not workload.has_own_sidecar else {}
    return workload.match_labels | workload.labels | injected


def selects(selector: Mapping[str, str], workload: Workload) -> bool:
    return selector.items() <= pod_labels(workload).items()


class Neighbours:
    """All that is known to make pods, indexed so that no app has to look at every other."""

    def __init__(self, workloads: Iterable[Workload]) -> None:
        self.of_app: dict[tuple[str, str | None], list[Workload]] = defaultdict(list)
        self._by_label: dict[tuple[str, str, str], list[Workload]] = defaultdict(list)
        for workload in workloads:
            if workload.kind in WORKLOAD_KINDS:
                self.of_app[workload.namespace, app_id_of(workload)].append(workload)
            for key, value in pod_labels(workload).items():
                self._by_label[workload.namespace, key, value].append(workload)

    def intruders(self, selector: Mapping[str, str], members: Sequence[Workload]) -> Iterator[Workload]:
        """What the selector matches in the members' namespace, besides them."""
        own = {member.key for member in members}
        rarest = min((self._by_label[members[0].namespace, *label] for label in selector.items()), key=len)
        return (other for other in rarest if other.key not in own and selects(selector, other))


def choose_selector(
    app_id: str, members: Sequence[Workload], neighbours: Neighbours, *, prefer_label: bool = False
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
    for selector in map(dict, dict.fromkeys(tuple(candidate.items()) for candidate in candidates)):
        if all(selects(selector, member) for member in members) and not any(neighbours.intruders(selector, members)):
            return selector

    if unlabelled := [member for member in members if not selects(by_label, member)]:
        unlabelled[0].findings.error(
            f"the Service of the app id `{app_id}` has to select on the label `{APP_ID}`, which Dapr's injector does "
            f"not add to {unlabelled[0]}, since that has its own `daprd` container",
            f"Add the label `{APP_ID}: {app_id}` to its pod template.",
        )
        return None
    intruders = list(neighbours.intruders(candidates[-1], members))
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
    return candidates[-1]
