"""Plans the pinned backends of an EMQX Service."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

from eventstack.model.kind import Kind
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.plan import CLUSTER, Inputs, Planned
from eventstack.model.problems import Findings
from eventstack.objects.kind import ObjectKind
from eventstack.objects.plan import planned_object

KIND = Kind("Pin")


class _EndpointsKind(ObjectKind):
    # The API server deletes Endpoints with their Service, and its controller takes them over for a selector.
    options: ClassVar = {"retain_on_delete": True}

    def vet(self, entry: Planned, live: Inputs, owner: str, findings: Findings) -> Planned:
        return entry  # they are whose their Service is


def plan_pinned(namespace: str, services: Sequence[Planned], backends: Sequence[Manifest]) -> Iterator[Planned]:
    entries = [planned_object(backend, namespace, (service.key for service in services)) for backend in backends]
    yield from (
        replace(each, kind=_EndpointsKind("Endpoints")) if each.kind.name == "Endpoints" else each for each in entries
    )
    inputs = {"namespace": namespace, "services": [service.name for service in services], "cluster": CLUSTER}
    yield Planned(KIND, "pin", inputs, tuple(entry.key for entry in entries))
