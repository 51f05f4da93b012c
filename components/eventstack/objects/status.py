"""The status of any Kubernetes object: it exists, and is nobody else's."""

from collections.abc import Iterator

from eventstack.core.health import Reading, Trouble
from eventstack.core.plan import Planned
from eventstack.kube.look import Look
from eventstack.kube.manifests import identify
from eventstack.kube.ownership import rival


def read(entry: Planned, look: Look) -> Iterator[Reading]:
    yield Reading(entry.kind.noun, entry.name, list(presence(entry, look, brief=True)))


def presence(entry: Planned, look: Look, *, brief: bool = False) -> Iterator[Trouble]:
    if (live := look.live(identify(entry.inputs), brief=brief)) is None:
        yield look.absence()
    elif other := rival(live, look.component.owner):
        yield look.rivalry(other)
    elif "deletionTimestamp" in live["metadata"]:
        yield Trouble("being deleted", f"Once it is gone, run {look.up}.")
