"""Fixtures for tests on real pods. Run them with `sandbox/run --real pytest tests/real`."""

import os
from pathlib import Path

import pytest

from sandbox.real import launch, servers
from tests.support import real

# Read on import, before tests/conftest.py hides it.
KUBECONFIG = os.environ.get("KUBECONFIG")


@pytest.fixture(scope="session", autouse=True)
def _real_node():
    if launch.MARK not in os.environ:
        pytest.skip(launch.obstacle() or "needs the real node: run `sandbox/run --real pytest tests/real`")


@pytest.fixture(scope="session")
def cluster(_real_node):
    """Takes the simulated cluster's place, so `project`, `namespace` and `kube_env` use the real node too."""
    return real.RealCluster(Path(KUBECONFIG))


@pytest.fixture(scope="session")
def infrastructure(cluster, unique):
    """The namespace of the two servers below, which start side by side. Their data outlives their pods."""
    namespace = cluster.create_namespace(unique("infra"))
    nats = servers.nats_manifests(data=f"/var/lib/{namespace}/nats")
    cluster.apply(*nats, *servers.postgres_manifests(data=f"/var/lib/{namespace}/postgres"), namespace=namespace)
    return namespace


@pytest.fixture(scope="session")
def cluster_nats(cluster, infrastructure):
    return real.Nats(cluster, infrastructure)


@pytest.fixture(scope="session")
def postgres(cluster, infrastructure):
    return real.Postgres(cluster, infrastructure)
