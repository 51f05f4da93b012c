"""Writes that are repeated when another writer changed the object in between."""

from collections.abc import Callable, Sequence

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.model.kubernetes.fields import FieldPath, sole_manager_patch
from eventstack.model.kubernetes.manifests import ObjectId
from eventstack.model.waiting import retry

_CONFLICT_SECONDS = 30


def retry_on_conflict(read_and_write: Callable[[], None]) -> None:
    retry(read_and_write, lambda error: getattr(error, "status", None) == 409, _CONFLICT_SECONDS)


def take_over_fields(cluster: Cluster, identity: ObjectId, paths: Sequence[FieldPath]) -> None:
    """Makes us the only manager of these fields, so that our next apply removes those that it does not name."""

    def read_and_write() -> None:
        if live := cluster.get(identity):
            cluster.patch(identity, sole_manager_patch(live, paths))

    retry_on_conflict(read_and_write)
