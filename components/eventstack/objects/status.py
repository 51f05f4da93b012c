"""The status of any Kubernetes object: it exists, and is nobody else's."""

from collections.abc import Iterator

from eventstack.clients.kubernetes.look import Look
from eventstack.model.health import Reading, Trouble
from eventstack.model.kubernetes.manifests import identify
from eventstack.model.kubernetes.ownership import rival
from eventstack.model.plan import Planned


def read(entry: Planned, look: Look) -> Iterator[Reading]:
    yield Reading(entry.kind.noun, entry.name, list(presence(entry, look, brief=True)))


def presence(entry: Planned, look: Look, *, brief: bool = False) -> Iterator[Trouble]:
    if (live := look.live(identify(entry.inputs), brief=brief)) is None:
        yield look.absence()
    elif other := rival(live, look.component.owner):
        yield look.rivalry(other)
    elif "deletionTimestamp" in live["metadata"]:
        yield Trouble("being deleted", f"Once it is gone, run {look.up}.")
