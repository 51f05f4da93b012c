import pytest

from sandbox.nats_server import NatsServer
from tests.broker.support import Driver, Nats, new_provider_process


@pytest.fixture(autouse=True)
def _own_provider_process():
    yield
    new_provider_process()


@pytest.fixture(scope="session")
def old_nats_url(scope):
    return NatsServer(scope, version="2.9").url


@pytest.fixture
def url(request):
    """The 2.15 server's, unless the test is marked `on_both` or `on_old`."""
    return request.getfixturevalue({"2.15": "nats_url", "2.9": "old_nats_url"}[getattr(request, "param", "2.15")])


@pytest.fixture
def server(url):
    with Nats(url) as client:
        yield client


@pytest.fixture
def driver(url):
    return Driver(url)


@pytest.fixture
def name(unique):
    return unique("s")
