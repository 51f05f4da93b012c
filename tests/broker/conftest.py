import pytest

from eventstack.broker.nats.widening import PARKED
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
    address = request.getfixturevalue({"2.15": "nats_url", "2.9": "old_nats_url"}[getattr(request, "param", "2.15")])
    yield address
    # The tests share one owner, so `status` would report a stream that an earlier test left in the middle of a move.
    with Nats(address) as client:
        for stream in client.api("STREAM.NAMES", {"subject": f"{PARKED}>"})["streams"] or ():
            client.delete(stream)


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
