import contextlib

import pytest

from tests.loss import manifests
from tests.loss.jetstream import JetStream


@pytest.fixture(scope="module")
def storage_classes(cluster):
    """A default class changes every new claim in the shared cluster, so it stays only while it is needed."""
    names = (manifests.DEFAULT_CLASS, manifests.OTHER_CLASS)
    cluster.apply(*map(manifests.storage_class, names))
    yield
    cluster.kubectl("delete", "storageclasses", *names)


@pytest.fixture(scope="module")
def server(nats_url):
    with contextlib.closing(JetStream(nats_url)) as client:
        yield client
